//! Whether a schedule's joins suit the tensors that it is about to run on, which no pass sees.

use burn_miopen_core::{Suspicion, Tensor};

use super::snapshot::Entry;
use crate::ir::{Graph, Id, Op};

/// Why the batch has to run without its joins.
pub(super) fn obstacle(graph: &Graph, entries: &[Entry]) -> Option<&'static str> {
    if !parts_share_their_faults(graph, entries) {
        return Some("alike operations stay apart, since bad data could reach only some of them");
    }
    let kept = graph.values.iter().filter(|it| matches!(it.op, Op::Join { is_kept: true, .. }));
    let mut weights =
        kept.flat_map(|it| &it.inputs).filter_map(|&it| entries[graph[it].node?].tensor.as_ref());
    weights
        .any(Tensor::is_volatile)
        .then_some("a captured graph writes these weights, so no joined copy of them stays current")
}

/// Joined tensors share a buffer, and so fail together. That is right only if they would anyway.
fn parts_share_their_faults(graph: &Graph, entries: &[Entry]) -> bool {
    // For each value: what it inherits from the inputs, and a bit for each step that may fault.
    let mut exposures = Vec::<(Suspicion, u128)>::with_capacity(graph.values.len());
    let mut bits = (0..u128::BITS).map(|it| 1 << it);
    for value in &graph.values {
        let (mut suspicion, mut steps) = match (&value.op, value.node) {
            (Op::Input(_), Some(node)) => (Suspicion::of(&entries[node].tensor), 0),
            (op, _) if op.may_fault(value.dtype) => match bits.next() {
                Some(bit) => (Suspicion::default(), bit),
                None => return false,
            },
            _ => Default::default(),
        };
        for (inherited, earlier) in value.inputs.iter().map(|&it| &exposures[it]) {
            (suspicion, steps) = (suspicion.join(inherited), steps | earlier);
        }
        let is_exposed_alike =
            |&part: &Id| exposures[part].1 == steps && exposures[part].0.has_same_fate(&suspicion);
        if matches!(value.op, Op::Join { .. }) && !value.inputs.iter().all(is_exposed_alike) {
            return false;
        }
        exposures.push((suspicion, steps));
    }
    true
}
