//! What takes the place of MIOpen's naive solver, and of a solver that computes wrongly.

use burn::tensor::DType::F32;
use burn::tensor::module::{conv1d, conv2d};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{Tensor, TensorData};
use burn_miopen::stats;
use burn_miopen_backend::core::hal::Format;

use crate::child::{is_child, rerun, rerun_cold};
use crate::harness::{Source, agree_on, agree_with_f64, miopen, private, untuned, with_gradients};
use crate::layers::{CONV, Conv, inference_norm, training_norm};
use crate::miopen_log::{LOGGING, calls, functions};
use crate::read;
use crate::warnings::warnings;

fn plain(source: &mut Source) -> Vec<TensorData> {
    read![Conv { bias: false, ..CONV }.of(source)]
}

#[test]
fn unfolding_comes_before_the_naive_solver_which_is_a_counted_fallback_with_one_warning() {
    if is_child() {
        for (limit, reason, calls) in [(1 << 30, "unfolded", (0, 3)), (0, "naive", (3, 0))] {
            let device = private(|settings| {
                untuned(settings);
                settings.plans.workspace_limit = limit;
            });
            let warnings = warnings(|| (0..3).for_each(|_| agree_on(&device, plain)));
            assert!(matches!(&warnings[..], [one] if one.contains(reason)), "{warnings:?}");
            let stats = stats(&device);
            assert_eq!((stats.vendor_calls.convolution_forward, stats.vendor_calls.matmul), calls);
            assert!(matches!(&stats.fallbacks[..], [one] if one.count == 3), "{stats}");
        }
        return;
    }
    // Immediate mode then offers only the naive solver.
    rerun_cold(&[("MIOPEN_DEBUG_CONV_GEMM", "0")]);
}

#[test]
fn channels_last_with_extents_of_one_gives_the_right_values() {
    let device = private(|it| it.format = Some(Format::ChannelsLast));
    let [x, weight] = [[1, 1, 2, 1], [2, 1, 1, 1]].map(|it| Tensor::<4>::ones(it, &device));
    for _ in 0..3 {
        let y =
            conv2d(x.clone(), weight.clone(), None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
        assert_eq!(
            burn::tensor::activation::relu(y).into_data().as_slice::<f32>().unwrap(),
            [1.0; 4]
        );
    }
}

#[test]
fn a_new_length_runs_once_and_whatever_a_check_launches_is_counted() {
    if is_child() {
        let [first, second] = [100, 101].map(|length| {
            eprintln!("next length");
            agree_with_f64(&miopen(), |source| {
                with_gradients(source, |it| {
                    let [x, weight] =
                        [[1, 4, length], [4, 4, 3]].map(|shape| it.variable(shape, F32));
                    conv1d(x, weight, None, ConvOptions::new([1], [1], [1], 1))
                })
            });
            stats(&miopen())
        });
        assert_eq!((first.plan_checks, second.plan_checks), (3, 3));
        // Each seeds two operands, poisons the result, runs the plan, and compares. A run with -∞
        // fills both operands besides. The forward plan has two, and the weight's gradient one.
        return assert_eq!((first.trial_dispatches, second.trial_dispatches), (36, 36));
    }
    let log = rerun(&[LOGGING]);
    let runs =
        |log| functions(log).iter().filter(|it| it.0.ends_with("Immediate")).map(|it| it.1).sum();
    assert_eq!(log.split("next length").skip(1).map(runs).collect::<Vec<u64>>(), [9, 3]);
}

#[test]
fn a_solver_that_computes_wrongly_is_dropped_with_one_warning_and_the_next_route_runs() {
    if is_child() {
        let device = private(|_| {});
        let warnings = warnings(|| (0..3).for_each(|_| agree_on(&device, plain)));
        let dropped =
            warnings.iter().filter(|it| it.contains("next candidate runs after solver 91"));
        return assert_eq!(dropped.count(), 1, "{warnings:?}");
    }
    let log = rerun_cold(&[LOGGING, ("BURN_MIOPEN_EMULATOR_CORRUPT", "Im2d2Col")]);
    let runs = calls(&log, "miopenConvolutionForwardImmediate");
    // Only the three runs of its check.
    assert_eq!(runs.iter().filter(|it| it.argument("solution_id") == "91").count(), 3);
}

#[test]
fn plain_norms_and_activations_that_compute_wrongly_are_dropped() {
    if is_child() {
        let device = private(|_| {});
        agree_with_f64(&device, |it| {
            let mut results = read![inference_norm(it.float([2, 3, 4, 4], F32), it, F32)];
            results.extend(read![it.float([40], F32).tanh()]);
            results.extend(with_gradients(it, |it| {
                training_norm(it.float([4, 3, 4, 4], F32), it, F32)
            }));
            results
        });
        let stats = stats(&device);
        assert_eq!((stats.plan_checks, &stats.vendor_calls), (4, &Default::default()), "{stats}");
        return assert!(
            stats.fallbacks.iter().all(|it| it.reason.contains("disagreed")),
            "{stats}"
        );
    }
    rerun(&[("BURN_MIOPEN_EMULATOR_CORRUPT", "MIOpen")]);
}
