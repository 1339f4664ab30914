//! The elementwise steps that follow a vendor's call.

use burn_miopen_core::Function;

use crate::ir::{Graph, Id, Ids, Op, Value};

/// Follows a value through the maps that alone read it. Each method takes the next if it matches.
pub(super) struct Chain<'g> {
    pub(super) graph: &'g Graph,
    users: &'g [Ids],
    pub(super) last: Id,
    /// Gathers the operands of the steps.
    value: Value,
}

impl<'g> Chain<'g> {
    pub(super) fn new(graph: &'g Graph, users: &'g [Ids], first: Id, inputs: &[Id]) -> Self {
        Self {
            graph,
            users,
            last: first,
            value: Value { inputs: inputs.into(), ..graph[first].clone() },
        }
    }

    pub(super) fn next(&self) -> Option<Id> {
        let (graph, last) = (self.graph, &self.graph[self.last]);
        let &[next] = self.users[self.last].as_slice() else { return None };
        let is_private = graph.options.fuses && !last.usage.is_needed;
        let is_alike = graph[next].shape == last.shape && graph[next].dtype == last.dtype;
        (is_private && is_alike && matches!(graph[next].op, Op::Map(_))).then_some(next)
    }

    pub(super) fn residual(&mut self) -> bool {
        self.addition(|graph, addend, sum| graph[addend].shape == graph[sum].shape)
    }

    pub(super) fn addition(&mut self, suits: fn(&Graph, Id, Id) -> bool) -> bool {
        self.take(|graph, last, next| {
            let mut addends = graph[next].inputs.iter().filter(|&&it| it != last);
            let is_addend =
                |&it: &Id| graph[it].dtype == graph[next].dtype && suits(graph, it, next);
            graph[next].op.is_map(Function::Add) && addends.next().is_some_and(is_addend)
        })
    }

    pub(super) fn take(&mut self, matches: impl Fn(&Graph, Id, Id) -> bool) -> bool {
        let Some(next) = self.next().filter(|&next| matches(self.graph, self.last, next)) else {
            return false;
        };
        self.value
            .inputs
            .extend(self.graph[next].inputs.iter().copied().filter(|&it| it != self.last));
        self.value.scalars.extend_from_slice(&self.graph[next].scalars);
        self.last = next;
        true
    }

    /// Takes several steps at once, of which only the last is read elsewhere.
    pub(super) fn take_all(&mut self, steps: &[Id]) {
        for &step in steps {
            self.value.scalars.extend_from_slice(&self.graph[step].scalars);
            self.last = step;
        }
    }

    /// What replaces the chain's last value.
    pub(super) fn into_value(self, op: Op) -> (Id, Value) {
        let Value { inputs, scalars, .. } = self.value;
        (self.last, Value { op, inputs, scalars, ..self.graph[self.last].clone() })
    }
}
