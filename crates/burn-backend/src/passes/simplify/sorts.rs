//! Under autodiff, the largest elements arrive as a whole sort and a slice of that.

use burn_miopen_core::Layout;
use burn_miopen_core::ops::copy::sliced;
use burn_miopen_core::ops::index::{Indexing, Update};
use burn_miopen_core::ops::sort::Order;

use super::Rewriter;
use crate::ir::{External, Graph, Id, Op};

/// The sort that a value is a part of, and its order.
pub(in crate::passes) fn sort_of(graph: &Graph, part: Id) -> Option<(Id, Order)> {
    let (Op::Part(_), &[sort]) = (&graph[part].op, &graph[part].inputs[..]) else { return None };
    let Op::External(external) = &graph[sort].op else { return None };
    let External::Sort(order, _) = **external else { return None };
    Some((sort, order))
}

/// How many places an index takes from the start of each line of a sort's part, if not all.
pub(in crate::passes) fn places_taken(graph: &Graph, part: Id, index: &Layout) -> Option<usize> {
    let (_, Order { axis, count, .. }) = sort_of(graph, part)?;
    let taken = *index.shape().get(axis).filter(|&it| (1..count).contains(it))?;
    let start = Layout::contiguous(&graph[part].shape).narrow(axis, 0, taken);
    let is_start =
        index.shape() == start.shape() && index.offset() == 0 && index.same_steps(&start);
    (is_start && !graph[part].usage.is_needed).then_some(taken)
}

pub(super) fn start_of_sort(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let old = rewriter.old;
    let (Op::View(index), &[part]) = (&old[id].op, &old[id].inputs[..]) else { return None };
    shortened(rewriter, part, places_taken(old, part, index)?)
}

/// `scatter(zeros, positions, accumulate(zeros, start))`, which is its gradient.
pub(super) fn scatter_at_start(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let (old, value) = (rewriter.old, &rewriter.old[id]);
    let (&Op::Scatter(Indexing::Elements(axis), Update::Add), &[zeros, positions, padded]) =
        (&value.op, &value.inputs[..])
    else {
        return None;
    };
    let Op::Accumulate(ranges) = &old[padded].op else { return None };
    if !(old[zeros].is_zeros()
        && old.operand(padded).is_zeros()
        && sort_of(old, positions)?.1.axis == axis)
    {
        return None;
    }
    let taken =
        places_taken(old, positions, &sliced(&Layout::contiguous(&old[padded].shape), ranges))?;
    let [zeros, start] = [zeros, old[padded].inputs[1]].map(|it| rewriter.places[it]);
    let inputs = [zeros, shortened(rewriter, positions, taken)?, start];
    Some(rewriter.add(value.op.clone(), &inputs, &value.shape, value.dtype))
}

/// That part of a sort which stops after `count` places. Both parts share one.
fn shortened(rewriter: &mut Rewriter, part: Id, count: usize) -> Option<Id> {
    let old = rewriter.old;
    let (sort, order) = sort_of(old, part)?;
    let Op::External(external) = &old[sort].op else { return None };
    let External::Sort(_, positions) = **external else { return None };
    let op = Op::from(External::Sort(Order { count, ..order }, positions));
    let (inputs, mut shape) = ([rewriter.places[old[sort].inputs[0]]], old[part].shape.clone());
    shape[order.axis] = count;
    let known = rewriter.new.values.iter().position(|it| it.op == op && it.inputs[..] == inputs);
    let short = known.unwrap_or_else(|| rewriter.add(op, &inputs, &shape, old[sort].dtype));
    rewriter.new[short].name = old[sort].name;
    Some(rewriter.add(old[part].op.clone(), &[short], &shape, old[part].dtype))
}
