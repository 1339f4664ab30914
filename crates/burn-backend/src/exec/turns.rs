//! Lets a batch give up the device while it compiles, so that other threads go on with their work.
//!
//! Such a batch has nodes of one queue only, and holds that queue's turn until it ends. Another batch
//! that needs the queue, or an unfinished node of it, waits before it starts. It holds no turn while
//! it waits, so no two batches can wait for each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use burn_miopen_core::Context;
use foldhash::HashSet;
use parking_lot::MutexGuard;

use super::{Node, Queue};

/// How many turns are held. It changes only under the device's context.
#[derive(Default)]
pub(super) struct Turns(AtomicUsize);

pub(super) struct Turn<'a> {
    turns: &'a Turns,
    _queue: MutexGuard<'a, ()>,
}

impl Turns {
    /// Lets a batch step aside, whose nodes are all the queue's.
    pub(super) fn take<'a>(&'a self, cx: &mut Context, queue: &'a Queue) -> Turn<'a> {
        cx.be_courteous();
        self.0.fetch_add(1, Relaxed);
        Turn { turns: self, _queue: queue.turn.lock() }
    }

    /// Returns once no batch that has stepped aside holds anything that the queue's next one needs.
    pub(super) fn wait_for_needed(
        &self,
        cx: &mut Context,
        queue: &'static Queue,
        wanted: Option<&Arc<Node>>,
    ) {
        while self.0.load(Relaxed) > 0
            && let Some(busy) = busy_queue(queue, wanted)
        {
            cx.aside(|| drop(busy.turn.lock()));
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.0.fetch_sub(1, Relaxed);
    }
}

fn busy_queue(queue: &'static Queue, wanted: Option<&Arc<Node>>) -> Option<&'static Queue> {
    if queue.turn.is_locked() {
        return Some(queue);
    }
    let (mut open, mut seen) = (queue.waiting(), HashSet::default());
    open.extend(wanted.cloned());
    while let Some(node) = open.pop() {
        if !node.is_finished() && node.queue.turn.is_locked() {
            return Some(node.queue);
        }
        open.extend(node.inputs().into_iter().flatten().filter(|it| seen.insert(Arc::as_ptr(it))));
    }
    None
}
