//! Values that a fused operation stands for, such as the weights of attention. No batch computes one
//! unless something that it runs reads it. The pieces of their gradient follow suit, until those are
//! fused in turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Node;
use super::node::State;
use crate::MiopenTensor;
use crate::ir::Op;

/// No gradient that is fused has more steps in a row.
const MOST_DEPTH: u8 = 32;

impl Node {
    pub(crate) fn is_dormant(&self) -> bool {
        self.dormancy.load(Relaxed) != 0
    }

    pub(super) fn lull(self: &Arc<Self>, depth: u8) {
        // Under the lock, so that a batch which starts it meanwhile has the last word.
        let state = self.state.lock();
        if matches!(*state, State::Pending(_)) && self.dormancy.swap(depth, Relaxed) == 0 {
            drop(state);
            self.executor.watch.keep(self);
        }
    }
}

impl MiopenTensor {
    pub(crate) fn lull(&self) {
        self.node.lull(1);
    }

    /// Has it computed after all, should it come to keep more memory alive than it would take.
    pub(crate) fn watch_memory(&self) {
        self.node.queue.note_stand_in(&self.node);
    }
}

/// The depth of a new node that goes on with a dormant one, or zero. Such a node takes its operands
/// of the same shape along.
pub(super) fn inherit(op: &Op, inputs: &[Arc<Node>], shape: &[usize]) -> u8 {
    let depths = inputs.iter().map(|it| it.dormancy.load(Relaxed));
    let depth = depths.max().filter(|it| (1..MOST_DEPTH).contains(it));
    let is_piece = || match op {
        Op::Map(_) | Op::View(_) | Op::Scatter(..) => true,
        Op::Reduce(_, axes) => **axes == [3],
        _ => false,
    };
    let Some(depth) = depth.filter(|_| is_piece()) else { return 0 };
    inputs.iter().for_each(|input| take_along(input, shape, 2));
    depth + 1
}

fn take_along(node: &Arc<Node>, shape: &[usize], depth: usize) {
    if node.is_dormant() || node.shape.as_slice() != shape {
        return;
    }
    let state = node.state.lock();
    let State::Pending(pending) = &*state else { return };
    let inputs = match pending.op {
        Op::Matmul => None,
        Op::Map(_) if depth > 0 => pending.inputs.first().cloned(),
        _ => return,
    };
    drop(state);
    node.lull(1);
    inputs.inspect(|input| take_along(input, shape, depth - 1));
}
