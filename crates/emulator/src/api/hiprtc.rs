//! Compiling at run time.

use std::ffi::{CStr, c_char, c_int};
use std::sync::{Arc, Mutex, MutexGuard};

use super::Out;
use crate::compiler::rtc::{self, Source};
use crate::device::{Handle, Handles};
use crate::version::HipVersion;

/// A `hiprtcResult`.
type Status = c_int;

const SUCCESS: Status = 0;
const INVALID_INPUT: Status = 3;
const INVALID_PROGRAM: Status = 4;
const COMPILATION: Status = 6;

struct Program {
    source: Arc<Source>,
    log: Vec<u8>,
    code: Vec<u8>,
}

fn programs() -> MutexGuard<'static, Handles<Program>> {
    static PROGRAMS: Mutex<Handles<Program>> = Mutex::new(Handles::new());
    PROGRAMS.lock().expect("a panic here aborts the process")
}

fn with_program(program: Handle, body: impl FnOnce(&mut Program) -> Status) -> Status {
    programs().get(program).map_or(INVALID_PROGRAM, body)
}

fn put<T>(out: Out<T>, value: T) -> Status {
    out.map(|out| out.write(value)).map_or(INVALID_INPUT, |_| SUCCESS)
}

unsafe fn copy_out(bytes: &[u8], to: *mut u8) -> Status {
    if to.is_null() {
        return INVALID_INPUT;
    }
    // SAFETY: the caller sized the buffer from the matching size query.
    unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    SUCCESS
}

pub(super) unsafe fn strings(
    list: *const *const c_char,
    count: c_int,
) -> impl Iterator<Item = String> {
    // SAFETY: the caller passes `count` C strings.
    let read = move |index| unsafe { CStr::from_ptr(*list.add(index as usize)) };
    (0..count).map(move |index| read(index).to_string_lossy().into_owned())
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcVersion(major: Out<c_int>, minor: Out<c_int>) -> Status {
    let version = HipVersion::get();
    put(major, version.major).max(put(minor, version.minor))
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcGetErrorString(status: Status) -> *const c_char {
    let name = match status {
        SUCCESS => c"HIPRTC_SUCCESS",
        INVALID_INPUT => c"HIPRTC_ERROR_INVALID_INPUT",
        INVALID_PROGRAM => c"HIPRTC_ERROR_INVALID_PROGRAM",
        COMPILATION => c"HIPRTC_ERROR_COMPILATION",
        _ => c"Invalid HIPRTC error code",
    };
    name.as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcCreateProgram(
    program: Out<Handle>,
    text: *const c_char,
    _name: *const c_char,
    header_count: c_int,
    headers: *const *const c_char,
    header_names: *const *const c_char,
) -> Status {
    if text.is_null() || (header_count != 0 && (headers.is_null() || header_names.is_null())) {
        return INVALID_INPUT;
    }
    // SAFETY: the caller passes C strings, and two lists of `header_count` more.
    let source = unsafe {
        let headers = strings(headers, header_count).map(String::into_bytes);
        let headers = strings(header_names, header_count).zip(headers).collect();
        Arc::new(Source { text: CStr::from_ptr(text).to_bytes().to_vec(), headers })
    };
    put(program, programs().insert(Program { source, log: Vec::new(), code: Vec::new() }))
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcDestroyProgram(program: Option<&Handle>) -> Status {
    program.map_or(INVALID_INPUT, |&p| programs().remove(p).map_or(INVALID_PROGRAM, |_| SUCCESS))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcCompileProgram(
    program: Handle,
    count: c_int,
    options: *const *const c_char,
) -> Status {
    // The lock is not held while compiling, so that threads compile side by side.
    let Ok(source) = programs().get(program).map(|program| program.source.clone()) else {
        return INVALID_PROGRAM;
    };
    // SAFETY: the caller passes `count` C strings.
    let options: Vec<_> = unsafe { strings(options, count) }.collect();
    let (status, code, log) = match rtc::compile(&source, &options) {
        Ok((code, warnings)) => (SUCCESS, code, warnings),
        Err(log) => (COMPILATION, Vec::new(), log),
    };
    with_program(program, |program| {
        (program.code, program.log) = (code, log.into_bytes());
        status
    })
}

/// As in AMD's library, the log has no terminating nul.
#[unsafe(no_mangle)]
extern "C" fn hiprtcGetProgramLogSize(program: Handle, size: Out<usize>) -> Status {
    with_program(program, |program| put(size, program.log.len()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcGetProgramLog(program: Handle, log: *mut u8) -> Status {
    // SAFETY: the caller's contract.
    with_program(program, |program| unsafe { copy_out(&program.log, log) })
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcGetCodeSize(program: Handle, size: Out<usize>) -> Status {
    with_program(program, |program| put(size, program.code.len()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcGetCode(program: Handle, code: *mut u8) -> Status {
    // SAFETY: the caller's contract.
    with_program(program, |program| unsafe { copy_out(&program.code, code) })
}
