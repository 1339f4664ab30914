//! Picking one element of each line, as a loss or a maximum does, and the gradient of that.

use burn_miopen_core::ops::index::{Indexing, Update};
use burn_miopen_core::ops::reduce::{Extreme, Reduction};
use burn_miopen_core::{DType, Dims, Function, Number};

use super::Rewriter;
use crate::ir::{External, Id, Op, Scalar, Value};
use crate::passes::fuse::holds_line;

/// A gather that takes a larger share of its source saves less than its launches cost.
const LEAST_SPARSITY: usize = 8;
const MOST_DEPTH: usize = 4;

/// `gather(f(x, y))` is `f(gather(x), gather(y))`.
pub(super) fn gather_from_map(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let (old, value) = (rewriter.old, &rewriter.old[id]);
    let (&Op::Gather(Indexing::Elements(axis)), &[source, indices]) =
        (&value.op, &value.inputs[..])
    else {
        return None;
    };
    let is_sparse = value.len() > 0 && value.len() * LEAST_SPARSITY <= old[source].len();
    let source = rewriter.places[source];
    (is_sparse && is_transparent(rewriter, source, axis))
        .then(|| gather(rewriter, source, (axis, rewriter.places[indices]), MOST_DEPTH))
}

/// Whether a new value is an unneeded map, with an operand whose gather will check the indices.
fn is_transparent(rewriter: &Rewriter, id: Id, axis: usize) -> bool {
    let (value, operands) =
        (&rewriter.new[id], || rewriter.new[id].inputs.iter().map(|&it| &rewriter.new[it]));
    matches!(value.op, Op::Map(function) if !function.can_fault(value.dtype))
        && !value.usage.is_needed
        && operands().all(|it| it.shape.len() == value.shape.len())
        && operands().filter(|it| it.shape[axis] > 1).count() == 1
}

fn gather(
    rewriter: &mut Rewriter,
    source: Id,
    at @ (axis, indices): (usize, Id),
    depth: usize,
) -> Id {
    let (shape, mut value) = (&rewriter.current().shape, rewriter.new[source].clone());
    if value.shape[axis] == 1 {
        return source;
    }
    if depth == 0 || !is_transparent(rewriter, source, axis) {
        let mut whole = shape.clone();
        whole[axis] = value.shape[axis];
        let source = rewriter.view(source, |it| it.expand(&whole));
        return rewriter.add(
            Op::Gather(Indexing::Elements(axis)),
            &[source, indices],
            shape,
            value.dtype,
        );
    }
    value.inputs.iter_mut().for_each(|input| *input = gather(rewriter, *input, at, depth - 1));
    let gathered = rewriter.add(value.op, &value.inputs, shape, value.dtype);
    rewriter.new[gathered].scalars = value.scalars;
    gathered
}

/// Adding one value to each line of zeros is a choice between the two, which any kernel can make.
pub(super) fn scatter_into_zeros(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let (old, Value { shape, dtype, .. }) = (rewriter.old, &rewriter.old[id]);
    let (&Op::Scatter(Indexing::Elements(axis), Update::Add), &[zeros, indices, values]) =
        (&old[id].op, &old[id].inputs[..])
    else {
        return None;
    };
    let (lines, len) = (&old[indices].shape, shape[axis]);
    if !(old[zeros].is_zeros()
        && dtype.is_float()
        && lines[axis] == 1
        && old[id].len() > 0
        && i32::try_from(len).is_ok())
    {
        return None;
    }
    let with_scalar = |rewriter: &mut Rewriter, function, input: Id, number: Number, dtype| {
        let result = rewriter.map(function, &[rewriter.places[input]], lines, dtype);
        rewriter.new[result].scalars.push(Scalar::Constant(number));
        result
    };
    let checked = with_scalar(
        rewriter,
        Function::CheckedIndex,
        indices,
        Number::integer(len as i128, DType::I64),
        DType::I32,
    );
    rewriter.new[checked].name = old[id].name;
    // Adding makes 0.0 of -0.0.
    let values =
        with_scalar(rewriter, Function::Add, values, Number::float(0.0, dtype.compute()), *dtype);
    let positions = positions(rewriter, shape, axis);
    let is_hit = rewriter.map(Function::Equal, &[positions, checked], shape, DType::Bool);
    let zero = rewriter.map(Function::Cast, &[], lines, *dtype);
    rewriter.new[zero].scalars.clone_from(&old[zeros].scalars);
    Some(rewriter.map(Function::Select, &[zero, is_hit, values], shape, *dtype))
}

/// An extreme that arithmetic goes on with is a fold, and so is its position: the least at which
/// the extreme stands. Both then join the kernel that holds the line.
pub(super) fn locate_by_folds(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let (old, value) = (rewriter.old, &rewriter.old[id]);
    let (&Op::Part(part), &[locate]) = (&value.op, &value.inputs[..]) else { return None };
    let Op::External(external) = &old[locate].op else { return None };
    let (&External::Locate(extreme, axis, _), Value { shape, dtype, .. }) =
        (&**external, old.operand(locate))
    else {
        return None;
    };
    let extremes = rewriter.users[locate].iter().copied().find(|&it| old[it].op == Op::Part(0))?;
    let feeds_map = rewriter.users[extremes].iter().any(|&it| matches!(old[it].op, Op::Map(_)));
    if !(feeds_map
        && extremes <= id
        && dtype.is_float()
        && value.dtype.size() >= [1, 2][part]
        && shape[axis] > 1
        && value.len() > 0
        && holds_line(shape, |it| it == axis))
    {
        return None;
    }
    let (x, along) = (rewriter.places[old[locate].inputs[0]], |reduction| {
        Op::Reduce(reduction, [axis][..].into())
    });
    if part == 0 {
        let reduction = if extreme == Extreme::Max { Reduction::Max } else { Reduction::Min };
        return Some(rewriter.add(along(reduction), &[x], &value.shape, *dtype));
    }
    let is_equal =
        rewriter.map(Function::Equal, &[x, rewriter.places[extremes]], shape, DType::Bool);
    let is_nan = rewriter.map(Function::IsNan, &[x], shape, DType::Bool);
    let is_extreme = rewriter.map(Function::Or, &[is_equal, is_nan], shape, DType::Bool);
    let (beyond, positions) = (
        rewriter.map(Function::Cast, &[], &value.shape, DType::F32),
        positions(rewriter, shape, axis),
    );
    rewriter.new[beyond].scalars.push(Scalar::Constant(Number::float(f64::INFINITY, DType::F32)));
    let candidates =
        rewriter.map(Function::Select, &[beyond, is_extreme, positions], shape, DType::F32);
    let first = rewriter.add(along(Reduction::Min), &[candidates], &value.shape, DType::F32);
    Some(rewriter.map(Function::Cast, &[first], &value.shape, value.dtype))
}

/// The positions along an axis, ready to broadcast.
fn positions(rewriter: &mut Rewriter, shape: &[usize], axis: usize) -> Id {
    let positions = rewriter.add(
        External::Arange { first: 0, step: 1 }.into(),
        &[],
        &[shape[axis]],
        DType::I32,
    );
    let along: Dims = (0..shape.len()).map(|it| if it == axis { shape[axis] } else { 1 }).collect();
    rewriter.reshape(positions, &along)
}
