//! Ever new shapes: compiling stops, and neither plans nor anything else piles up.

use std::collections::BTreeSet;

use burn::tensor::DType::F32;
use burn::tensor::Tensor;
use burn::tensor::activation::{relu, sigmoid, tanh};
use burn::tensor::module::{batch_norm, conv1d};
use burn::tensor::ops::ConvOptions;
use burn_miopen::stats;

use crate::child::{is_child, rerun};
use crate::harness::{Source, agree_on, agree_with_f64, miopen, private, untuned, with_gradients};
use crate::layers::training_norm;
use crate::miopen_log::{DETAILS, LOGGING, functions, programs};
use crate::warnings::warnings;
use crate::{heap, read};

fn convolve(x: Tensor<3>, weight: Tensor<3>, bias: Option<Tensor<1>>) -> Tensor<3> {
    conv1d(x, weight, bias, ConvOptions::new([1], [1], [1], 1))
}

#[test]
fn compiling_stops_after_a_few_of_fifty_lengths() {
    const FEW: usize = 12;
    if is_child() {
        let (device, mut compiled) = (miopen(), Vec::new());
        for step in 0..50 {
            eprintln!("next length");
            let shape = [2, 4, 10 + step * 37 % 100];
            agree_with_f64(&device, |source| {
                let mut results = with_gradients(source, |source| {
                    let [x, weight] = [shape, [4, 4, 3]].map(|it| source.variable(it, F32));
                    let y = relu(convolve(x, weight, Some(source.variable([4], F32))));
                    // This keeps the loss out of the layer's chain.
                    source.device.flush().unwrap();
                    y
                });
                results.extend(with_gradients(source, |it| {
                    training_norm(it.float(shape, F32), it, F32)
                }));
                results.extend(read![sigmoid(source.float(shape, F32))]);
                results
            });
            compiled.push(stats(&device).kernels_compiled);
        }
        assert!(compiled[0] > 0 && compiled[FEW - 1] == compiled[49], "{compiled:?}");

        let stats = stats(&device);
        let calls = &stats.vendor_calls;
        // A size that is met once gets no fusion plan.
        assert_eq!((calls.convolution_forward, stats.fusion_plans), (50, 0), "{stats}");
        let others = [calls.convolution_backward_data, calls.convolution_backward_weight];
        assert_eq!((others, calls.activation_forward), ([50; 2], 50), "{stats}");
        assert_eq!((calls.batch_norm_training, calls.batch_norm_backward), (8, 8), "{stats}");
        let moved = stats.fallbacks.iter().filter(|it| it.reason.contains("shape keeps changing"));
        let moved: Vec<_> = moved.map(|it| (it.op, it.count)).collect();
        let ops = ["batch norm training", "batch norm backward"];
        return assert_eq!(moved, ops.map(|op| (op, 42)), "{stats}");
    }
    let cache = tempfile::tempdir().unwrap();
    let log = rerun(&[DETAILS, ("BURN_MIOPEN_CACHE_DIR", cache.path().to_str().unwrap())]);
    let mut seen = BTreeSet::new();
    let new: Vec<Vec<_>> = (log.split("next length").skip(1))
        .map(|part| programs(part).into_iter().filter(|&it| seen.insert(it)).collect())
        .collect();
    assert!(new.len() == 50 && !new[0].is_empty());
    assert_eq!(new[FEW..].concat(), [""; 0]);
}

#[test]
fn plans_beyond_the_caches_capacity_are_destroyed_and_the_heap_levels_off() {
    const CAPACITY: usize = 9;
    const CASES: usize = 10 * CAPACITY / 3;
    const ROUNDS: usize = 4;
    if is_child() {
        let device = private(|settings| {
            settings.plan_capacity = CAPACITY.try_into().unwrap();
            settings.verify_fusion = false;
            untuned(settings);
        });
        // Three plans each, for which MIOpen compiles nothing new. A plan keeps its problem as text, so
        // the sizes have as many digits in the last round as in the second, and share a verdict.
        let run = |case: usize| {
            agree_on(&device, |source: &mut Source| {
                let [x, weight] = [[1, 2, 128 + case], [2, 2, 3]].map(|it| source.float(it, F32));
                let mut results = read![convolve(x, weight, None)];
                results.extend(read![tanh(source.float([512 + 4 * case], F32))]);
                let (x, it) =
                    (source.float([2, 3, 4, 4], F32), source.float_with([3], F32, f64::exp));
                let epsilon = 1e-5 * (1 + case % CASES) as f64;
                results.extend(read![relu(batch_norm(
                    x,
                    it.clone(),
                    it.clone(),
                    it.clone(),
                    it,
                    epsilon
                ))]);
                results
            });
        };
        // Each round brings ten times the capacity. Only the epsilons come again in the next, since
        // each is a new layer to the shape budget, which has a larger bound of its own.
        let heaps: [usize; ROUNDS] = std::array::from_fn(|round| {
            (round * CASES..(round + 1) * CASES).for_each(run);
            eprintln!("round ends");
            heap::bytes()
        });
        assert!(heaps[ROUNDS - 1] <= heaps[1], "{heaps:?}");
        // An evicted plan is made again.
        run(0);
        let (stats, runs) = (stats(&device), (ROUNDS * CASES + 1) as u64);
        let calls = &stats.vendor_calls;
        assert_eq!((stats.plan_hits, stats.plan_misses), (0, 3 * runs), "{stats}");
        let ran = [calls.convolution_forward, calls.activation_forward, stats.fusion_plans];
        return assert_eq!(ran, [runs; 3], "{stats}");
    }
    let log = rerun(&[LOGGING]);
    let alive = |end: usize, kind: &str| {
        let called = functions(&log[..end]);
        let count = |verb| called[&*format!("miopen{verb}{kind}")];
        count("Create") - count("Destroy")
    };
    let ends: Vec<_> = log.match_indices("round ends").map(|(end, _)| end).collect();
    assert_eq!(ends.len(), ROUNDS);
    for &end in &ends {
        for kind in ["ConvolutionDescriptor", "ActivationDescriptor", "FusionPlan", "OperatorArgs"]
        {
            assert_eq!(alive(end, kind), CAPACITY as u64 / 3, "{kind}");
        }
        assert_eq!(alive(end, "TensorDescriptor"), alive(ends[0], "TensorDescriptor"));
    }
}

#[test]
fn reasons_that_quote_a_size_fill_neither_the_counters_nor_the_log() {
    if is_child() {
        let device = private(|settings| settings.plans.workspace_limit = 0);
        let warnings = warnings(|| {
            for length in 40..70 {
                agree_on(&device, |source| {
                    let [x, weight] = [[1, 2, length], [2, 2, 3]].map(|it| source.float(it, F32));
                    read![convolve(x, weight, None)]
                });
            }
        });
        let counts: Vec<_> = stats(&device).fallbacks.iter().map(|it| it.count).collect();
        assert_eq!(counts, [1, 1, 1, 1, 1, 1, 1, 1, 22]);
        return assert!(warnings.len() == 9 && warnings[8].contains("further"), "{warnings:?}");
    }
    // That leaves the GEMM solver, whose workspace grows with the length.
    rerun(&[("MIOPEN_DEBUG_CONV_DIRECT", "0")]);
}
