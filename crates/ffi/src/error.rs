//! Failures, and refusals, which are not failures.

use std::ffi::{CStr, c_char};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a library did not load, or why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No usable copy of a library was found.
    #[error(
        "could not load {library}; name its folder in {}. Tried:\n  {}",
        crate::LIBRARY_PATH_VARIABLE,
        tried.join("\n  ")
    )]
    Load {
        /// The library, and the file names it may have.
        library: String,
        /// Each place, with what was wrong there.
        tried: Vec<String>,
    },

    /// A function returned a status other than success.
    #[error("{function} failed with status {status}: {text}")]
    Call {
        /// The C function.
        function: &'static str,
        /// The library's own code.
        status: u32,
        /// The library's words for it.
        text: String,
    },

    /// hiprtc rejected a program.
    #[error("hiprtc could not compile {name}:\n{log}")]
    Compile {
        /// The program's name.
        name: String,
        /// The compiler's messages.
        log: String,
    },

    /// An argument was wrong, and nothing was called.
    #[error("{0}")]
    Invalid(String),
}

/// A library's answer to a problem that it may decline.
#[derive(Debug)]
#[must_use = "the library may have declined, and done nothing"]
pub enum Support<T> {
    /// It was accepted.
    Yes(T),
    /// It was declined, for this reason.
    No(String),
}

impl<T> Support<T> {
    /// Transforms what was accepted.
    pub fn map<U>(self, transform: impl FnOnce(T) -> U) -> Support<U> {
        match self {
            Self::Yes(value) => Support::Yes(transform(value)),
            Self::No(reason) => Support::No(reason),
        }
    }

    /// Treats a call that failed with one of `refusals` as declined.
    pub(crate) fn of(result: Result<T>, refusals: &[u32]) -> Result<Self> {
        match result {
            Ok(value) => Ok(Self::Yes(value)),
            Err(Error::Call { function, status, text }) if refusals.contains(&status) => {
                Ok(Self::No(format!("{function} answered {text}")))
            }
            Err(error) => Err(error),
        }
    }
}

/// Turns a status into a result. Zero is success in all these libraries.
///
/// # Safety
/// `describe` returns null or a C string.
pub(crate) unsafe fn check(
    function: &'static str,
    status: u32,
    describe: unsafe extern "C" fn(u32) -> *const c_char,
) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: the caller vouches for `describe`, and null is ruled out before the read.
    let text = unsafe {
        let text = describe(status);
        if text.is_null() { c"no description" } else { CStr::from_ptr(text) }
    };
    Err(Error::Call { function, status, text: text.to_string_lossy().into_owned() })
}

/// A size as the C `int` that the libraries take, never truncated.
pub(crate) fn int(what: &str, value: usize) -> Result<i32> {
    value.try_into().map_err(|_| Error::Invalid(format!("{what} is {value}, past a 32-bit limit")))
}

/// The text in a buffer that a library has filled, up to the first zero.
pub(crate) fn text(buffer: &[c_char]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(buffer);
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)).into_owned()
}
