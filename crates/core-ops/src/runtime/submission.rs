//! Launches that a second thread hands to the driver, while the first goes on with the model.
//!
//! Every choice, from memory to kernel, is made before a launch gets here. Whatever else uses the
//! stream on live data first drains the queue itself, so the order is as without it.
//!
//! A failed launch takes the rest of the submission queue with it. Whatever those launches were to write is
//! poisoned: using or reading it gives the failure. The device then makes each launch at once.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::base::exit::Visit;
use crate::runtime::compiler::Compiler;
use crate::runtime::graphs::DriverGraphs;
use crate::runtime::memory::Buffer;
use crate::runtime::step::{Step, Steps};
use crate::{Context, Error, Guards, Result};

/// Beyond this the first thread waits, as it would for a driver whose queue is full.
const MOST_WAITING: usize = 1024;
/// How long the thread stays awake for more. A thread that is woken often lands on the waker's core.
const LINGER: Duration = Duration::from_millis(4);
/// Some tens of microseconds.
const PAUSES: usize = 512;
/// The thread starts on this many launches while their batch goes on.
const PORTION: u64 = 8;

pub(crate) struct SubmissionQueue {
    pub(crate) graphs: DriverGraphs,
    pub(super) compiler: Arc<Compiler>,
    waiting: Mutex<Waiting>,
    /// Held by whoever launches. It changes places with the waiting steps, so that the second
    /// thread seldom frees: that would contend with the first for the heap's lock.
    turn: Mutex<Submissions>,
    has_work: AtomicBool,
    /// The first launch that did not run, and why.
    failure: OnceLock<(u64, Error)>,
    is_told: AtomicBool,
    /// Wakes the thread, if one could be started. That ends when this is dropped.
    bell: OnceLock<Option<SyncSender<()>>>,
}

#[derive(Default)]
struct Submissions {
    steps: Steps,
    /// For each: its operation, and how many launches the [run](super::graphs) has that it starts, or else 1.
    labels: Vec<(&'static str, usize)>,
}

#[derive(Default)]
struct Waiting {
    list: Submissions,
    /// Launches are numbered from one.
    last_ticket: u64,
    /// The tickets of the latest run.
    run: Range<u64>,
}

impl SubmissionQueue {
    pub(crate) fn new(graphs: DriverGraphs, compiler: Arc<Compiler>) -> Self {
        let (waiting, turn, has_work, failure, is_told, bell) = Default::default();
        Self { graphs, compiler, waiting, turn, has_work, failure, is_told, bell }
    }

    /// Lets `work` use the stream and the libraries ahead of the waiting launches. It must keep off
    /// their memory, and must not drain this queue.
    pub(crate) fn overtake<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.turn.lock();
        work()
    }

    /// Hands every waiting launch to the driver, or waits until the other thread has.
    pub(crate) fn drain(&self) {
        self.submit(false);
    }

    /// With `spares_run`, leaves a run whose last launches are still to come.
    fn submit(&self, spares_run: bool) {
        if !self.has_work.load(Acquire) {
            return;
        }
        let (_visit, mut taken) = (Visit::begin(), self.turn.lock());
        let first_ticket = {
            let Waiting { list, last_ticket, run } = &mut *self.waiting.lock();
            std::mem::swap(&mut *taken, list);
            let end = *last_ticket + 1;
            let first = end - taken.steps.len() as u64;
            if spares_run && run.start >= first && run.end > end {
                let whole = (run.start - first) as usize;
                taken.steps.move_tail(whole, &mut list.steps);
                list.labels.extend(taken.labels.drain(whole..));
            }
            first
        };
        let (Submissions { steps, labels }, mut at) = (&mut *taken, 0);
        while let Some(&(op, len)) = labels.get(at).filter(|_| !self.has_failed()) {
            let run = (len > 1 && at + len <= steps.len()).then(|| steps.range(at..at + len));
            // SAFETY: nothing else uses the libraries, or frees memory, before this returns.
            let queued = catch_unwind(AssertUnwindSafe(|| unsafe {
                match run.and_then(|run| self.graphs.launch(run)) {
                    Some(launched) => launched.map(|()| len),
                    None => steps.get(at).queue().map(|()| 1),
                }
            }));
            match queued.unwrap_or_else(|_| Err(Error::Call("its launch panicked".into()))) {
                Ok(count) => at += count,
                Err(error) => {
                    log::warn!(
                        "a launch failed, so the device stops using a thread for them: {error}"
                    );
                    self.failure.get_or_init(|| (first_ticket + at as u64, error.during(op)));
                }
            }
        }
        // A step may be the last owner of its plan, which must be gone before a capture can begin.
        steps.truncate(0);
        labels.clear();
        let waiting = self.waiting.lock();
        self.has_work.store(!waiting.list.steps.is_empty(), Release);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Whether a launch that was to write `buffer` did not run.
    pub(crate) fn has_poisoned(&self, buffer: &Buffer) -> bool {
        self.failure.get().is_some_and(|(first, _)| buffer.history.ticket() >= *first)
    }

    /// Drains the queue, and fails if one of `buffers` is poisoned.
    pub(crate) fn check<'b>(
        &self,
        buffers: impl IntoIterator<Item = &'b Arc<Buffer>>,
    ) -> Result<()> {
        self.drain();
        let Some((_, error)) = self.failure.get() else { return Ok(()) };
        if !buffers.into_iter().any(|buffer| self.has_poisoned(buffer)) {
            return Ok(());
        }
        // The operation that gets this passes it on.
        self.is_told.store(true, Release);
        Err(error.clone())
    }

