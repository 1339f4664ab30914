//! The pending nodes of a batch, with the tensors and numbers that a graph leaves out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use burn_miopen_core::{Context, Function, Layout, Number, Tensor};
use smallvec::{SmallVec, smallvec};

use super::key::Key;
use super::node::{Pending, State};
use super::{Node, Origin, Queue, Rectified};
use crate::convert::storage;
use crate::ir::{Graph, Id, Op, Options, Scalar, Usage, Value, WINDOW};

pub(super) struct Snapshot {
    /// One for each value.
    pub(super) entries: Vec<Entry>,
    /// It has all that [`Self::graph`] has, once it is sealed.
    pub(super) key: Key,
    /// The inputs of one value after another.
    edges: Vec<u32>,
    pub(super) numbers: Vec<Number>,
    /// The queues that the pending nodes came from. The first runs the batch.
    pub(super) queues: SmallVec<[&'static Queue; 1]>,
    /// The computed operands of products.
    matrices: SmallVec<[Id; 16]>,
}

pub(super) struct Entry {
    pub(super) node: Arc<Node>,
    /// That of a computed node.
    pub(super) tensor: Option<Tensor>,
    pub(super) usage: Usage,
    /// Whether it was asked for, and not only found as another's input.
    pub(super) is_listed: bool,
    /// The handles on the node that say nothing of whether it is held.
    known_owners: u32,
}

impl Snapshot {
    /// The pending ones of the `listed` nodes, each after what it needs. If some of that is parked
    /// and the batch `is_cut`, the rest of the queue's parked work comes along. `end` is the position after its last.
    pub(super) fn take(
        cx: &mut Context,
        queue: &'static Queue,
        mut listed: Vec<Arc<Node>>,
        end: u64,
        is_cut: bool,
    ) -> Self {
        let mut snapshot = Self::new(queue, listed.len());
        if !snapshot.gather(cx, &listed, end, is_cut && queue.has_parked()) {
            listed.splice(..0, queue.take_parked());
            snapshot = Self::new(queue, listed.len());
            snapshot.gather(cx, &listed, end, false);
        }
        drop(listed);
        for Entry { node, usage, known_owners, .. } in &mut snapshot.entries {
            usage.is_held |= Arc::strong_count(node) > *known_owners as usize;
            usage.is_checked = matches!(node.origin.get(), Some(Origin::Extremes));
            if node.is_dormant() && matches!(node.origin.get(), Some(Origin::Scores(_))) {
                cx.count_fallback("attention", "its weights are computed whole, since they or their gradient are used elsewhere too");
            }
            if usage.was_skipped && matches!(node.rectified(), Some(Rectified::Computed(_))) {
                cx.count_fallback("recomputation", "a relu's input was fused away, and then used");
            }
        }
        snapshot
    }

    pub(super) fn place_of(&self, node: &Arc<Node>) -> Option<Id> {
        let place = node.place.load(Relaxed);
        self.entries.get(place).is_some_and(|it| Arc::ptr_eq(&it.node, node)).then_some(place)
    }

    /// Completes the key, once the usages are final.
    pub(super) fn seal(&mut self, options: Options) {
        self.key.options = options;
        self.key.add_words(self.entries.iter().flat_map(|it| it.usage.words()));
        self.key.add_words(self.edges.iter().copied().chain([self.entries.len() as u32]));
    }

    pub(super) fn graph(&self) -> Graph {
        let (mut edges, mut parameters) = (self.edges.iter().map(|&it| it as Id), 0..);
        let value = |(id, Entry { node, tensor, usage, .. }): (Id, &Entry)| {
            let new = |name, op| Value::new(name, op, &[], &node.shape, storage(node.dtype));
            let value = match (tensor, &*node.state.lock()) {
                (Some(tensor), _) => new("input", Op::Input(tensor.buffer_bytes())),
                (None, State::Pending(pending)) => {
                    let scalar = |&number: &Number| match is_constant(&pending.op, number) {
                        true => Scalar::Constant(number),
                        false => {
                            Scalar::Parameter(parameters.next().expect("endless"), number.dtype())
                        }
                    };
                    Value {
                        inputs: edges.by_ref().take(pending.inputs.len()).collect(),
                        scalars: pending.scalars.iter().map(scalar).collect(),
                        ..new(node.name, pending.op.clone())
                    }
                }
                _ => unreachable!("only the holder of the context starts nodes"),
            };
            Value { node: Some(id), usage: *usage, ..value }
        };
        Graph {
            values: self.entries.iter().enumerate().map(value).collect(),
            options: self.key.options,
        }
    }

    fn new(queue: &'static Queue, listed: usize) -> Self {
        let room = 3 * listed;
        Self {
            entries: Vec::with_capacity(room),
            key: Key::with_capacity(room),
            edges: Vec::with_capacity(2 * room),
            numbers: Vec::with_capacity(listed),
            queues: smallvec![queue],
            matrices: SmallVec::new(),
        }
    }

