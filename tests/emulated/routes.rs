//! The `hip` column of `docs/routes.md`, where it is the same on every architecture.

use burn::tensor::DType::{self, BF16, F16, F32, F64};
use burn::tensor::Tensor;
use burn::tensor::activation::{leaky_relu, relu, sigmoid, tanh};
use burn::tensor::module::{conv_transpose3d, conv1d, conv2d};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};

use crate::harness::{Source, View};
use crate::layers::{CONV, Conv, inference_norm, training_norm};
use crate::route::{INTERNAL_ERROR, NOT_IMPLEMENTED, UNSUPPORTED, first, forward, last, training};

const DIRECTIONS: &str = "convolution, data gradient, weight gradient";
const BOTH_NORMS: &str = "training norm, norm gradient";

#[test]
fn a_convolution_and_its_gradients_run_on_miopen_in_both_layouts() {
    let layer = |dtype| {
        move |source: &mut Source| {
            let [x, weight] = [[2, 4, 7, 6], [6, 4, 3, 3]].map(|it| source.variable(it, dtype));
            let bias = Some(source.variable([6], dtype));
            conv2d(x, weight, bias, ConvOptions::new([1; 2], [1; 2], [1; 2], 1))
        }
    };
    // MIOpen's own gradient of a bias is wrong for channels-last data. This one is a kernel's.
    for layout in [first, last] {
        for dtype in [F32, F16, BF16] {
            training(layout, layer(dtype)).is(DIRECTIONS, &[]);
        }
        training(layout, layer(F64)).is("product, product, product", &["element-type"; 3]);
    }
}

#[test]
fn lines_and_transposed_volumes_run_on_miopen_in_both_layouts() {
    for layout in [first, last] {
        training(layout, |source| {
            let [x, weight] = [[2, 4, 11], [6, 2, 3]].map(|it| source.variable(it, F16));
            conv1d(x, weight, None, ConvOptions::new([2], [1], [1], 2))
        })
        .is(DIRECTIONS, &[]);
        training(layout, |source| {
            let [x, weight] = [[1, 2, 3, 4, 3], [2, 3, 2, 3, 3]].map(|it| source.variable(it, F16));
            let options = ConvTransposeOptions::new([2, 1, 2], [0, 1, 1], [1, 0, 0], [1; 3], 1);
            conv_transpose3d(x, weight, None, options)
        })
        .is(DIRECTIONS, &[]);
    }
}

#[test]
fn a_convolution_without_a_plan_is_followed_by_one_kernel() {
    for conv in
        [Conv { dilation: 2, ..CONV }, Conv { dtype: F16, ..CONV }, Conv { dtype: BF16, ..CONV }]
    {
        forward(first, |source| relu(conv.of(source))).is("convolution, kernel", &[UNSUPPORTED]);
        let refusal = if conv.dtype == F16 { "could overflow" } else { UNSUPPORTED };
        forward(first, |source| relu(inference_norm(conv.of(source), source, conv.dtype)))
            .is("convolution, kernel", &[refusal]);
    }
    // That layout has only the naive solver, whose padding takes a kernel of its own.
    forward(last, |source| relu(CONV.of(source.viewed(View::ChannelsLast))))
        .is("convolution, kernel, kernel", &[UNSUPPORTED]);
    forward(first, |source| (CONV.of(source) * 0.1).sin() + 2.0).is("convolution, kernel", &[]);
}

#[test]
fn a_lone_inference_norm_runs_on_miopen_if_channels_come_first() {
    let norm = |view, dtype| {
        move |source: &mut Source| {
            inference_norm(source.viewed(view).float([2, 3, 4, 4], dtype), source, dtype)
        }
    };
    // The kernel makes a checked copy of the variance, which is kept.
    forward(first, norm(View::Packed, F32)).is("inference norm, kernel", &[]);
    for dtype in [F16, BF16] {
        forward(first, norm(View::Packed, dtype))
            .is("inference norm, kernel, kernel, kernel, kernel", &[]);
    }
    forward(first, norm(View::Packed, F64)).is("kernel", &["element-type"]);
    forward(last, norm(View::ChannelsLast, F32)).is("kernel", &[NOT_IMPLEMENTED]);
}

fn norm<const D: usize>(shape: [usize; D], dtype: DType) -> impl Fn(&mut Source) -> Tensor<D> {
    move |source| training_norm(source.float(shape, dtype), source, dtype)
}

#[test]
fn a_training_norm_runs_on_miopen_with_half_parameters_and_at_ranks_that_it_refuses() {
    for dtype in [F16, BF16] {
        training(first, norm([4, 3, 4, 4], dtype)).is(BOTH_NORMS, &[]);
    }
    training(first, norm([9, 5], F32)).is(BOTH_NORMS, &[]);
    training(first, norm([3, 2, 7], F32)).is(BOTH_NORMS, &[]);
    training(first, norm([3, 2, 7], F64)).is("", &["element-type"; 2]);
}

#[test]
fn a_channels_last_training_norm_runs_on_miopen_unless_it_refuses_the_plane() {
    for dtype in [F32, F16, BF16] {
        training(last, norm([4, 3, 4, 4], dtype)).is(BOTH_NORMS, &[]);
    }
    for side in [23, 28, 32] {
        training(last, norm([2, 3, side, side], F32)).is("norm gradient", &[INTERNAL_ERROR]);
    }
}

#[test]
fn a_half_training_norm_is_fused_with_its_relu_only_forwards() {
    let rectified = |dtype| move |source: &mut Source| relu(norm([4, 3, 4, 4], dtype)(source));
    training(first, rectified(F16)).is("plan, norm gradient", &["fused-half-gradient"]);
    training(first, rectified(BF16)).is(BOTH_NORMS, &["fused-norm-bf16", "fused-half-gradient"]);
}

#[test]
fn a_lone_activation_runs_on_miopen_in_any_dense_layout_but_not_in_bf16_or_f64() {
    for (number, activation) in
        [sigmoid, relu, tanh, |x| leaky_relu(x, 0.2)].into_iter().enumerate()
    {
        let lone = |dtype| {
            forward(first, |source| {
                activation(source.viewed(View::Transposed).float([6, 8], dtype))
            })
        };
        lone(F32).is("activation", &[]);
        match number {
            0 => lone(F16).is("kernel", &["half-sigmoid"]),
            _ => lone(F16).is("activation", &[]),
        }
        lone(BF16).is("kernel", &[]);
        lone(F64).is("kernel", &[]);
    }
}

#[test]
fn a_product_of_any_float_type_runs_on_rocblas_and_reads_a_transposed_operand_in_place() {
    for dtype in [F32, F16, BF16, F64] {
        forward(first, |source| {
            source.float([5, 7], dtype).matmul(source.viewed(View::Transposed).float([7, 3], dtype))
        })
        .is("product", &[]);
    }
}
