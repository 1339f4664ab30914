//! After a model's first steps, MIOpen's own log and the device's queue show only queued work.

#[path = "../conformance/steady_state/workload.rs"]
mod workload;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;

use burn_miopen::Stats;
use libloading::os::unix::Library;

use crate::child::{is_child, rerun};
use crate::harness::miopen;
use crate::miopen_log::{DETAILS, LOGGING, functions, programs};

type Handle = *mut c_void;

/// Whether anything waited for the stream during `work`. The emulator runs queued work only when
/// something waits for it, and a first query does not.
fn waits_during(stream: Handle, work: impl FnOnce()) -> bool {
    let (hip, mut event) = (Library::this(), null_mut());
    // SAFETY: the preloaded emulator has these functions with these signatures, and checks handles.
    unsafe {
        let create = hip.get::<unsafe extern "C" fn(*mut Handle) -> i32>("hipEventCreate").unwrap();
        let record =
            hip.get::<unsafe extern "C" fn(Handle, Handle) -> i32>("hipEventRecord").unwrap();
        let query = hip.get::<unsafe extern "C" fn(Handle) -> i32>("hipEventQuery").unwrap();
        assert_eq!(create(&mut event), 0);
        assert_eq!(record(event, stream), 0);
        work();
        query(event) == 0
    }
}

/// The counters, by the function of MIOpen's that each one counts.
fn counters(stats: &Stats) -> [(&'static str, u64); 9] {
    let calls = &stats.vendor_calls;
    [
        ("miopenConvolutionForwardImmediate", calls.convolution_forward),
        ("miopenConvolutionBackwardDataImmediate", calls.convolution_backward_data),
        ("miopenConvolutionBackwardWeightsImmediate", calls.convolution_backward_weight),
        ("miopenBatchNormalizationForwardInference", calls.batch_norm_inference),
        ("miopenBatchNormalizationForwardTraining", calls.batch_norm_training),
        ("miopenBatchNormalizationBackward", calls.batch_norm_backward),
        ("miopenActivationForward", calls.activation_forward),
        ("miopenActivationBackward", calls.activation_backward),
        ("miopenExecuteFusionPlan", stats.fusion_plans),
    ]
}

#[test]
fn later_steps_only_run_plans_and_miopens_log_agrees_with_the_counters() {
    if is_child() {
        let device = miopen();
        let stream = burn_miopen::stream(&device).unwrap();
        assert!(waits_during(stream, || device.sync().unwrap()));
        return workload::run(&device, |steps| {
            let mut stats = None;
            eprintln!("later steps begin");
            assert!(!waits_during(stream, || stats = Some(steps())));
            let [before, after] = stats.as_ref().unwrap().each_ref().map(counters);
            let growth = after.into_iter().zip(before).map(|(now, then)| (now.0, now.1 - then.1));
            let counted: BTreeMap<_, _> = growth.filter(|(_, count)| *count > 0).collect();
            eprintln!("later steps end: {counted:?}");
            stats.unwrap()
        });
    }
    let cache = tempfile::tempdir().unwrap();
    let cache = ("BURN_MIOPEN_CACHE_DIR", cache.path().to_str().unwrap());
    let log = rerun(&[LOGGING, DETAILS, cache, ("BURN_MIOPEN_SEARCH", "immediate")]);
    let parts: Vec<_> = log.split("later steps begin").collect();
    assert_eq!(parts.len(), 5);
    assert!(functions(parts[0]).contains_key("miopenCreateTensorDescriptor"));
    assert!(!programs(parts[0]).is_empty());
    for part in &parts[1..] {
        let (steps, rest) = part.split_once("later steps end: ").unwrap();
        let mut called = functions(steps);
        // These hand a plan its pointers, or are MIOpen's look at a descriptor. All else is counted.
        let free = ["miopenSetOpArgs", "miopenGetTensorDescriptor"];
        called.retain(|name, _| !free.iter().any(|start| name.starts_with(start)));
        assert!(!called.is_empty());
        assert_eq!(format!("{called:?}"), rest.lines().next().unwrap());
        assert_eq!(programs(steps), [""; 0]);
    }
}
