//! Copies that are made from weights, such as a repacked or a folded one. A copy is kept with its
//! first source's buffer, and is used again until one of its sources is written.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::base::layout::coalesce;
use crate::runtime::memory::Buffer;
use crate::{Context, DType, Device, Layout, Result, Tensor, Tensors, Variation};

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
    copies: Mutex<Vec<Prepacked>>,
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
        sources[0].history.copies.lock().iter().find_map(|copy| copy.serve(self, sources))
    }
}

/// One copy.
pub(crate) struct Prepacked {
    lookup: Lookup,
    /// The buffer of each source, and its version.
    sources: Vec<(Weak<Buffer>, u64)>,
    /// Stay shared, so that no operation overwrites them.
    targets: Tensors,
}

impl Prepacked {
    /// Its tensors, if it is that copy of what these buffers hold now.
    pub(crate) fn serve(&self, lookup: &Lookup, sources: &[&Buffer]) -> Option<Tensors> {
        let versions = sources.iter().map(|it| it.history.version());
        (self.sources.iter().map(|it| Some(it.1)).eq(versions) && self.lookup == *lookup)
            .then(|| self.targets.clone())
    }

    /// Notes that it has been made again. With a source that a graph writes, it is never current.
    pub(crate) fn note_remade(&mut self) {
        for (buffer, version) in &mut self.sources {
            *version = buffer.upgrade().and_then(|it| it.history.version()).unwrap_or(*version);
        }
    }

    /// Whether no source has been written or dropped since it was made.
    pub(crate) fn is_current(&self) -> bool {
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
    }

    /// The tensors that `recipe` makes of `sources`. They are not to be written.
    pub(crate) fn prepacked(
        &mut self,
        recipe: Recipe,
        sources: &[&Tensor],
        targets: &[(Layout, DType)],
    ) -> Result<Tensors> {
        let device = self.device;
        let allocate = |how: fn(&Device, Layout, DType) -> Result<Tensor>| -> Result<Tensors> {
            targets.iter().map(|(layout, dtype)| how(device, layout.clone(), *dtype)).collect()
        };
        let make = |cx: &mut Context, targets: Tensors| {
            let sources: Vec<_> = sources.iter().copied().cloned().collect();
            (recipe.make)(cx, recipe.number, &sources, &targets).map(|()| targets)
        };
        let versions: Option<SmallVec<[_; 8]>> =
            sources.iter().map(|source| source.buffer().history.version()).collect();
        let Some(versions) = versions else {
            self.note_variation(Variation::Lasting);
            return make(self, allocate(Device::allocate)?);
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
        let buffers: SmallVec<[_; 8]> = sources.iter().map(|it| &**it.buffer()).collect();
        let is_sound = |found: &Tensors| {
            !found.iter().any(|it| device.runtime.submissions.has_poisoned(it.buffer()))
        };
        // A graph has copies of its own, since it needs the launches that make them.
        let found = match &self.recording {
            Some(capture) => capture.find_copy(&lookup, &buffers),
            None => lookup.find(&buffers).filter(is_sound),
        };
        let (is_found, copies) = (found.is_some(), &buffers[0].history.copies);
        if !is_found {
            self.note_variation(Variation::Lasting);
            copies.lock().retain(Prepacked::is_current);
        }
        let targets = found.map_or_else(|| allocate(Device::allocate_lasting), Ok)?;
        self.tell_recorder(|recorder| recorder.note_prepacked(&lookup, sources, &targets));
        if is_found {
            return Ok(targets);
        }

        let first_launch = self.recording.as_ref().map_or(0, |capture| capture.position());
        let targets = make(self, targets)?;
        let sources = sources.iter().map(|it| Arc::downgrade(it.buffer())).zip(versions).collect();
        let copy = Prepacked { lookup, sources, targets: targets.clone() };
        if let Some(capture) = &self.recording {
            capture.keep_copy(copy, first_launch);
        } else {
            let mut copies = copies.lock();
            copies.truncate(COPIES_PER_BUFFER - 1);
            copies.insert(0, copy);
        }
        Ok(targets)
    }
}
