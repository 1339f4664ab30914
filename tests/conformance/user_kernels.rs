//! A user's own kernels.

#[path = "../../examples/kernel/swish.rs"]
mod swish;

use std::cell::{Cell, RefCell};

use burn::tensor::activation::{relu, sigmoid};
use burn::tensor::{DType, Device, Int, Tensor, capture};
use burn_miopen::kernel::Launch;
use burn_miopen::{explain, stats};
use swish::swish;

use crate::harness::*;
use crate::read;

/// The example's kernel here, and its formula on Flex.
fn swish_or_formula(x: Tensor<2>, beta: f32) -> Tensor<2> {
    let is_flex = x.device().without_autodiff() == Device::flex();
    if is_flex { x.clone() * sigmoid(x * beta) } else { swish(x, beta) }
}

#[test]
fn the_example_has_its_formulas_values_and_gradient_in_any_layout() {
    for view in [View::Packed, View::Transposed, View::Stepped, View::Broadcast] {
        agree_with_gradients(|source| {
            let x = source.viewed(view).variable([37, 19], DType::F32);
            swish_or_formula(relu(swish_or_formula(x * 2.0, 1.5)) - 0.25, 0.5)
        });
    }
    assert_eq!(swish(Tensor::<2>::zeros([0, 3], &miopen()), 1.0).into_data().num_elements(), 0);
}

#[test]
fn a_kernel_has_shared_memory_barriers_atomics_and_several_outputs() {
    const SOURCE: &str = "\u{feff}#include <hip/hip_runtime.h>\r
        #define LOAD 64\r
        extern \"C\" __global__ void __launch_bounds__(LOAD)
        tally(const bf16 *__restrict__ x, const int *bins, f16 *sums, int *counts) {
            __shared__ float partial[LOAD];
            int idx = blockIdx.x * blockDim.x + threadIdx.x;
            atomicAdd(counts + bins[idx], 1);
            partial[threadIdx.x] = decode_bf16(x[idx]);
            for (unsigned half = LOAD / 2; half; half /= 2) {
                __syncthreads();
                if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
            }
            if (threadIdx.x == 0) sums[blockIdx.x] = encode_f16(partial[0]);
        }";
    let device = miopen();
    let positions = Tensor::<1, Int>::arange(0..192, &device).cast(DType::I32);
    let x = (positions.clone() / 16).float().cast(DType::BF16);
    let launch = Launch::new(&device, "tally", SOURCE).input(x).input(positions % 5);
    let launch = launch.output([3], DType::F16).zeroed_output([2, 3], DType::I32);
    // SAFETY: each of the 192 threads reads its own element, and the bins are below five.
    let mut outputs = unsafe { launch.run(3, 64) }.unwrap();
    let results = read![outputs.take::<1, burn::tensor::Float>(), outputs.take::<2, Int>()];
    assert_eq!(numbers(&results[0]), [96.0, 352.0, 608.0]);
    assert_eq!(numbers(&results[1]), [39.0, 39.0, 38.0, 38.0, 38.0, 0.0]);
}

#[test]
fn names_mean_what_they_do_in_hip_and_not_in_the_c_library() {
    const SOURCE: &str = "__device__ float advance(float x) { return abs(x) + abs(-1); }
        __global__ void step(const float *x, float *y) { y[threadIdx.x] = advance(x[threadIdx.x]); }";
    let device = miopen();
    let launch =
        Launch::new(&device, "step", SOURCE).input(Tensor::<1>::from_floats([-0.5, 1.5], &device));
    // SAFETY: each of the two threads has an element of both tensors.
    let y: Tensor<1> = unsafe { launch.output([2], DType::F32).run(1, 2) }.unwrap().take();
    assert_eq!(numbers(&y.into_data()), [1.5, 2.5]);
}

#[test]
fn a_kernel_is_compiled_once_and_is_deferred_explained_and_repeated() {
    let device = private(|it| it.guards = burn_miopen::Guards::Off);
    let x = Tensor::<2>::ones([4, 4], &device);
    let (_, explanation) = explain(&device, || swish(x.clone(), 1.0)).unwrap();
    assert_eq!(explanation.nodes().iter().map(|it| &it.name).collect::<Vec<_>>(), ["swish"]);

    let before = stats(&device);
    drop(swish(x.clone(), 1.0));
    for beta in [0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5] {
        let value = numbers(&swish(x.clone(), beta).into_data())[15];
        assert!((value - 1.0 / (1.0 + f64::from(-beta).exp())).abs() < 1e-6, "{beta}: {value}");
    }
    let after = stats(&device);
    assert_eq!(
        (after.launches - before.launches, after.kernels_compiled),
        (7, before.kernels_compiled)
    );
    assert!(after.repeated_dispatches > 0);
}

#[test]
fn a_replay_runs_a_kernel_again_unless_its_scalar_varies() {
    let device = private(untuned);
    let (input, beta) = (RefCell::new(Tensor::<2>::zeros([1, 2], &device)), Cell::new(0.0));
    let mut graph = capture(&device, || swish(input.borrow().clone() + 1.0, 0.0));
    let mut varying =
        capture(&device, || swish(input.borrow().clone(), beta.replace(beta.get() + 1.0)));
    assert!(graph.is_hardware() && !varying.is_hardware());
    let fresh = Tensor::from_floats([[3.0, 5.0]], &device);
    input.borrow_mut().inplace(|old| old.slice_assign(0..1, fresh));
    beta.set(0.0);
    // SAFETY: the input is alive, and only this thread uses it.
    let results = unsafe { [graph.replay().to_data(), varying.replay().to_data()] };
    assert_eq!(results.map(|it| numbers(&it)), [[2.0, 3.0], [1.5, 2.5]]);
}

#[test]
fn a_mistake_is_an_error_that_names_it() {
    const COPY: &str = "__global__ void copy(const float *x, float *y) { *y = *x; }";
    let device = miopen();
    let one = Tensor::<1>::ones([1], &device);
    let with = |name, source, x| Launch::new(&device, name, source).input(x);
    let whole = |name, source, x| with(name, source, x).output([1], DType::F32);
    let misspelt = "__global__ void copy(const float *x, float *y) {\n\n  *y = *missing;\n}";
    let cases = [
        (
            whole("copy", misspelt, one.clone()),
            1,
            if platform() == Platform::Cuda { "copy(3)" } else { "copy:3:" },
        ),
        (whole("copy", COPY, one.clone().cast(DType::F16)), 1, "the arguments of copy"),
        (whole("copy", COPY, one.clone()).scalar(1), 1, "the arguments of copy"),
        (whole("copy", COPY, one.clone()).scalar(burn::tensor::f16::ONE), 1, "pass an f32"),
        (whole("copy(); int", COPY, one.clone()), 1, "its name must be that of a function"),
        (whole("copy", COPY, one.clone()), 2048, "1 to 1024 threads, not 2048"),
        (with("copy", COPY, one.clone()), 1, "it has no output"),
        (whole("copy", COPY, Tensor::ones([1], &device.clone().autodiff())), 1, "under autodiff"),
        (whole("copy", COPY, Tensor::ones([1], &Device::flex())), 1, "another backend's"),
        (whole("copy", COPY, Tensor::ones([1], &private(|_| {}))), 1, "on another device"),
    ];
    for (launch, threads, cause) in cases {
        // SAFETY: the kernel copies one element, if it runs at all.
        let error = unsafe { launch.run(1, threads) }.unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    assert_eq!(numbers(&one.into_data()), [1.0]);
}
