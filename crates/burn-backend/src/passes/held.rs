//! Held is not needed.
//!
//! Autodiff holds whatever a gradient might use. Such a value stays unwritten if it is cheap to
//! compute again, and keeps no more memory alive that way. A later batch computes it from the
//! recorded operations, so this pass comes before any that rewrites them.

use burn_miopen_core::Function;
use burn_miopen_core::hal::Direction;

use super::cone::{Cone, MOST_RECOMPUTED_FUNCTIONS};
use super::simplify::sorts::{places_taken, sort_of};
use crate::ir::{Graph, Id, Ids, Op};

/// Beside a tensor, what is this many times smaller does not count: statistics, or a bias.
pub(crate) const NEGLIGIBLE: usize = 8;

/// Writing fewer elements costs less than the launch that a later read would take.
const LEAST_SKIPPED: usize = 1 << 14;

/// Marks what has to reach memory. Gives the held values for which their relu stands in.
pub(super) fn mark_needed(graph: &mut Graph) -> Vec<[Id; 2]> {
    let users = graph.users();
    let in_memory = mark_forced(graph, &users);
    let (mut cones, mut stand_ins) = (Vec::<Option<Cone>>::new(), Vec::new());
    for id in graph.ids() {
        let cone = graph[id].op.is_inlinable().then(|| Cone::of(graph, id, &cones));
        let usage = graph[id].usage;
        if usage.is_held
            && !usage.is_needed
            && !matches!(graph[id].op, Op::Input(_))
            && !graph[id].op.has_parts()
        {
            let relu = written_relu(graph, &users[id], &in_memory);
            let behind_relu = relu.and_then(|_| behind_relu(graph, &users, id, cone.as_ref()));
            stand_ins.extend(relu.filter(|_| behind_relu.is_some()).map(|relu| [id, relu]));
            let cheap =
                || cone.clone().filter(|it| !in_memory[id] && is_cheap(graph, &users[id], id, it));
            let unread = || sparse(graph, id).filter(|_| users[id].is_empty());
            match behind_relu
                .or_else(cheap)
                .or_else(unread)
                .or_else(|| sorted_in_vain(graph, &users, id))
            {
                Some(kept) => leave_unwritten(graph, &kept, &users[id]),
                None => graph[id].usage.is_needed = true,
            }
        }
        // The kernels will store a shared value like this one anyway.
        let is_stored = |cone: &Cone| {
            let is_shared = users[id].len() > 1 && matches!(graph[id].op, Op::Map(_));
            in_memory[id]
                || graph[id].usage.is_needed
                || is_shared && cone.is_heavy(graph, id)
                || !cone.fits_a_kernel(graph)
        };
        cones.push(cone.filter(|it| !is_stored(it)));
    }
    stand_ins.iter().for_each(|&[_, relu]| graph[relu].usage.is_needed = true);
    stand_ins
}

/// Marks what is needed whatever it costs. Says of each value whether something takes it from memory.
fn mark_forced(graph: &mut Graph, users: &[Ids]) -> Vec<bool> {
    let mut in_memory = vec![false; users.len()];
    for id in graph.ids().rev() {
        let (usage, users) = (graph[id].usage, &users[id]);
        if matches!(graph[id].op, Op::Input(_)) || graph[id].op.has_parts() {
            continue;
        }
        // A value that is still held at its second use would be computed again and again.
        let is_forced = usage.is_wanted
            || usage.was_parked
            || usage.is_held
                && (!usage.is_read_soon && sparse(graph, id).is_none() || usage.was_skipped)
            || users.iter().any(|&user| graph[user].usage.queue != usage.queue);
        let takes_whole = |&user: &Id| {
            !graph.reads_inline(user) || matches!(graph[user].op, Op::View(_)) && in_memory[user]
        };
        in_memory[id] = is_forced || users.iter().any(takes_whole);
        graph[id].usage.is_needed = is_forced;
    }
    in_memory
}

/// The relu that alone reads a value, if that is written. Its gradient needs only the sign.
fn written_relu(graph: &Graph, users: &[Id], in_memory: &[bool]) -> Option<Id> {
    let &[relu] = users else { return None };
    let is_written = in_memory[relu] || graph[relu].usage.is_held;
    (graph.options.fuses && graph[relu].op.is_map(Function::Relu) && is_written).then_some(relu)
}

