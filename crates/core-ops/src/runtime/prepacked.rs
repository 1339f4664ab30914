//! Copies that are made from weights, such as a repacked or a folded one. A copy is kept with its
//! first source's buffer, and is used again until one of its sources is written.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::base::layout::coalesce;
use crate::runtime::memory::Buffer;
use crate::{Context, DType, Device, Error, Layout, Result, Tensor, Tensors, Variation};

/// Room for a weight that several layers share, each with a norm of its own.
const COPIES_PER_BUFFER: usize = 8;

const UNVERSIONED: u64 = 0;
/// A graph's replay may write the buffer at any time.
const VOLATILE: u64 = u64::MAX;

/// How a copy is made.
#[derive(Clone, Copy)]
pub(crate) struct Recipe {
    name: &'static str,
    number: f64,
    /// Fills the targets, given the number and the sources.
    make: Make,
    /// Whether it is the [test](Context::passes) of what its name says.
    is_test: bool,
}

type Make = fn(&mut Context, f64, &[Tensor], &[Tensor]) -> Result<()>;

impl Recipe {
    pub(crate) fn new(name: &'static str, number: f64, make: Make) -> Self {
        Self { name, number, make, is_test: false }
    }

    fn fill(self, cx: &mut Context, sources: &[&Tensor], targets: &[Tensor]) -> Result<()> {
        (self.make)(cx, self.number, &Vec::from_iter(sources.iter().copied().cloned()), targets)
    }
}

/// What is known of a buffer's contents.
#[derive(Default)]
pub(crate) struct History {
    version: AtomicU64,
    /// The last launch in the submission queue that writes it.
    ticket: AtomicU64,
    copies: Mutex<Vec<Prepacked>>,
    /// Those that were counted of this version.
    uses: AtomicU32,
    /// Whether it is a part of a joined copy.
    pub(crate) is_joined_weight: AtomicBool,
}

/// What a copy is made of and how, apart from its sources' contents.
#[derive(PartialEq, Eq)]
pub(crate) struct Lookup {
    recipe: (&'static str, u64),
    sources: SmallVec<[(Layout, DType); 1]>,
    first_target: (Layout, DType),
}

impl Lookup {
    fn new(recipe: Recipe, sources: &[&Tensor], targets: &[(Layout, DType)]) -> Arc<Self> {
        // Two views of the same elements may differ in the strides of their unit axes.
        let form = |source: &&Tensor| {
            let [layout] = coalesce([source.layout()]);
            (layout, source.dtype())
        };
        Arc::new(Self {
            recipe: (recipe.name, recipe.number.to_bits()),
            sources: sources.iter().map(form).collect(),
            first_target: targets[0].clone(),
        })
    }

    /// The equal one that a copy of this first source has.
    fn shared(self: Arc<Self>, source: &Tensor) -> Arc<Self> {
        let copies = source.buffer().history.copies.lock();
        copies.iter().find(|it| it.lookup == self).map_or(self, |it| it.lookup.clone())
    }

    /// The copy of what these buffers hold now, if there is one.
    pub(crate) fn find(self: &Arc<Self>, sources: &[&Buffer]) -> Option<Tensors> {
        sources[0].history.copies.lock().iter().find_map(|copy| copy.serve(self, sources))
    }
}

/// One copy.
pub(crate) struct Prepacked {
    /// Templates share it, and so compare only a pointer.
    lookup: Arc<Lookup>,
    /// The buffer of each source, and its version.
    sources: Vec<(Weak<Buffer>, u64)>,
    /// Stay shared, so that no operation overwrites them.
    targets: Tensors,
    /// Of a test: whether its sources passed when it was first made.
    has_passed: Option<bool>,
}

impl Prepacked {
    /// Its tensors, if it is that copy of what these buffers hold now.
    pub(crate) fn serve(&self, lookup: &Arc<Lookup>, sources: &[&Buffer]) -> Option<Tensors> {
        let versions = sources.iter().map(|it| it.history.version());
        (self.sources.iter().map(|it| Some(it.1)).eq(versions) && self.lookup == *lookup)
            .then(|| self.usable_targets())
    }

    /// A test that has failed gives none, so that no template which it passed fits.
    fn usable_targets(&self) -> Tensors {
        if self.has_passed == Some(false) { Tensors::new() } else { self.targets.clone() }
    }

    fn passes(&self, device: &Device) -> Result<bool> {
        device.is_raised(&self.targets[0]).map(|is_raised| !is_raised)
    }

