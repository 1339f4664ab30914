//! Streams that record their work instead of queueing it, and the graphs that result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use super::{Handle, Handles, Memory, NULL_STREAM, Ordinal, Work};
use crate::error::{Error, Result};
use crate::kernel::Function;

/// A `hipStreamCaptureMode`: whose allocations a capture forbids.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

struct Capture {
    mode: Mode,
    thread: ThreadId,
    /// `None` once a forbidden call has invalidated it.
    work: Option<Vec<Work>>,
}

/// The captures in progress, by stream.
#[derive(Default)]
pub struct Captures {
    open: BTreeMap<Handle, Capture>,
    /// The streams whose last capture ended invalidated. As in HIP, only another capture resets them.
    stuck: BTreeSet<Handle>,
}

impl Captures {
    pub fn begin(&mut self, stream: Handle, mode: Mode) -> Result {
        if stream == NULL_STREAM {
            return Err(Error::StreamCaptureUnsupported);
        }
        if self.open.contains_key(&stream) {
            return Err(Error::IllegalState);
        }
        self.stuck.remove(&stream);
        let thread = thread::current().id();
        self.open.insert(stream, Capture { mode, thread, work: Some(Vec::new()) });
        Ok(())
    }

    pub fn end(&mut self, stream: Handle) -> Result<Vec<Work>> {
        let capture = self.open.get(&stream).ok_or(Error::IllegalState)?;
        if capture.mode != Mode::Relaxed && capture.thread != thread::current().id() {
            return Err(Error::StreamCaptureWrongThread);
        }
        self.open.remove(&stream).and_then(|it| it.work).ok_or_else(|| {
            self.stuck.insert(stream);
            Error::StreamCaptureInvalidated
        })
    }

    pub fn is_open(&self, stream: Handle) -> bool {
        self.open.contains_key(&stream)
    }

    fn refuse_if_stuck(&self, stream: Handle, error: Error) -> Result {
        match self.stuck.contains(&stream) {
            true => Err(error.because("the stream's last capture was invalidated")),
            false => Ok(()),
        }
    }

    /// Hands the work back, unless its stream is being captured.
    pub(super) fn intercept(&mut self, stream: Handle, work: Work) -> Result<Option<Work>> {
        self.refuse_if_stuck(stream, Error::StreamCaptureInvalidated)?;
        let Some(capture) = self.open.get_mut(&stream) else { return Ok(Some(work)) };
        if matches!(work, Work::Record(_) | Work::Wait(_) | Work::Upload { .. } | Work::Graph(_)) {
            capture.work = None;
            let reason = "events, graphs and copies from pageable memory are not captured";
            return Err(Error::StreamCaptureUnsupported.because(reason));
        }
        capture.work.as_mut().ok_or(Error::StreamCaptureInvalidated)?.push(work);
        Ok(None)
    }

    /// Before memory is allocated or freed.
    pub fn forbid_allocation(&mut self) -> Result {
        self.forbid("an allocation", Error::StreamCaptureUnsupported, |_, it| match it.mode {
            Mode::Global => true,
            Mode::ThreadLocal => it.thread == thread::current().id(),
            Mode::Relaxed => false,
        })
    }

    /// Before a stream, or an event that was recorded on it, is waited for or polled.
    pub(super) fn forbid_wait(&mut self, stream: Handle) -> Result {
        self.refuse_if_stuck(stream, Error::StreamCaptureUnsupported)?;
        self.forbid("a wait", Error::StreamCaptureUnsupported, |captured, _| captured == stream)
    }

    /// Before another stream is made to wait for an event that was recorded on this one.
    pub fn forbid_following(&self, stream: Handle) -> Result {
        match self.open.contains_key(&stream) {
            true => {
                Err(Error::StreamCaptureIsolation.because("an event's stream is being captured"))
            }
            false => Ok(()),
        }
    }

    /// Before a call that may wait for every stream. No mode allows that, on any thread.
    pub fn forbid_synchronous_call(&mut self) -> Result {
        self.forbid("a synchronous call", Error::StreamCaptureImplicit, |_, _| true)
    }

    fn forbid(
        &mut self,
        what: &str,
        error: Error,
        hits: impl Fn(Handle, &Capture) -> bool,
    ) -> Result {
        let mut outcome = Ok(());
        for (_, capture) in self.open.iter_mut().filter(|(stream, it)| hits(**stream, it)) {
            capture.work = None;
            outcome = Err(error.because(format!("{what} invalidates a stream capture")));
        }
        outcome
    }
}

/// Captured work. As in HIP, it keeps neither its memory nor its modules alive.
pub struct Graph {
    pub owner: Ordinal,
    pub(super) work: Vec<Work>,
    allocations: BTreeSet<usize>,
}

impl Graph {
    pub fn new(owner: Ordinal, work: Vec<Work>, memory: &Memory) -> Self {
        let reached = work.iter().flat_map(|work| memory.reached_by(&work.pointers()));
        Self { owner, allocations: reached.map(|range| range.start).collect(), work }
    }

    /// Fails where a real device would run into freed memory or code.
    pub fn check(&self, memory: &Memory, loaded: &Handles<(Ordinal, Arc<Function>)>) -> Result {
        self.allocations.iter().try_for_each(|&address| memory.check(address, 0))?;
        let loaded: BTreeSet<_> = loaded.iter().map(|(_, (_, it))| Arc::as_ptr(it)).collect();
        let mut functions = self.work.iter().filter_map(Work::function);
        functions.find(|&it| !loaded.contains(&std::ptr::from_ref(it))).map_or(Ok(()), |it| {
            Err(Error::InvalidHandle.because(format!("a graph's kernel {} was unloaded", it.name)))
        })
    }
}
