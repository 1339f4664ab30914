//! Sums. One of a half type is recorded as a sum in f32, and a `Narrow` of that.

use burn_miopen_core::ops::reduce::Reduction;
use burn_miopen_core::{Dims, Function};

use super::Rewriter;
use crate::ir::{Graph, Id, Op, Value};
use crate::passes::fuse::holds_line;
use crate::passes::precision::is_smooth;

/// How far a rule looks into the terms of a sum.
const MOST_DEPTH: usize = 4;

/// Arithmetic reads a sum before it is rounded, which could make it infinite.
pub(super) fn read_wide_sums(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let mut value = rewriter.copy_of(id);
    if !is_smooth(&value.op) {
        return None;
    }
    let recorded = value.inputs.clone();
    value.inputs.iter_mut().for_each(|input| *input = wide(rewriter, *input).unwrap_or(*input));
    (value.inputs != recorded).then(|| rewriter.new.push(Value { node: None, ..value }))
}

fn wide(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let base = *rewriter.new[id].inputs.first()?;
    match rewriter.new[id].op.clone() {
        Op::Map(Function::Narrow) => Some(base),
        Op::View(index) => wide(rewriter, base).map(|it| rewriter.indexed(it, &index)),
        _ => None,
    }
}

/// What is left of a sum that became a product.
pub(super) fn narrow_widened(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let value = &rewriter.old[id];
    let sum =
        rewriter.places[*value.inputs.first().filter(|_| value.op.is_map(Function::Narrow))?];
    let widened =
        rewriter.new[sum].op.is_map(Function::Cast).then(|| rewriter.new[sum].inputs[0])?;
    (rewriter.new[widened].dtype == value.dtype).then_some(widened)
}

/// Burn sums a bias's gradient one axis after another.
pub(super) fn sum_of_sums(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let (old, outer) = (rewriter.old, &rewriter.old[id]);
    let Op::Reduce(Reduction::Sum, axes) = &outer.op else { return None };
    let rounded = outer.inputs[0];
    let inner =
        if old[rounded].op.is_map(Function::Narrow) { old[rounded].inputs[0] } else { rounded };
    let first = &rewriter.new[rewriter.places[inner]];
    let Op::Reduce(Reduction::Sum, earlier) = &first.op else { return None };
    let (terms, rank) = (first.inputs[0], outer.shape.len());
    let fits =
        [inner, rounded].iter().all(|&it| rewriter.is_private(it) && old[it].shape.len() == rank)
            && old.is_fold(id)
            && rewriter.new[terms].shape.len() == rank;
    let all = (0..rank).filter(|it| axes.contains(it) || earlier.contains(it)).collect();
    fits.then(|| rewriter.add(Op::Reduce(Reduction::Sum, all), &[terms], &outer.shape, outer.dtype))
}

/// The batch axes that are summed join the product's inner axis, as in the gradient of a weight.
pub(super) fn sum_of_products(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let (old, sum) = (rewriter.old, &rewriter.old[id]);
    let (Op::Reduce(Reduction::Sum, axes), &[product]) = (&sum.op, &sum.inputs[..]) else {
        return None;
    };
    let (Value { op: Op::Matmul, inputs, shape, dtype, .. }, rank) =
        (&old[product], old[product].shape.len())
    else {
        return None;
    };
    let has_summed_axes = |&it: &Id| {
        old[it].shape.len() == rank && axes.iter().all(|&axis| old[it].shape[axis] == shape[axis])
    };
    if !(old.is_fold(id)
        && rewriter.is_private(product)
        && axes.iter().all(|axis| axis + 2 < rank)
        && inputs.iter().all(has_summed_axes))
    {
        return None;
    }
    let operands = [(inputs[0], rank - 1), (inputs[1], rank - 2)].map(|(operand, inner)| {
        let (mut order, mut merged): (Dims, _) =
            ((0..rank).filter(|it| !axes.contains(it)).collect(), old[operand].shape.clone());
        order.insert_many(inner - axes.len(), axes.iter().copied());
        axes.iter().for_each(|&axis| merged[inner] *= std::mem::replace(&mut merged[axis], 1));
        let permuted = rewriter.view(rewriter.places[operand], |it| it.permute(&order));
        rewriter.reshape(permuted, &merged)
    });
    let product = rewriter.add(Op::Matmul, &operands, &sum.shape, *dtype);
    rewriter.new[product].name = old.operand(id).name;
    rewriter.new[product].note = Some("simplify: a sum of products over a batch is one product");
    Some(if sum.dtype == *dtype {
        product
    } else {
        rewriter.map(Function::Cast, &[product], &sum.shape, sum.dtype)
    })
}

