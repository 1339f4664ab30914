//! Operations that rearrange elements. Most change only metadata.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use burn_backend::ops::unfold::calculate_unfold_windows;
use burn_backend::{Shape, Slice, TensorMetadata};
use burn_miopen_core::ops::{batch_norm, copy};
use burn_miopen_core::{AxisRange, Layout, broadcast};

use super::decomposed::{grid, windows};
use super::types::{check_assignable, unify};
use crate::MiopenTensor;
use crate::exec::{Origin, defer};
use crate::ir::{Op, Ranges};

/// A view of a computed tensor is made at once, unless it would keep an update from being in place.
fn view(
    name: &'static str,
    tensor: MiopenTensor,
    change: impl FnOnce(&Layout) -> Layout,
) -> MiopenTensor {
    match tensor.node.ready().filter(|_| !tensor.node.is_update_target.load(Relaxed)) {
        Some(value) => tensor.viewed_as(value.view(change), tensor.dtype()),
        None => defer_view(name, change(&Layout::contiguous(tensor.dims())), tensor),
    }
}

fn defer_view(name: &'static str, index: Layout, tensor: MiopenTensor) -> MiopenTensor {
    let (shape, dtype) = (Shape::from(index.shape()), tensor.dtype());
    defer(name, Op::View(Arc::new(index)), [tensor], shape, dtype)
}

pub(crate) fn reshape(tensor: MiopenTensor, shape: impl Into<Shape>) -> MiopenTensor {
    let shape: Shape = shape.into();
    match grid::starts_coordinates(&tensor, shape.as_slice()) {
        true => grid::coordinates(reshaped(tensor, shape)),
        false => reshaped(tensor, shape),
    }
}

fn reshaped(tensor: MiopenTensor, shape: Shape) -> MiopenTensor {
    let dtype = tensor.dtype();
    if shape[..] == *tensor.dims() {
        return tensor;
    }
    assert!(
        shape.num_elements() == tensor.dims().iter().product::<usize>(),
        "reshape: {:?} and {:?} differ in their number of elements",
        tensor.dims(),
        shape.as_slice()
    );
    if let Some(view) = tensor.node.ready().and_then(|value| value.reshaped(shape.as_slice())) {
        return tensor.viewed_as(view, dtype);
    }
    defer_view("reshape", Layout::contiguous(shape.as_slice()), tensor)
}

/// A vector of `channels` values as `[1, channels, 1..]`, to broadcast over a tensor of `shape`.
pub(crate) fn per_channel(op: &str, vector: MiopenTensor, shape: &[usize]) -> MiopenTensor {
    check_per_channel(op, &vector, shape);
    reshape(vector, batch_norm::per_channel(shape).as_slice())
}

pub(crate) fn check_per_channel(op: &str, vector: &MiopenTensor, shape: &[usize]) {
    assert!(
        shape.get(1..2) == Some(vector.dims()),
        "{op}: expected one value for each channel of {shape:?}, got {:?}",
        vector.dims()
    );
}

pub(crate) fn swap_dims(tensor: MiopenTensor, first: usize, second: usize) -> MiopenTensor {
    let source = (tensor.rank() == 4 && first + second == 5).then(|| tensor.identity());
    let swapped = view("swap_dims", tensor, |layout| layout.swap(first, second));
    if let Some(source) = source {
        swapped.mark(Origin::Transposed(source));
    }
    swapped
}

pub(crate) fn permute(tensor: MiopenTensor, axes: &[usize]) -> MiopenTensor {
    let rank = tensor.rank();
    assert!(
        axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis)),
        "permute: {axes:?} does not name each of {rank} axes once"
    );
    view("permute", tensor, |layout| layout.permute(axes))
}

pub(crate) fn flip(tensor: MiopenTensor, axes: &[usize]) -> MiopenTensor {
    view("flip", tensor, |layout| axes.iter().fold(layout.clone(), |it, &axis| it.flip(axis)))
}