    /// Drains the queue, and gives its failure if nobody has been told of that.
    pub(crate) fn take_failure(&self) -> Result<()> {
        self.drain();
        let untold = self.failure.get().filter(|_| !self.is_told.swap(true, Release));
        untold.map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    fn push(&self, step: Step, op: &'static str, run: usize) -> u64 {
        let waiting = &mut *self.waiting.lock();
        waiting.last_ticket += 1;
        if run > 1 {
            waiting.run = waiting.last_ticket..waiting.last_ticket + run as u64;
        }
        waiting.list.steps.push(step);
        waiting.list.labels.push((op, run));
        self.has_work.store(true, Release);
        waiting.last_ticket
    }

    /// Has the second thread start on what is waiting.
    pub(crate) fn ring(self: &Arc<Self>) {
        if !self.has_work.load(Acquire) {
            return;
        }
        let has_room = self.waiting.lock().list.steps.len() <= MOST_WAITING;
        let bell = self.bell.get_or_init(|| self.start()).as_ref().filter(|_| has_room);
        // A bell that is still ringing serves as well.
        if bell.is_none_or(|it| it.try_send(()) == Err(TrySendError::Disconnected(()))) {
            self.drain();
        }
    }

    fn start(self: &Arc<Self>) -> Option<SyncSender<()>> {
        let ((bell, rings), submissions) = (sync_channel(1), Arc::downgrade(self));
        let serve = move || {
            while let Some(submissions) = next_ring(&rings).and_then(|()| submissions.upgrade()) {
                submissions.compiler.catch_up();
                submissions.submit(true);
            }
        };
        let started = thread::Builder::new().name("burn-miopen launches".into()).spawn(serve);
        started
            .inspect_err(|error| log::warn!("launches get no thread of their own: {error}"))
            .ok()?;
        Some(bell)
    }
}

/// `None` once the bell is gone.
fn next_ring(rings: &Receiver<()>) -> Option<()> {
    let start = Instant::now();
    while start.elapsed() < LINGER {
        if rings.try_recv().is_ok() {
            return Some(());
        }
        // A loop of yields alone would take a third of the speed of a thread on the same core.
        (0..PAUSES).for_each(|_| std::hint::spin_loop());
        thread::yield_now();
    }
    rings.recv().ok()
}

impl Context<'_> {
    /// From here on, leaves the calls into the driver to a second thread, where that can be done.
    pub fn defer_launches(&mut self) {
        let settings = self.device.settings();
        self.is_deferring = settings.launch_thread
            && settings.guards == Guards::Off
            && !self.device.capabilities().is_cpu();
    }

    /// Readies the stream for a launch on `buffers`, and says whether to [`Self::defer`] it.
    pub(crate) fn prepare_launch<'b>(
        &self,
        buffers: impl IntoIterator<Item = &'b Arc<Buffer>>,
        can_wait: bool,
    ) -> Result<bool> {
        let defers = can_wait && self.defers_launches();
        if !defers {
            self.device.runtime.submissions.check(buffers)?;
        }
        Ok(defers)
    }

    pub(crate) fn defers_launches(&self) -> bool {
        self.is_deferring
            && !self.device.profiler.is_on()
            && self.recording.is_none()
            && !self.device.runtime.submissions.has_failed()
    }

    pub(crate) fn defer<'b>(&self, step: Step, written: impl IntoIterator<Item = &'b Arc<Buffer>>) {
        // A new kernel waits for others to be compiled with.
        let is_portion = self.enqueue(step, 1, written).is_multiple_of(PORTION);
        if is_portion && !self.device.compiler().has_postponed() {
            self.device.runtime.submissions.ring();
        }
    }

    /// Submits the launch with this place in a run of `len`.
    pub(crate) fn defer_in_run<'b>(
        &self,
        step: Step,
        [place, len]: [usize; 2],
        written: impl IntoIterator<Item = &'b Arc<Buffer>>,
    ) {
        self.enqueue(step, if place == 0 { len } else { 1 }, written);
        match place + 1 == len {
            true if self.is_deferring => self.device.runtime.submissions.ring(),
            true => self.device.runtime.submissions.drain(),
            false => {}
        }
    }

    fn enqueue<'b>(
        &self,
        step: Step,
        run: usize,
        written: impl IntoIterator<Item = &'b Arc<Buffer>>,
    ) -> u64 {
        let ticket = self.device.runtime.submissions.push(step, self.op, run);
        written.into_iter().for_each(|buffer| buffer.history.note_ticket(ticket));
        ticket
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hal::{self, Grid, Kernel};
    use crate::runtime::capture::Gated;
    use crate::runtime::step::Callee;

    struct Panicking;

    impl Kernel for Panicking {
        unsafe fn launch(&self, _: Grid, _: &[u64]) -> Result<()> {
            panic!("in a launch")
        }
    }

    #[test]
    fn a_panic_fails_its_launch_like_any_error() {
        let host = hal::open(hal::PlatformKind::Host, 0, None).unwrap().runtime;
        let (submissions, grid) =
            (Gated::new(host, None).submissions, Grid { blocks: 1, threads: 1 });
        let step = Step { callee: &Callee::Kernel(Arc::new(Panicking), grid), words: &[] };
        let ticket = submissions.push(step, "Sin", 1);
        assert_eq!(submissions.take_failure().unwrap_err().to_string(), "Sin: its launch panicked");
        assert_eq!(submissions.failure.get().unwrap().0, ticket);
    }
}
