//! Lets a batch give up the device while it compiles, so that other threads go on with their work.
//!
//! Such a batch has nodes of one lane only, and holds that lane's turn until it ends. Another batch
//! that needs the lane, or an unfinished node of it, waits before it starts. It holds no turn while
//! it waits, so no two batches can wait for each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use burn_miopen_core::Context;
use foldhash::HashSet;
use parking_lot::MutexGuard;

use super::{Batch, Lane, Node};

/// How many turns are held. It changes only under the device's context.
#[derive(Default)]
pub(super) struct Turns(AtomicUsize);

pub(super) struct Turn<'a> {
    turns: &'a Turns,
    _lane: MutexGuard<'a, ()>,
}

impl Turns {
    /// Lets the batch step aside, if all its nodes are the lane's.
    pub(super) fn take<'a>(
        &'a self,
        cx: &mut Context,
        lane: &'a Arc<Lane>,
        batch: &Batch,
    ) -> Option<Turn<'a>> {
        batch.nodes.iter().flatten().all(|node| Arc::ptr_eq(&node.lane, lane)).then(|| {
            cx.be_courteous();
            self.0.fetch_add(1, Relaxed);
            Turn { turns: self, _lane: lane.turn.lock() }
        })
    }

    /// Returns once no batch that has stepped aside holds anything that the lane's next one needs.
    pub(super) fn wait_for_needed(
        &self,
        cx: &mut Context,
        lane: &Arc<Lane>,
        wanted: Option<&Arc<Node>>,
    ) {
        while self.0.load(Relaxed) > 0
            && let Some(busy) = busy_lane(lane, wanted)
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

fn busy_lane(lane: &Arc<Lane>, wanted: Option<&Arc<Node>>) -> Option<Arc<Lane>> {
    if lane.turn.is_locked() {
        return Some(lane.clone());
    }
    let (mut open, mut seen) = (lane.waiting(), HashSet::default());
    open.extend(wanted.cloned());
    while let Some(node) = open.pop() {
        if !node.is_finished() && node.lane.turn.is_locked() {
            return Some(node.lane.clone());
        }
        open.extend(node.inputs().into_iter().flatten().filter(|it| seen.insert(Arc::as_ptr(it))));
    }
    None
}
