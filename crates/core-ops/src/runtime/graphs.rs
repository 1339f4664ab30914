//! Driver graphs that nobody asks for.
//!
//! A template's launches are submitted in *runs*. A run that keeps coming back with the same kernels,
//! plans, addresses and scalars is captured, and from then on launched as one graph. A graph stands
//! only for launches that equal its own in every byte, so nothing that a program does can make it stale.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::fast::{FixedState, RandomState};
use lru::LruCache;
use parking_lot::{Mutex, RwLock};

use crate::hal::{Executable, Runtime};
use crate::runtime::capture::without_planning;
use crate::runtime::step::{Step, Steps};
use crate::{Device, Result, Settings};

/// A shorter run saves less than a graph's launch costs. A longer one would keep the device waiting
/// for its last launch, and one changed address would spoil more.
pub(crate) const RUN_LENGTHS: RangeInclusive<usize> = 16..=64;
/// A run is forgotten, with its graph, once this many others have been launched without it.
const LONGEST_ABSENCE: u64 = 1024;
const SIGHTINGS: u32 = 3;
/// Between those, in runs. One that comes more seldom, as after each epoch, is not worth a graph's memory.
const LONGEST_GAP: u64 = 256;
/// How often a template is replayed before the driver's graphs are worth their trial.
const REPLAYS_BEFORE_TRIAL: u32 = 16;

/// Whether repeated launches become graphs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    Untried,
    TrialIsDue,
    /// For runs of at least this many launches.
    InUse(usize),
    Off,
}

/// Launches with fixed addresses, which are queued again and again.
#[derive(Default)]
pub(crate) struct Run {
    /// The steps keep its kernels and plans alive, and so drop after it.
    pub(crate) graph: Option<Box<dyn Executable>>,
    pub(crate) steps: Steps,
}

impl Run {
    /// Has the driver make a graph of the steps, if it has graphs. Nothing runs.
    ///
    /// # Safety
    /// As for [`Step::queue`].
    pub(crate) unsafe fn capture(&mut self, runtime: &dyn Runtime) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        self.graph = runtime.capture(&|| unsafe { self.queue_each() })?;
        Ok(())
    }

    /// # Safety
    /// As for [`Step::queue`].
    pub(crate) unsafe fn queue(&mut self) -> Result<()> {
        // SAFETY: the caller's contract is the same, and the graph has these very steps.
        unsafe {
            match &mut self.graph {
                Some(graph) => graph.launch(),
                None => self.queue_each(),
            }
        }
    }

    unsafe fn queue_each(&self) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        self.steps.iter().try_for_each(|step| unsafe { step.queue() })
    }
}

enum Known {
    Sighted(u32),
    Captured(Run),
    Refused,
}

struct Runs {
    /// By the hash of their steps, each with the number of its last launch.
    known: LruCache<u64, (Known, u64), RandomState>,
    launched: u64,
}

impl Runs {
    fn note(&mut self, hash: u64) -> &mut Known {
        self.launched += 1;
        while self.known.peek_lru().is_some_and(|(_, it)| it.1 + LONGEST_ABSENCE < self.launched) {
            self.known.pop_lru();
        }
        let (known, last) = self.known.get_or_insert_mut(hash, || (Known::Sighted(0), 0));
        if let Known::Sighted(times) = known
            && *last + LONGEST_GAP < self.launched
        {
            *times = 0;
        }
        *last = self.launched;
        known
    }
}

pub(crate) struct DriverGraphs {
    runtime: Arc<dyn Runtime>,
    gate: Arc<RwLock<()>>,
    pub(crate) standing: Mutex<Standing>,
    /// What the check on this GPU found wrong, once it has been held. Captures go by this alone.
    pub(crate) found_fault: OnceLock<Option<String>>,
    runs: Mutex<Runs>,
    pub(crate) replays: AtomicU64,
}

