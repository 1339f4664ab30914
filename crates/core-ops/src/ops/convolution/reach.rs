//! The gradients of a convolution that has fewer outputs than a vendor's even padding would give it.
//!
//! A gradient of zero for the surplus outputs would make NaN of an infinite input or tap. So the
//! padding becomes part of the input, which then ends where the last window does.

use super::{Geometry, convolve};
use crate::hal::Direction;
use crate::ops::copy;
use crate::{Context, Dims, Number, Result, Tensor};

/// As [`convolve`], in either backward direction.
pub(super) fn gradient(
    cx: &mut Context,
    geometry: &Geometry,
    direction: Direction,
    given: [&Tensor; 2],
) -> Result<Tensor> {
    let Geometry { input, weight, output, stride, padding, dilation, .. } = geometry;
    let mut unpadded = Geometry { padding: Dims::from_elem(0, padding.len()), ..geometry.clone() };
    // Where the input starts in what the windows reach, and how much of it they reach.
    let (origin, mut starts, mut lens) =
        (Dims::from_elem(0, input.len()), Dims::from_elem(0, input.len()), input.clone());
    for axis in 2..input.len() {
        let window = dilation[axis - 2] * (weight[axis] - 1) + 1;
        let reach = (output[axis] - 1) * stride[axis - 2] + window;
        (unpadded.input[axis], starts[axis]) = (reach, padding[axis - 2].min(reach));
        lens[axis] = input[axis].min(reach - starts[axis]);
    }
    if direction == Direction::BackwardWeight {
        let reached = placed(cx, &part(given[0], &origin, &lens), &starts, &unpadded.input)?;
        return convolve(cx, &unpadded, direction, [&reached, given[1]]);
    }
    let reached = convolve(cx, &unpadded, direction, given)?;
    placed(cx, &part(&reached, &starts, &lens), &origin, input)
}

fn part(tensor: &Tensor, starts: &[usize], lens: &[usize]) -> Tensor {
    tensor.view(|layout| {
        (0..lens.len()).fold(layout.clone(), |it, axis| it.narrow(axis, starts[axis], lens[axis]))
    })
}

/// The tensor at `starts` among zeros of this shape.
fn placed(cx: &mut Context, tensor: &Tensor, starts: &[usize], shape: &[usize]) -> Result<Tensor> {
    if tensor.shape() == shape {
        return Ok(tensor.clone());
    }
    let around = |axis: usize| (starts[axis], shape[axis] - starts[axis] - tensor.shape()[axis]);
    let padding: Vec<_> = (0..shape.len()).map(around).collect();
    copy::pad(cx, tensor, &padding, Number::integer(0, tensor.dtype()))
}
