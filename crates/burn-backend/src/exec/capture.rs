//! Burn's graph capture, over the deferred graph.
//!
//! A capture takes in the work of one queue. A replay changes memory that nodes take for settled, so
//! a value that fusion left unwritten is computed before that, or inside the graph.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use burn_miopen_core::{Graph, Result, Tensor};
use foldhash::HashSet;
use parking_lot::Mutex;

use super::batch::{Extent, run_queue};
use super::script::Moment;
use super::{Executor, Node, Queue};

/// Work that was captured on a device.
#[derive(Clone)]
pub struct CapturedGraph(Arc<Captured>);

struct Captured {
    executor: &'static Executor,
    graph: Mutex<Graph>,
    _interest: Arc<()>,
}

impl std::fmt::Debug for CapturedGraph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CapturedGraph({:?})", self.0.executor.handle)
    }
}

/// The nodes that may still be pending, while a device has a capture or a graph. At any time it
/// has those that fusion left unwritten, which their queue forgets.
#[derive(Default)]
pub(super) struct Watch {
    is_on: AtomicBool,
    replays: AtomicU64,
    state: Mutex<Watched>,
}

#[derive(Default)]
struct Watched {
    nodes: Vec<Weak<Node>>,
    /// Every capture and every graph has a clone.
    interest: Arc<()>,
    /// The queues that are being captured.
    captures: Vec<(&'static Queue, Start, Arc<()>)>,
}

/// Where a capture began.
struct Start {
    /// The position of its first node.
    first: u64,
    /// The buffers of the last run to warm up. Burn syncs after each of those runs.
    run_before: Range<u64>,
}

impl Watch {
    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    pub(super) fn is_capturing(&self, queue: &'static Queue) -> bool {
        self.is_on() && self.state.lock().captures.iter().any(|it| std::ptr::eq(it.0, queue))
    }

    pub(super) fn add(&self, node: &Arc<Node>) {
        if !self.is_on() {
            return;
        }
        let state = self.state.lock();
        self.is_on.store(Arc::strong_count(&state.interest) > 1, Ordering::Relaxed);
        drop(state);
        self.keep(node);
    }

    pub(super) fn keep(&self, node: &Arc<Node>) {
        let mut state = self.state.lock();
        if state.nodes.len() == state.nodes.capacity() {
            state.nodes.retain(|node| node.strong_count() > 0);
            let alive = state.nodes.len();
            state.nodes.reserve(alive);
        }
        state.nodes.push(Arc::downgrade(node));
    }

    fn begin(&self, queue: &'static Queue, first: u64) {
        let start = Start { first, run_before: queue.between_syncs.lock().clone() };
        let mut state = self.state.lock();
        let interest = state.interest.clone();
        state.captures.push((queue, start, interest));
        self.is_on.store(true, Ordering::Relaxed);
    }

    fn end(&self, queue: &'static Queue) -> Option<(Start, Arc<()>)> {
        let captures = &mut self.state.lock().captures;
        let ended = captures.extract_if(.., |it| std::ptr::eq(it.0, queue)).next();
        ended.map(|(_, start, interest)| (start, interest))
    }

    /// The queues that are being captured, unless `own` is among them.
    fn captures_beside(&self, own: &'static Queue) -> Vec<&'static Queue> {
        if !self.is_on() || own.script.run() != 0 {
            return Vec::new();
        }
        self.state.lock().captures.iter().map(|it| it.0).collect()
    }

    /// Oldest first. They stay weak, so that none counts as held because of this list.
    fn pending(&self) -> Vec<Weak<Node>> {
        let nodes = &mut self.state.lock().nodes;
        nodes.retain(|node| node.upgrade().is_some_and(|node| node.inputs().is_some()));
        nodes.clone()
    }
}

impl Executor {
    /// Whether a graph or a capture may exist.
    pub(crate) fn has_graphs(&self) -> bool {
        self.watch.is_on()
    }

    /// Changes with each replay, and with each run of a capture on this thread.
    pub(crate) fn graph_epoch(&self) -> [u64; 2] {
        [self.watch.replays.load(Ordering::Relaxed), self.queue().script.run()]
    }

    /// Watches the runs that warm up, so that they keep their state where the recorded one will.
    pub(crate) fn prepare_capture(&self) {
        let queue = self.queue();
        self.discard_capture(queue);
        queue.script.begin_warm_up(self.now(queue));
        self.watch.begin(queue, queue.next_position());
    }

    pub(crate) fn start_capture(&self) -> Result<()> {
        let queue = self.queue();
        self.discard_capture(queue);
        self.count_refusal(self.flush()).inspect_err(|_| _ = queue.script.end())?;
        self.device.vet_graphs();
        queue.script.begin_recorded_run(self.now(queue));
        self.watch.begin(queue, queue.next_position());
        self.device.begin_capture(&queue.faults);
        Ok(())
    }

