//! Launch templates: the allocations and launches of a sequence of steps, with slots for its buffers
//! and scalars, so that running it again makes no choice and looks nothing up.
//!
//! An operation's launches follow from its operands' layouts, from which of them it may overwrite,
//! and from the device's routes. A template checks those before it runs. Whatever else an operation
//! goes by, it reports as a [`Variation`], and it then stays out of any template.
//!
//! A template's *values* are its inputs, and then the results of its steps.
//!
//! A [capture](super::capture) is recorded in the same way, but its slots keep their buffers.

mod batch;
mod layouts;
mod recorder;
mod replay;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) use layouts::Layouts;
pub(crate) use recorder::{Binding, Origin, Recorder};
pub use replay::Replay;

use crate::diagnostics::stats::Work;
use crate::hal::Problem;
use crate::runtime::memory::Buffer;
use crate::runtime::prepacked::Lookup;
use crate::runtime::step::Steps;
use crate::{Context, DType, Guards, Layout, Tensor};

/// A position in a replay's list of buffers.
type Slot = u32;

/// Steps that ran once, ready to run on other tensors and scalars. Its lists are flat, since a
/// training step finds none of them in the CPU's cache.
#[derive(Default)]
pub struct Template {
    inputs: Vec<Condition>,
    /// Prepacked copies, each with the slots of its sources and of its targets.
    prepacked: Vec<(Arc<Lookup>, Vec<Slot>, Vec<Slot>)>,
    values: Vec<View>,
    slots: usize,
    stages: Vec<Stage>,
    actions: Vec<Action>,
    launches: Steps,
    pointers: Vec<Pointer>,
    scalars: Vec<ScalarArgument>,
    /// Positions of values.
    sources: Vec<u32>,
    work: Work,
    /// Positions in the device's list of fallbacks, once for each count.
    fallbacks: Vec<usize>,
    /// The runs of problems that await their search, and how long those of the others take.
    metered: Vec<Problem>,
    settled_run_time: Duration,
    replays: Cell<u32>,
}

/// A tensor that the steps read.
#[derive(Clone, Copy)]
pub struct Input<'t> {
    /// The caller's only handle on it.
    pub tensor: &'t Tensor,
    /// Whether the caller lets go of that, so that the steps may overwrite it.
    pub is_given_up: bool,
}

/// What an input has to be like, besides its view.
struct Condition {
    bytes: usize,
    /// The other inputs in its buffer.
    aliases: Vec<usize>,
    /// Whether the steps are left as the buffer's only owners.
    is_exclusive: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Marks {
    has_unsigned_zeros: bool,
    is_joined: bool,
}

struct View {
    slot: Slot,
    layout: Arc<Layout>,
    dtype: DType,
    marks: Marks,
    /// Of the template's sources: the values whose bad data would make it wrong.
    sources: Range<u32>,
}

/// One step, with the end of its actions.
struct Stage {
    name: &'static str,
    end: usize,
}

#[derive(Clone)]
enum Action {
    Allocate {
        slot: Slot,
        bytes: usize,
    },
    /// The next one, with these of the template's pointers and scalars.
    Launch {
        pointers: Range<u32>,
        scalars: Range<u32>,
    },
    Release(Slot),
}

struct Pointer {
    /// Where the launch takes the address.
    word: u16,
    slot: Slot,
    offset: u64,
    is_written: bool,
}

/// A parameter's bytes in a kernel's arguments.
pub(crate) struct ScalarArgument {
    pub(crate) parameter: usize,
    pub(crate) bytes: Range<usize>,
}

/// Adds to one of a template's lists, and says where.
fn append<T>(list: &mut Vec<T>, more: impl IntoIterator<Item = T>) -> Range<u32> {
    let first = list.len() as u32;
    list.extend(more);
    first..list.len() as u32
}

fn part<'l, T>(list: &'l [T], range: &Range<u32>) -> &'l [T] {
    &list[range.start as usize..range.end as usize]
}

/// Whether work would make the same launches again. A later variant outweighs an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variation {
    /// It would.
    #[default]
    None,
    /// Never, as when it draws random numbers.
    Lasting,
    /// Perhaps later: it has planned, compiled, or has yet to be timed.
    Passing,
}

impl Marks {
    fn of(tensor: &Tensor) -> Self {
        Self { has_unsigned_zeros: tensor.has_unsigned_zeros(), is_joined: tensor.is_joined() }
    }

    fn put_on(self, buffer: &Buffer) {
        buffer.has_unsigned_zeros.store(self.has_unsigned_zeros, Relaxed);
        buffer.is_joined.store(self.is_joined, Relaxed);
    }
}

/// Whether nothing but these inputs keeps the buffer of number `at` alive.
fn is_exclusive(inputs: &[Input], at: usize, aliases: &[usize]) -> bool {
    if aliases.is_empty() {
        return inputs[at].is_given_up && inputs[at].tensor.owners() == 1;
    }
    let sharers = aliases.iter().chain([&at]).map(|&it| inputs[it]);
    sharers.clone().all(|it| it.is_given_up) && Tensor::are_all_owners(sharers.map(|it| it.tensor))
}

impl Context<'_> {
    /// Whether templates may be recorded and run now. A capture is being recorded as one already.
    /// Explanations, the profiler, guards and users' engines have to see each operation.
    pub fn takes_templates(&self) -> bool {
        let settings = self.device.settings();
        settings.templates
            && settings.guards == Guards::Off
            && settings.engines.is_empty()
            && !self.device.profiler.is_on()
            && !self.is_capturing()
            && self.caches.traces.is_empty()
            && !self.device.runtime.submissions.has_failed()
    }

    /// Grows whenever a known problem gets another route, which outdates every template.
    pub fn route_revision(&self) -> u64 {
        self.caches.plans.revision + self.device.tuner.lock().revision
    }

    /// That of the work since this was last asked.
    pub fn take_variation(&mut self) -> Variation {
        std::mem::take(&mut self.variation)
    }

    pub(crate) fn note_variation(&mut self, variation: Variation) {
        self.variation = self.variation.max(variation);
        self.recorder = None;
    }
}
