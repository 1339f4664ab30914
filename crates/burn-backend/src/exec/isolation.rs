//! Joined tensors share a buffer, and so would fail together. That is right only if they would anyway.

use burn_miopen_core::{Suspicion, Tensor};

use crate::ir::{Graph, Id, Op};

/// Whether the same bad data would reach all parts of each join. `tensors` are those of the nodes.
pub(super) fn joins_keep_faults_apart(graph: &Graph, tensors: &[Option<Tensor>]) -> bool {
    // For each value: what it inherits from the inputs, and a bit for each step that may fault.
    let mut exposures = Vec::<(Suspicion, u128)>::with_capacity(graph.values.len());
    let mut bits = (0..u128::BITS).map(|it| 1 << it);
    for value in &graph.values {
        let (mut suspicion, mut steps) = match (&value.op, value.node) {
            (Op::Input(_), Some(node)) => (Suspicion::of(&tensors[node]), 0),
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
