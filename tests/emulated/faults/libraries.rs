//! Libraries that are missing, too old, or built without the GPU.

use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use burn::tensor::activation::relu;
use burn::tensor::{DType, Tensor};
use burn_miopen::stats;

use crate::child::{is_child, rerun};
use crate::harness::{agree, miopen};
use crate::layers::{CONV, Conv};
use crate::model::Trainer;

const ALLOWLIST: &str = include_str!("../../../crates/ffi/allowlist.txt");

/// Builds a library whose functions do nothing, but for `hipGetDeviceCount`, which sees a GPU.
fn stub(file: &Path, section: &str, left_out: &str) {
    let names = ALLOWLIST.lines().skip_while(|line| *line != section).skip(1);
    let names = names.take_while(|line| !line.is_empty()).filter(|&name| name != left_out);
    let define = |name| match name {
        "hipGetDeviceCount" => format!("int {name}(int *count) {{ *count = 1; return 0; }}\n"),
        _ => format!("int {name}(void) {{ return 0; }}\n"),
    };
    let source = file.with_extension("c");
    fs::write(&source, names.map(define).collect::<String>()).unwrap();
    let mut cc = Command::new("cc");
    assert!(cc.args(["-shared", "-fPIC", "-o"]).args([file, &source]).status().unwrap().success());
}

#[test]
fn a_gpu_without_a_library_or_a_symbol_is_an_error_and_never_a_cpu_run() {
    const FOLDER: &str = "BURN_MIOPEN_LIBRARY_PATH";
    if env::var_os("BURN_MIOPEN_EMULATOR_ARCH").is_none() {
        return println!("{}", burn_miopen::try_device(0).unwrap_err());
    }
    let folder = tempfile::tempdir().unwrap();
    let file = |name| folder.path().join(name);
    // This test again, off the emulator, and with no platform forced.
    let assert_error_names = |parts: [&str; 2]| {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        let output = child.env_clear().env(FOLDER, folder.path()).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let common = ["an AMD GPU is present", FOLDER, folder.path().to_str().unwrap()];
        let is_named = parts.iter().chain(&common).all(|part| text.contains(part));
        assert!(output.status.success() && is_named, "{output:?}");
    };
    stub(&file("libamdhip64.so.6"), "[hip]", "");
    stub(&file("libhiprtc.so.6"), "[hiprtc]", "");
    assert_error_names(["could not load librocblas", "librocblas.so.4"]);
    stub(&file("librocblas.so.4"), "[rocblas]", "");
    assert_error_names(["could not load libMIOpen", "libMIOpen.so.1"]);
    stub(&file("libMIOpen.so.1"), "[miopen]", "miopenCompileFusionPlan");
    assert_error_names(["could not load libMIOpen", "miopenCompileFusionPlan"]);
}

/// The emulated rocBLAS aborts as the real one does, also when MIOpen calls it.
#[test]
fn a_gpu_for_which_rocblas_has_no_kernels_falls_back() {
    if is_child() {
        agree(|source| {
            let mut trainer = Trainer::new(&source.device);
            let losses = [trainer.step(4), trainer.validate(4)].map(Tensor::into_data);
            let layers = [(3, DType::F32), (1, DType::F32), (1, DType::F16)]
                .map(|(kernel, dtype)| relu(Conv { kernel, dtype, ..CONV }.of(source)).into_data());
            let [lhs, rhs] = [[3, 17, 70], [3, 70, 33]].map(|it| source.float(it, DType::F16));
            losses.into_iter().chain(layers).chain([lhs.matmul(rhs).into_data()]).collect()
        });
        let stats = stats(&miopen());
        let counted = stats.fallbacks.iter().find(|it| it.op == "matmul");
        assert!(counted.is_some_and(|it| it.reason.contains("rocBLAS has no kernels")), "{stats}");
        return assert_eq!(stats.vendor_calls.matmul, 0);
    }
    let empty = tempfile::tempdir().unwrap();
    let [rocblas, hipblaslt] = ["ROCBLAS_TENSILE_LIBPATH", "HIPBLASLT_TENSILE_LIBPATH"]
        .map(|name| (name, empty.path().to_str().unwrap()));
    for policy in ["immediate", "find"] {
        rerun(&[rocblas, hipblaslt, ("BURN_MIOPEN_SEARCH", policy)]);
    }
}
