//! Profiles, the trace file and the peak of memory.

use std::collections::BTreeMap;

use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Device, Int, Tensor, capture};
use burn_miopen::explain::Route;
use burn_miopen::{peak_memory, profile, reset_peak_memory, stats};
use burn_miopen_backend::MiopenDevice;
use burn_miopen_backend::core::Settings;
use serde_json::Value;

use crate::harness::*;

fn layer(device: &Device) -> impl Fn() -> Tensor<4> + use<> {
    let mut source = Source::new(device.clone());
    let (x, weight) =
        (source.float([2, 4, 8, 8], DType::F32), source.float([4, 4, 3, 3], DType::F32));
    move || {
        conv2d(x.clone(), weight.clone(), None, ConvOptions::new([1; 2], [1; 2], [1; 2], 1)).exp()
    }
}

#[test]
fn a_profile_has_every_launch_of_its_closure_and_no_other() {
    let device = private(untuned);
    let step = layer(&device);
    let _earlier: Vec<_> = (0..6).map(|_| step().into_data()).collect();
    let _pending = step();
    let (before, (_, profile)) =
        (stats(&device), profile(&device, || [(); 3].map(|()| step().into_data())).unwrap());
    let calls: u64 = profile.rows.iter().map(|it| it.calls).sum();
    assert_eq!(4 * calls, 3 * (stats(&device).dispatches() - before.dispatches()));

    let exp = profile.rows.iter().find(|it| it.name.contains("Exp")).unwrap();
    assert_eq!((exp.calls, exp.bytes, exp.route), (3, 3 * 2 * 512 * 4, Route::Kernel));
    let on_vendor = profile.rows.iter().find(|it| it.route == Route::Vendor).unwrap();
    assert_eq!(on_vendor.solver.is_some(), platform() != Platform::Host, "{profile}");
    assert!(profile.rows.is_sorted_by(|one, next| one.device_time >= next.device_time));
    assert!(profile.peak_memory >= 2 * 512 * 4 && profile.peak_memory <= peak_memory(&device));
    assert_eq!(profile.to_string().lines().count(), profile.rows.len() + 2);
}

#[test]
fn a_profile_counts_replays_and_long_runs() {
    let device = private(untuned);
    let x = Tensor::<1>::ones([4], &device);
    let mut graph = capture(&device, || x.clone().cumsum(0));
    let work = || {
        // SAFETY: the input is alive, and only this thread uses it.
        unsafe { graph.replay() };
        (0..1100).fold(x.clone(), |it, _| it.cummax(0))
    };
    let rows = profile(&device, work).unwrap().1.rows;
    let calls = |route| rows.iter().filter(|it| it.route == route).map(|it| it.calls).sum::<u64>();
    assert_eq!([calls(Route::Replay), calls(Route::Kernel)], [1, 1100]);
}

#[test]
fn a_trace_is_whole_after_every_read_and_keeps_names_as_text() {
    const NAME: &str = "\"model\" \\ </script>\n";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    std::fs::write(&path, "an older and longer trace").unwrap();
    let device = private(|it| {
        (it.trace, it.cache_dir) = (Some(path.clone()), None);
        it.plans.search = burn_miopen::Search::Find;
    });
    let events = || serde_json::from_slice::<Vec<Value>>(&std::fs::read(&path).unwrap()).unwrap();
    assert!(events().is_empty());
    let step = layer(&device);
    for _ in 0..2 {
        let work = || step().into_data();
        std::thread::scope(|it| {
            drop(std::thread::Builder::new().name(NAME.into()).spawn_scoped(it, work))
        });
    }

    let events = events();
    let tracks = events.iter().filter(|it| it["name"] == "thread_name");
    let tracks: BTreeMap<_, _> =
        tracks.map(|it| (it["tid"].as_u64(), it["args"]["name"].clone())).collect();
    let spans = |track: String| -> Vec<_> {
        events.iter().filter(|it| it["ph"] == "X" && tracks[&it["tid"].as_u64()] == track).collect()
    };
    assert_eq!(spans("launches".into()).len() as u64, stats(&device).dispatches());
    assert_eq!(spans(format!("thread {NAME}")).iter().filter(|it| it["name"] == "read").count(), 2);
    assert!(
        spans(format!("compilations of {NAME}")).len() as u64 >= stats(&device).kernels_compiled
    );
    assert_eq!(spans(format!("searches of {NAME}")).is_empty(), platform() == Platform::Host);
    assert!(events.iter().any(|it| it["ph"] == "C" && it["args"]["in use"].as_u64() >= Some(4096)));
}

#[test]
fn a_trace_that_cannot_be_written_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let trace = Some(folder.path().join("missing/trace.json"));
    let error = MiopenDevice::open_private(0, Settings { trace, ..Settings::from_env().unwrap() });
    assert!(error.unwrap_err().to_string().contains("cannot write the trace"));
}

#[test]
fn the_peak_stays_until_it_is_reset() {
    let device = private(|it| it.guards = burn_miopen::Guards::Off);
    let _kept = Tensor::<1>::from_floats([0.0; 256], &device);
    drop(Tensor::<1>::from_floats([0.0; 1024], &device));
    assert_eq!([peak_memory(&device), peak_memory(&device)], [5 << 10; 2]);
    reset_peak_memory(&device);
    assert_eq!(peak_memory(&device), 1 << 10);
}

#[test]
fn a_read_or_a_sync_is_one_wait_even_if_an_index_has_to_be_checked() {
    let device = private(untuned);
    let pick =
        || Tensor::<1>::ones([2], &device).select(0, Tensor::<1, Int>::from_ints([1], &device));
    pick().into_data();
    assert_eq!(stats(&device).host_synchronizations, 1);
    let _held = pick();
    device.sync().unwrap();
    assert_eq!(stats(&device).host_synchronizations, 2);
}
