//! One thread's pending operations on one device.
//!
//! Work is kept per thread so that one thread's flush cannot cut another's pattern in two, and so
//! that one thread's bad index does not fail another's sync.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::Thread;

use burn_miopen_core::{Device, Error, FaultLog, Result};
use parking_lot::Mutex;

use super::Node;
use super::script::Script;

/// An operation fuses only with a user that is recorded at most this many operations later. A
/// batch that leaves as many pending therefore cuts no pattern.
pub(crate) const WINDOW: u64 = 32;

/// A batch runs after this many operations, since a training loop may never read or sync...
const MOST_OPS: usize = 128;
/// ...or after this many, if their results are large enough to keep a GPU busy.
const FEWEST_OPS: usize = 64;
const LARGE_RESULTS: usize = 64 << 20;
/// Pending operations keep their inputs alive, so this many uploaded bytes run them all.
const MOST_UPLOADED: usize = 256 << 20;

/// Parked work runs when it has this many results, or keeps this many bytes alive.
const MOST_PARKED: usize = 256;
pub(super) const MOST_PARKED_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Lane {
    /// Its last thread, for the errors that outlive that.
    pub(super) thread: Mutex<Option<Thread>>,
    queue: Mutex<Queue>,
    /// Held by a batch of its nodes that may step aside while it compiles.
    pub(super) turn: Mutex<()>,
    pub(crate) faults: Arc<FaultLog>,
    pub(crate) script: Script,
    /// The first failure to run an operation that nobody has been told of.
    failure: Mutex<Option<Error>>,
    /// Whether its thread has ended. A new thread may then take it over.
    orphaned: AtomicBool,
    /// The serial numbers of the buffers that were made between its last two syncs.
    pub(super) between_syncs: Mutex<Range<u64>>,
}

#[derive(Default)]
struct Queue {
    /// Weak, so that work whose result nobody holds is dropped.
    nodes: Vec<Weak<Node>>,
    /// Small elementwise work that nothing has asked for yet. It waits to share its launches.
    parked: Vec<Weak<Node>>,
    parked_bytes: usize,
    next_position: u64,
    since_batch: Growth,
}

impl Queue {
    fn is_idle(&self) -> bool {
        self.nodes.iter().chain(&self.parked).all(|node| node.strong_count() == 0)
    }
}

#[derive(Default)]
struct Growth {
    ops: usize,
    result_bytes: usize,
    uploaded_bytes: usize,
}

impl Lane {
    /// Whether a new thread could take it over without inheriting work or an error.
    pub(super) fn is_vacant(&self) -> bool {
        self.is_orphaned()
            && self.queue.lock().is_idle()
            && self.failure.lock().is_none()
            && self.faults.is_settled()
    }

    /// Queues the node that `make` builds for the next position. Says whether a batch is due.
    pub(super) fn push(&self, bytes: usize, make: impl FnOnce(u64) -> Node) -> (Arc<Node>, bool) {
        let mut queue = self.queue.lock();
        let node = Arc::new(make(queue.next_position));
        queue.next_position += 1;
        queue.nodes.push(Arc::downgrade(&node));
        let growth = &mut queue.since_batch;
        growth.ops += 1;
        growth.result_bytes = growth.result_bytes.saturating_add(bytes);
        let is_large = growth.ops >= FEWEST_OPS && growth.result_bytes >= LARGE_RESULTS;
        (node, is_large || growth.ops >= MOST_OPS)
    }

    /// Counts an upload. Says whether everything pending should run first.
    pub(super) fn note_upload(&self, bytes: usize) -> bool {
        let growth = &mut self.queue.lock().since_batch;
        growth.uploaded_bytes += bytes;
        growth.uploaded_bytes >= MOST_UPLOADED
    }

    /// The queued nodes that are still alive, and the position after the last.
    pub(super) fn take(&self) -> (Vec<Arc<Node>>, u64) {
        let mut queue = self.queue.lock();
        queue.since_batch = Growth::default();
        let mut alive = Vec::with_capacity(queue.nodes.len());
        alive.extend(queue.nodes.drain(..).filter_map(|node| node.upgrade()));
        (alive, queue.next_position)
    }

    /// The nodes that its next batch may start from.
    pub(super) fn waiting(&self) -> Vec<Arc<Node>> {
        let queue = self.queue.lock();
        queue.nodes.iter().chain(&queue.parked).filter_map(Weak::upgrade).collect()
    }

    /// Sets the results of a group aside. `bytes` is what their inputs keep alive.
    pub(super) fn park<'n>(&self, nodes: impl Iterator<Item = &'n Arc<Node>>, bytes: usize) {
        let mut queue = self.queue.lock();
        queue.parked.extend(nodes.map(Arc::downgrade));
        queue.parked_bytes += bytes;
    }

    pub(super) fn has_parked_enough(&self) -> bool {
        let queue = self.queue.lock();
        queue.parked.len() >= MOST_PARKED || queue.parked_bytes >= MOST_PARKED_BYTES
    }

    pub(super) fn take_parked(&self) -> Vec<Arc<Node>> {
        let mut queue = self.queue.lock();
        queue.parked_bytes = 0;
        queue.parked.drain(..).filter_map(|node| node.upgrade()).collect()
    }

    pub(super) fn put_back(&self, nodes: impl Iterator<Item = Weak<Node>>) {
        self.queue.lock().nodes.splice(..0, nodes);
    }

    pub(super) fn note_failure(&self, error: &Error) {
        self.failure.lock().get_or_insert_with(|| error.clone());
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
