//! Pending nodes as a [`Graph`], with the tensors and numbers that a graph leaves out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use burn_miopen_core::{Context, Function, Layout, Number};
use smallvec::{SmallVec, smallvec};

use super::node::{Pending, State};
use super::{Node, Origin, Queue, Rectified};
use crate::convert::storage;
use crate::ir::{Graph, Id, Ids, Op, Scalar, Usage, Value, WINDOW};

pub(super) struct Snapshot {
    pub(super) graph: Graph,
    /// One for each value.
    pub(super) nodes: Vec<Arc<Node>>,
    pub(super) numbers: Vec<Number>,
    /// The queues that the pending nodes came from. The first runs the batch.
    pub(super) queues: SmallVec<[Arc<Queue>; 1]>,
    /// Whether each value was asked for, and not only found as another's input.
    pub(super) is_listed: Vec<bool>,
    /// Whether it found parked work that was not asked for.
    meets_parked: bool,
}

impl Snapshot {
    /// The pending ones of the `listed` nodes, each after what it needs. If some of that is parked,
    /// the rest of the queue's parked work comes along. `end` is the position after its last.
    pub(super) fn take(
        cx: &mut Context,
        queue: &Arc<Queue>,
        mut listed: Vec<Arc<Node>>,
        end: u64,
    ) -> Self {
        let mut snapshot = Self::of(cx, queue, &listed, end);
        if snapshot.meets_parked {
            listed.splice(..0, queue.take_parked());
            snapshot = Self::of(cx, queue, &listed, end);
        }
        drop(listed);
        let Self { graph, nodes, .. } = &mut snapshot;
        let mut owners: Vec<_> = nodes.iter().map(Arc::strong_count).collect();
        for user in graph.ids() {
            for at in 0..graph[user].inputs.len() {
                let input = graph[user].inputs[at];
                let is_soon = nodes[user].position.abs_diff(nodes[input].position) <= WINDOW.into();
                graph[input].usage.is_read_soon |= is_soon;
                let is_beside =
                    graph[input].usage.was_skipped || matches!(graph[input].op, Op::Input(_));
                owners[input] -= usize::from(is_soon || is_beside);
            }
        }
        for (id, (value, node)) in graph.values.iter_mut().zip(&*nodes).enumerate() {
            let usage = &mut value.usage;
            usage.is_held |= owners[id] > 1;
            usage.is_checked = matches!(node.origin.get(), Some(Origin::Extremes));
            if usage.was_skipped && matches!(node.rectified(), Some(Rectified::Computed(_))) {
                cx.count_fallback("recomputation", "a relu's input was fused away, and then used");
            }
        }
        snapshot
    }

    pub(super) fn place_of(&self, node: &Arc<Node>) -> Option<Id> {
        let place = node.place.load(Relaxed);
        self.nodes.get(place).is_some_and(|there| Arc::ptr_eq(there, node)).then_some(place)
    }

    fn of(cx: &Context, queue: &Arc<Queue>, listed: &[Arc<Node>], end: u64) -> Self {
        let room = 2 * listed.len();
        let mut snapshot = Self {
            graph: Graph { values: Vec::with_capacity(room), ..Graph::default() },
            nodes: Vec::with_capacity(room),
            numbers: Vec::new(),
            queues: smallvec![queue.clone()],
            is_listed: Vec::with_capacity(room),
            meets_parked: false,
        };
        let mut open = Vec::new();
        for node in listed {
            let first = snapshot.nodes.len();
            snapshot.visit(cx, node, &mut open);
            while let Some(next) = open.pop() {
                snapshot.visit(cx, &next, &mut open);
            }
            if let Some(place) = snapshot.place_of(node) {
                snapshot.is_listed[place] = true;
                // Work from elsewhere has waited long enough, and its true age would spoil the hash.
                let usage = snapshot.graph[place].usage;
                let is_recent = usage.queue == 0 && !usage.was_parked && !usage.was_skipped;
                let age = u16::try_from(end.saturating_sub(node.position))
                    .ok()
                    .filter(|_| is_recent)
                    .unwrap_or(u16::MAX);
                snapshot.graph.values[first..].iter_mut().for_each(|it| it.usage.age = age);
            }
        }
        let mut values = snapshot.graph.values.iter().zip(&snapshot.is_listed);
        snapshot.meets_parked =
            values.any(|(value, is_listed)| value.usage.was_parked && !is_listed);
        snapshot
    }

    /// Adds a pending node, fails it, or has it visited again after its pending inputs.
    fn visit(&mut self, cx: &Context, node: &Arc<Node>, open: &mut Vec<Arc<Node>>) {
        let state = node.state.lock();
        let (State::Pending(pending), None) = (&*state, self.place_of(node)) else { return };
        let (mut inputs, mut failure, waiting) = (Ids::new(), None, open.len());
        for input in &pending.inputs {
            match self.place_of(input) {
                Some(place) => inputs.push(place),
                None if input.is_pending() => open.push(input.clone()),
                None => match input.result() {
                    Ok(tensor) => {
                        // Its node has one, and this is another.
                        let usage = Usage { is_held: tensor.owners() > 2, ..Usage::default() };
                        inputs.push(self.push(
                            input,
                            Value {
                                usage,
                                ..value_of(input, "input", Op::Input(tensor.buffer_bytes()))
                            },
                        ));
                    }
                    Err(error) => failure = Some(error),
                },
            }
        }
        if open.len() > waiting {
            open.push(node.clone());
            return open[waiting..].reverse();
        }
        // A kernel could take in a tensor that no device holds, and would then run for ever.
        if matches!(pending.op, Op::Map(_))
            && node.bytes() > cx.device().properties().memory
            && failure.is_none()
        {
            let attempt = cx
                .device()
                .allocate(Layout::contiguous(node.shape.as_slice()), storage(node.dtype));
            failure = node.queue.report(node.name, attempt).err();
        }
        if let Some(error) = failure {
            drop(state);
            node.start();
            return node.finish(Err(error));
        }
        let value = Value {
            inputs,
            scalars: self.scalars(pending),
            usage: self.usage(node, pending),
            ..value_of(node, node.name, pending.op.clone())
        };
        self.push(node, value);
    }

    fn scalars(&mut self, pending: &Pending) -> SmallVec<[Scalar; 1]> {
        // Rules ask whether a tensor is all zeros.
        let is_fill = pending.op.is_map(Function::Cast);
        let scalar = |&number: &Number| match is_fill && number.is_zero() {
            true => Scalar::Constant(number),
            false => {
                self.numbers.push(number);
                Scalar::Parameter(self.numbers.len() as u32 - 1, number.dtype())
            }
        };
        pending.scalars.iter().map(scalar).collect()
    }

    fn usage(&mut self, node: &Node, pending: &Pending) -> Usage {
        let queue =
            self.queues.iter().position(|it| Arc::ptr_eq(it, &node.queue)).unwrap_or_else(|| {
                self.queues.push(node.queue.clone());
                self.queues.len() - 1
            });
        Usage {
            was_skipped: pending.was_skipped,
            was_parked: pending.is_parked,
            queue: queue as u32,
            ..Usage::default()
        }
    }

    fn push(&mut self, node: &Arc<Node>, value: Value) -> Id {
        node.place.store(self.nodes.len(), Relaxed);
        self.is_listed.push(false);
        self.nodes.push(node.clone());
        self.graph.push(Value { node: Some(self.graph.values.len()), ..value })
    }
}

fn value_of(node: &Node, name: &'static str, op: Op) -> Value {
    Value::new(name, op, &[], node.shape.as_slice(), storage(node.dtype))
}
