//! One thread's pending operations on one device.
//!
//! Work is kept per thread so that one thread's flush cannot cut another's pattern in two, and so
//! that one thread's bad index does not fail another's sync.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::Thread;

use burn_miopen_core::{Device, Error, FaultLog, Result};
use parking_lot::Mutex;

use super::Node;
use super::novelty::Novelty;
use super::script::Script;
use crate::passes::{MOST_WAITING_BYTES, NEGLIGIBLE};

/// A batch runs after about this much effort, since a training loop may never read or sync. The
/// latest operations pick the place, so that the cuts fall alike in every step of a loop.
const BATCH_EFFORT: RangeInclusive<u64> = 768..=2048;
/// That of an upload, or of an operation with launches of its own.
pub(super) const CALL_EFFORT: u64 = 48;
/// The mean effort between two places that will do.
const CUT_SPACING: u64 = 512;
/// Pending operations keep their inputs alive, so this many uploaded bytes run them all.
const MOST_UPLOADED: usize = 256 << 20;

/// Parked work runs when it has this many results.
const MOST_PARKED: usize = 256;

#[derive(Default)]
pub(crate) struct Queue {
    /// Its last thread, for the errors that outlive that.
    pub(super) thread: Mutex<Option<Thread>>,
    waiting: Mutex<Waiting>,
    /// Held by a batch of its nodes that may step aside while it compiles.
    pub(super) turn: Mutex<()>,
    pub(crate) faults: Arc<FaultLog>,
    pub(crate) script: Script,
    pub(super) novelty: Novelty,
    /// The first failure to run an operation that nobody has been told of.
    failure: Mutex<Option<Error>>,
    /// Whether nobody was waiting for its last batch.
    pub(super) ran_by_itself: AtomicBool,
    /// Whether its thread has ended. A new thread may then take it over.
    orphaned: AtomicBool,
    /// The serial numbers of the buffers that were made between its last two syncs.
    pub(super) between_syncs: Mutex<Range<u64>>,
}

#[derive(Default)]
struct Waiting {
    /// Weak, so that work whose result nobody holds is dropped.
    nodes: Vec<Weak<Node>>,
    /// Small elementwise work that nothing has asked for yet. It waits to share its launches.
    parked: Vec<Weak<Node>>,
    parked_bytes: usize,
    /// Unwritten values for which a relu stands in, and how many there were at the last audit.
    stand_ins: Vec<Weak<Node>>,
    audited: usize,
    next_position: u64,
    /// A hash of the last few operations.
    recent: u64,
    since_batch: Growth,
}

#[derive(Default)]
struct Growth {
    effort: u64,
    uploaded_bytes: usize,
}

impl Queue {
    /// Whether a new thread could take it over without inheriting work or an error.
    pub(super) fn is_vacant(&self) -> bool {
        self.is_orphaned()
            && self.is_idle()
            && self.failure.lock().is_none()
            && self.faults.is_settled()
    }

    pub(super) fn is_idle(&self) -> bool {
        let waiting = self.waiting.lock();
        waiting.nodes.iter().chain(&waiting.parked).all(|node| node.strong_count() == 0)
    }

    /// Queues the node that `make` builds for the next position. Says whether a batch is due.
    pub(super) fn push(
        &self,
        effort: u64,
        signature: u64,
        make: impl FnOnce(u64) -> Arc<Node>,
    ) -> (Arc<Node>, bool) {
        let mut waiting = self.waiting.lock();
        let node = make(waiting.next_position);
        waiting.next_position += 1;
        waiting.nodes.push(Arc::downgrade(&node));
        waiting.recent = waiting.recent << 8 ^ signature;
        waiting.since_batch.effort += effort;
        let (total, is_cut) =
            (waiting.since_batch.effort, (waiting.recent >> 32) % CUT_SPACING < effort);
        (node, total >= *BATCH_EFFORT.end() || is_cut && total >= *BATCH_EFFORT.start())
    }

    pub(super) fn next_position(&self) -> u64 {
        self.waiting.lock().next_position
    }

    /// Counts an upload. Says whether everything pending should run first.
    pub(super) fn note_upload(&self, bytes: usize) -> bool {
        let growth = &mut self.waiting.lock().since_batch;
        growth.uploaded_bytes += bytes;
        growth.effort += CALL_EFFORT;
        growth.uploaded_bytes >= MOST_UPLOADED
    }

