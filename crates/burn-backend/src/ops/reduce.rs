//! Reductions, and the positions of extremes.

use burn_backend::{BoolDType, DType, IntDType, Shape, TensorMetadata};
pub(crate) use burn_miopen_core::ops::reduce::{Extreme, Reduction};
use burn_miopen_core::{Dims, Function};

use super::map::map;
use crate::MiopenTensor;
use crate::convert::storage;
use crate::exec::{Origin, defer, defer_parts};
use crate::ir::{External, Op};

/// Burn names no type for positions in an integer tensor, whose own may be too narrow for them.
pub(super) const INT_POSITIONS: IntDType = IntDType::I64;

/// Reduces every axis, to a shape of `[1]`.
pub(crate) fn whole(x: MiopenTensor, reduction: Reduction) -> MiopenTensor {
    let dtype = x.dtype();
    reduce_whole(x, dtype, reduction)
}

pub(crate) fn along(x: MiopenTensor, axis: usize, reduction: Reduction) -> MiopenTensor {
    over(x, &[axis], reduction)
}

/// Reduces `axes` in one go, and keeps each with a size of 1.
pub(crate) fn over(x: MiopenTensor, axes: &[usize], reduction: Reduction) -> MiopenTensor {
    if axes.is_empty() {
        return x;
    }
    let dtype = x.dtype();
    reduce_axes(x, axes, dtype, reduction)
}

pub(crate) fn test_whole(x: MiopenTensor, dtype: BoolDType, reduction: Reduction) -> MiopenTensor {
    reduce_whole(x, dtype.into(), reduction)
}

pub(crate) fn test_along(
    x: MiopenTensor,
    axis: usize,
    dtype: BoolDType,
    reduction: Reduction,
) -> MiopenTensor {
    reduce_axes(x, &[axis], dtype.into(), reduction)
}

pub(crate) fn position(
    x: MiopenTensor,
    axis: usize,
    dtype: IntDType,
    extreme: Extreme,
) -> MiopenTensor {
    let name = match extreme {
        Extreme::Max => "argmax",
        Extreme::Min => "argmin",
    };
    locate(name, x, axis, dtype, extreme).1
}

pub(crate) fn with_position(
    x: MiopenTensor,
    axis: usize,
    dtype: IntDType,
    extreme: Extreme,
) -> (MiopenTensor, MiopenTensor) {
    let name = match extreme {
        Extreme::Max => "max_dim_with_indices",
        Extreme::Min => "min_dim_with_indices",
    };
    locate(name, x, axis, dtype, extreme)
}

fn locate(
    name: &'static str,
    x: MiopenTensor,
    axis: usize,
    dtype: IntDType,
    extreme: Extreme,
) -> (MiopenTensor, MiopenTensor) {
    let shape = reduced_shape(name, &x, &[axis], false);
    let results = [(shape.clone(), x.dtype()), (shape, dtype.into())];
    let mut next = defer_parts(name, External::Locate(extreme, axis, storage(dtype)), [x], results);
    let (extremes, positions) = (next(), next());
    positions.mark(Origin::Extremes);
    extremes.mark(Origin::FoundAt(positions.identity()));
    (extremes, positions)
}

pub(crate) fn int_position(x: MiopenTensor, axis: usize, extreme: Extreme) -> MiopenTensor {
    position(x, axis, INT_POSITIONS, extreme)
}

pub(crate) fn int_with_position(
    x: MiopenTensor,
    axis: usize,
    extreme: Extreme,
) -> (MiopenTensor, MiopenTensor) {
    with_position(x, axis, INT_POSITIONS, extreme)
}

pub(super) fn check_axis(name: &str, x: &MiopenTensor, axis: usize) {
    assert!(axis < x.rank(), "{name}: a tensor of shape {:?} has no axis {axis}", x.dims());
}

fn reduce_whole(x: MiopenTensor, dtype: DType, reduction: Reduction) -> MiopenTensor {
    let axes: Dims = (0..x.rank()).collect();
    let (name, _) = check(&x, &axes, reduction);
    record(name, x, (reduction, axes), Shape::new([1]), dtype)
}

fn reduce_axes(
    x: MiopenTensor,
    axes: &[usize],
    dtype: DType,
    reduction: Reduction,
) -> MiopenTensor {
    let (name, shape) = check(&x, axes, reduction);
    // Autodiff sums gradients along unit axes.
    if shape[..] == *x.dims() && matches!(reduction, Reduction::Sum | Reduction::Mean) {
        return x;
    }
    let axes = (0..x.rank()).filter(|axis| axes.contains(axis)).collect();
    record(name, x, (reduction, axes), shape, dtype)
}

/// A sum of a half type is kept in f32, for the arithmetic that reads it.
fn record(
    name: &'static str,
    x: MiopenTensor,
    (reduction, axes): (Reduction, Dims),
    shape: Shape,
    dtype: DType,
) -> MiopenTensor {
    let is_sum = matches!(reduction, Reduction::Sum | Reduction::Mean);
    let is_wide = is_sum && matches!(dtype, DType::F16 | DType::BF16);
    // Without a cast in between, a sum of products is still one product.
    let half = x.widened().filter(|_| is_sum).map(|it| it.half.clone());
    let x = half.unwrap_or(x);
    let reduced = defer(
        name,
        Op::Reduce(reduction, axes[..].into()),
        [x],
        shape,
        if is_wide { DType::F32 } else { dtype },
    );
    if is_wide { map(Function::Narrow, [reduced], &[], dtype) } else { reduced }
}

/// The name of the operation, and the shape of its result.
fn check(x: &MiopenTensor, axes: &[usize], reduction: Reduction) -> (&'static str, Shape) {
    let (name, may_be_empty) = match reduction {
        Reduction::Sum => ("sum", true),
        // The mean of no floats is NaN.
        Reduction::Mean => ("mean", x.dtype().is_float()),
        Reduction::Product => ("prod", true),
        Reduction::Max => ("max", false),
        Reduction::Min => ("min", false),
        Reduction::MaxAbs => ("max_abs", false),
        Reduction::Any => ("any", true),
        Reduction::All => ("all", true),
    };
    (name, reduced_shape(name, x, axes, may_be_empty))
}

fn reduced_shape(name: &str, x: &MiopenTensor, axes: &[usize], may_be_empty: bool) -> Shape {
    let mut shape = x.shape();
    for &axis in axes {
        check_axis(name, x, axis);
        assert!(may_be_empty || shape[axis] > 0, "{name}: axis {axis} of {:?} is empty", x.dims());
        shape[axis] = 1;
    }
    shape
}
