//! `doctor` on MIOpen.

use std::env;
use std::process::Command;

use serde_json::{Value, json};

use crate::program::{assert_says, doctor, named};

const PATIENT: &str = "--timeout 600";
const HIP_VERSION: &str = "BURN_MIOPEN_EMULATOR_HIP_VERSION";
pub const SOUND_GRAPHS: (&str, &str) = (HIP_VERSION, "7.2.4");

/// A report from behind a `library` whose `function` has this body.
fn with_library(library: &str, function: &str, body: &str, options: &str) -> Value {
    let (folder, usual) =
        (tempfile::tempdir().unwrap(), env::var("BURN_MIOPEN_LIBRARY_PATH").unwrap());
    let source = format!(
        "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\nint {function}() {{ {body} }}"
    );
    std::fs::write(folder.path().join("front.c"), source).unwrap();
    let mut files = std::fs::read_dir(&usual).unwrap().map(|entry| entry.unwrap().path());
    let original = files.find(|file| file.to_string_lossy().contains(&format!("/{library}.so.")));
    let mut compile = Command::new("cc");
    compile.current_dir(&folder).args([
        "-shared",
        "-fPIC",
        "front.c",
        "-o",
        &format!("{library}.so"),
    ]);
    compile.arg("-Wl,--no-as-needed").arg(original.unwrap());
    assert!(compile.status().unwrap().success());
    let path = format!("{}:{usual}", folder.path().display());
    doctor(options, &[("BURN_MIOPEN_LIBRARY_PATH", &path), SOUND_GRAPHS], 1)
}

#[test]
fn an_abort_in_rocblas_fails_its_checks_and_no_other() {
    let abort =
        r#"puts("rocBLAS error: Cannot read TensileLibrary.dat"); fflush(stdout); abort();"#;
    let report = with_library("librocblas", "rocblas_gemm_strided_batched_ex", abort, PATIENT);
    let problem = &report["problems"][0];
    assert_eq!(problem["subjects"], json!(["matmul", "matmul f16"]));
    assert_says(&problem["cause"], "SIGABRT");
    assert_says(&problem["cause"], "Cannot read TensileLibrary.dat");
    assert_says(&problem["fix"], "ROCBLAS_TENSILE_LIBPATH");

    for (name, route) in [
        ("convolution, forward", "1 MIOpen call"),
        ("batch norm, training", "1 MIOpen call"),
        ("graph replay, forward", "1 MIOpen call + 1 generated kernel, replayed as a graph"),
        ("fused batch norm, inference", "1 MIOpen fusion plan"),
    ] {
        let check = named(&report["checks"], name);
        assert_eq!(check["status"], "ok");
        assert_says(&check["route"], route);
    }
    assert_says(&named(&report["libraries"], "MIOpen")["path"], "/libMIOpen.so.1");
    let is_rocm_6 = env::var("BURN_MIOPEN_EMULATOR_ROCM").unwrap() == "6";
    let version = if is_rocm_6 { "4.4.1" } else { "5.2.0" };
    assert_says(&named(&report["libraries"], "rocBLAS")["version"], version);
}

#[test]
fn a_hang_is_reported() {
    let report =
        with_library("librocblas", "rocblas_create_handle", "for (;;) pause();", "--timeout 2");
    assert_eq!(report["problems"][0]["cause"], "no answer within 2 s");
    assert_says(&report["problems"][0]["fix"], "--timeout");
}

#[test]
fn a_gpu_without_rocblas_kernels_and_wrong_numbers_are_problems() {
    let empty = tempfile::tempdir().unwrap();
    let variables = [
        ("ROCBLAS_TENSILE_LIBPATH", empty.path().to_str().unwrap()),
        ("BURN_MIOPEN_EMULATOR_CORRUPT", "MIOpenActiveFwd"),
    ];
    let others = [("BURN_MIOPEN_SEARCH", "find"), SOUND_GRAPHS];
    let report = doctor(PATIENT, &[variables, others].concat(), 1);
    assert_eq!(report["engines"], json!(["MIOpen", "generated kernels"]));
    assert_eq!(report["search_policies"], json!(["plan store", "find", "immediate"]));
    let [slow, wrong] = &report["problems"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_says(&slow["cause"], "only on a slow route: matmul: rocBLAS has no kernels for gfx");
    assert_eq!(wrong["subjects"], json!(["activation, forward", "graph replay, changing inputs"]));
    assert_says(&wrong["fix"], "Do not train on this setup");
}

#[test]
fn a_miopen_that_cannot_build_its_kernels_is_one_problem() {
    let variables = [
        ("BURN_MIOPEN_EMULATOR_FAIL_COMPILE_OF", "MIOpen"),
        ("MIOPEN_DISABLE_CACHE", "1"),
        ("BURN_MIOPEN_PLAN_STORE", "off"),
    ];
    let report = doctor(PATIENT, &variables, 1);
    let [problem] = &report["problems"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_says(&problem["subjects"], "batch norm, training");
    assert_says(&problem["subjects"], "activation, forward");
    assert_says(&problem["fix"], "MIOpen probably cannot build its kernels");
}

#[test]
fn the_reason_why_miopens_norm_does_not_build_decides_the_fix() {
    for (message, fix) in [
        ("miopen_type_traits.hpp:151:10: fatal error: 'type_traits' file not found", "g++"),
        ("<inline asm>:14:20: error: not a valid operand.", "assembly"),
    ] {
        let fail = format!(r#"fputs("{message}\n", stderr); return 7;"#);
        let function = "miopenBatchNormalizationForwardTraining";
        let problem = &with_library("libMIOpen", function, &fail, PATIENT)["problems"][0];
        assert_says(&problem["subjects"], "batch norm, training");
        assert_says(&problem["cause"], message);
        assert_says(&problem["fix"], fix);
    }
}

#[test]
fn a_graph_that_drops_partial_blocks_or_skips_a_later_replay_is_a_problem() {
    // The first two launches of a graph are those of the convolution's check.
    let stale = ("BURN_MIOPEN_EMULATOR_STALE_REPLAY", "5");
    for fault in [&[(HIP_VERSION, "6.4.3")][..], &[SOUND_GRAPHS, stale]] {
        let report = doctor(PATIENT, &[fault, &[("BURN_MIOPEN_DRIVER_GRAPHS", "on")]].concat(), 1);
        let [problem] = &report["problems"].as_array().unwrap()[..] else { panic!("{report:#}") };
        assert_says(&problem["subjects"], "graph replay, changing inputs");
        assert_says(&problem["fix"], "BURN_MIOPEN_DRIVER_GRAPHS=off");
    }
}

#[test]
fn the_bench_times_each_candidate_in_both_layouts_on_a_real_card() {
    let variables = [("BURN_MIOPEN_EMULATOR_SKIP_EXECUTION", "on")];
    let report = doctor(&format!("{PATIENT} --bench"), &variables, 0);
    let row = &report["bench"][0];
    assert_eq!((&row["dtype"], &row["pass"]), (&json!("bf16"), &json!("forward")), "{report:#}");
    let candidates = row["candidates"].as_array().unwrap();
    for layout in ["NCHW", "NHWC"] {
        let guesses =
            candidates.iter().filter(|it| it["layout"] == layout && it["first_guess"] == true);
        assert_eq!(guesses.count(), 1, "{row:#}");
    }
    assert!(candidates.iter().any(|it| it["candidate"].as_str().unwrap().starts_with("solver ")));
}
