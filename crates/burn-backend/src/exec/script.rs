//! What a closure does run after run, beside its launches. A replay repeats only the last run's launches, so a
//! closure cannot be captured if its runs hand the device different values, or if another thread works for it.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use parking_lot::Mutex;

use super::{Node, Queue};

/// Burn's number. It syncs after each.
const WARM_UP_RUNS: usize = 3;
/// Also bounds what a panic in the closure leaves behind.
const MOST_CUES: usize = 1 << 20;

const VARIES: &str = "the scalars, uploads, offsets or operands of the captured work change from run to run, \
                      and would not in a replay: keep such a value in a tensor, and refresh that";
const IS_LONG: &str =
    "the captured work has too many scalars, uploads, offsets and operands to compare";
const HAS_HELPER: &str =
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
    start: Moment,
    last_sync: Moment,
    /// Where the recorded run began.
    recorded: Option<Moment>,
    /// Whether another thread has used a result of that run.
    has_shared: bool,
    warm_up: Runs,
    latest: Runs,
}

/// The position of a thread's next node, and the serial number of the device's next buffer.
#[derive(Clone, Copy, Default)]
pub(super) struct Moment {
    pub(super) position: u64,
    pub(super) buffer: u64,
}

#[derive(Default)]
struct Runs {
    cues: Vec<Cue>,
    syncs: usize,
    /// How often other threads used each source, after each number of syncs.
    loans: HashMap<(Source, usize), usize>,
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
enum Source {
    Buffer(u64),
    RandomNumbers,
}

impl Moment {
    /// A node that never was pending has position 0, whenever it was made.
    fn precedes(self, node: &Node) -> bool {
        node.position >= self.position.max(1)
    }
}

impl Runs {
    fn lend(&mut self, source: Source) {
        if self.loans.len() < MOST_CUES {
            *self.loans.entry((source, self.syncs)).or_default() += 1;
        }
    }
}

impl Script {
    /// Zero outside a capture. Each run has a number of its own, so none reuses what another derived.
    pub(super) fn run(&self) -> u64 {
        self.run.load(Ordering::Relaxed)
    }

    fn begin_run(&self) {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.run.store(NEXT.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    fn add(&self, cue: impl FnOnce(&mut State) -> Option<Cue>) {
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
    pub(super) fn note_operand(&self, own: &'static Queue, node: &Node) {
        self.add(|state| {
            // Whether the run's own result is ready yet depends on other threads' syncs.
            let is_recent = std::ptr::eq(node.queue, own) && state.last_sync.precedes(node);
            let old =
                node.ready().filter(|it| !is_recent && it.buffer_serial() < state.start.buffer)?;
            Some(Cue::Operand(old.buffer_serial(), old.layout().offset()))
        });
    }

    pub(super) fn note_sync(&self, now: Moment) {
        self.add(|state| {
            (state.last_sync, state.latest.syncs) = (now, state.latest.syncs + 1);
            self.begin_run();
            Some(Cue::Sync)
        });
    }

    /// Notes that another thread reads a value. `own` is this script's queue.
    pub(super) fn note_use_elsewhere(&self, own: &'static Queue, node: &Node) {
        let (buffer, state) = (node.ready().map(|it| it.buffer_serial()), &mut *self.state.lock());
        buffer.inspect(|&it| state.latest.lend(Source::Buffer(it)));
        let is_since = |it: Moment| it.precedes(node) || buffer >= Some(it.buffer);
        state.has_shared |= std::ptr::eq(node.queue, own) && state.recorded.is_some_and(is_since);
    }

    pub(super) fn note_draw_elsewhere(&self) {
        self.state.lock().latest.lend(Source::RandomNumbers);
    }

    pub(super) fn begin_warm_up(&self, now: Moment) {
        *self.state.lock() = State { start: now, last_sync: now, ..State::default() };
        self.begin_run();
    }

    pub(super) fn begin_recorded_run(&self, now: Moment) {
        let state = &mut *self.state.lock();
        (state.warm_up, state.recorded) = (std::mem::take(&mut state.latest), Some(now));
        self.begin_run();
    }

    /// Gives the reason why no replay could stand for the closure, if there is one.
    pub(super) fn end(&self) -> Option<&'static str> {
        self.note_sync(Moment::default());
        self.run.store(0, Ordering::Relaxed);
        let State { warm_up, latest, has_shared, .. } = std::mem::take(&mut *self.state.lock());
        // A thread that works for the closure keeps step with it, and a bystander does not.
        let keeps_step = |(&(source, syncs), uses)| {
            let in_run = |run| warm_up.loans.get(&(source, run * latest.syncs + syncs));
            (1..WARM_UP_RUNS).all(|run| in_run(run) == Some(uses))
        };
        match () {
            () if warm_up.cues.len() == MOST_CUES => Some(IS_LONG),
            () if !repeats(&warm_up.cues, &latest.cues) => Some(VARIES),
            () => (has_shared || latest.loans.iter().any(keeps_step)).then_some(HAS_HELPER),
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
