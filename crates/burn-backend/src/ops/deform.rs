//! Deformable convolution.

use burn_backend::TensorMetadata;
use burn_backend::ops::{DeformConv2dBackward, DeformConvOptions};
use burn_miopen_core::ops::pool::Window;

use super::check_shape;
use super::pool::pooled_shape;
use crate::exec::{defer, defer_parts};
use crate::ir::{Deformation, External};
use crate::{Miopen, MiopenTensor};

pub(crate) fn deform_conv2d(
    x: MiopenTensor,
    offset: MiopenTensor,
    weight: MiopenTensor,
    mask: Option<MiopenTensor>,
    bias: Option<MiopenTensor>,
    options: DeformConvOptions<2>,
) -> MiopenTensor {
    const OP: &str = "deform_conv2d";
    super::types::check_alike(OP, [&x, &offset, &weight].into_iter().chain(&mask).chain(&bias));
    let dtype = x.dtype();
    let (deformation, inputs, output) = check(OP, [x, offset, weight], mask, bias, &options);
    defer(OP, External::Deform(deformation), inputs, output, dtype)
}

pub(crate) fn deform_conv2d_backward(
    x: MiopenTensor,
    offset: MiopenTensor,
    weight: MiopenTensor,
    mask: Option<MiopenTensor>,
    bias: Option<MiopenTensor>,
    grad: MiopenTensor,
    options: DeformConvOptions<2>,
) -> DeformConv2dBackward<Miopen> {
    const OP: &str = "deform_conv2d_backward";
    let (deformation, mut inputs, output) = check(OP, [x, offset, weight], mask, bias, &options);
    check_shape(OP, "gradient", &grad, &output);
    let results: Vec<_> = inputs.iter().map(|input| (input.shape(), input.dtype())).collect();
    inputs.push(grad);
    let count = results.len();
    let gradients: Vec<_> = std::iter::repeat_with(defer_parts(
        OP,
        External::DeformGradient(deformation),
        inputs,
        results,
    ))
    .take(count)
    .collect();
    let [x, offset, weight] = [0, 1, 2].map(|at| gradients[at].clone());
    let (mask, bias) = deformation.mask_and_bias(&gradients);
    DeformConv2dBackward::new(x, offset, weight, mask.cloned(), bias.cloned())
}

/// Gives the convolution, the operands that exist, and the shape of the output.
fn check(
    op: &str,
    [x, offset, weight]: [MiopenTensor; 3],
    mask: Option<MiopenTensor>,
    bias: Option<MiopenTensor>,
    options: &DeformConvOptions<2>,
) -> (Deformation, Vec<MiopenTensor>, [usize; 4]) {
    let DeformConvOptions { stride, padding, dilation, weight_groups, offset_groups } = *options;
    let [filters, _, height, width] = weight.shape().dims();
    let window = Window { size: [height, width], stride, padding, dilation };
    let [batch, channels, rows, columns] = pooled_shape(op, &x, &window, false);
    for (count, things, groups, kind) in [
        (channels, "channels", weight_groups, "weight"),
        (filters, "filters", weight_groups, "weight"),
        (channels, "channels", offset_groups, "offset"),
    ] {
        let even = groups > 0 && count.is_multiple_of(groups);
        assert!(even, "{op}: {count} {things} do not split into {groups} {kind} groups");
    }
    let taps = offset_groups * height * width;
    check_shape(op, "weight", &weight, &[filters, channels / weight_groups, height, width]);
    check_shape(op, "offset", &offset, &[batch, 2 * taps, rows, columns]);
    if let Some(mask) = &mask {
        check_shape(op, "mask", mask, &[batch, taps, rows, columns]);
    }
    if let Some(bias) = &bias {
        check_shape(op, "bias", bias, &[filters]);
    }
    let deformation = Deformation {
        window,
        weight_groups,
        offset_groups,
        is_masked: mask.is_some(),
        is_biased: bias.is_some(),
    };
    (
        deformation,
        [x, offset, weight].into_iter().chain(mask).chain(bias).collect(),
        [batch, filters, rows, columns],
    )
}
