//! A tensor that Burn sees as f32, and that is stored in a half type.
//!
//! Its own node is never computed. Whatever uses it gets a cast of the half tensor, which the passes
//! fuse like any other. So an operation that knows nothing of autocast is still right.

use std::sync::{Arc, Weak};

use burn_backend::{DType, TensorMetadata};
use burn_miopen_core::Function;
use parking_lot::Mutex;

use super::node::State;
use super::{Node, Origin, defer};
use crate::MiopenTensor;
use crate::ir::{Op, WINDOW};

pub(crate) struct Widened {
    pub(crate) half: MiopenTensor,
    /// How many half results were added up for it, each time with a rounding.
    pub(crate) terms: usize,
    /// The latest cast, which its neighbours share.
    cast: Mutex<Weak<Node>>,
}

impl MiopenTensor {
    /// This half tensor, as one of f32.
    pub(crate) fn widen(self, terms: usize) -> Self {
        let Node { executor, queue, name, .. } = *self.node;
        let node = Node::new(name, (executor, queue, 0), (self.dims(), DType::F32), State::Widened);
        let wide = Self { node };
        wide.mark(Origin::Widened(Widened { half: self, terms, cast: Mutex::default() }));
        wide
    }

    pub(crate) fn widened(&self) -> Option<&Widened> {
        if let Some(Origin::Widened(widened)) = self.origin() { Some(widened) } else { None }
    }

    /// The same values, in a node that can be computed.
    pub(crate) fn computable(self) -> Self {
        let Some(Widened { half, cast, .. }) = self.widened() else { return self };
        let queue = self.executor().queue();
        let is_near = |node: &Arc<Node>| {
            std::ptr::eq(node.queue, queue)
                && queue.next_position() - node.position < WINDOW.into()
                && node.is_queued()
        };
        let latest = cast.lock().upgrade();
        latest.filter(is_near).map(|node| Self { node }).unwrap_or_else(|| {
            let fresh =
                defer("Cast", Op::Map(Function::Cast), [half.clone()], self.shape(), DType::F32);
            *cast.lock() = fresh.identity();
            fresh
        })
    }
}
