//! Matrix products on the architectures where the libraries need care.

use std::process::Command;
use std::{env, thread};

use burn_miopen_ffi::hip::{Buffer, Runtime};
use burn_miopen_ffi::rocblas::{Gemm, GemmShape, Matrix};
use burn_miopen_ffi::{DataType, Element, Support, hipblaslt};
use half::f16;

use crate::fixture::{Gpu, assert_close, search, supported};

/// The emulated GPU if it has this architecture. Otherwise the test is rerun there, and must pass.
fn on(architecture: &str) -> Option<Gpu> {
    const VARIABLE: &str = "BURN_MIOPEN_EMULATOR_ARCH";
    if env::var(VARIABLE).expect("run `cargo xtask test-miopen`") == architecture {
        return Some(Gpu::open());
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]).env(VARIABLE, architecture);
    let output = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(output.contains(" 1 passed"), "{output}");
    None
}

/// The product of two 1×1 matrices.
fn times<T: Element>(gpu: &Gpu, lhs: T, rhs: T, tf32: bool) -> T {
    let one = Matrix { column_major: false, leading: 1, batch_stride: 0 };
    let (dtype, deterministic) = (T::TYPE, false);
    let shape =
        GemmShape { dtype, batch: 1, m: 1, n: 1, k: 1, lhs: one, rhs: one, deterministic, tf32 };
    let [lhs, rhs, mut output] =
        [lhs, rhs, T::zeroed()].map(|value| Buffer::from_slice(&gpu.stream, &[value]).unwrap());
    let gemm = supported(Gemm::new(&gpu.rocblas, shape));
    gemm.run(lhs.span(), rhs.span(), output.span_mut()).unwrap();
    output.to_vec().unwrap()[0]
}

#[test]
fn gfx12_computes_every_row_and_every_matrix() {
    let Some(gpu) = on("gfx1201") else { return };
    let (n, k) = (3, 2);
    for (batch, m, column_major) in [(2, 524_300, false), (1, 524_300, true), (65_540, 2, false)] {
        let lhs =
            Matrix { column_major, leading: if column_major { m } else { k }, batch_stride: m * k };
        let rhs = Matrix { column_major: false, leading: n, batch_stride: k * n };
        let (dtype, deterministic, tf32) = (f32::TYPE, false, false);
        let shape = GemmShape { dtype, batch, m, n, k, lhs, rhs, deterministic, tf32 };
        let (a, b) = (gpu.random(batch * m * k, 1), gpu.random(batch * k * n, 2));
        let (gemm, mut c) =
            (supported(Gemm::new(&gpu.rocblas, shape)), gpu.poisoned(batch * m * n));
        gemm.run(a.device.span(), b.device.span(), c.span_mut()).unwrap();

        let element = |i: usize| {
            let (matrix, row, column) = (i / (m * n), i / n % m, i % n);
            let left = |j| matrix * m * k + if column_major { j * m + row } else { row * k + j };
            (0..k).map(|j| a.host[left(j)] * b.host[(matrix * k + j) * n + column]).sum()
        };
        assert_close(&c, &(0..batch * m * n).map(element).collect::<Vec<f64>>());
    }
}

#[test]
fn gfx90a_keeps_a_subnormal_f16_operand() {
    let Some(gpu) = on("gfx90a") else { return };
    let [small, large, product] = [-20, 10, -10].map(|power| f16::from_f32(2_f32.powi(power)));
    assert_eq!(times(&gpu, small, large, false), product);
}

#[test]
fn gfx942_rounds_to_tf32_only_when_allowed() {
    let Some(gpu) = on("gfx942") else { return };
    let fine = 1.0 + 2_f32.powi(-12);
    assert_eq!([false, true, false].map(|tf32| times(&gpu, fine, 1.0, tf32)), [fine, 1.0, fine]);
}

#[test]
fn hipblaslt_gets_no_bf16_result_of_2_gib_on_gfx950() {
    let Some(gpu) = on("gfx950") else { return };
    let library = hipblaslt::Library::load(&search(), &Runtime::load(&search()).unwrap()).unwrap();
    let handle = supported(hipblaslt::Handle::new(&library, &gpu.stream));
    let is_taken = |dtype, m| {
        let (n, k, deterministic, tf32) = (1 << 15, 8, false, false);
        let [lhs, rhs] =
            [k, n].map(|leading| Matrix { column_major: false, leading, batch_stride: 0 });
        let shape = GemmShape { dtype, batch: 1, m, n, k, lhs, rhs, deterministic, tf32 };
        matches!(hipblaslt::Product::new(&handle, shape, Default::default()), Ok(Support::Yes(_)))
    };
    assert!(is_taken(DataType::BF16, (1 << 15) - 1) && is_taken(DataType::F16, 1 << 15));
    assert!(!is_taken(DataType::BF16, 1 << 15));
}
