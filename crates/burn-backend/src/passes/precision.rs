//! Arithmetic on a sum of a half type stays in f32 until its result is stored.
//!
//! The gradient of a softmax squares its sum, for one, and f16 cannot hold that. Chains that no sum
//! feeds round at every step, and so give the bits of their operations run one by one.

use burn_miopen_core::Function;
use burn_miopen_core::ops::reduce::Reduction;

use crate::ir::{Graph, Id, Op};

/// Whether more digits in an operand only make the result more exact. A comparison, by contrast,
/// has to see the value that everything else sees.
pub(super) fn is_smooth(op: &Op) -> bool {
    use Function::*;
    matches!(
        op,
        Op::Map(
            Add | Sub
                | Mul
                | Div
                | Neg
                | Recip
                | Sqrt
                | Pow
                | Exp
                | Log
                | Sigmoid
                | SigmoidBackward
        )
    )
}

/// For each value, whether a kernel that does not store it may leave it unrounded.
pub(super) fn unrounded(graph: &Graph) -> Vec<bool> {
    let is_half = |id: Id| graph[id].dtype != graph[id].dtype.compute();
    let mut follows_sum = vec![false; graph.values.len()];
    for id in graph.ids().filter(|&id| is_half(id) && !graph[id].usage.is_needed) {
        let (value, is_smooth) = (&graph[id], is_smooth(&graph[id].op));
        // Only a sum is ever wider than the arithmetic that reads it.
        let is_sum = |input: Id| is_smooth && graph[input].dtype == value.dtype.compute();
        follows_sum[id] = (is_smooth || matches!(value.op, Op::View(_)))
            && value.inputs.iter().any(|&it| follows_sum[it] || is_sum(it));
    }
    let mut has_smooth_users = vec![true; graph.values.len()];
    for id in graph.ids().rev() {
        let value = &graph[id];
        let is_exact = value.usage.is_kept || value.usage.was_skipped || value.usage.is_needed;
        has_smooth_users[id] &= !is_exact;
        let takes_more_digits = match value.op {
            Op::View(_) => has_smooth_users[id],
            Op::Reduce(Reduction::Sum | Reduction::Mean, _) => true,
            _ => is_smooth(&value.op),
        };
        value.inputs.iter().for_each(|&input| has_smooth_users[input] &= takes_more_digits);
    }
    graph.ids().map(|id| follows_sum[id] && has_smooth_users[id]).collect()
}