    /// The queued nodes that are still alive, and the position after the last. A cut starts the count
    /// towards the next batch anew.
    pub(super) fn take(&self, is_cut: bool) -> (Vec<Arc<Node>>, u64) {
        let mut waiting = self.waiting.lock();
        if is_cut {
            waiting.since_batch = Growth::default();
        }
        let mut alive = Vec::with_capacity(waiting.nodes.len());
        alive.extend(
            waiting
                .nodes
                .drain(..)
                .filter_map(|node| node.upgrade())
                .filter(|node| !node.is_dormant()),
        );
        (alive, waiting.next_position)
    }

    /// The nodes that its next batch may start from.
    pub(super) fn waiting(&self) -> Vec<Arc<Node>> {
        let waiting = self.waiting.lock();
        waiting.nodes.iter().chain(&waiting.parked).filter_map(Weak::upgrade).collect()
    }

    /// Sets results aside. `bytes` is what their inputs keep alive.
    pub(super) fn park<'n>(&self, nodes: impl Iterator<Item = &'n Arc<Node>>, bytes: usize) {
        let mut waiting = self.waiting.lock();
        waiting.parked.extend(nodes.map(Arc::downgrade));
        waiting.parked_bytes += bytes;
    }

    pub(super) fn has_parked(&self) -> bool {
        !self.waiting.lock().parked.is_empty()
    }

    pub(super) fn has_parked_enough(&self) -> bool {
        let waiting = self.waiting.lock();
        waiting.parked.len() >= MOST_PARKED || waiting.parked_bytes >= MOST_WAITING_BYTES
    }

    pub(super) fn take_parked(&self) -> Vec<Arc<Node>> {
        let mut waiting = self.waiting.lock();
        waiting.parked_bytes = 0;
        waiting.parked.drain(..).filter_map(|node| node.upgrade()).collect()
    }

    pub(super) fn note_stand_in(&self, node: &Arc<Node>) {
        self.waiting.lock().stand_ins.push(Arc::downgrade(node));
    }

    /// The unwritten values that have come to keep more memory alive than writing them would, since
    /// others have let go of their inputs. Unless it is `urgent`, it looks only as the list doubles.
    pub(super) fn take_costly(&self, is_urgent: bool) -> Vec<Arc<Node>> {
        let mut waiting = self.waiting.lock();
        if !is_urgent && waiting.stand_ins.len() <= 2 * waiting.audited {
            return Vec::new();
        }
        let unwritten =
            std::mem::take(&mut waiting.stand_ins).into_iter().filter_map(|it| it.upgrade());
        let (costly, cheap): (_, Vec<_>) = unwritten
            .filter(|it| it.is_pending())
            .partition(|it| it.own_bytes() > it.bytes() + it.bytes() / NEGLIGIBLE);
        waiting.stand_ins.extend(cheap.iter().map(Arc::downgrade));
        waiting.audited = cheap.len();
        costly
    }

    pub(super) fn put_back(&self, nodes: impl Iterator<Item = Weak<Node>>) {
        self.waiting.lock().nodes.splice(..0, nodes);
    }

    /// Names a new failure, and keeps it for its thread's next flush or sync.
    pub(super) fn report<T>(&self, name: &'static str, result: Result<T>) -> Result<T> {
        let result = result.map_err(|error| error.during(name));
        result.inspect_err(|error| _ = self.failure.lock().get_or_insert_with(|| error.clone()))
    }

    pub(super) fn take_failure(&self) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Forgets the failure, if it is the one that a read is about to return.
    pub(super) fn forget_failure(&self, returned: &Error) {
        self.failure.lock().take_if(|failure| failure.to_string() == returned.to_string());
    }

    /// Fails with the first failure or fault that nobody has been told of, and forgets both.
    pub(super) fn take_errors(&self, device: &Device) -> Result<()> {
        let fault = self.faults.take(device);
        self.take_failure().and(fault)
    }

    /// [`Self::take_errors`], for another thread after this one's has ended.
    pub(super) fn inherit_errors(&self, device: &Device) -> Result<()> {
        self.take_errors(device).map_err(|error| {
            let thread = self.thread.lock();
            let name = thread.as_ref().and_then(Thread::name).unwrap_or("unnamed");
            Error::Invalid(format!("another thread ({name}) ended and left this unread: {error}"))
        })
    }

    pub(super) fn is_orphaned(&self) -> bool {
        self.orphaned.load(Ordering::Acquire)
    }

    pub(super) fn set_orphaned(&self, orphaned: bool) {
        self.orphaned.store(orphaned, Ordering::Release);
    }
}
