//! A template whose slots keep the buffers that it was recorded with, so that it replays as one run.

use std::sync::Arc;

use super::Gated;
use super::draws::Draws;
use super::succession::Successions;
use crate::explain::Route;
use crate::runtime::Generator;
use crate::runtime::graphs::Run;
use crate::runtime::memory::{Buffer, Lease, PrivatePool};
use crate::runtime::prepacked::Prepacked;
use crate::runtime::profiler::Label;
use crate::runtime::template::{Binding, Origin, Recorder};
use crate::{Context, Device, Error, Result, Tensor};

/// Captured work. It keeps its plans, kernels and memory alive, but is no owner of any tensor.
pub struct Graph {
    runtime: Arc<Gated>,
    successions: Arc<Successions>,
    pub(super) run: Run,
    /// Each with the launches that make it, which precede a replay only if a source has changed.
    pub(super) copies: Vec<(Prepacked, Run)>,
    /// Its inputs, and the other buffers that outlived the capture, by serial number.
    bindings: Vec<Binding>,
    pub(super) pool: Option<PrivatePool>,
    /// On the memory outside the pool.
    leases: Vec<Arc<Lease>>,
    /// No replay fills one again, so it stays shared, which keeps it from being overwritten.
    pub(super) uploads: Vec<Tensor>,
    pub(super) draws: Option<Draws>,
    pub(crate) can_meet_bad_data: bool,
}

impl Graph {
    pub(super) fn empty(device: &Device) -> Self {
        Self {
            runtime: device.runtime.clone(),
            successions: device.recordings.successions.clone(),
            run: Run::default(),
            copies: Vec::new(),
            bindings: Vec::new(),
            pool: device.allocator.private_pool(),
            leases: Vec::new(),
            uploads: Vec::new(),
            draws: None,
            can_meet_bad_data: false,
        }
    }

    /// Keeps the address of a slot valid, from the moment that it is recorded.
    pub(super) fn pin(&mut self, binding: &Binding) {
        let needs_lease = match binding.origin {
            Origin::Input | Origin::Prepacked => true,
            Origin::Made => self.pool.is_none(),
            Origin::Constant => false,
        };
        if needs_lease {
            self.leases.extend(binding.buffer.upgrade().map(|it| it.lease()));
        }
    }

    /// Takes over what was recorded.
    pub(super) fn bind(&mut self, mut recorder: Recorder) {
        self.run = recorder.take_run(0);
        self.bindings = recorder.bindings;
        self.bindings.retain(|it| it.origin == Origin::Input || it.buffer.strong_count() > 0);
        self.bindings.sort_unstable_by_key(|it| it.serial);
    }

    pub(super) fn binding(&self, buffer: &Buffer) -> Option<&Binding> {
        let found = self.bindings.binary_search_by_key(&buffer.serial, |it| it.serial);
        found.ok().map(|at| &self.bindings[at])
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.iter().filter(|it| it.origin == Origin::Input)
    }

    pub(super) fn has_lost_an_input(&self) -> bool {
        self.inputs().any(|it| it.buffer.strong_count() == 0)
    }

    /// Queues the captured work, in a context of the device that captured it.
    pub fn replay(&mut self, cx: &mut Context) -> Result<()> {
        assert!(Arc::ptr_eq(&self.runtime, &cx.device.runtime), "the graph is another device's");
        if let Some(outer) = &cx.recording {
            outer.invalidate("the captured work replays another graph");
        }
        self.successions.prune();
        if self.has_lost_an_input() {
            return Err(Error::Invalid(
                "a tensor that the graph reads was replaced or dropped: keep it alive, and refresh \
                 it with slice_assign"
                    .into(),
            ));
        }
        let mut loans = Vec::new();
        let queued = self.successions.lend(cx, self, &mut loans).and_then(|()| self.queue(cx));
        loans.into_iter().rev().map(|loan| loan.end(cx, self)).fold(queued, Result::and)
    }

    fn queue(&mut self, cx: &mut Context) -> Result<()> {
        let submissions = &cx.device.runtime.submissions;
        submissions.drain();
        if submissions.has_failed() {
            submissions
                .check(&Vec::from_iter(self.inputs().filter_map(|it| it.buffer.upgrade())))?;
        }
        if self.can_meet_bad_data {
            cx.enroll_replay()?;
        }
        let name = || format!("a graph of {} launches", self.run.steps.len());
        let timing = cx.start_timing(|| Label {
            name: name(),
            route: Route::Replay,
            solver: None,
            bytes: 0,
        })?;
        let mut stale: Vec<_> = self.copies.iter_mut().filter(|it| !it.0.is_current()).collect();
        // SAFETY: this thread has the context, and the graph keeps everything alive.
        stale.iter_mut().try_for_each(|(_, making)| unsafe { making.queue() })?;
        stale.into_iter().try_for_each(|(copy, _)| copy.note_remade(cx))?;
        // SAFETY: as above.
        unsafe { self.run.queue() }?;
        cx.end_timing(timing)?;
        self.spread_suspicion(cx);
        cx.caches.stats.graph_replays += 1;
        cx.trace_replay(self.run.steps.len());
        Ok(())
    }

    /// Makes all that a replay writes depend on all that it reads, and on its own launches.
    fn spread_suspicion(&self, cx: &mut Context) {
        let inputs = self.inputs().filter_map(|it| it.buffer.upgrade());
        let suspicion = inputs.fold(cx.take_suspicion(), |all, input| input.stain.joined_to(all));
        let written = self.bindings.iter().filter(|it| it.is_written);
        written.filter_map(|it| it.buffer.upgrade()).for_each(|it| it.stain.set(&suspicion));
    }

    /// Makes later replays queue each launch by itself.
    pub(crate) fn take_apart(&mut self) {
        self.run.graph = None;
    }

    /// Makes later replays draw the next random numbers of `generator`.
    pub fn redraw(&self, device: &Device, generator: &mut Generator) -> Result<()> {
        self.draws.as_ref().map_or(Ok(()), |draws| draws.move_to(device, generator))
    }

    /// Whether a replay may read or write the memory of `tensor`.
    pub fn uses(&self, tensor: &Tensor) -> bool {
        self.binding(tensor.buffer()).is_some() || tensor.buffer().is_leased()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // Each of these may wait for the stream as it goes.
        self.runtime.pass(|_| {
            self.run = Run::default();
            self.copies.clear();
        });
        self.leases.clear();
        self.successions.prune();
    }
}
