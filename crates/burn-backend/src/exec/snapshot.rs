//! Pending nodes as an [`Outline`], with the tensors and numbers that a graph leaves out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use burn_miopen_core::{Context, DType, Function, Layout, Number, Tensor};
use smallvec::{SmallVec, smallvec};

use super::node::{Pending, State};
use super::{Node, Origin, Queue, Rectified};
use crate::convert::storage;
use crate::ir::{Id, Op, Outline, Scalar, Usage, WINDOW};

pub(super) struct Snapshot {
    pub(super) outline: Outline,
    /// One for each value.
    pub(super) nodes: Vec<Arc<Node>>,
    /// Those of the computed nodes.
    pub(super) tensors: Vec<Option<Tensor>>,
    pub(super) numbers: Vec<Number>,
    /// The queues that the pending nodes came from. The first runs the batch.
    pub(super) queues: SmallVec<[&'static Queue; 1]>,
    /// Whether each value was asked for, and not only found as another's input.
    pub(super) is_listed: Vec<bool>,
    /// The handles on each node that say nothing of whether it is held.
    known_owners: Vec<usize>,
    /// The computed operands of products.
    matrices: SmallVec<[Id; 16]>,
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
        let Self { outline, nodes, known_owners, .. } = &mut snapshot;
        for ((usage, node), known) in outline.usages.iter_mut().zip(&*nodes).zip(&*known_owners) {
            usage.is_held |= Arc::strong_count(node) > *known;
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
        self.nodes.get(place).is_some_and(|there| Arc::ptr_eq(there, node)).then_some(place)
    }

    fn new(queue: &'static Queue, listed: usize) -> Self {
        let room = 2 * listed;
        Self {
            outline: Outline::with_capacity(room),
            known_owners: Vec::with_capacity(room),
            nodes: Vec::with_capacity(room),
            tensors: Vec::with_capacity(room),
            numbers: Vec::with_capacity(listed),
            queues: smallvec![queue],
            is_listed: Vec::with_capacity(room),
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
            let first = self.nodes.len();
            self.visit(cx, node, &mut open);
            while let Some(next) = open.pop() {
                self.visit(cx, &next, &mut open);
            }
            if let Some(place) = self.place_of(node) {
                self.is_listed[place] = true;
                // Work from elsewhere has waited long enough, and its true age would spoil the hash.
                let usage = self.outline.usages[place];
                let is_recent = usage.queue == 0 && !usage.was_parked && !usage.was_skipped;
                let age = u16::try_from(end.saturating_sub(node.position))
                    .ok()
                    .filter(|_| is_recent)
                    .unwrap_or(u16::MAX);
                self.outline.usages[first..].iter_mut().for_each(|it| it.age = age);
            }
            let is_parked_input =
                |at: usize| self.outline.usages[at].was_parked && !self.is_listed[at];
            if stops_at_parked && (first..self.nodes.len()).any(is_parked_input) {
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
        let (mut inputs, mut failure, waiting) = (SmallVec::<[Id; 8]>::new(), None, open.len());
        for input in &pending.inputs {
            if let Some(place) = self.place_of(input) {
                inputs.push(place);
                continue;
            }
            match input.outcome() {
                None => open.push(input.clone()),
                Some(Ok(tensor)) if pending.op == Op::Matmul => {
                    inputs.push(self.matrix(input, tensor))
                }
                Some(Ok(tensor)) => inputs.push(self.input(input, tensor)),
                Some(Err(error)) => failure = Some(error),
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
        for (&place, input) in inputs.iter().zip(&pending.inputs) {
            let (usage, is_soon) = (
                &mut self.outline.usages[place],
                node.position.abs_diff(input.position) <= WINDOW.into(),
            );
            usage.is_read_soon |= is_soon;
            self.known_owners[place] +=
                usize::from(is_soon || usage.was_skipped || self.tensors[place].is_some());
        }
        // Rules ask whether a tensor is all zeros.
        let (usage, is_fill) = (self.usage(node, pending), pending.op.is_map(Function::Cast));
        let scalars = pending.scalars.iter().map(|&number| match is_fill && number.is_zero() {
            true => Scalar::Constant(number),
            false => {
                self.numbers.push(number);
                Scalar::Parameter(self.numbers.len() as u32 - 1, number.dtype())
            }
        });
        self.outline.push((node.name, pending.op.clone()), (&inputs, scalars), form(node), usage);
        self.note(node, None);
    }

    fn input(&mut self, node: &Arc<Node>, tensor: Tensor) -> Id {
        // Its node has one, and this is another.
        let usage = Usage {
            is_held: tensor.owners() > 2,
            recurs: tensor.is_joined_weight(),
            ..Usage::default()
        };
        let op = ("input", Op::Input(tensor.buffer_bytes()));
        let place = self.outline.push(op, (&[], [].into_iter()), form(node), usage);
        self.note(node, Some(tensor));
        place
    }

    /// Autodiff transposes an operand anew for each product. The passes see that it is the same.
    fn matrix(&mut self, node: &Arc<Node>, tensor: Tensor) -> Id {
        let is_same = |it: &Tensor| {
            it.shares_memory_with(&tensor)
                && (it.layout(), it.dtype()) == (tensor.layout(), tensor.dtype())
        };
        let known =
            self.matrices.iter().find(|&&it| self.tensors[it].as_ref().is_some_and(is_same));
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

    /// Says what the outline's last value stands for.
    fn note(&mut self, node: &Arc<Node>, tensor: Option<Tensor>) {
        node.place.store(self.nodes.len(), Relaxed);
        self.is_listed.push(false);
        self.known_owners.push(1);
        self.tensors.push(tensor);
        self.nodes.push(node.clone());
    }
}

fn form(node: &Node) -> (&[usize], DType) {
    (node.shape.as_slice(), storage(node.dtype))
}
