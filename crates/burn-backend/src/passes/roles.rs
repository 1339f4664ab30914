//! What is written, and what is computed again wherever it is read.

use burn_miopen_core::Function;

use super::cone::Cone;
use crate::ir::{Graph, Id, Ids, Op};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// Its readers compute it.
    Inline,
    /// A generated kernel computes it.
    Root,
    /// A root only because computing it again for each reader would cost more.
    Shared,
    /// A root whose kernel writes into the concatenation that alone reads it.
    Placed,
    /// An input, a view of memory, or an operation with an implementation of its own.
    Call,
}

impl Role {
    pub(super) fn has_kernel(self) -> bool {
        matches!(self, Self::Root | Self::Shared | Self::Placed)
    }
}

/// `cuts` are values that no kernel could take in.
pub(super) fn assign(graph: &Graph, users: &[Ids], cuts: &[Id]) -> Vec<Role> {
    let mut roles = vec![Role::Inline; users.len()];
    for id in graph.ids().rev() {
        let value = &graph[id];
        let is_view_of_memory =
            |user: Id| matches!(graph[user].op, Op::View(_)) && roles[user] == Role::Call;
        let is_forced = value.usage.is_needed
            || cuts.contains(&id)
            || !graph.options.fuses && matches!(value.op, Op::Map(_))
            || users[id]
                .iter()
                .any(|&user| !graph.reads_inline(user) && !matches!(graph[user].op, Op::Concat(_)));
        let is_read_whole =
            users[id].iter().any(|&user| is_view_of_memory(user) || !graph.reads_inline(user));
        let sole_user = Some(&users[id]).filter(|it| it.len() == 1 && !is_forced).map(|it| it[0]);
        roles[id] = match (&value.op, sole_user.map(|it| (it, &graph[it].op))) {
            _ if graph.is_fold(id) => Role::Root,
            (op, _) if !op.is_inlinable() => Role::Call,
            _ if !is_forced && !is_read_whole => Role::Inline,
            (Op::View(_), _) => Role::Call,
            // The kernel writes the view, in whatever layout suits that.
            (_, Some((view, Op::View(index))))
                if index.is_permutation_of(value.len()) && !cuts.contains(&view) =>
            {
                roles[view] = Role::Root;
                Role::Inline
            }
            (_, Some((concat, Op::Concat(_)))) if is_placeable(graph, id, concat) => Role::Placed,
            _ => Role::Root,
        };
    }
    cut_costly(graph, users, &mut roles);
    roles
}

/// A narrowed sum is better written by the kernel that sums.
fn is_placeable(graph: &Graph, id: Id, concat: Id) -> bool {
    !graph[id].op.is_map(Function::Narrow)
        && graph[concat].inputs.iter().filter(|&&it| it == id).count() == 1
}

/// Makes roots of the values that are too costly to repeat, or too large to take in.
fn cut_costly(graph: &Graph, users: &[Ids], roles: &mut [Role]) {
    let mut cones = Vec::<Option<Cone>>::new();
    for id in graph.ids() {
        if !graph.reads_inline(id) {
            cones.push(None);
            continue;
        }
        let mut cone = Cone::of(graph, id, &cones);
        while !cone.fits_a_kernel(graph) {
            let size = |&&input: &&Id| {
                cones[input].as_ref().map_or(0, |it| it.inner.len() + it.leaves.len())
            };
            let &largest =
                graph[id].inputs.iter().max_by_key(size).expect("one operation fits a kernel");
            (roles[largest], cones[largest]) = (Role::Root, None);
            cone = Cone::of(graph, id, &cones);
        }
        if roles[id] == Role::Inline
            && users[id].len() > 1
            && cone.is_heavy(graph, id)
            && cone.functions(graph) > 0
        {
            roles[id] = Role::Shared;
        }
        cones.push((roles[id] == Role::Inline).then_some(cone));
    }
}
