//! What MIOpen chooses on each card, with its compute units, its databases and every solver. No
//! kernel runs, so MIOpen's own log is the evidence.

use burn::tensor::activation::relu;
use burn::tensor::module::{conv1d, conv2d, conv3d};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, FloatDType, Tensor};
use burn_miopen::stats;

use crate::child::{is_child, rerun_on};
use crate::harness::{miopen, private};
use crate::miopen_log::{Call, LOGGING, calls, functions};
use crate::workload::{MODELS, Task, Workload};

const REAL_CARD: [(&str, &str); 2] = [("BURN_MIOPEN_EMULATOR_SKIP_EXECUTION", "on"), LOGGING];
const RUNS: [&str; 3] = [
    "miopenConvolutionForwardImmediate",
    "miopenConvolutionBackwardDataImmediate",
    "miopenConvolutionBackwardWeightsImmediate",
];
const NAIVE: [&str; 3] = ["85", "86", "87"];

fn cards() -> Vec<&'static str> {
    let mut cards = vec!["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"];
    if std::env::var("BURN_MIOPEN_EMULATOR_ROCM").unwrap() == "7" {
        cards.extend(["gfx950", "gfx1151"]);
    }
    cards
}

fn convolutions(log: &str) -> Vec<Call<'_>> {
    RUNS.into_iter().flat_map(|function| calls(log, function)).collect()
}

#[track_caller]
fn assert_real_solvers(log: &str, what: &str) {
    let calls = convolutions(log);
    let naive = calls.iter().find(|call| NAIVE.contains(&call.argument("solution_id")));
    assert!(!calls.is_empty() && naive.is_none(), "{what}: {naive:?}");
}

/// Whether a call's output, or its gradient, has adjacent channels.
fn is_channels_last(call: Call) -> bool {
    let name = if call.has("yDesc") { "yDesc" } else { "dyDesc" };
    let strides = call.argument(name).split('{').nth(2).unwrap();
    strides.split(", ").nth(1) == Some("1")
}

#[test]
fn a_training_step_meets_no_naive_solver_and_keeps_one_layout() {
    // The benchmark's ResNet-50 and MobileNetV2, each with its dense convolutions.
    let networks = [(&MODELS[0], 53), (&MODELS[2], 35)];
    let dtypes = [FloatDType::BF16, FloatDType::F16, FloatDType::F32];
    let steps = networks.into_iter().flat_map(|it| dtypes.map(|dtype| (it, dtype)));
    let steps: Vec<_> = steps.flat_map(|it| [48, 64].map(|batch| (it, batch))).collect();
    if is_child() {
        for (((model, _), dtype), batch) in steps {
            let plain = private(|_| {});
            let mut device = plain.clone();
            device.configure(dtype).unwrap();
            eprintln!("next step");
            let mut workload = Workload::new(model, (Task::Train, batch), &device);
            let _logits = workload.step();
            device.sync().unwrap();
            let stats = stats(&plain);
            let slow = stats.fallbacks.iter().filter(|it| it.op.starts_with("convolution"));
            let calls = &stats.vendor_calls;
            let dense = [calls.convolution_forward, calls.convolution_backward_data + 1];
            eprintln!("\non MIOpen: {dense:?}, fallbacks: {:?}", slow.collect::<Vec<_>>());
            drop(workload);
            device.memory_cleanup();
        }
        return;
    }
    for card in cards() {
        let log = rerun_on(card, &REAL_CARD);
        let parts: Vec<_> = log.split("next step").skip(1).collect();
        assert_eq!(parts.len(), steps.len());
        for (log, (((model, dense), dtype), batch)) in parts.into_iter().zip(&steps) {
            let what = format!("{} in {dtype:?} at {batch} on {card}", model.name);
            assert_real_solvers(log, &what);
            let is_last = ["gfx942", "gfx950"].contains(&card) && *dtype != FloatDType::F32;
            let odd = convolutions(log).into_iter().find(|&it| is_channels_last(it) != is_last);
            assert!(odd.is_none(), "{what}: {odd:?}");
            let summary = log.lines().find(|it| it.starts_with("on MIOpen")).unwrap();
            assert_eq!(summary, format!("on MIOpen: {:?}, fallbacks: []", [dense; 2]), "{what}");
        }
    }
}