/// `sum(a * x + y)` is `a * sum(x) + sum(y)` if a whole line shares `a`. Where `a` comes from
/// another sum, as in the gradient of a norm, that saves a pass over lines that are too long to hold.
/// Each term is a rounded product already, so cancellation costs no more than it did.
pub(super) fn sum_of_scaled_terms(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let (old, Value { op, shape, dtype, inputs, .. }) = (rewriter.old, &rewriter.old[id]);
    let Op::Reduce(Reduction::Sum, axes) = op else { return None };
    let whole = &old.operand(id).shape;
    if !old.is_fold(id)
        || shape.len() != whole.len()
        || holds_line(whole, |axis| axes.contains(&axis))
    {
        return None;
    }
    let mut terms = Vec::new();
    collect_terms(old, inputs[0], false, MOST_DEPTH, &mut terms)?;
    let stages = stages(old, id);
    let last_stage = stages[inputs[0]];
    let factored = |&(term, is_negative): &(Id, bool)| match old[term].inputs[..] {
        _ if stages[term] < last_stage => Some((None, term, is_negative)),
        [one, other] => [(one, other), (other, one)].into_iter().find_map(|(factor, rest)| {
            let fits = stages[rest] < last_stage
                && old[rest].shape == *whole
                && is_constant_along(old, factor, axes, MOST_DEPTH * 2);
            (fits && old[factor].shape.len() == whole.len()).then_some((
                Some(factor),
                rest,
                is_negative,
            ))
        }),
        _ => None,
    };
    let terms = terms.iter().map(factored).collect::<Option<Vec<_>>>().filter(|it| it.len() > 1)?;

    let (mut sums, mut total) = (Vec::<(Id, Id)>::new(), None);
    for (factor, rest, is_negative) in terms {
        let known = sums.iter().find(|it| it.0 == rest).copied();
        let (_, mut term) = known.unwrap_or_else(|| {
            *sums
                .push_mut((rest, rewriter.add(op.clone(), &[rewriter.places[rest]], shape, *dtype)))
        });
        if let Some(factor) = factor {
            let first = rewriter.view(rewriter.places[factor], |it| {
                axes.iter().fold(it.clone(), |it, &axis| it.narrow(axis, 0, 1))
            });
            term = rewriter.map(Function::Mul, &[term, first], shape, *dtype);
        }
        if is_negative {
            term = rewriter.map(Function::Neg, &[term], shape, *dtype);
        }
        total = Some(
            total.map_or(term, |total| rewriter.map(Function::Add, &[total, term], shape, *dtype)),
        );
    }
    total
}

/// The products that a value adds up, each with whether it is subtracted.
fn collect_terms(
    graph: &Graph,
    id: Id,
    is_negative: bool,
    depth: usize,
    terms: &mut Vec<(Id, bool)>,
) -> Option<()> {
    let value = &graph[id];
    let signs: &[bool] = match (&value.op, value.inputs.len()) {
        (Op::Map(Function::Mul), _) => {
            terms.push((id, is_negative));
            return Some(());
        }
        _ if depth == 0 || value.usage.is_needed => return None,
        (Op::Map(Function::Neg), 1) => &[true],
        (Op::Map(Function::Add), 2) => &[false, false],
        (Op::Map(Function::Sub), 2) => &[false, true],
        _ => return None,
    };
    value.inputs.iter().zip(signs).try_for_each(|(&input, flips)| {
        (graph[input].shape == value.shape).then_some(())?;
        collect_terms(graph, input, is_negative ^ flips, depth - 1, terms)
    })
}

/// For each value before `end`, the most reductions that it waits for in a row.
fn stages(graph: &Graph, end: Id) -> Vec<usize> {
    let mut stages = Vec::with_capacity(end);
    for value in &graph.values[..end] {
        let before: usize = value.inputs.iter().map(|&input| stages[input]).max().unwrap_or(0);
        stages.push(before + usize::from(matches!(value.op, Op::Reduce(..))));
    }
    stages
}

fn is_constant_along(graph: &Graph, id: Id, axes: &[usize], depth: usize) -> bool {
    let value = &graph[id];
    let is_constant = |&input: &Id| {
        graph[input].shape.len() == value.shape.len()
            && is_constant_along(graph, input, axes, depth - 1)
    };
    axes.iter().all(|&axis| value.shape.get(axis) == Some(&1))
        || depth > 0 && matches!(value.op, Op::Map(_)) && value.inputs.iter().all(is_constant)
}
