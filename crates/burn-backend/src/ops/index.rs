//! Reading and updating at indices, and making them.

use std::ops::Range;

use burn_backend::{IntDType, TensorMetadata};
use burn_miopen_core::ops::index::{Indexing, Update};
use burn_miopen_core::{AxisRange, Dims};
use burn_std::IndexingUpdateOp;

use super::view;
use crate::exec::{Contents, Operation, defer};
use crate::ir::{External, Op};
use crate::{MiopenDevice, MiopenTensor};

pub(crate) fn gather(axis: usize, x: MiopenTensor, indices: MiopenTensor) -> MiopenTensor {
    read("gather", Indexing::Elements(axis), x, indices)
}

pub(crate) fn select(x: MiopenTensor, axis: usize, indices: MiopenTensor) -> MiopenTensor {
    match start_taken(&x, axis, &indices) {
        Some(len) if x.node.ready().is_none() => view::narrow(x, axis, 0, len),
        _ => read("select", Indexing::Slices(axis), x, indices),
    }
}

pub(crate) fn gather_nd(x: MiopenTensor, indices: MiopenTensor) -> MiopenTensor {
    read("gather_nd", Indexing::Tuples, x, indices)
}

pub(crate) fn scatter(
    axis: usize,
    x: MiopenTensor,
    indices: MiopenTensor,
    values: MiopenTensor,
    update: IndexingUpdateOp,
) -> MiopenTensor {
    write("scatter", Indexing::Elements(axis), update, [x, indices, values])
}

pub(crate) fn select_assign(
    x: MiopenTensor,
    axis: usize,
    indices: MiopenTensor,
    values: MiopenTensor,
    update: IndexingUpdateOp,
) -> MiopenTensor {
    write("select_assign", Indexing::Slices(axis), update, [x, indices, values])
}

/// How many positions the indices take from the start of an axis, if that is all that they do.
fn start_taken(x: &MiopenTensor, axis: usize, indices: &MiopenTensor) -> Option<usize> {
    let len = indices.has_contents(Contents::Counting).then(|| indices.dims()[0])?;
    (len <= *x.dims().get(axis)?).then_some(len)
}

pub(crate) fn scatter_nd(
    x: MiopenTensor,
    indices: MiopenTensor,
    values: MiopenTensor,
    update: IndexingUpdateOp,
) -> MiopenTensor {
    write("scatter_nd", Indexing::Tuples, update, [x, indices, values])
}

pub(crate) fn arange(
    range: Range<i64>,
    step: usize,
    device: &MiopenDevice,
    dtype: IntDType,
) -> MiopenTensor {
    assert!(step > 0, "arange: the step must not be zero");
    let (first, step) = (range.start, step as u64);
    let len = if range.is_empty() { 0 } else { range.end.abs_diff(first).div_ceil(step) as usize };
    device.executor().note_argument((first, step, len));
    let operation =
        Operation { name: "arange", op: External::Arange { first, step }.into(), scalars: &[] };
    let sequence = operation.record(device.executor(), [], &[len], dtype.into());
    // A narrow type may wrap.
    if (first, step) == (0, 1) && sequence.dtype().size() >= 4 && i32::try_from(len).is_ok() {
        sequence.mark_contents(Contents::Counting);
    }
    sequence
}

fn read(
    op: &'static str,
    indexing: Indexing,
    x: MiopenTensor,
    indices: MiopenTensor,
) -> MiopenTensor {
    let (shape, dtype) = (packed_shape(op, indexing, x.dims(), indices.dims()), x.dtype());
    defer(op, Op::Gather(indexing), [x, indices], shape.as_slice(), dtype)
}

fn write(
    op: &'static str,
    indexing: Indexing,
    update: IndexingUpdateOp,
    operands: [MiopenTensor; 3],
) -> MiopenTensor {
    let [x, indices, values] = &operands;
    let expected = packed_shape(op, indexing, x.dims(), indices.dims());
    assert!(
        values.dims() == expected.as_slice(),
        "{op}: expected values of shape {expected:?}, got {:?}",
        values.dims()
    );
    super::types::check_alike(op, [x, values]);
    let update = match update {
        IndexingUpdateOp::Assign => Update::Assign,
        IndexingUpdateOp::Add => Update::Add,
        IndexingUpdateOp::Mul => Update::Mul,
        IndexingUpdateOp::Min => Update::Min,
        IndexingUpdateOp::Max => Update::Max,
    };
    let (shape, dtype) = (x.shape(), x.dtype());
    if let (Indexing::Slices(axis), Update::Add, true) = (indexing, update, dtype.is_float())
        && start_taken(x, axis, indices).is_some()
    {
        let ranges = expected.iter().map(|&len| AxisRange { first: 0, len, step: 1 }).collect();
        let [x, _, values] = operands;
        return defer(op, Op::Accumulate(ranges), [x, values], shape, dtype);
    }
    defer(op, Op::Scatter(indexing, update), operands, shape, dtype)
}

/// The shape of what the indices point at. Panics if they do not suit the tensor.
fn packed_shape(op: &str, indexing: Indexing, x: &[usize], indices: &[usize]) -> Dims {
    if let Indexing::Elements(axis) | Indexing::Slices(axis) = indexing {
        assert!(axis < x.len(), "{op}: the shape {x:?} has no axis {axis}");
    }
    match indexing {
        Indexing::Elements(axis) => assert!(
            x.len() == indices.len() && (0..x.len()).all(|it| it == axis || x[it] == indices[it]),
            "{op}: the tensor {x:?} and the indices {indices:?} may differ only along axis {axis}"
        ),
        Indexing::Slices(_) => {
            assert!(indices.len() == 1, "{op}: the indices {indices:?} must have one axis");
        }
        Indexing::Tuples => assert!(
            indices.last().is_some_and(|coordinates| (1..=x.len()).contains(coordinates)),
            "{op}: the last axis of the indices {indices:?} must hold 1 to {} coordinates",
            x.len()
        ),
    }
    indexing.packed_shape(x, indices)
}