impl DriverGraphs {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, gate: Arc<RwLock<()>>) -> Self {
        let known = LruCache::unbounded_with_hasher(RandomState::default());
        let (standing, runs) = (Standing::Off.into(), Runs { known, launched: 0 }.into());
        Self {
            runtime,
            gate,
            standing,
            found_fault: OnceLock::new(),
            runs,
            replays: AtomicU64::new(0),
        }
    }

    pub(crate) fn allow(&self, settings: &Settings) {
        let capabilities = &self.runtime.properties().capabilities;
        let may_time = settings.plan_options().search != crate::hal::Search::Immediate;
        *self.standing.lock() = match settings.driver_graphs {
            // A capture would take in whatever the stream's other user queues meanwhile.
            _ if capabilities.is_cpu() || settings.stream.is_some() => Standing::Off,
            Some(true) => Standing::InUse(2),
            None if capabilities.graph_fault.is_none() && may_time => Standing::Untried,
            _ => Standing::Off,
        };
    }

    /// Whether a template of so many launches, and replayed this often, is to submit runs.
    pub(crate) fn takes_runs(&self, launches: usize, replays: u32) -> bool {
        let standing = &mut *self.standing.lock();
        let would_gain = launches >= *RUN_LENGTHS.start() && replays >= REPLAYS_BEFORE_TRIAL;
        if *standing == Standing::Untried && would_gain {
            *standing = Standing::TrialIsDue;
        }
        matches!(*standing, Standing::InUse(least) if launches >= least)
    }

    /// Queues the run as a graph. `None` if the caller has to queue its steps.
    ///
    /// # Safety
    /// As for [`Step::queue`].
    pub(crate) unsafe fn launch<'s>(
        &self,
        run: impl Iterator<Item = Step<'s>> + Clone,
    ) -> Option<Result<()>> {
        let hash = run.clone().fold(0, |hash, step| FixedState::with_seed(hash).hash_one(step));
        let runs = &mut *self.runs.lock();
        let known = runs.note(hash);
        if let Known::Sighted(times) = known {
            *times = times.saturating_add(1);
            (*times >= SIGHTINGS).then_some(())?;
            // SAFETY: the caller's contract is the same.
            *known = unsafe { self.capture(run.clone()) }?;
        }
        let Known::Captured(captured) = known else { return None };
        captured.steps.equal(run).then(|| {
            self.replays.fetch_add(1, Relaxed);
            // SAFETY: these are the caller's very launches.
            unsafe { captured.queue() }
        })
    }

    /// `None` while another thread is in the driver. Waiting for it could deadlock, since it may be
    /// waiting for these launches.
    unsafe fn capture<'s>(&self, steps: impl Iterator<Item = Step<'s>>) -> Option<Known> {
        let _alone = (without_planning()?, self.gate.try_write()?);
        matches!(*self.standing.lock(), Standing::InUse(_)).then_some(())?;
        let mut run = Run::default();
        steps.for_each(|step| run.steps.push(step));
        // SAFETY: the caller's contract is the same.
        if let Err(error) = unsafe { run.capture(&*self.runtime) } {
            log::warn!("repeated launches get no graph: {error}");
        }
        Some(if run.graph.is_some() { Known::Captured(run) } else { Known::Refused })
    }

    /// A driver may tie a graph's fills and copies to their allocation, and not only to its address.
    pub(crate) fn forget_all(&self) {
        self.runs.lock().known.clear();
    }
}

impl Device {
    /// Why a capture can have no driver graph, as far as is known. The setting overrules a fault.
    pub(crate) fn graph_obstacle(&self) -> Option<&str> {
        if self.runtime.stream().is_some_and(|it| it.as_ptr().is_null()) {
            return Some("the driver cannot capture the null stream");
        }
        let found = self.runtime.submissions.graphs.found_fault.get().and_then(Option::as_deref);
        let fault = self.capabilities().graph_fault.or(found);
        fault.filter(|_| self.settings().driver_graphs.is_none())
    }

    /// The driver's stream, for a caller who may queue work on it at any time.
    pub fn share_stream(&self) -> Option<crate::hal::RawStream> {
        let graphs = &self.runtime.submissions.graphs;
        *graphs.standing.lock() = Standing::Off;
        // Waits for a capture that is under way.
        drop(graphs.runs.lock());
        self.runtime.stream()
    }
}
