//! Turns each library's status into an [`Error`] that names the call.

use std::ffi::CStr;

use cudarc::cublas::sys::cublasStatus_t;
use cudarc::cudnn::sys::{cudnnGetLastErrorString, cudnnStatus_t};
use cudarc::driver::{DriverError, sys::CUresult};
use cudarc::nvrtc::sys::nvrtcResult;

use crate::Error;
use crate::hal::Support;

/// Why a call gave no result.
#[derive(Debug)]
pub(super) enum Failure {
    /// The library does not do this. Another route may.
    Refused(String),
    /// Something broke.
    Failed(Error),
}

/// The result of a call that a library may refuse.
pub(super) type Attempt<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(reason) => Self::Call(reason),
            Failure::Failed(error) => error,
        }
    }
}

/// What a call returns.
pub(super) trait Status {
    /// The same outcome in this crate's terms.
    type Checked;

    /// Names `call` in the error, if there is one.
    fn check(self, call: &str) -> Self::Checked;
}

impl<T> Status for Result<T, DriverError> {
    type Checked = crate::Result<T>;

    fn check(self, call: &str) -> Self::Checked {
        self.map_err(|error| Error::Call(format!("{call} failed: {:?}", error.0)))
    }
}

impl Status for CUresult {
    type Checked = crate::Result<()>;

    fn check(self, call: &str) -> Self::Checked {
        self.result().check(call)
    }
}

impl Status for nvrtcResult {
    type Checked = crate::Result<()>;

    fn check(self, call: &str) -> Self::Checked {
        self.result().map_err(|_| Error::Call(format!("{call} failed: {self:?}")))
    }
}

impl Status for cublasStatus_t {
    type Checked = crate::Result<()>;

    fn check(self, call: &str) -> Self::Checked {
        self.result().map_err(|_| Error::Call(format!("{call} failed: {self:?}")))
    }
}

impl Status for cudarc::cublaslt::sys::cublasStatus_t {
    type Checked = crate::Result<()>;

    fn check(self, call: &str) -> Self::Checked {
        self.result().map_err(|_| Error::Call(format!("{call} failed: {self:?}")))
    }
}

impl Status for cudnnStatus_t {
    type Checked = Attempt<()>;

    fn check(self, call: &str) -> Self::Checked {
        const NOT_SUPPORTED_CATEGORY: u32 = 3;
        if self == Self::CUDNN_STATUS_SUCCESS {
            return Ok(());
        }
        let mut detail = [0u8; 512];
        // SAFETY: cuDNN writes at most the given number of bytes.
        unsafe { cudnnGetLastErrorString(detail.as_mut_ptr().cast(), detail.len() - 1) };
        let detail = CStr::from_bytes_until_nul(&detail).unwrap_or_default().to_string_lossy();
        let text = format!("{call} gave {self:?} {detail}").trim_end().to_owned();
        Err(match self as u32 / 1000 {
            NOT_SUPPORTED_CATEGORY => Failure::Refused(text),
            _ => Failure::Failed(Error::Call(text)),
        })
    }
}

/// Narrows a size to the 32 bits that `library` indexes with.
pub(super) fn narrow(size: usize, library: &str) -> Attempt<i32> {
    i32::try_from(size)
        .map_err(|_| Failure::Refused(format!("{size} is past the 32-bit sizes of {library}")))
}

/// Reports a failure that has no caller to return to.
pub(super) fn warn_on_drop<E: Into<Error>>(result: Result<(), E>) {
    if let Err(error) = result {
        log::warn!("while releasing a CUDA resource: {}", error.into());
    }
}

impl Failure {
    /// cuDNN turns down an engine that its heuristic has listed with any status.
    pub(super) fn into_refusal(self) -> Self {
        match self {
            Self::Failed(error) => Self::Refused(error.to_string()),
            refusal => refusal,
        }
    }
}

/// An attempt as the shared code takes it.
pub(super) fn support<T>(attempt: Attempt<T>) -> crate::Result<Support<T>> {
    match attempt {
        Ok(value) => Ok(Support::Yes(value)),
        Err(Failure::Refused(reason)) => Ok(Support::No(reason)),
        Err(Failure::Failed(error)) => Err(error),
    }
}
