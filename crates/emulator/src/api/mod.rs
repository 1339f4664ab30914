//! The C functions of HIP, hiprtc, comgr, rocBLAS, hipBLASLt and RCCL. Each has its original's contract.

mod comgr;
mod control;
mod device;
mod file_name;
mod graph;
mod hipblaslt;
mod hiprtc;
mod memory;
mod miopen;
mod module;
mod rccl;
mod rocblas;
mod stream;

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use crate::error::{Error, Result, describe};
use crate::sabotage;
use crate::version::HipVersion;

/// A `hipError_t`.
type Status = c_int;
/// Where a function puts a result. C's null pointer is `None`.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

thread_local! {
    static LAST_ERROR: Cell<Status> = const { Cell::new(0) };
}

/// Runs the body of a HIP function.
fn call(body: impl FnOnce() -> Result) -> Status {
    let allowed = sabotage::check_call().map_err(|why| Error::LaunchFailure.because(why));
    let outcome = allowed.and_then(|()| body());
    let status = outcome.map_or_else(|error| error as Status, |()| 0);
    if !HipVersion::get().keeps_errors() || !matches!(outcome, Ok(()) | Err(Error::NotReady)) {
        LAST_ERROR.set(status);
    }
    status
}

/// Runs the body of a HIP function that has one result.
fn produce<T>(out: Out<T>, body: impl FnOnce() -> Result<T>) -> Status {
    call(|| {
        out.ok_or(Error::InvalidValue)?.write(body()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> Status {
    LAST_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn hipPeekAtLastError() -> Status {
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(status: Status) -> *const c_char {
    describe(status).0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(status: Status) -> *const c_char {
    describe(status).1.as_ptr()
}
