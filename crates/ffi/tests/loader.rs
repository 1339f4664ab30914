//! Loading, against small stand-ins that the system's C compiler builds. Needs no ROCm.

mod stand_in;

use burn_miopen_ffi::hip::{Device, Runtime, Stream};
use burn_miopen_ffi::{Error, LIBRARY_PATH_VARIABLE, hiprtc, miopen, rocblas};
use stand_in::{library, search};
use tempfile::{TempDir, tempdir};

fn hip(file: &str, version: u32) -> TempDir {
    let source = format!("int hipRuntimeGetVersion(int *out) {{ *out = {version}; return 0; }}");
    library(file, "hip", &source, &[])
}

#[track_caller]
fn assert_load_error<T>(result: Result<T, Error>, parts: &[&str]) {
    let Err(error @ Error::Load { .. }) = result else { panic!("expected a load error") };
    for part in parts {
        assert!(error.to_string().contains(part), "no {part:?} in: {error}");
    }
}

fn name(folder: &TempDir) -> &str {
    folder.path().to_str().unwrap()
}

#[test]
fn a_missing_library_is_named_with_every_place() {
    let (first, second) = (tempdir().unwrap(), tempdir().unwrap());
    let runtime = Runtime::load(&search(&[&hip("libamdhip64.so", 0)])).unwrap();
    let empty = search(&[&first, &second]);
    let parts = |file| [file, name(&first), name(&second), LIBRARY_PATH_VARIABLE];
    assert_load_error(Runtime::load(&empty), &parts("libamdhip64.so.6"));
    assert_load_error(hiprtc::Compiler::load(&empty), &parts("libhiprtc.so.7"));
    assert_load_error(rocblas::Library::load(&empty, &runtime), &parts("librocblas.so.5"));
    assert_load_error(miopen::Library::load(&empty, &runtime), &parts("libMIOpen.so.1"));
}

#[test]
fn a_missing_symbol_is_named_with_its_file() {
    let old = library("libamdhip64.so.6", "hip", "// no hipGetDevicePropertiesR0600", &[]);
    assert_load_error(
        Runtime::load(&search(&[&old])),
        &["hipGetDevicePropertiesR0600", name(&old)],
    );
}

#[test]
fn a_missing_dependency_is_named() {
    let dependency = library("libgone.so", "hiprtc", "", &[]);
    let needy = library("libamdhip64.so.7", "hip", "", &[&dependency.path().join("libgone.so")]);
    drop(dependency);
    assert_load_error(Runtime::load(&search(&[&needy])), &["libgone.so", name(&needy)]);
}

#[test]
fn the_first_usable_copy_wins_whatever_its_version() {
    let damaged = tempdir().unwrap();
    std::fs::write(damaged.path().join("libamdhip64.so.7"), "not a library").unwrap();
    assert_load_error(Runtime::load(&search(&[&damaged])), &["libamdhip64.so.7: "]);

    let (six, eight) = (hip("libamdhip64.so.6", 60_443_483), hip("libamdhip64.so.8", 80_100_007));
    let version = |folders| Runtime::load(&search(folders)).unwrap().version().unwrap();
    let orders = [[&damaged, &six, &eight], [&eight, &six, &damaged]];
    assert_eq!(orders.each_ref().map(|order| version(order)), ["6.4.43483", "8.1.7"]);
}

#[test]
fn a_library_that_uses_another_runtime_is_passed_over() {
    let (ours, other) = (hip("libamdhip64.so.7", 0), hip("libamdhip64.so.6", 0));
    let runtime = Runtime::load(&search(&[&ours])).unwrap();
    let linked =
        |hip: &TempDir, file| library("libMIOpen.so.1", "miopen", "", &[&hip.path().join(file)]);
    let (right, wrong) = (linked(&ours, "libamdhip64.so.7"), linked(&other, "libamdhip64.so.6"));
    let load = |folders: &[&TempDir]| miopen::Library::load(&search(folders), &runtime);
    assert_load_error(load(&[&wrong]), &["libamdhip64.so.6", "libamdhip64.so.7"]);
    assert!(load(&[&wrong, &right]).is_ok());
}

/// A runtime with two devices, whose streams cannot be destroyed.
fn two_devices() -> Runtime {
    let folder = library("libamdhip64.so.7", "hip", include_str!("two_devices.c"), &[]);
    Runtime::load(&search(&[&folder])).unwrap()
}

#[test]
fn each_call_makes_its_device_current_on_any_thread() {
    let runtime = two_devices();
    let devices = [0, 1].map(|index| Device::new(&runtime, index).unwrap());
    let free = || [1, 0, 1].map(|index: usize| devices[index].free_memory().unwrap());
    assert_eq!(free(), [1001, 1000, 1001]);
    assert_eq!(std::thread::scope(|scope| scope.spawn(free).join().unwrap()), [1001, 1000, 1001]);
    assert!(matches!(Device::new(&runtime, 2), Err(Error::Invalid(_))));
}

#[test]
fn a_failure_in_drop_comes_from_the_next_call_on_that_device() {
    let runtime = two_devices();
    let [device, other] = [0, 1].map(|index| Device::new(&runtime, index).unwrap());
    drop(Stream::new(&device).unwrap());
    assert!(other.free_memory().is_ok());
    let error = device.free_memory().unwrap_err();
    assert_eq!(error.to_string(), "hipStreamDestroy failed with status 400: invalid handle");
    assert!(device.free_memory().is_ok());
}