pub(crate) fn expand(tensor: MiopenTensor, shape: Shape) -> MiopenTensor {
    if shape[..] == *tensor.dims() {
        return tensor;
    }
    check_broadcasts_to("expand", tensor.dims(), shape.as_slice());
    view("expand", tensor, |layout| layout.expand(shape.as_slice()))
}

pub(crate) fn unfold(tensor: MiopenTensor, axis: usize, size: usize, step: usize) -> MiopenTensor {
    let windows = calculate_unfold_windows(tensor.dims()[axis], size, step);
    view("unfold", tensor, |layout| layout.unfold(axis, windows, size, step))
}

pub(crate) fn slice(tensor: MiopenTensor, slices: &[Slice]) -> MiopenTensor {
    let (ranges, is_of_grid) = (ranges(&tensor, slices), grid::is_grid(&tensor));
    let sliced = view("slice", tensor, |layout| copy::sliced(layout, &ranges));
    if is_of_grid {
        sliced.mark(Origin::GridColumn);
    }
    sliced
}

pub(crate) fn narrow(tensor: MiopenTensor, axis: usize, first: usize, len: usize) -> MiopenTensor {
    view("slice", tensor, |layout| layout.narrow(axis, first, len))
}

pub(crate) fn slice_assign(
    tensor: MiopenTensor,
    slices: &[Slice],
    value: MiopenTensor,
) -> MiopenTensor {
    let (shape, dtype, ranges) = (tensor.shape(), tensor.dtype(), ranges(&tensor, slices));
    let target = copy::sliced(&Layout::contiguous(tensor.dims()), &ranges);
    check_broadcasts_to("slice_assign", value.dims(), target.shape());
    check_assignable("slice_assign", &tensor, &value);
    if let Some(sum) = windows::accumulate(&tensor, &ranges, &value) {
        return sum;
    }
    if !tensor.can_mut() {
        tensor.executor().launch_readers_of(&tensor.node);
    }
    tensor.node.is_update_target.store(true, Relaxed);
    defer("slice_assign", Op::Assign(ranges), [tensor, value], shape, dtype)
}

pub(crate) fn cat(mut tensors: Vec<MiopenTensor>, axis: usize) -> MiopenTensor {
    unify("cat", &mut tensors);
    let shapes: Vec<_> = tensors.iter().map(MiopenTensor::shape).collect();
    let shape = Shape::cat(&shapes, axis)
        .unwrap_or_else(|_| panic!("cat: {shapes:?} do not join along axis {axis}"));
    let dtype = tensors[0].dtype();
    defer("cat", Op::Concat(axis), tensors, shape, dtype)
}

/// A broadcast over a new axis, merged with the old one: a view if that had one position.
pub(crate) fn repeat_dim(tensor: MiopenTensor, axis: usize, times: usize) -> MiopenTensor {
    let (mut stacked, mut merged) = (tensor.shape(), tensor.shape());
    merged[axis] *= times;
    stacked.insert(axis, 1);
    let tensor = reshape(tensor, stacked.clone());
    stacked[axis] = times;
    reshape(expand(tensor, stacked), merged)
}

/// A negative step walks the same range from its end.
fn ranges(tensor: &MiopenTensor, slices: &[Slice]) -> Ranges {
    tensor.executor().note_argument(slices);
    let shape = tensor.dims();
    assert!(slices.len() <= shape.len(), "slice: {} ranges for the shape {shape:?}", slices.len());
    let range = |(slice, &size): (&Slice, _)| {
        let range = slice.to_range(size);
        let first = if slice.is_reversed() { range.end.saturating_sub(1) } else { range.start };
        AxisRange { first, len: slice.output_size(size), step: slice.step() }
    };
    slices.iter().zip(shape).map(range).collect()
}

fn check_broadcasts_to(op: &str, from: &[usize], to: &[usize]) {
    assert!(
        broadcast(from, to).as_deref() == Some(to),
        "{op}: {from:?} does not broadcast to {to:?}"
    );
}