    /// Notes that it has been made again. With a source that a graph writes, it is never current.
    pub(crate) fn note_remade(&mut self, cx: &mut Context) -> Result<()> {
        let is_relied_on = self.has_passed == Some(true);
        if is_relied_on && !self.passes(cx.device)? {
            return Err(Error::Invalid(format!(
                "the graph needs {}, which has ceased to hold: capture the work again",
                self.lookup.recipe.0
            )));
        }
        for (buffer, version) in &mut self.sources {
            *version = buffer.upgrade().and_then(|it| it.history.version()).unwrap_or(*version);
        }
        if is_relied_on && !self.is_current() {
            let reason =
                "another graph writes a norm that it folds, so each replay waits for the device";
            cx.count_fallback("graph replay", reason);
        }
        Ok(())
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

    fn count_use(&self) -> u32 {
        // A write forgets nothing of a buffer without a version.
        self.version();
        let uses = self.uses.load(Relaxed).saturating_add(1);
        self.uses.store(uses, Relaxed);
        uses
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
                self.uses.store(0, Relaxed);
                self.is_joined_weight.store(false, Relaxed);
            }
        }
    }
}

impl Context<'_> {
    pub(crate) fn note_write(&self, buffer: &Buffer) {
        buffer.history.note_write(self.is_capturing());
    }

    /// Gives the uses of the one that was written last, since then and with this one.
    pub(crate) fn count_use(&self, sources: &[&Tensor]) -> u32 {
        sources.iter().map(|it| it.buffer().history.count_use()).min().unwrap_or(0)
    }

    /// Whether `test` leaves its one target, a `u32`, at zero. The host waits for that once, and the
    /// answer is kept like a copy. It is no if a graph's replay could change the sources.
    pub(crate) fn passes(&mut self, test: Recipe, sources: &[&Tensor]) -> Result<bool> {
        let flag = [(Layout::contiguous(&[1]), DType::U32)];
        Ok(!self.prepacked(Recipe { is_test: true, ..test }, sources, &flag)?.is_empty())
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
        let versions: Option<SmallVec<[_; 8]>> =
            sources.iter().map(|source| source.buffer().history.version()).collect();
        let Some(versions) = versions else {
            self.note_variation(Variation::Lasting);
            if recipe.is_test {
                return Ok(Tensors::new());
            }
            let targets = allocate(Device::allocate)?;
            return recipe.fill(self, sources, &targets).map(|()| targets);
        };
        let lookup = Lookup::new(recipe, sources, targets);
        if let Some(found) = self.find_copy(&lookup, sources) {
            self.tell_recorder(|recorder| {
                recorder.note_prepacked(&lookup.shared(sources[0]), sources, &found)
            });
            return Ok(found);
        }

        self.note_variation(Variation::Lasting);
        let copies = &sources[0].buffer().history.copies;
        copies.lock().retain(Prepacked::is_current);
        let targets = allocate(Device::allocate_lasting)?;
        self.tell_recorder(|recorder| recorder.note_prepacked(&lookup, sources, &targets));
        let first_launch = self.recording.as_ref().map_or(0, |capture| capture.position());
        recipe.fill(self, sources, &targets)?;
        let sources = sources.iter().map(|it| Arc::downgrade(it.buffer())).zip(versions).collect();
        let mut copy = Prepacked { lookup, sources, targets, has_passed: None };
        copy.has_passed = recipe.is_test.then(|| copy.passes(device)).transpose()?;
        let targets = copy.usable_targets();
        match &self.recording {
            Some(capture) => capture.keep_copy(copy, first_launch),
            None => {
                let mut copies = copies.lock();
                copies.truncate(COPIES_PER_BUFFER - 1);
                copies.insert(0, copy);
            }
        }
        Ok(targets)
    }

    /// A graph has copies of its own, since it needs the launches that make them.
    fn find_copy(&self, lookup: &Arc<Lookup>, sources: &[&Tensor]) -> Option<Tensors> {
        let buffers: SmallVec<[_; 8]> = sources.iter().map(|it| &**it.buffer()).collect();
        let is_poisoned = |it: &Tensor| self.device.runtime.submissions.has_poisoned(it.buffer());
        match &self.recording {
            Some(capture) => capture.find_copy(lookup, &buffers),
            None => lookup.find(&buffers).filter(|found| !found.iter().any(is_poisoned)),
        }
    }
}
