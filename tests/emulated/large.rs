//! Convolutions that are too large to emulate. MIOpen gets every call, and no kernel runs.

use std::collections::BTreeSet;

use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Tensor};
use burn_miopen::stats;

use crate::child::{is_child, rerun_cold};
use crate::harness::miopen;
use crate::miopen_log::{Call, DETAILS, LOGGING, calls, functions};

const SKIP: (&str, &str) = ("BURN_MIOPEN_EMULATOR_SKIP_EXECUTION", "only");
/// Each direction, with its name for the descriptor of the input or its gradient.
const DIRECTIONS: [(&str, &str); 3] = [
    ("miopenConvolutionForwardImmediate", "xDesc"),
    ("miopenConvolutionBackwardDataImmediate", "dxDesc"),
    ("miopenConvolutionBackwardWeightsImmediate", "xDesc"),
];

/// Runs all three directions on MIOpen. A half weight gradient may take more than `pieces` calls.
fn train(shapes: [[usize; 4]; 2], dtype: DType, stride: usize, pieces: u64) {
    let device = miopen().autodiff();
    let [x, weight] = shapes.map(|it| Tensor::<4>::ones(it, (&device, dtype)).require_grad());
    let options = ConvOptions::new([stride; 2], [0; 2], [1; 2], 1);
    let output = conv2d(x.clone(), weight.clone(), None, options);
    let _gradients = output.clone().sum().backward();
    device.sync().unwrap();
    let stats = stats(&miopen());
    let calls = &stats.vendor_calls;
    assert_eq!(
        [calls.convolution_forward, calls.convolution_backward_data],
        [pieces; 2],
        "{stats}"
    );
    assert!(calls.convolution_backward_weight >= pieces, "{stats}");
    assert!(stats.fallbacks.is_empty(), "{stats}");
}

#[test]
fn a_batch_of_more_than_two_billion_elements_reaches_miopen_in_halves() {
    if is_child() {
        return train([[4097, 2, 512, 512], [2, 2, 8, 8]], DType::F16, 8, 2);
    }
    let log = rerun_cold(&[SKIP, LOGGING]);
    // A call's batch, and how many samples lie side by side in it as groups of two channels.
    let [forward, data, weight] = DIRECTIONS.map(|(function, input)| -> Vec<[u64; 2]> {
        let samples = |call: Call| {
            let shape = call.argument(input).split_once(", 512, 512}").unwrap().0;
            let (batch, channels) = shape.trim_start_matches('{').split_once(", ").unwrap();
            [batch.parse().unwrap(), channels.parse::<u64>().unwrap() / 2]
        };
        calls(&log, function).into_iter().map(samples).collect()
    });
    // The first is checked on scratch memory, and its verdict covers the second.
    assert_eq!(data, [[2049, 1], [2049, 1], [2048, 1]]);
    assert_eq!(forward, [[2049, 1], [2049, 1], [2049, 1], [2048, 1]]);
    let samples = |[batch, groups]: &[u64; 2]| batch * groups;
    let tried: u64 = BTreeSet::from_iter(&weight).into_iter().map(samples).sum();
    assert_eq!(weight.iter().map(samples).sum::<u64>() - tried, 4097);

    let forward = calls(&log, DIRECTIONS[0].0);
    let [front, back] =
        [2, 3].map(|at| u64::from_str_radix(&forward[at].argument("x")[2..], 16).unwrap());
    assert_eq!(back - front, 2049 * 2 * 512 * 512 * 2);
}

#[test]
fn by_default_a_first_call_on_a_large_convolution_times_no_solver() {
    if is_child() {
        return train([[64, 256, 56, 56], [256, 256, 3, 3]], DType::F32, 1, 1);
    }
    let log = rerun_cold(&[SKIP, LOGGING, DETAILS]);
    let called = functions(&log);
    assert!(called.keys().all(|name| !name.starts_with("miopenFind")), "{called:?}");
    assert!(!log.contains("EvaluateInvokers"));
    // Once on scratch memory, forward again with -∞, and once for the result.
    assert_eq!(DIRECTIONS.map(|(function, _)| called[function]), [3, 2, 2]);
}
