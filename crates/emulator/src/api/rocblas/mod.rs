//! rocBLAS handles and their settings.

pub(super) mod faults;
mod gemm;

use std::ffi::{CStr, c_char, c_int};
use std::sync::{Mutex, MutexGuard};

use super::Out;
use crate::config::Config;
use crate::device::{self, Handle, Handles, NULL_STREAM, Ordinal};

/// A `rocblas_status`.
type Status = c_int;

const SUCCESS: Status = 0;
const INVALID_HANDLE: Status = 1;
const NOT_IMPLEMENTED: Status = 2;
const INVALID_POINTER: Status = 3;
const INVALID_SIZE: Status = 4;
const INTERNAL_ERROR: Status = 6;
const INVALID_VALUE: Status = 11;

const POINTER_MODE_HOST: c_int = 0;
const ATOMICS_ALLOWED: c_int = 1;
const DEFAULT_MATH: c_int = 0;
pub(super) const XF32_MATH: c_int = 1;

#[derive(Clone, Copy)]
struct Settings {
    owner: Ordinal,
    stream: Handle,
    pointer_mode: c_int,
    atomics_mode: c_int,
    math_mode: c_int,
}

fn handles() -> MutexGuard<'static, Handles<Settings>> {
    static HANDLES: Mutex<Handles<Settings>> = Mutex::new(Handles::new());
    HANDLES.lock().expect("a panic here aborts the process")
}

fn version() -> &'static CStr {
    if Config::get().release < 7 { c"4.4.1.emulated" } else { c"5.2.0.emulated" }
}

fn put<T>(out: Out<T>, value: T) -> Status {
    out.map(|out| out.write(value)).map_or(INVALID_POINTER, |_| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn rocblas_create_handle(handle: Out<Handle>) -> Status {
    // AMD's build also creates a hipBLASLt handle, which calls `hipMemset` and exits if that fails.
    if device::current().streams.captures.forbid_synchronous_call().is_err() {
        std::process::exit(1);
    }
    let settings = Settings {
        owner: Ordinal::current(),
        stream: NULL_STREAM,
        pointer_mode: POINTER_MODE_HOST,
        atomics_mode: ATOMICS_ALLOWED,
        math_mode: DEFAULT_MATH,
    };
    put(handle, handles().insert(settings))
}

#[unsafe(no_mangle)]
extern "C" fn rocblas_destroy_handle(handle: Handle) -> Status {
    handles().remove(handle).map_or(INVALID_HANDLE, |_| SUCCESS)
}

macro_rules! settings {
    ($($field:ident: $type:ty, $get:ident, $set:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $get(handle: Handle, value: Out<$type>) -> Status {
            handles().get(handle).map_or(INVALID_HANDLE, |settings| put(value, settings.$field))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $set(handle: Handle, value: $type) -> Status {
            handles().get(handle).map_or(INVALID_HANDLE, |settings| {
                settings.$field = value;
                SUCCESS
            })
        }
    )*};
}

settings! {
    stream: Handle, rocblas_get_stream, rocblas_set_stream;
    pointer_mode: c_int, rocblas_get_pointer_mode, rocblas_set_pointer_mode;
    atomics_mode: c_int, rocblas_get_atomics_mode, rocblas_set_atomics_mode;
    math_mode: c_int, rocblas_get_math_mode, rocblas_set_math_mode;
}

#[unsafe(no_mangle)]
extern "C" fn rocblas_get_version_string_size(size: Out<usize>) -> Status {
    put(size, version().count_bytes() + 1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_get_version_string(buffer: *mut c_char, size: usize) -> Status {
    if buffer.is_null() {
        return INVALID_POINTER;
    }
    if size <= version().count_bytes() {
        return INVALID_SIZE;
    }
    // SAFETY: the buffer has `size` bytes, which is enough.
    unsafe { buffer.copy_from_nonoverlapping(version().as_ptr(), version().count_bytes() + 1) };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn rocblas_status_to_string(status: Status) -> *const c_char {
    let name = match status {
        SUCCESS => c"rocblas_status_success",
        INVALID_HANDLE => c"rocblas_status_invalid_handle",
        NOT_IMPLEMENTED => c"rocblas_status_not_implemented",
        INVALID_POINTER => c"rocblas_status_invalid_pointer",
        INVALID_SIZE => c"rocblas_status_invalid_size",
        INTERNAL_ERROR => c"rocblas_status_internal_error",
        INVALID_VALUE => c"rocblas_status_invalid_value",
        _ => c"<undefined rocblas_status value>",
    };
    name.as_ptr()
}

/// MIOpen links to these for 8-bit floats and recurrent networks.
macro_rules! refused {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Status {
            NOT_IMPLEMENTED
        }
    )*};
}

refused!(rocblas_gemm_ex3, rocblas_gemm_strided_batched_ex3, rocblas_sgemv);
