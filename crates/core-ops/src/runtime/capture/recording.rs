//! The captures in progress on a device, and which calls belong to them.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::Graph;
use super::succession::Successions;
use crate::runtime::memory::{Allocator, Buffer};
use crate::runtime::prepacked::{Lookup, Prepacked};
use crate::runtime::template::{Origin, Recorder};
use crate::{Device, Error, FaultLog, Result, Tensor, Tensors};

/// These also end a capture that a panic left open.
const MOST_STEPS: usize = 100_000;
const MOST_UPLOADED_MIB: usize = 256;

thread_local! {
    /// Whether this thread plans, tunes or checks, which is part of no capture.
    pub(super) static IS_PAUSED: Cell<bool> = const { Cell::new(false) };
}

/// One capture. The operations that report to its fault log are part of it.
pub(crate) struct Recording {
    faults: Arc<FaultLog>,
    owner: ThreadId,
    /// The serial number of the first buffer that anyone made during the capture.
    pub(super) first_buffer: u64,
    uploaded_bytes: AtomicUsize,
    state: Mutex<State>,
}

struct State {
    /// Or the reason why there can be no graph.
    unfinished: Result<(Recorder, Graph)>,
    /// The thread whose context launches for it now. A `sync` does that for other threads.
    writer: Option<ThreadId>,
}

impl Recording {
    /// `None` if the capture was given up.
    pub(crate) fn write<T>(
        &self,
        change: impl FnOnce(&mut Recorder, &mut Graph) -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let (recorder, graph) = state.unfinished.as_mut().ok()?;
        let pinned = recorder.bindings.len();
        let result = change(recorder, graph);
        recorder.bindings[pinned..].iter().for_each(|binding| graph.pin(binding));
        if recorder.position() > MOST_STEPS {
            drop(state);
            self.invalidate(&format!("a graph holds at most {MOST_STEPS} launches"));
        }
        Some(result)
    }

    pub(crate) fn position(&self) -> usize {
        self.write(|recorder, _| recorder.position()).unwrap_or(0)
    }

    pub(crate) fn find_copy(&self, lookup: &Arc<Lookup>, sources: &[&Buffer]) -> Option<Tensors> {
        self.write(|_, graph| graph.copies.iter().find_map(|it| it.0.serve(lookup, sources)))?
    }

    /// Sets the launches from a position on apart, as those that make `copy`.
    pub(crate) fn keep_copy(&self, copy: Prepacked, position: usize) {
        self.write(|recorder, graph| graph.copies.push((copy, recorder.take_run(position))));
    }

    /// Gives the capture up. Its work goes on as usual. The first reason is kept.
    pub(super) fn invalidate(&self, reason: &str) {
        // As a graph, which lets go of its plans outside any driver's capture.
        drop(self.end(reason));
    }

    /// Later calls fail with `reason`.
    pub(super) fn end(&self, reason: &str) -> Result<Graph> {
        let (recorder, mut graph) = match &mut self.state.lock().unfinished {
            Err(first) => Err(first.clone()),
            unfinished => std::mem::replace(unfinished, Err(Error::Invalid(reason.to_owned()))),
        }?;
        graph.bind(recorder);
        Ok(graph)
    }

    pub(super) fn set_writing(&self, is_writing: bool) {
        self.state.lock().writer = is_writing.then(|| thread::current().id());
    }
}

#[derive(Default)]
pub(crate) struct Recordings {
    open: Mutex<Vec<Arc<Recording>>>,
    /// Spares ordinary work the lock.
    any: AtomicBool,
    pub(super) successions: Arc<Successions>,
}

impl Recordings {
    pub(super) fn open(&self, device: &Device, faults: &Arc<FaultLog>) {
        let unfinished = Ok((Recorder::default(), Graph::empty(device)));
        let recording = Recording {
            faults: faults.clone(),
            owner: thread::current().id(),
            first_buffer: device.allocator.buffers_made(),
            uploaded_bytes: AtomicUsize::new(0),
            state: State { unfinished, writer: None }.into(),
        };
        let mut open = self.open.lock();
        open.push(Arc::new(recording));
        self.any.store(true, Ordering::Release);
    }

    pub(super) fn close(&self, faults: &Arc<FaultLog>) -> Option<Arc<Recording>> {
        let mut open = self.open.lock();
        let closed = open.extract_if(.., |it| Arc::ptr_eq(&it.faults, faults)).next();
        self.any.store(!open.is_empty(), Ordering::Release);
        closed
    }

    pub(super) fn of(&self, faults: &Arc<FaultLog>) -> Option<Arc<Recording>> {
        self.find(|recording| Arc::ptr_eq(&recording.faults, faults))
    }

    /// A buffer, which is a graph's own if this thread launches for one.
    pub(crate) fn allocate(&self, allocator: &Arc<Allocator>, bytes: usize) -> Result<Arc<Buffer>> {
        let captured = self.written_by_this_thread().and_then(|recording| {
            recording.write(|recorder, graph| {
                let buffer = Arc::new(allocator.allocate(bytes, graph.pool.as_ref())?);
                buffer.history.note_write(true);
                recorder.declare(&buffer, Origin::Made);
                Ok(buffer)
            })
        });
        captured.unwrap_or_else(|| allocator.allocate(bytes, None).map(Arc::new))
    }

    pub(crate) fn note_upload(&self, tensor: &Tensor) {
        let Some(recording) = self.of_this_thread() else { return };
        recording.write(|recorder, graph| {
            recorder.declare(tensor.buffer(), Origin::Constant);
            graph.uploads.push(tensor.clone());
        });
        let bytes = tensor.buffer_bytes();
        if recording.uploaded_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes
            > MOST_UPLOADED_MIB << 20
        {
            recording
                .invalidate(&format!("a graph holds at most {MOST_UPLOADED_MIB} MiB of uploads"));
        }
    }

    pub(crate) fn note_download(&self) {
        if let Some(recording) = self.of_this_thread() {
            recording
                .invalidate("the captured work reads a tensor on the host, which no replay would");
        }
    }

    pub(crate) fn note_move(&self) {
        if let Some(recording) = self.of_this_thread() {
            recording.invalidate(
                "the captured work moves a tensor between devices, which no replay would",
            );
        }
    }

    fn written_by_this_thread(&self) -> Option<Arc<Recording>> {
        self.find(|recording| recording.state.lock().writer == Some(thread::current().id()))
    }

    fn of_this_thread(&self) -> Option<Arc<Recording>> {
        let owned = || self.find(|it| it.owner == thread::current().id() && !IS_PAUSED.get());
        self.written_by_this_thread().or_else(owned)
    }

    fn find(&self, is_it: impl Fn(&Recording) -> bool) -> Option<Arc<Recording>> {
        if !self.any.load(Ordering::Acquire) {
            return None;
        }
        self.open.lock().iter().find(|recording| is_it(recording)).cloned()
    }
}
