//! Deformable convolution.

use burn_backend::TensorMetadata;
use burn_backend::ops::{DeformConv2dBackward, DeformConvOptions};
use burn_miopen_core::Tensor;
use burn_miopen_core::ops::deform::Deformable;
use burn_miopen_core::ops::pool::Window;

use super::check_shape;
use super::pool::pooled_shape;
use crate::graph::{defer_list, defer_parts};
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
    let (call, inputs) = Call::check(OP, [x, offset, weight], mask, bias, &options);
    defer_list(OP, inputs, call.output, dtype, move |cx, inputs| call.on(&inputs).forward(cx))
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
    let (call, mut inputs) = Call::check(OP, [x, offset, weight], mask, bias, &options);
    check_shape(OP, "gradient", &grad, &call.output);
    let results: Vec<_> = inputs.iter().map(|input| (input.shape(), input.dtype())).collect();
    inputs.push(grad);
    let gradients = defer_parts(OP, inputs, results, move |cx, inputs| {
        call.on(&inputs).backward(cx, &inputs[inputs.len() - 1])
    });
    let [x, offset, weight] = [0, 1, 2].map(|at| gradients[at].clone());
    let (mask, bias) = call.mask_and_bias(&gradients);
    DeformConv2dBackward::new(x, offset, weight, mask.cloned(), bias.cloned())
}

/// A checked convolution, without its tensors.
#[derive(Clone, Copy)]
struct Call {
    window: Window,
    weight_groups: usize,
    offset_groups: usize,
    masked: bool,
    biased: bool,
    output: [usize; 4],
}

impl Call {
    /// Also lists the operands that exist.
    fn check(
        op: &str,
        [x, offset, weight]: [MiopenTensor; 3],
        mask: Option<MiopenTensor>,
        bias: Option<MiopenTensor>,
        options: &DeformConvOptions<2>,
    ) -> (Self, Vec<MiopenTensor>) {
        let DeformConvOptions { stride, padding, dilation, weight_groups, offset_groups } =
            *options;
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
        let (masked, biased) = (mask.is_some(), bias.is_some());
        let output = [batch, filters, rows, columns];
        let call = Self { window, weight_groups, offset_groups, masked, biased, output };
        (call, [x, offset, weight].into_iter().chain(mask).chain(bias).collect())
    }

    fn on<'a>(&self, inputs: &'a [Tensor]) -> Deformable<'a> {
        let Self { window, weight_groups, offset_groups, .. } = *self;
        let [input, offset, weight] = [0, 1, 2].map(|at| &inputs[at]);
        let (mask, bias) = self.mask_and_bias(inputs);
        Deformable { input, offset, weight, mask, bias, window, weight_groups, offset_groups }
    }

    /// Picks the optional ones out of a list in the order of the operands.
    fn mask_and_bias<'a, T>(&self, list: &'a [T]) -> (Option<&'a T>, Option<&'a T>) {
        (self.masked.then(|| &list[3]), self.biased.then(|| &list[3 + usize::from(self.masked)]))
    }
}