    /// Says whether it got through. If it `stops_at_parked`, it gives up at the first such input.
    fn gather(
        &mut self,
        cx: &Context,
        listed: &[Arc<Node>],
        end: u64,
        stops_at_parked: bool,
    ) -> bool {
        let mut open = Vec::new();
        for node in listed {
            let first = self.entries.len();
            self.visit(cx, node, &mut open);
            while let Some(next) = open.pop() {
                self.visit(cx, &next, &mut open);
            }
            if let Some(place) = self.place_of(node) {
                self.entries[place].is_listed = true;
                // Work from elsewhere has waited long enough, and its true age would spoil the hash.
                let usage = self.entries[place].usage;
                let is_recent = usage.queue == 0 && !usage.was_parked && !usage.was_skipped;
                let age = u16::try_from(end.saturating_sub(node.position))
                    .ok()
                    .filter(|_| is_recent)
                    .unwrap_or(u16::MAX);
                self.entries[first..].iter_mut().for_each(|it| it.usage.age = age);
            }
            let is_parked_input = |it: &Entry| it.usage.was_parked && !it.is_listed;
            if stops_at_parked && self.entries[first..].iter().any(is_parked_input) {
                return false;
            }
        }
        true
    }

    /// Adds a pending node, fails it, or has it visited again after its pending inputs.
    fn visit(&mut self, cx: &Context, node: &Arc<Node>, open: &mut Vec<Arc<Node>>) {
        if self.place_of(node).is_some() {
            return;
        }
        let state = node.state.lock();
        let State::Pending(pending) = &*state else { return };
        let (first_edge, mut failure, waiting) = (self.edges.len(), None, open.len());
        for input in &pending.inputs {
            let place = self.place_of(input).or_else(|| {
                match &*input.state.lock() {
                    State::Pending(_) => open.push(input.clone()),
                    State::Ready(tensor) if matches!(pending.op, Op::Matmul) => {
                        return Some(self.matrix(input, tensor));
                    }
                    State::Ready(tensor) => return Some(self.input(input, tensor)),
                    other => failure = Some(input.failure(other)),
                }
                None
            });
            self.edges.extend(place.map(|it| it as u32));
        }
        if open.len() > waiting {
            self.edges.truncate(first_edge);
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
            self.edges.truncate(first_edge);
            drop(state);
            node.start();
            return node.fail(error);
        }
        for (&place, input) in self.edges[first_edge..].iter().zip(&pending.inputs) {
            let Entry { usage, known_owners, tensor, .. } = &mut self.entries[place as usize];
            let is_soon = node.position.abs_diff(input.position) <= WINDOW.into();
            usage.is_read_soon |= is_soon;
            *known_owners += u32::from(is_soon || usage.was_skipped || tensor.is_some());
        }
        let Pending { op, inputs, scalars, .. } = pending;
        let usage = self.usage(node, pending);
        self.note(node, op, None, usage);
        // Only messages show a name, so a part of its address will do.
        self.key.add_words([node.name.as_ptr().addr() as u32]);
        self.key.add((inputs.len() as u64) << 16 | scalars.len() as u64);
        for &number in scalars {
            let is_constant = is_constant(op, number);
            self.key.add_words([(number.dtype() as u32) << 1 | u32::from(is_constant)]);
            self.numbers.extend((!is_constant).then_some(number));
        }
    }

    fn input(&mut self, node: &Arc<Node>, tensor: &Tensor) -> Id {
        let (is_held, recurs) = (tensor.owners() > 1, tensor.is_joined_weight());
        let usage = Usage { is_held, recurs, ..Usage::default() };
        self.note(node, &Op::Input(tensor.buffer_bytes()), Some(tensor.clone()), usage)
    }

    /// Autodiff transposes an operand anew for each product. The passes see that it is the same.
    fn matrix(&mut self, node: &Arc<Node>, tensor: &Tensor) -> Id {
        let is_same = |it: &Tensor| {
            it.shares_memory_with(tensor)
                && (it.layout(), it.dtype()) == (tensor.layout(), tensor.dtype())
        };
        let known =
            self.matrices.iter().find(|&&it| self.entries[it].tensor.as_ref().is_some_and(is_same));
        known.copied().unwrap_or_else(|| {
            let place = self.input(node, tensor);
            self.matrices.push(place);
            place
        })
    }

    fn usage(&mut self, node: &Node, pending: &Pending) -> Usage {
        let queue =
            self.queues.iter().position(|it| std::ptr::eq(*it, node.queue)).unwrap_or_else(|| {
                self.queues.push(node.queue);
                self.queues.len() - 1
            });
        Usage {
            was_skipped: pending.was_skipped,
            was_parked: pending.is_parked,
            queue: queue as u32,
            ..Usage::default()
        }
    }

    #[inline(always)]
    fn note(&mut self, node: &Arc<Node>, op: &Op, tensor: Option<Tensor>, usage: Usage) -> Id {
        let (place, node) = (self.entries.len(), node.clone());
        self.key.add_value(op, &node.shape, storage(node.dtype));
        node.place.store(place, Relaxed);
        self.entries.push(Entry { node, tensor, usage, is_listed: false, known_owners: 1 });
        place
    }
}

/// Whether the passes see a scalar's value. Rules ask whether a tensor is all zeros.
fn is_constant(op: &Op, number: Number) -> bool {
    matches!(op, Op::Map(Function::Cast)) && number.is_zero()
}
