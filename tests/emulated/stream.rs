//! A device on the caller's stream.

use std::ffi::c_void;
use std::ptr;

use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Tensor};
use burn_miopen::DeviceBuilder;
use burn_miopen_backend::core::hal::RawStream;
use burn_miopen_backend::core::{Device, Settings};
use libloading::os::unix::Library;

use crate::child::{is_child, rerun};
use crate::harness::{Source, agree, miopen};

const INVALID_HANDLE: i32 = 400;
const NOT_READY: i32 = 600;

/// Calls a function of the preloaded emulator whose only parameter is a pointer.
fn hip(function: &str, argument: *mut c_void) -> i32 {
    let process = Library::this();
    // SAFETY: each function named here has this signature, and checks its handle.
    unsafe { process.get::<unsafe extern "C" fn(*mut c_void) -> i32>(function).unwrap()(argument) }
}

fn new_stream() -> *mut c_void {
    let mut stream: *mut c_void = ptr::null_mut();
    assert_eq!(hip("hipStreamCreate", (&raw mut stream).cast()), 0);
    stream
}

/// Work for a generated kernel, for rocBLAS and for MIOpen.
const WORK: [fn(Tensor<4>) -> Tensor<4>; 3] = [
    |x| x.sin(),
    |x| x.clone().matmul(x),
    |x| conv2d(x.clone(), x, None, ConvOptions::new([1; 2], [1; 2], [1; 2], 1)),
];

fn assert_work_is_queued_on(stream: *mut c_void) {
    let device = miopen();
    for work in WORK {
        agree(|source| vec![work(source.float([2, 2, 3, 3], DType::F32)).into_data()]);
        let input = Source::new(device.clone()).float([2, 2, 3, 3], DType::F32);
        device.sync().unwrap();
        assert_eq!(hip("hipStreamQuery", stream), 0);
        let _output = work(input);
        device.flush().unwrap();
        assert_eq!(hip("hipStreamQuery", stream), NOT_READY);
    }
}

#[test]
fn work_is_queued_on_the_callers_stream() {
    if is_child() {
        let stream = new_stream();
        // SAFETY: the stream is never destroyed.
        let device = unsafe { DeviceBuilder::new().stream(stream) }.open(0).unwrap();
        assert_eq!(burn_miopen::stream(&device), Some(stream));
        return assert_work_is_queued_on(stream);
    }
    rerun(&[]);
}

#[test]
fn work_is_queued_on_the_stream_that_a_device_reports() {
    if is_child() {
        return assert_work_is_queued_on(burn_miopen::stream(&miopen()).unwrap());
    }
    rerun(&[]);
}

#[test]
fn only_a_stream_of_our_own_is_destroyed() {
    // SAFETY: the stream is never destroyed.
    let borrowed = unsafe { RawStream::new(new_stream()) };
    for (stream, status) in [(Some(borrowed), 0), (None, INVALID_HANDLE)] {
        let device = Device::open(0, Settings { stream, ..Settings::from_env().unwrap() }).unwrap();
        let used = device.runtime().stream().unwrap().as_ptr();
        drop(device);
        assert_eq!(hip("hipStreamSynchronize", used), status);
    }
}

#[test]
fn the_settings_of_a_closed_device_open_one_that_works() {
    let first = Device::open(0, Settings::from_env().unwrap()).unwrap();
    let settings = first.settings().clone();
    let with_its_stream = Settings { stream: first.runtime().stream(), ..settings.clone() };
    first.check_same(&with_its_stream, 0).unwrap();
    drop(first);
    assert!(settings.stream.is_none());
    Device::open(0, settings).unwrap().synchronize().unwrap();
}

#[test]
fn a_stream_that_cannot_serve_is_refused() {
    if is_child() {
        // SAFETY: the per-thread stream is always valid.
        let builder = unsafe { DeviceBuilder::new().stream(ptr::without_provenance_mut(2)) };
        return println!("{}", builder.open(0).unwrap_err());
    }
    assert!(rerun(&[]).contains("the per-thread stream cannot serve"));
    assert!(rerun(&[("BURN_MIOPEN_PLATFORM", "host")]).contains("host platform takes no stream"));
}
