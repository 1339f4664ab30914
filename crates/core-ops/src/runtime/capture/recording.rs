//! The captures in progress on a device, and which calls belong to them.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::Step;
use super::succession::Successions;
use super::tape::Tape;
use crate::runtime::memory::{Allocator, Buffer};
use crate::{Error, FaultLog, Result, Tensor};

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
    state: Mutex<State>,
}

struct State {
    /// Or the reason why there can be no graph.
    tape: Result<Tape>,
    /// The thread whose context launches for it now. A `sync` does that for other threads.
    writer: Option<ThreadId>,
}

impl Recording {
    /// Notes a launch that has just been queued, and the buffers that it uses.
    pub(crate) fn note<'b>(&self, step: Step, buffers: impl IntoIterator<Item = &'b Arc<Buffer>>) {
        let length = self.write(|tape| {
            buffers.into_iter().for_each(|buffer| tape.memory.note_use(buffer));
            tape.run.steps.push(step);
            tape.run.steps.len()
        });
        if length > Some(MOST_STEPS) {
            self.invalidate(&format!("a graph holds at most {MOST_STEPS} launches"));
        }
    }

    pub(crate) fn note_write(&self, buffer: &Buffer) {
        self.write(|tape| tape.memory.written.insert(buffer.serial));
    }

    pub(super) fn write<T>(&self, change: impl FnOnce(&mut Tape) -> T) -> Option<T> {
        self.state.lock().tape.as_mut().ok().map(change)
    }

    /// Gives the capture up. Its work goes on as usual. The first reason is kept.
    pub(super) fn invalidate(&self, reason: &str) {
        drop(self.take_tape(reason));
    }

    pub(super) fn take_tape(&self, reason: &str) -> Result<Tape> {
        match &mut self.state.lock().tape {
            Err(first) => Err(first.clone()),
            tape => std::mem::replace(tape, Err(Error::Invalid(reason.to_owned()))),
        }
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
    pub(super) fn open(&self, faults: &Arc<FaultLog>, tape: Tape) {
        let state = State { tape: Ok(tape), writer: None }.into();
        let recording = Recording { faults: faults.clone(), owner: thread::current().id(), state };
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
            recording.write(|tape| {
                let buffer = Arc::new(allocator.allocate(bytes, tape.memory.pool.as_ref())?);
                tape.memory.note_allocation(&buffer);
                Ok(buffer)
            })
        });
        captured.unwrap_or_else(|| allocator.allocate(bytes, None).map(Arc::new))
    }

    pub(crate) fn note_upload(&self, tensor: &Tensor) {
        if let Some(recording) = self.of_this_thread()
            && recording.write(|tape| tape.memory.note_upload(tensor))
                > Some(MOST_UPLOADED_MIB << 20)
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
