//! Layouts, from the consumers. A result that none of them cares about inherits its operands'.

use burn_miopen_core::hal::Direction;
use burn_miopen_core::ops::fused::Preference;

use super::roles::Role;
use crate::ir::{Graph, Id, Ids, Op};

/// What the first reader that would copy some layouts prefers.
pub(super) fn preference(graph: &Graph, users: &[Ids], roles: &[Role], id: Id) -> Preference {
    let of_user = |&user: &Id| {
        // A weight has a packed copy that outlives the step.
        let is_data = |position: usize| graph[user].inputs[position] == id;
        match &graph[user].op {
            Op::Convolution(_, Direction::Forward) if is_data(0) => Some(Preference::Convolution),
            Op::Convolution(_, Direction::BackwardData) if is_data(1) => {
                Some(Preference::Convolution)
            }
            Op::Convolution(_, Direction::BackwardWeight) => Some(Preference::Convolution),
            Op::Composite(it) if it.convolution.is_some() && is_data(0) => {
                Some(Preference::Convolution)
            }
            Op::Matmul | Op::FusedMatmul(_) | Op::GatedMatmul(_) => Some(Preference::Matrices),
            Op::View(index)
                if roles[user] == Role::Call && index.check_against(&graph[id].shape).is_err() =>
            {
                Some(Preference::View((**index).clone()))
            }
            _ => None,
        }
    };
    users[id].iter().find_map(of_user).unwrap_or_default()
}
