//! hipBLASLt beside rocBLAS, by their traces.

use std::time::Duration;

use burn::tensor::DType;
use burn::tensor::module::linear;
use burn_miopen::{Search, stats};
use burn_miopen_backend::core::tune::{Clock, Timed};

use crate::child::{is_child, rerun_on};
use crate::harness::*;
use crate::read;

const TRACES: [(&str, &str); 2] = [("HIPBLASLT_LOG_MASK", "32"), ("ROCBLAS_LAYER", "1")];

/// A product and a linear layer, by a clock that favours the library's second algorithm.
fn multiply(deterministic: bool) {
    let device = private(|settings| {
        settings.plans.deterministic = deterministic;
        settings.plans.search = if deterministic { Search::Auto } else { Search::Find };
        settings.clock = Some(Clock::scripted(|_, timed| match timed {
            Timed::Contender(it) if it.choice.as_ref().is_some_and(|it| it.id == 1) => {
                Duration::from_millis(1)
            }
            _ => Duration::from_millis(2),
        }));
    });
    for round in ["first", "settled"] {
        eprintln!("{round}");
        agree_on(&device, |source| {
            let (x, weight) =
                (source.float([9, 24], DType::F32), source.float([24, 40], DType::F32));
            read![
                x.clone().matmul(weight.clone()),
                linear(x, weight, Some(source.float([40], DType::F32)))
            ]
        });
    }
    assert!(stats(&device).fallbacks.is_empty(), "{}", stats(&device));
}

fn settled_calls(architecture: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let log = rerun_on(architecture, &[&TRACES, variables].concat());
    let lines = log.split_once("settled\n").unwrap().1.lines().filter(|it| it.contains("blas"));
    lines.map(|it| it.replace(",40,9,24", "").replace(",1,atomics_allowed", "")).collect()
}

#[test]
fn the_fastest_algorithm_of_either_library_runs_and_a_missing_hipblaslt_is_no_error() {
    if is_child() {
        return multiply(false);
    }
    assert_eq!(settled_calls("gfx942", &[]), ["hipblaslt_matmul,algorithm 2"; 2]);
    let empty = tempfile::tempdir().unwrap();
    assert_eq!(
        settled_calls("gfx942", &[("HIPBLASLT_TENSILE_LIBPATH", empty.path().to_str().unwrap())]),
        ["rocblas_gemm"; 2]
    );
    assert_eq!(settled_calls("gfx1030", &[]), ["rocblas_gemm"; 2]);
}

#[test]
fn deterministic_mode_keeps_to_rocblas() {
    if is_child() {
        return multiply(true);
    }
    assert_eq!(settled_calls("gfx942", &[]), ["rocblas_gemm,1,atomics_not_allowed"; 2]);
}
