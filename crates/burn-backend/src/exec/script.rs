//! What a closure does run after run, beside its launches. A replay repeats only the last run's launches, so a
//! closure cannot be captured if its runs hand the device different values, or if another thread works for it.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use parking_lot::Mutex;

use super::Node;

/// Burn's number. It syncs after each.
const WARM_UP_RUNS: usize = 3;
/// Also bounds what a panic in the closure leaves behind.
const MOST_CUES: usize = 1 << 20;

const VARIES: &str = "the scalars, uploads, offsets or operands of the captured work change from run to run, \
                      and would not in a replay: keep such a value in a tensor, and refresh that";
const IS_LONG: &str =
    "the captured work has too many scalars, uploads, offsets and operands to compare";
pub(super) const HAS_HELPER: &str =
    "another thread does part of the captured work, and no replay would do that again";

/// One thread's record of a capture.
#[derive(Default)]
pub(crate) struct Script {
    /// See [`Self::run`].
    run: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The serial number of the first buffer that was made after the warm-up began.
    first_buffer: u64,
    warm_up: Runs,
    latest: Runs,
}

#[derive(Default)]
struct Runs {
    cues: Vec<Cue>,
    /// How often other threads used each source meanwhile.
    borrowed: HashMap<Source, usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cue {
    /// The hash of a scalar, an upload or an offset.
    Value(u64),
    /// The buffer and the offset of a tensor that is older than the capture.
    Operand(u64, usize),
    Sync,
}

/// What may hold other values by the time of a replay.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Buffer(u64),
    RandomNumbers,
}

impl Script {
    /// Zero outside a capture. Each warm-up, and each recorded run, has a number of its own.
    pub(super) fn run(&self) -> u64 {
        self.run.load(Ordering::Relaxed)
    }

    fn begin_run(&self) {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.run.store(NEXT.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    fn add(&self, cue: impl FnOnce(&State) -> Option<Cue>) {
        if self.run() != 0 {
            let state = &mut *self.state.lock();
            let cue = cue(state).filter(|_| state.latest.cues.len() < MOST_CUES);
            state.latest.cues.extend(cue);
        }
    }

    pub(crate) fn note(&self, value: impl Hash) {
        self.add(|_| Some(Cue::Value(FixedState::default().hash_one(value))));
    }

    /// Notes an operand that is older than the capture, since state may change hands between runs.
    pub(super) fn note_operand(&self, node: &Node) {
        self.add(|state| {
            let old = node.ready().filter(|it| it.buffer_serial() < state.first_buffer)?;
            Some(Cue::Operand(old.buffer_serial(), old.layout().offset()))
        });
    }

    pub(super) fn note_sync(&self) {
        self.add(|_| Some(Cue::Sync));
    }

    /// Notes that another thread uses something.
    pub(super) fn note_borrowed(&self, source: Source) {
        let borrowed = &mut self.state.lock().latest.borrowed;
        if borrowed.len() < MOST_CUES {
            *borrowed.entry(source).or_default() += 1;
        }
    }

    pub(super) fn begin_warm_up(&self, first_buffer: u64) {
        *self.state.lock() = State { first_buffer, ..State::default() };
        self.begin_run();
    }

    pub(super) fn begin_recorded_run(&self) {
        let state = &mut *self.state.lock();
        state.warm_up = std::mem::take(&mut state.latest);
        self.begin_run();
    }

    /// Gives the reason why no replay could stand for the closure, if there is one.
    pub(super) fn end(&self) -> Option<&'static str> {
        self.note_sync();
        self.run.store(0, Ordering::Relaxed);
        let State { warm_up, latest, .. } = std::mem::take(&mut *self.state.lock());
        // A thread that works for the closure keeps step with it, and a bystander does not.
        let keeps_step =
            |(source, uses)| warm_up.borrowed.get(source) == Some(&(WARM_UP_RUNS * uses));
        match () {
            () if warm_up.cues.len() == MOST_CUES => Some(IS_LONG),
            () if !repeats(&warm_up.cues, &latest.cues) => Some(VARIES),
            () => latest.borrowed.iter().any(keeps_step).then_some(HAS_HELPER),
        }
    }
}

/// Whether each run of the warm-up was like `run`. The first may do more, as when it initializes
/// weights, and may find its operands still pending.
fn repeats(warm_up: &[Cue], run: &[Cue]) -> bool {
    let first = (1..WARM_UP_RUNS).try_fold(warm_up, |rest, _| rest.strip_suffix(run));
    first.is_some_and(|first| {
        let mut given = first.iter();
        let mut values = run.iter().filter(|it| matches!(it, Cue::Value(_)));
        first.last() == Some(&Cue::Sync) && values.all(|value| given.any(|it| it == value))
    })
}
