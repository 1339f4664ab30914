//! Copies that are made from weights, such as a repacked or a folded one. A copy is kept with its
//! first source's buffer, and is used again until one of its sources is written.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::base::layout::coalesce;
use crate::runtime::memory::Buffer;
use crate::{Context, DType, Layout, Result, Tensor, Tensors, Variation};

/// Room for a weight that several layers share, each with a norm of its own.
const COPIES_PER_BUFFER: usize = 8;

const UNVERSIONED: u64 = 0;
/// A graph's replay may write the buffer at any time.
const VOLATILE: u64 = u64::MAX;

/// How a copy is made.
#[derive(Clone, Copy)]
pub(crate) struct Recipe {
    pub(crate) name: &'static str,
    pub(crate) number: f64,
    /// Fills the targets, given the number and the sources.
    pub(crate) make: fn(&mut Context, f64, &[Tensor], &[Tensor]) -> Result<()>,
}

/// What is known of a buffer's contents.
#[derive(Default)]
pub(crate) struct History {
    version: AtomicU64,
    /// The last launch in the submission queue that writes it.
    ticket: AtomicU64,
    copies: Mutex<Vec<Copy>>,
    /// Whether it is a part of a joined copy.
    pub(crate) is_joined_weight: AtomicBool,
}

/// What a copy is made of and how, apart from its sources' contents.
#[derive(Clone, PartialEq)]
pub(crate) struct Lookup {
    recipe: (&'static str, u64),
    sources: SmallVec<[(Layout, DType); 1]>,
    first_target: (Layout, DType),
}

impl Lookup {
    /// The copy of what these buffers hold now, if there is one.
    pub(crate) fn find(&self, sources: &[&Buffer]) -> Option<Tensors> {
        let versions = sources.iter().map(|it| it.history.version());
        let is_it = |copy: &&Copy| {
            copy.sources.iter().map(|it| Some(it.1)).eq(versions.clone()) && copy.lookup == *self
        };
        sources[0].history.copies.lock().iter().find(is_it).map(|copy| copy.targets.clone())
    }
}

struct Copy {
    lookup: Lookup,
    /// The buffer of each source, and its version.
    sources: Vec<(Weak<Buffer>, u64)>,
    targets: Tensors,
}

impl Copy {
    /// Whether no source has been written or dropped since it was made.
    fn is_current(&self) -> bool {
        self.sources.iter().all(|(buffer, version)| {
            buffer.upgrade().is_some_and(|buffer| buffer.history.version() == Some(*version))
        })
    }
}

impl History {
    /// Names the present contents, unlike those of any other buffer or time. Only the holder of
    /// the device's context asks for this, or writes.
    pub(crate) fn version(&self) -> Option<u64> {
        static NEXT: AtomicU64 = AtomicU64::new(UNVERSIONED + 1);
        if self.version.load(Relaxed) == UNVERSIONED {
            self.version.store(NEXT.fetch_add(1, Relaxed), Relaxed);
        }
        Some(self.version.load(Relaxed)).filter(|&version| version != VOLATILE)
    }

    pub(crate) fn is_volatile(&self) -> bool {
        self.version.load(Relaxed) == VOLATILE
    }

    pub(crate) fn ticket(&self) -> u64 {
        self.ticket.load(Relaxed)
    }

    pub(crate) fn note_ticket(&self, ticket: u64) {
        self.ticket.store(ticket, Relaxed);
    }

    pub(crate) fn note_write(&self, is_captured: bool) {
        let before = self.version.load(Relaxed);
        if before != VOLATILE {
            self.version.store(if is_captured { VOLATILE } else { UNVERSIONED }, Relaxed);
            if before != UNVERSIONED {
                self.copies.lock().clear();
                self.is_joined_weight.store(false, Relaxed);
            }
        }
    }
}

impl Context<'_> {
    pub(crate) fn note_write(&self, buffer: &Buffer) {
        buffer.history.note_write(self.is_capturing());
        self.recording.iter().for_each(|recording| recording.note_write(buffer));
    }

    /// The tensors that `recipe` makes of `sources`. They are not to be written.
    pub(crate) fn prepacked(
        &mut self,
        recipe: Recipe,
        sources: &[&Tensor],
        targets: &[(Layout, DType)],
    ) -> Result<Tensors> {
        let allocate = |cx: &mut Context| -> Result<Tensors> {
            targets
                .iter()
                .map(|(layout, dtype)| cx.device.allocate(layout.clone(), *dtype))
                .collect()
        };
        let make = |cx: &mut Context, targets: Tensors| {
            let sources: Vec<_> = sources.iter().copied().cloned().collect();
            (recipe.make)(cx, recipe.number, &sources, &targets).map(|()| targets)
        };
        let versions: Option<SmallVec<[_; 8]>> =
            sources.iter().map(|source| source.buffer().history.version()).collect();
        let Some(versions) = versions else {
            self.note_variation(Variation::Lasting);
            return allocate(self).and_then(|targets| make(self, targets));
        };

        // Two views of the same elements may differ in the strides of their unit axes.
        let form = |source: &&Tensor| {
            let [layout] = coalesce([source.layout()]);
            (layout, source.dtype())
        };
        let lookup = Lookup {
            recipe: (recipe.name, recipe.number.to_bits()),
            sources: sources.iter().map(form).collect(),
            first_target: targets[0].clone(),
        };
        if self.is_capturing() {
            if let Some(found) = self.captured_copy(&lookup, &versions) {
                return Ok(found);
            }
            let targets = self.uncaptured(allocate)?;
            return self.capture_as_refresh(lookup, sources, |cx| make(cx, targets));
        }
        let buffers: SmallVec<[_; 8]> = sources.iter().map(|it| &**it.buffer()).collect();
        let is_sound = |found: &Tensors| {
            !found.iter().any(|it| self.device.runtime.submissions.has_poisoned(it.buffer()))
        };
        if let Some(found) = lookup.find(&buffers).filter(is_sound) {
            self.tell_recorder(|recorder| recorder.note_prepacked(lookup, sources, &found));
            return Ok(found);
        }
        self.note_variation(Variation::Lasting);
        let copies = &buffers[0].history.copies;
        copies.lock().retain(Copy::is_current);
        let targets = allocate(self).and_then(|targets| make(self, targets))?;
        let sources = sources.iter().map(|it| Arc::downgrade(it.buffer())).zip(versions).collect();
        let mut copies = copies.lock();
        copies.truncate(COPIES_PER_BUFFER - 1);
        copies.insert(0, Copy { lookup, sources, targets: targets.clone() });
        Ok(targets)
    }
}