/// What computes a relu's input again. That is hardly ever asked for, so a vendor's call may be
/// part of it. Memory that others hold is free for now, and the executor keeps an eye on it.
fn behind_relu(graph: &Graph, users: &[Ids], id: Id, cone: Option<&Cone>) -> Option<Cone> {
    let mut cone =
        cone.cloned().unwrap_or_else(|| Cone { leaves: [id][..].into(), ..Cone::default() });
    for leaf in std::mem::take(&mut cone.leaves) {
        let is_private = leaf == id
            || !graph[leaf].usage.is_held && !graph[leaf].usage.is_needed && users[leaf].len() == 1;
        let operands = match graph[leaf].op {
            Op::Convolution(_, Direction::Forward) if is_private => &graph[leaf].inputs,
            Op::Part(0)
                if leaf == id && matches!(graph.operand(id).op, Op::TrainingNorm { .. }) =>
            {
                &graph.operand(id).inputs
            }
            _ => {
                cone.leaves.push(leaf);
                continue;
            }
        };
        cone.inner.push(leaf);
        cone.leaves.extend_from_slice(operands);
    }
    let is_own = |leaf: &Id| !graph[*leaf].usage.is_held;
    let is_fresh = cone.inner.iter().all(|&it| !graph[it].usage.was_skipped);
    (is_fresh
        && !cone.leaves.contains(&id)
        && keeps_little(graph, id, cone.leaves.iter().copied().filter(is_own)))
    .then_some(cone)
}

/// What computes the gradient of a maximum, which is zeros but for one value in each line. Burn
/// makes one for the softmax of a leaf, and nothing ever reads it. Its positions need no check.
fn sparse(graph: &Graph, id: Id) -> Option<Cone> {
    let (Op::Scatter(..), &[zeros, positions, values]) = (&graph[id].op, &graph[id].inputs[..])
    else {
        return None;
    };
    let is_sparse = graph[zeros].is_zeros()
        && graph[positions].usage.is_checked
        && graph[values].len() * NEGLIGIBLE <= graph[id].len();
    let cone = Cone { inner: [zeros, id][..].into(), leaves: [positions, values][..].into() };
    (is_sparse && graph[id].len() >= LEAST_SKIPPED && may_skip(graph, id, &cone)).then_some(cone)
}

/// What computes a part of a sort, if only the first places of that sort are read.
fn sorted_in_vain(graph: &Graph, users: &[Ids], id: Id) -> Option<Cone> {
    let (sort, _) = sort_of(graph, id)?;
    let is_cut_short = |&part: &Id| {
        users[part].iter().all(|&user| matches!(&graph[user].op, Op::View(index) if places_taken(graph, part, index).is_some()))
    };
    let cone = Cone { inner: [sort, id][..].into(), leaves: graph[sort].inputs[..].into() };
    (users[sort].iter().all(is_cut_short) && may_skip(graph, id, &cone)).then_some(cone)
}

fn is_cheap(graph: &Graph, users: &[Id], id: Id, cone: &Cone) -> bool {
    let value = &graph[id];
    let is_worthwhile = match &value.op {
        // Its readers get the sum with all its digits.
        Op::Map(Function::Narrow) if graph.is_fold(value.inputs[0]) => {
            return !graph.options.is_capturing
                && value.len() * NEGLIGIBLE <= graph.operand(value.inputs[0]).len();
        }
        Op::View(index) => {
            cone.inner.len() > 1 || index.check_against(&graph.operand(id).shape).is_err()
        }
        // It may end a vendor's plan.
        Op::Map(Function::Relu) => {
            !cone.leaves.iter().any(|&it| matches!(graph[it].op, Op::Convolution(..) | Op::Part(_)))
        }
        _ => true,
    };
    // A norm's deviation, say, which only a launch of its own could write.
    let is_side_line = !users.is_empty()
        && users.iter().all(|&user| graph[user].len() > value.len())
        && cone.leaves.iter().all(|&it| matches!(graph[it].op, Op::Input(_)));
    is_worthwhile && (value.len() >= LEAST_SKIPPED || is_side_line) && may_skip(graph, id, cone)
}

fn may_skip(graph: &Graph, id: Id, cone: &Cone) -> bool {
    graph.options.fuses
        && !graph.options.is_capturing
        && cone.functions(graph) <= MOST_RECOMPUTED_FUNCTIONS
        // Or a value that a loop keeps updating would grow into an ever longer chain.
        && cone.inner.iter().all(|&it| !graph[it].usage.was_skipped)
        && keeps_little(graph, id, cone.leaves.iter().copied())
}

fn keeps_little(graph: &Graph, id: Id, leaves: impl Iterator<Item = Id>) -> bool {
    let own = graph[id].bytes();
    leaves.map(|leaf| graph[leaf].kept_bytes()).sum::<usize>() <= own + own / NEGLIGIBLE
}

fn leave_unwritten(graph: &mut Graph, cone: &Cone, users: &[Id]) {
    cone.inner.iter().for_each(|&id| graph[id].usage.is_kept = true);
    for &leaf in &cone.leaves {
        graph[leaf].usage.is_needed |= !matches!(graph[leaf].op, Op::Input(_));
    }
    for &user in users {
        graph[user].note = Some("held: a value that nothing needs yet is not written");
    }
}
