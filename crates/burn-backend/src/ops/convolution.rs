//! Plain and transposed convolutions over `N` spatial axes.

use std::sync::Arc;

use burn_backend::ops::{ConvOptions, ConvTransposeOptions, FloatTensorOps};
use burn_backend::{Shape, TensorMetadata};
use burn_miopen_core::hal::Direction;
use burn_miopen_core::hal::Geometry;
use burn_miopen_core::{Dims, Function};

use super::decomposed::fold;
use super::types::check_alike;
use super::{map, view};
use crate::exec::defer;
use crate::ir::Op;
use crate::{Miopen, MiopenTensor};

pub(crate) fn forward<const N: usize>(
    x: MiopenTensor,
    weight: MiopenTensor,
    bias: Option<MiopenTensor>,
    options: &ConvOptions<N>,
) -> MiopenTensor {
    check_alike("convolution", [&x, &weight].into_iter().chain(&bias));
    let geometry = plain(x.dims(), weight.dims(), options);
    add_bias(run(geometry, Direction::Forward, [x, weight]), bias)
}

pub(crate) fn x_backward<const N: usize>(
    x: &MiopenTensor,
    weight: MiopenTensor,
    grad: MiopenTensor,
    options: &ConvOptions<N>,
) -> MiopenTensor {
    run(plain(x.dims(), weight.dims(), options), Direction::BackwardData, [weight, grad])
}

pub(crate) fn weight_backward<const N: usize>(
    x: MiopenTensor,
    weight: &MiopenTensor,
    grad: MiopenTensor,
    options: &ConvOptions<N>,
) -> MiopenTensor {
    run(plain(x.dims(), weight.dims(), options), Direction::BackwardWeight, [x, grad])
}

pub(crate) fn bias_backward(grad: MiopenTensor) -> MiopenTensor {
    let channels = grad.dims()[1];
    let others: Dims = (0..grad.rank()).filter(|&axis| axis != 1).collect();
    view::reshape(Miopen::float_sum_dims(grad, &others), [channels])
}

pub(crate) fn transposed<const N: usize>(
    x: MiopenTensor,
    weight: MiopenTensor,
    bias: Option<MiopenTensor>,
    options: &ConvTransposeOptions<N>,
) -> MiopenTensor {
    add_bias(
        run(mirrored(x.dims(), weight.dims(), options), Direction::BackwardData, [weight, x]),
        bias,
    )
}

pub(crate) fn transposed_x_backward<const N: usize>(
    weight: MiopenTensor,
    grad: MiopenTensor,
    options: &ConvTransposeOptions<N>,
) -> MiopenTensor {
    let mut x = Dims::from([grad.dims()[0], weight.dims()[0]].as_slice());
    x.extend((0..N).map(|axis| {
        let reach = grad.dims()[2 + axis] + 2 * options.padding[axis] - options.padding_out[axis];
        (reach - window(weight.dims(), &options.dilation, axis)) / options.stride[axis] + 1
    }));
    run(mirrored(&x, weight.dims(), options), Direction::Forward, [grad, weight])
}

pub(crate) fn transposed_weight_backward<const N: usize>(
    x: MiopenTensor,
    weight: &MiopenTensor,
    grad: MiopenTensor,
    options: &ConvTransposeOptions<N>,
) -> MiopenTensor {
    run(mirrored(x.dims(), weight.dims(), options), Direction::BackwardWeight, [grad, x])
}

/// As a map of its own, a bias argument looks to the passes like a separate addition.
fn add_bias(output: MiopenTensor, bias: Option<MiopenTensor>) -> MiopenTensor {
    let Some(bias) = bias else { return output };
    let bias = view::per_channel("convolution bias", bias, output.dims());
    map::binary(Function::Add, output, bias)
}

fn run(geometry: Geometry, direction: Direction, given: [MiopenTensor; 2]) -> MiopenTensor {
    let Geometry { input, weight, output, .. } = &geometry;
    let (name, expected, result) = match direction {
        Direction::Forward => ("convolution", [input, weight], output),
        Direction::BackwardData => ("convolution backward data", [weight, output], input),
        Direction::BackwardWeight => ("convolution backward weight", [input, output], weight),
    };
    check_alike(name, &given);
    for (tensor, shape) in given.iter().zip(expected) {
        assert!(
            tensor.dims() == shape.as_slice(),
            "{name}: expected {shape:?}, got {:?}",
            tensor.dims()
        );
    }
    if let Some(moved) = fold::convolve(&geometry, direction, &given) {
        return moved;
    }
    let (shape, dtype) = (Shape::from(result.as_slice()), given[0].dtype());
    defer(name, Op::Convolution(Arc::new(geometry), direction), given, shape, dtype)
}

/// The span of the dilated kernel along a spatial axis.
fn window(weight: &[usize], dilation: &[usize], axis: usize) -> usize {
    assert!(weight[2 + axis] > 0, "convolution: the kernel of the weight {weight:?} is empty");
    dilation[axis] * (weight[2 + axis] - 1) + 1
}

fn plain<const N: usize>(x: &[usize], weight: &[usize], options: &ConvOptions<N>) -> Geometry {
    let ConvOptions { stride, padding, dilation, groups } = options;
    assert!(
        x[1] == weight[1] * groups && weight[0].is_multiple_of(*groups),
        "convolution: the weight {weight:?} does not fit the input {x:?} in {groups} groups"
    );
    let mut output = Dims::from([x[0], weight[0]].as_slice());
    output.extend((0..N).map(|axis| {
        let padded = padding[axis].0 + x[2 + axis] + padding[axis].1;
        let slack = padded.checked_sub(window(weight, dilation, axis)).unwrap_or_else(|| {
            panic!("convolution: the kernel of {weight:?} is larger than the padded input {x:?} ({options:?})")
        });
        slack / stride[axis] + 1
    }));
    let [stride, padding, dilation] =
        [*stride, options.padding_begin(), *dilation].map(Dims::from_iter);
    Geometry {
        input: x.into(),
        weight: weight.into(),
        output,
        stride,
        padding,
        dilation,
        groups: *groups,
    }
}

/// The plain convolution whose data gradient is the transposed convolution of `x`.
fn mirrored<const N: usize>(
    x: &[usize],
    weight: &[usize],
    options: &ConvTransposeOptions<N>,
) -> Geometry {
    let ConvTransposeOptions { stride, padding, padding_out, dilation, groups } = options;
    assert!(
        x[1] == weight[0] && weight[0].is_multiple_of(*groups),
        "transposed convolution: the weight {weight:?} does not fit the input {x:?} in {groups} groups"
    );
    let mut input = Dims::from([x[0], weight[1] * groups].as_slice());
    input.extend((0..N).map(|axis| {
        let reach = x[2 + axis] * stride[axis] + window(weight, dilation, axis) + padding_out[axis];
        reach.checked_sub(stride[axis] + 2 * padding[axis]).unwrap_or_else(|| {
            panic!("transposed convolution: the padding leaves no output for {x:?} ({options:?})")
        })
    }));
    let [stride, padding, dilation] = [*stride, *padding, *dilation].map(Dims::from_iter);
    Geometry {
        input,
        weight: weight.into(),
        output: x.into(),
        stride,
        padding,
        dilation,
        groups: *groups,
    }
}
