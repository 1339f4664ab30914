//! What a closure hands the device from the host, run after run. A replay repeats the last run's, so
//! a closure whose last two runs differ in that cannot be captured.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::quality::FixedState;
use parking_lot::Mutex;

use super::Node;

/// Also bounds what a panic in the closure leaves behind.
const MOST_VALUES: usize = 1 << 20;

/// Hashes of one thread's scalars, uploads, offsets and outside tensors, during a capture.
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
    warm_up: VecDeque<u64>,
    latest: VecDeque<u64>,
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

    pub(crate) fn note(&self, value: impl Hash) {
        if self.run() != 0 {
            let latest = &mut self.state.lock().latest;
            if latest.len() == MOST_VALUES {
                latest.pop_front();
            }
            latest.push_back(FixedState::default().hash_one(value));
        }
    }

    /// Notes an operand that is older than the capture, since state may change hands between runs.
    pub(super) fn note_operand(&self, node: &Node) {
        if self.run() != 0 {
            let first_buffer = self.state.lock().first_buffer;
            let old = node.ready().filter(|it| it.buffer_serial() < first_buffer);
            old.inspect(|it| self.note((it.buffer_serial(), it.layout().offset())));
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

    /// Says whether the recorded run gave what the warm-up ended with.
    pub(super) fn end(&self) -> bool {
        self.run.store(0, Ordering::Relaxed);
        let State { warm_up, latest, .. } = std::mem::take(&mut *self.state.lock());
        warm_up.iter().rev().take(latest.len()).eq(latest.iter().rev())
    }
}
