//! The builder and the variables, each in a process whose device is not open yet.

use burn::tensor::DType;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn_miopen::{AllocatorMode, DeviceBuilder, Error, Guards, Layout, Search, stats, try_device};

use crate::child::{is_child, rerun, rerun_cold};
use crate::harness::{agree, agree_with_gradients, miopen};
use crate::miopen_log::{LOGGING, calls};

/// A convolution in all three directions.
fn train() {
    agree_with_gradients(|source| {
        let [input, weight] =
            [[2, 2, 6, 6], [3, 2, 3, 3]].map(|it| source.variable(it, DType::F32));
        conv2d(input, weight, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1))
    });
    let calls = stats(&miopen()).vendor_calls;
    let backward = [calls.convolution_backward_data, calls.convolution_backward_weight];
    assert_eq!((calls.convolution_forward, backward), (1, [1, 1]));
}

#[test]
fn deterministic_mode_reaches_miopen_and_rocblas() {
    if is_child() {
        train();
        return agree(|source| {
            let [lhs, rhs] = [[5, 7], [7, 11]].map(|it| source.float(it, DType::F64));
            vec![lhs.matmul(rhs).into_data()]
        });
    }
    let run = |mode| rerun(&[LOGGING, ("ROCBLAS_LAYER", "1"), ("BURN_MIOPEN_DETERMINISTIC", mode)]);
    let attributes = |log: &str| -> Vec<_> {
        let calls = calls(log, "miopenSetConvolutionAttribute").into_iter();
        calls.map(|call| ["attr", "value"].map(|name| call.argument(name).to_owned())).collect()
    };
    let (on, off) = (run("on"), run("off"));
    // MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC is attribute 1.
    // Each direction is described to list its solvers, and to build one.
    assert_eq!(attributes(&on), [["1", "1"]; 6]);
    assert_eq!(calls(&on, "miopenCreateConvolutionDescriptor").len(), 6);
    assert!(attributes(&off).is_empty());
    assert!(on.contains("11,5,7,1,atomics_not_allowed") && !on.contains("atomics_allowed"), "{on}");
    assert!(off.contains("11,5,7,1,atomics_allowed"), "{off}");
}

#[test]
fn the_layout_reaches_miopen() {
    if is_child() {
        return train();
    }
    for (layout, strides) in [("", "{72, 36, 6, 1}"), ("channels-last", "{72, 1, 12, 2}")] {
        // Any real solver of the other layout would take the place of the naive one.
        let only_naive = [("BURN_MIOPEN_WORKSPACE_LIMIT", "0"), ("MIOPEN_DEBUG_CONV_GEMM", "0")];
        let log = rerun_cold(&[[LOGGING, ("BURN_MIOPEN_LAYOUT", layout)], only_naive].concat());
        let input = calls(&log, "miopenConvolutionForwardImmediate")[0].argument("xDesc");
        assert!(input.contains(strides), "{layout:?}: {input}");
    }
}

#[test]
fn an_open_device_accepts_only_the_settings_that_it_has() {
    if is_child() {
        let new = DeviceBuilder::new;
        let device = new().workspace_limit(5).open(0).unwrap();
        let same = new().workspace_limit(5).tf32(true).layout(Layout::ChannelsFirst);
        assert_eq!(same.open(0).unwrap(), device);
        assert_eq!(miopen(), device);
        for (name, builder) in [
            ("search", new().search(Search::Find)),
            ("workspace_limit", new().workspace_limit(1000)),
            ("deterministic", new().deterministic(true)),
            ("tf32", new().tf32(false)),
            ("fusion", new().fusion(false)),
            ("verify_fusion", new().verify_fusion(false)),
            ("layout", new().layout(Layout::ChannelsLast)),
            ("allocator", new().allocator(AllocatorMode::Exact)),
            ("guards", new().guards(Guards::After)),
            // SAFETY: the default stream is always valid.
            ("stream", unsafe { new().stream(std::ptr::null_mut()) }),
        ] {
            let error = builder.open(0).unwrap_err();
            assert!(
                matches!(error, Error::AlreadyOpen { setting, .. } if setting == name),
                "{error}"
            );
        }
        return;
    }
    // The builder wins over the first, and leaves the second alone.
    rerun(&[("BURN_MIOPEN_WORKSPACE_LIMIT", "1kB"), ("BURN_MIOPEN_TF32", "on")]);
}

#[test]
fn a_timed_search_is_refused_in_deterministic_mode() {
    if is_child() {
        let builder = DeviceBuilder::new().deterministic(true);
        let error = builder.open(0).unwrap_err().to_string();
        assert!(
            error.contains("deterministic mode needs the auto or immediate search policy"),
            "{error}"
        );
        builder.search(Search::Auto).open(0).unwrap();
        return;
    }
    rerun(&[("BURN_MIOPEN_SEARCH", "find")]);
}

#[test]
fn a_bad_variable_keeps_the_device_shut() {
    if is_child() {
        for error in [try_device(0), DeviceBuilder::new().open(0)].map(Result::unwrap_err) {
            let expected = "BURN_MIOPEN_SEARCH=\"fast\" is not valid: expected auto, immediate, find or exhaustive";
            assert_eq!(error.to_string(), expected);
        }
        return;
    }
    rerun(&[("BURN_MIOPEN_SEARCH", "fast")]);
}