    pub(crate) fn stop_capture(&'static self) -> Result<CapturedGraph> {
        let queue = self.queue();
        let never = || (Start { first: u64::MAX, run_before: 0..0 }, Arc::default());
        let (Start { first, run_before }, interest) = self.watch.end(queue).unwrap_or_else(never);
        run_queue(self, queue, Extent::All, None);
        self.compute(|node| std::ptr::eq(node.queue, queue) && node.position >= first);
        if let Some(reason) = queue.script.end() {
            self.device.invalidate_capture(&queue.faults, reason);
        }
        let flushed = self.flush().inspect_err(|_| self.device.discard_capture(&queue.faults));
        let graph = flushed.and_then(|()| self.device.end_capture(&queue.faults, run_before));
        let graph = self.count_refusal(graph)?.into();
        Ok(CapturedGraph(Arc::new(Captured { executor: self, graph, _interest: interest })))
    }

    /// Tells other threads' captures that this one reads a value, in case it does so for them.
    pub(super) fn note_use(&self, own: &'static Queue, node: &Node) {
        for queue in self.watch.captures_beside(own) {
            queue.script.note_use_elsewhere(queue, node);
        }
    }

    /// Likewise, that it draws random numbers.
    pub(crate) fn note_draw(&self) {
        for queue in self.watch.captures_beside(self.queue()) {
            queue.script.note_draw_elsewhere();
        }
    }

    pub(super) fn now(&self, queue: &Queue) -> Moment {
        Moment { position: queue.next_position(), buffer: self.device.allocator().buffers_made() }
    }

    /// Launches the pending work that reads a value which is about to be overwritten, if a graph
    /// may count on its address. Such work may wait to fuse or to share a launch, and would force a
    /// copy.
    pub(crate) fn launch_readers_of(&self, target: &Arc<Node>) {
        if !self.watch.is_on() {
            return;
        }
        run_queue(self, self.queue(), Extent::All, Some(target));
        // What is left was fused away, or is another thread's.
        if let Some(target) = target.ready() {
            self.compute(|node| depends_on(node, |tensor| tensor.shares_memory_with(&target)));
        }
    }

    /// Ends a capture that was left open: by a panic, or since another begins inside it.
    pub(super) fn discard_capture(&self, queue: &'static Queue) {
        if self.watch.end(queue).is_some() {
            self.device.discard_capture(&queue.faults);
        }
    }

    /// Burn drops the error, and runs the closure at every replay.
    fn count_refusal<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            self.device.context(Arc::default()).count_fallback("graph capture", &error.to_string());
        })
    }

    /// Launches the chosen ones of the pending nodes.
    fn compute(&self, is_chosen: impl Fn(&Arc<Node>) -> bool) {
        // Looking at a node shares it for a moment, in which no thread may decide to copy it.
        let cx = self.device.context(Arc::default());
        let mut chosen = self.watch.pending();
        chosen.retain(|node| node.upgrade().is_some_and(|node| is_chosen(&node)));
        drop(cx);
        for node in chosen.iter().filter_map(Weak::upgrade) {
            run_queue(self, node.queue, Extent::Closed, Some(&node));
        }
    }
}

impl CapturedGraph {
    pub(crate) fn replay(&self) -> Result<()> {
        let (executor, graph) = (self.0.executor, &mut *self.0.graph.lock());
        executor.watch.replays.fetch_add(1, Ordering::Relaxed);
        let reads_graph = |node: &Arc<Node>| depends_on(node, |tensor| graph.uses(tensor));
        // An unwritten value shares its inputs, so a refresh that ran first would copy them.
        executor.compute(|node| node.was_skipped() && reads_graph(node));
        executor.launch_all();
        executor.compute(reads_graph);
        let queue = executor.queue();
        queue.take_failure()?;

        let cx = &mut executor.device.context(queue.faults.clone());
        let redrawn = graph.redraw(&executor.device, &mut executor.generator.lock());
        redrawn.and_then(|()| graph.replay(cx)).map_err(|error| error.during("graph replay"))
    }
}

/// Whether computing a pending node would read one of the chosen tensors.
fn depends_on(node: &Arc<Node>, is_chosen: impl Fn(&Tensor) -> bool) -> bool {
    let (mut open, mut seen) = (vec![node.clone()], HashSet::default());
    while let Some(node) = open.pop() {
        if node.ready().is_some_and(|tensor| is_chosen(&tensor)) {
            return true;
        }
        open.extend(node.inputs().into_iter().flatten().filter(|it| seen.insert(Arc::as_ptr(it))));
    }
    false
}
