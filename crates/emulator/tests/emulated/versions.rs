//! What differs between releases of HIP. Each test reruns itself on the release that it names.

use std::ffi::CStr;
use std::path::Path;
use std::{mem, ptr};

use crate::hip::{Buffer, INVALID_VALUE, release, stream, symbol};
use crate::kernels::{argument, function};
use crate::sabotage::{identify, with, with_all};

const THREAD_LOCAL: u32 = 1;
const LAUNCH_FAILURE: i32 = 719;
const UNWRITTEN: u32 = u32::MAX;

/// The version, and the name of the runtime's file.
fn reported() -> (i32, String) {
    let mut version = 0;
    ok!(hipRuntimeGetVersion(&raw mut version));
    // SAFETY: `Dl_info` is plain data, and a successful `dladdr` leaves a C string in it.
    let file = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        assert_ne!(libc::dladdr(symbol("hipMalloc"), &mut info), 0);
        CStr::from_ptr(info.dli_fname)
    };
    let file = Path::new(file.to_str().unwrap()).canonicalize().unwrap();
    (version, file.file_name().unwrap().to_str().unwrap().into())
}

/// Captures a launch of `items` work-items in blocks of four, as MIOpen launches.
fn capture(out: &Buffer<u32>, items: u32) -> Result<usize, i32> {
    let (queue, kernel, arguments) = (stream(), function(c"identify"), [argument(&out.address)]);
    let (one, none) = (1u32, ptr::null::<usize>());
    ok!(hipStreamBeginCapture(queue, THREAD_LOCAL));
    let status = status!(hipExtModuleLaunchKernel(
        kernel,
        items,
        one,
        one,
        4u32,
        one,
        one,
        0usize,
        queue,
        arguments.as_ptr(),
        none,
        none,
        none,
        0u32
    ));
    let mut graph = 0usize;
    ok!(hipStreamEndCapture(queue, &raw mut graph));
    if status != 0 {
        return Err(status);
    }
    Ok(create!(hipGraphInstantiate(graph, 0usize, 0usize, 0usize)))
}

/// How many of its work-items one replay runs.
fn replayed(items: u32) -> Result<usize, i32> {
    let out = Buffer::<u32>::fresh(8);
    ok!(hipGraphLaunch(capture(&out, items)?, 0usize));
    Ok(out.read().iter().filter(|&&word| word != UNWRITTEN).count())
}

fn error_after_a_success() -> i32 {
    assert_eq!(status!(hipInit(1u32)), INVALID_VALUE);
    ok!(hipInit(0u32));
    status!(hipGetLastError())
}

#[test]
fn the_default_version_is_that_of_the_packages() {
    let (number, file) = match release() {
        6 => (60_443_484, "libamdhip64.so.6.4.60403"),
        _ => (70_253_211, "libamdhip64.so.7.2.70204"),
    };
    assert_eq!(reported(), (number, file.into()));
}

#[test]
fn only_the_file_name_shows_the_patch_release() {
    with("HIP_VERSION", "7.2.1", || {
        assert_eq!(reported(), (70_253_211, "libamdhip64.so.7.2.70201".into()));
    });
}

#[test]
fn an_old_capture_drops_a_kernels_partial_block() {
    with("HIP_VERSION", "7.0.1", || {
        assert_eq!([8, 7, 3].map(replayed), [Ok(8), Ok(4), Err(INVALID_VALUE)]);
    });
}

#[test]
fn a_new_capture_keeps_a_kernels_partial_block() {
    with("HIP_VERSION", "7.0.2", || assert_eq!([8, 7, 3].map(replayed), [Ok(8), Ok(7), Ok(3)]));
}

#[test]
fn a_stale_replay_succeeds_and_runs_nothing() {
    with("STALE_REPLAY", "2", || assert_eq!([8; 3].map(replayed), [Ok(8), Ok(0), Ok(8)]));
}

#[test]
fn in_hip_6_a_success_clears_the_last_error() {
    with_all(&[("HIP_VERSION", "6.4.3"), ("LEAVE_ERROR", "identify")], || {
        assert_eq!(error_after_a_success(), 0);
        let out = Buffer::fresh(3);
        assert_eq!([identify(&out), identify(&out)], [0, 0]);
    });
}

#[test]
fn in_hip_7_an_error_that_was_left_behind_fails_the_next_launch() {
    with_all(&[("HIP_VERSION", "7.0.0"), ("LEAVE_ERROR", "identify")], || {
        assert_eq!(error_after_a_success(), INVALID_VALUE);
        let out = Buffer::fresh(3);
        assert_eq!([identify(&out), status!(hipGetLastError())], [0, INVALID_VALUE]);
        assert_eq!([identify(&out), identify(&out)], [0, LAUNCH_FAILURE]);
    });
}
