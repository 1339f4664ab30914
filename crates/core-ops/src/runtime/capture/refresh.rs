//! Launches that remake a prepacked copy. They stay out of the graph, and run before a replay only if
//! a source has been written since they last did.

use std::sync::{Arc, Weak};

use super::Step;
use crate::runtime::memory::Buffer;
use crate::runtime::prepacked::Lookup;
use crate::{Context, Result, Tensor, Tensors};

pub(super) struct Refresh {
    lookup: Lookup,
    steps: Vec<Step>,
    sources: Vec<(Weak<Buffer>, Contents)>,
    /// Stay shared, so that nothing else writes them.
    targets: Tensors,
}

#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Versioned(u64),
    /// Some graph writes the buffer.
    Unknown,
    /// The buffer has no owner left who could write it.
    Final,
}

impl Contents {
    fn of(buffer: &Weak<Buffer>) -> Self {
        let version =
            |buffer: Arc<Buffer>| buffer.history.version().map_or(Self::Unknown, Self::Versioned);
        buffer.upgrade().map_or(Self::Final, version)
    }
}

impl Refresh {
    /// A version names one buffer's contents, so this compares the buffers too.
    fn makes(&self, lookup: &Lookup, versions: &[u64]) -> bool {
        let contents = versions.iter().copied().map(Contents::Versioned);
        self.sources.iter().map(|it| it.1).eq(contents) && self.lookup == *lookup
    }

    /// # Safety
    /// As for [`Step::queue`].
    pub(super) unsafe fn queue_if_stale(&mut self) -> Result<()> {
        let is_stale = |(buffer, known): &(_, Contents)| {
            *known == Contents::Unknown || *known != Contents::of(buffer)
        };
        if self.sources.iter().any(is_stale) {
            // SAFETY: the caller's promise is the same.
            self.steps.iter().try_for_each(|step| unsafe { step.queue() })?;
            self.sources.iter_mut().for_each(|(buffer, known)| *known = Contents::of(buffer));
        }
        Ok(())
    }
}

impl Context<'_> {
    /// The copy that the capture in progress has made of sources with these versions, if it has one.
    pub(crate) fn captured_copy(&self, lookup: &Lookup, versions: &[u64]) -> Option<Tensors> {
        self.recording.as_ref()?.write(|tape| {
            tape.refreshes.iter().find(|it| it.makes(lookup, versions)).map(|it| it.targets.clone())
        })?
    }

    /// Captures `make` as a refresh. No graph has written a source so far, and the tensors that
    /// `make` fills lie outside this one's pool.
    pub(crate) fn capture_as_refresh(
        &mut self,
        lookup: Lookup,
        sources: &[&Tensor],
        make: impl FnOnce(&mut Context) -> Result<Tensors>,
    ) -> Result<Tensors> {
        let recording = self.recording.clone().expect("a capture is in progress");
        let first = recording.write(|tape| tape.run.steps.len()).unwrap_or(0);
        let targets = make(self)?;
        let watch = |source: &&Tensor| {
            let buffer = Arc::downgrade(source.buffer());
            (buffer.clone(), Contents::of(&buffer))
        };
        recording.write(|tape| {
            let (steps, sources) =
                (tape.run.steps.split_off(first), sources.iter().map(watch).collect());
            targets.iter().for_each(|it| tape.memory.note_copy(it.buffer()));
            tape.refreshes.push(Refresh { lookup, steps, sources, targets: targets.clone() });
        });
        Ok(targets)
    }
}