#[test]
fn a_repeated_convolution_bias_and_relu_is_one_fusion_plan_on_gfx1030() {
    if is_child() {
        let device = miopen();
        let [x, weight] =
            [[8, 64, 28, 28], [64, 64, 3, 3]].map(|it| Tensor::<4>::ones(it, &device));
        let bias = Tensor::<1>::ones([64], &device);
        for _ in 0..4 {
            eprintln!("next pass");
            let options = ConvOptions::new([1; 2], [1; 2], [1; 2], 1);
            relu(conv2d(x.clone(), weight.clone(), Some(bias.clone()), options)).into_data();
        }
        return;
    }
    let log = rerun_on("gfx1030", &REAL_CARD);
    let passes: Vec<_> = log.split("next pass").skip(1).map(functions).collect();
    assert!(passes[0].keys().all(|it| !it.contains("Fusion")), "{:?}", passes[0]);
    let launches =
        passes[3].iter().filter(|(name, _)| name.contains("Execute") || RUNS.contains(name));
    assert_eq!(launches.collect::<Vec<_>>(), [(&"miopenExecuteFusionPlan", &1)]);
}

#[test]
fn a_large_volume_and_a_long_line_get_real_solvers_within_the_workspace_limit() {
    if is_child() {
        let device = miopen().autodiff();
        let [x, weight] = [[1, 96, 5, 258, 450], [96, 96, 3, 3, 3]]
            .map(|it| Tensor::<5>::ones(it, (&device, DType::F16)).require_grad());
        let volume =
            conv3d(x.clone(), weight.clone(), None, ConvOptions::new([1; 3], [0; 3], [1; 3], 1));
        let _gradients = volume.clone().sum().backward();
        let [x, weight] = [[1, 128, 256_000], [128, 128, 11]]
            .map(|it| Tensor::<3>::ones(it, &device).require_grad());
        let line = conv1d(x.clone(), weight.clone(), None, ConvOptions::new([1], [5], [1], 1));
        let _gradients = line.clone().sum().backward();
        device.sync().unwrap();
        let stats = stats(&miopen());
        return assert_eq!((stats.vendor_calls.matmul, stats.engine_calls), (0, 0), "{stats}");
    }
    for card in ["gfx1030", "gfx1100", "gfx942"] {
        let log = rerun_on(card, &REAL_CARD);
        assert_real_solvers(&log, card);
        let workspaces = convolutions(&log).into_iter().map(|it| it.argument("workSpaceSize"));
        assert!(
            workspaces.map(|it| it.parse::<usize>().unwrap()).all(|it| it <= 1 << 30),
            "{card}"
        );
    }
}

#[test]
fn a_vocoders_layers_at_thirty_lengths_stay_planned_and_few_are_checked() {
    const LAYERS: usize = 82;
    if !is_child() {
        return drop(rerun_on("gfx1100", &REAL_CARD[..1]));
    }
    let device = miopen();
    let [first, second] = [(); 2].map(|()| {
        for length in (0..30).map(|it| 300 + 7 * it) {
            for channels in 2..2 + LAYERS {
                let [x, weight] = [[1, channels, length], [4, channels, 3]]
                    .map(|it| Tensor::<3>::empty(it, &device));
                let _held = conv1d(x, weight, None, ConvOptions::new([1], [1], [1], 1));
                device.flush().unwrap();
            }
        }
        stats(&device)
    });
    assert_eq!((first.plan_misses, second.plan_misses), (30 * LAYERS as u64, first.plan_misses));
    assert!(second.plan_checks <= 2 * LAYERS as u64, "{second}");
}
