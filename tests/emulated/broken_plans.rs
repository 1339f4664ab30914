//! MIOpen's kernels fail to build, or compute wrongly. The user gets right values and one warning.

use burn::tensor::DType::F32;
use burn::tensor::TensorData;
use burn::tensor::activation::relu;
use burn_miopen::{Stats, stats};

use crate::child::{is_child, rerun_on};
use crate::harness::{Source, agree_on, panic_text, private, untuned, with_gradients};
use crate::layers::{CONV, inference_norm, training_norm};
use crate::route::{UNKNOWN_ERROR, is_known_miopen};
use crate::warnings::warnings;

type Case = fn(&mut Source) -> Vec<TensorData>;

/// Part of the name of the fused kernels for both cases below.
const FUSED_KERNELS: &str = "BatchNormActiv";
/// A kernel in MIOpen's cache would not be compiled.
const NO_CACHE: (&str, &str) = ("MIOPEN_DISABLE_CACHE", "1");

/// Each case with the name of its plan. Another MIOpen may have no plan for the convolution.
fn fused_cases() -> Vec<(&'static str, Case)> {
    let norm: Case = |source| {
        vec![relu(inference_norm(source.float([2, 3, 4, 4], F32), source, F32)).into_data()]
    };
    let convolution: Case = |source| vec![relu(CONV.of(source)).into_data()];
    let mut cases = vec![("fused batch norm inference", norm)];
    cases.extend(is_known_miopen().then_some(("fused convolution", convolution)));
    cases
}

/// A search on a sabotaged device must leave no record.
fn rerun_sabotaged(variables: &[(&str, &str)]) -> String {
    let records = tempfile::tempdir().unwrap();
    let private = [("MIOPEN_USER_DB_PATH", records.path().to_str().unwrap())];
    rerun_on("gfx1030", &[&private, variables].concat())
}

/// Three runs of `case` give right values, and each of `ops` falls back with one warning.
#[track_caller]
fn assert_falls_back(case: Case, ops: &[&str], reason: &str) -> Stats {
    let device = private(untuned);
    let warnings = warnings(|| (0..3).for_each(|_| agree_on(&device, case)));
    let stats = stats(&device);
    let counted: Vec<_> = stats.fallbacks.iter().map(|it| (it.op, it.count)).collect();
    assert_eq!(counted, ops.iter().map(|&op| (op, 3)).collect::<Vec<_>>(), "{stats}");
    assert_eq!(warnings.len(), ops.len(), "{warnings:?}");
    for (warning, op) in warnings.iter().zip(ops) {
        assert!(warning.starts_with(op) && warning.contains(reason), "{warning}");
    }
    stats
}

#[test]
fn a_fused_plan_that_fails_to_compile_is_a_counted_fallback() {
    if is_child() {
        for (op, case) in fused_cases() {
            let stats = assert_falls_back(case, &[op], UNKNOWN_ERROR);
            assert_eq!((stats.fusion_plans, stats.fusion_checks), (0, 0), "{stats}");
        }
        return;
    }
    let log = rerun_sabotaged(&[NO_CACHE, ("BURN_MIOPEN_EMULATOR_FAIL_COMPILE_OF", FUSED_KERNELS)]);
    assert!(log.contains("fails on request"), "{log}");
}

#[test]
fn a_fused_plan_that_computes_wrongly_is_dropped_unless_the_check_is_off() {
    if is_child() {
        for (op, case) in fused_cases() {
            let checked = assert_falls_back(case, &[op], "disagreed with an independent result");
            assert_eq!((checked.fusion_plans, checked.fusion_checks), (0, 1), "{checked}");

            let trusting = private(|settings| {
                untuned(settings);
                settings.verify_fusion = false;
            });
            let complaint = panic_text(|| agree_on(&trusting, case));
            assert!(complaint.contains("element"), "{complaint}");
            let unchecked = stats(&trusting);
            assert_eq!((unchecked.fusion_plans, unchecked.fusion_checks), (1, 0), "{unchecked}");
        }
        return;
    }
    rerun_sabotaged(&[("BURN_MIOPEN_EMULATOR_CORRUPT", FUSED_KERNELS)]);
}

#[test]
fn a_fused_training_norm_that_computes_wrongly_is_dropped_in_both_directions() {
    if is_child() {
        let case: Case = |source| {
            with_gradients(source, |it| relu(training_norm(it.float([4, 3, 4, 4], F32), it, F32)))
        };
        let ops = ["fused batch norm training", "fused batch norm backward"];
        let calls = assert_falls_back(case, &ops, "disagreed").vendor_calls;
        return assert_eq!((calls.batch_norm_training, calls.batch_norm_backward), (3, 3));
    }
    rerun_sabotaged(&[("BURN_MIOPEN_EMULATOR_CORRUPT", FUSED_KERNELS)]);
}

#[test]
fn a_norm_whose_kernels_fail_to_build_runs_on_ours() {
    if is_child() {
        let training: Case = |source| {
            with_gradients(source, |it| training_norm(it.float([4, 5, 35, 44], F32), it, F32))
        };
        let inference: Case = |source| {
            vec![inference_norm(source.float([4, 5, 35, 45], F32), source, F32).into_data()]
        };
        for (case, ops) in [
            (training, &["batch norm training", "batch norm backward"][..]),
            (inference, &["batch norm inference"]),
        ] {
            let stats = assert_falls_back(case, ops, UNKNOWN_ERROR);
            assert_eq!(stats.vendor_calls, Default::default());
        }
        return;
    }
    let broken = ("BURN_MIOPEN_EMULATOR_FAIL_COMPILE_OF", "MIOpenBatchNorm");
    let log = rerun_sabotaged(&[NO_CACHE, broken]);
    assert!(log.contains("fails on request"), "{log}");
}
