//! Capturing work once, to replay it with one call into the driver.
//!
//! Captured work runs as usual, and is recorded as one [template](super::template). Only at the end
//! does the driver capture the stream, while those launches are queued again. Until then anything is
//! allowed that a driver's capture forbids: planning, compiling, allocating, copying, waiting, other
//! threads' work. A capture that cannot become a graph loses nothing but its record.

mod draws;
mod gate;
mod graph;
mod recording;
mod succession;

use std::ops::Range;
use std::sync::Arc;

use draws::Draws;
pub(crate) use gate::{Gated, planning, without_planning};
pub use graph::Graph;
use recording::IS_PAUSED;
pub(crate) use recording::{Recording, Recordings};

use crate::runtime::Generator;
use crate::{Context, Device, Error, FaultLog, Result, Tensor};

impl Device {
    /// Runs `work`, and returns its result with a graph that does the same again, at the same
    /// addresses. The caller must not have the device's context.
    pub fn capture<T>(
        &self,
        faults: &Arc<FaultLog>,
        work: impl FnOnce(&mut Context) -> Result<T>,
    ) -> Result<(T, Graph)> {
        self.begin_capture(faults);
        let result = work(&mut self.context(faults.clone()));
        let result = result.inspect_err(|_| self.discard_capture(faults))?;
        Ok((result, self.end_capture(faults, 0..0)?))
    }

    /// From now on, captures the operations that report to `faults`, and this thread's uploads.
    pub fn begin_capture(&self, faults: &Arc<FaultLog>) {
        self.discard_capture(faults);
        self.recordings.open(self, faults);
    }

    /// Makes a capture in progress, if there is one, end in an error with this reason.
    pub fn invalidate_capture(&self, faults: &Arc<FaultLog>, reason: &str) {
        if let Some(recording) = self.recordings.of(faults) {
            recording.invalidate(reason);
        }
    }

    /// Ends a capture in progress, if there is one, without a graph.
    pub fn discard_capture(&self, faults: &Arc<FaultLog>) {
        if let Some(recording) = self.recordings.close(faults) {
            recording.invalidate("it was discarded");
        }
    }

    /// Ends a capture, also if it fails. The caller must not have the device's context.
    /// `run_before` has the serial numbers of the buffers that the same work made on its last run.
    pub fn end_capture(&self, faults: &Arc<FaultLog>, run_before: Range<u64>) -> Result<Graph> {
        let refuse = |reason: &str| Error::Invalid(reason.to_owned());
        // No other thread launches while the driver captures.
        let mut cx = self.context(Arc::default());
        let recording = self.recordings.close(faults);
        let recording = recording.ok_or_else(|| refuse("another capture began inside it"))?;
        let mut graph = recording.end("it has ended")?;
        if graph.has_lost_an_input() {
            return Err(refuse(
                "the captured work replaced or dropped a tensor that it reads, so every replay \
                 would read the old value: update it in place, with slice_assign",
            ));
        }
        if graph.inputs().any(|it| run_before.contains(&it.serial)) {
            return Err(refuse(
                "each run of the captured work reads a new tensor from the run before, and no \
                 replay would: update it in place, with slice_assign",
            ));
        }
        if graph.inputs().any(|it| it.serial >= recording.first_buffer) {
            return Err(refuse(
                "the captured work reads what another thread computed meanwhile, and no replay \
                 would compute that again",
            ));
        }
        if self.settings().driver_graphs == Some(false) {
            return Ok(graph);
        }
        if let Some(obstacle) = self.graph_obstacle() {
            let reason = format!("{obstacle}, so each launch is replayed alone");
            cx.count_fallback("driver graph", &reason);
        } else if !graph.run.steps.is_empty() {
            // SAFETY: this thread has the context, and the graph keeps its memory alive.
            unsafe { graph.run.capture(&*self.runtime) }?;
        }
        Ok(graph)
    }
}

impl Context<'_> {
    /// Whether what is launched now will be replayed. A result must then come from launches alone:
    /// a copy that was derived from a tensor earlier does not follow that tensor's later values.
    pub fn is_capturing(&self) -> bool {
        self.recording.is_some()
    }

    /// Whether a graph, or the one being captured, may take the memory of `tensor` for an input.
    pub(crate) fn may_feed_a_graph(&self, tensor: &Tensor) -> bool {
        let buffer = tensor.buffer();
        buffer.is_leased() || self.is_capturing() && buffer.history.version().is_some()
    }

    /// Runs work that no replay needs, and that may wait for the device: planning, tuning, checks.
    pub(crate) fn uncaptured<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        struct Pause(bool);
        impl Drop for Pause {
            fn drop(&mut self) {
                IS_PAUSED.set(self.0);
            }
        }
        self.note_variation(crate::Variation::Passing);
        let (_planning, pause) = (planning(), Pause(IS_PAUSED.replace(true)));
        self.join_capture();
        match self.overtakes_launches() {
            true => self.device.runtime.submissions.ring(),
            false => self.device.runtime.submissions.drain(),
        }
        let was_deferring = std::mem::take(&mut self.is_deferring);
        let result = work(self);
        self.is_deferring = was_deferring;
        crate::base::exit::precede_destructors();
        drop(pause);
        self.join_capture();
        result
    }

    /// Whether this is such work.
    pub(crate) fn is_paused(&self) -> bool {
        IS_PAUSED.get()
    }

    /// Finds the capture that the current operation belongs to.
    pub(crate) fn join_capture(&mut self) {
        self.leave_capture();
        self.recording = self.device.recordings.of(&self.faults).filter(|_| !IS_PAUSED.get());
        self.recording.iter().for_each(|recording| recording.set_writing(true));
    }

    fn leave_capture(&mut self) {
        if let Some(recording) = self.recording.take() {
            recording.set_writing(false);
        }
    }

    /// In a capture, notes that these counters are drawn, and gives the tensor that shifts them.
    pub(crate) fn note_draw(&self, first: Generator, count: usize) -> Result<Option<Tensor>> {
        let Some(recording) = &self.recording else { return Ok(None) };
        let Some(earlier) = recording.write(|_, graph| graph.draws.take()) else { return Ok(None) };
        let mut draws = earlier.map_or_else(|| Draws::new(self.device, first), Ok)?;
        if !draws.include(first, count) {
            recording.invalidate("the device was seeded during the capture");
        }
        Ok(recording.write(|_, graph| graph.draws.insert(draws).shift.clone()))
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        self.device.runtime.submissions.ring();
        self.leave_capture();
    }
}
