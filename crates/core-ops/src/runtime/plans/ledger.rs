//! What each problem has cost so far, and whether that pays for a search.
//!
//! A problem is due once its runs have taken longer than timing its candidates would. Compiling them
//! costs more, and is paid from a common account: searches get as much time as the problems have run.

use std::cell::Cell;
use std::cmp::Ordering;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lru::LruCache;

use crate::Winner;
use crate::hal::{Event, Problem};

/// The run that is timed. Earlier ones may still load their kernels.
const SAMPLED_RUN: u32 = 8;
/// About as often as a search runs a problem.
const TRIAL_RUNS: u32 = 64;
/// What a search costs besides those runs, if it compiles nothing.
const LEAST_SEARCH: Duration = Duration::from_millis(10);
/// What a search is expected to take until one has been held.
const FIRST_SEARCH: Duration = Duration::from_millis(250);
/// No pass through a network meets one pattern this often.
const MOST_SIGHTINGS_IN_A_PASS: u32 = 64;

thread_local! {
    /// Names the stretch of this thread's work since its last read, flush or sync. One pass through
    /// a network meets a shape many times, so only a later pass shows that the shape is here to stay.
    static PASS: Cell<u64> = Cell::new(new_pass());
}

fn new_pass() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub(crate) fn end_pass() {
    PASS.set(new_pass());
}

pub(crate) type Sample = [Box<dyn Event>; 2];

pub(crate) struct Ledger {
    accounts: LruCache<Problem, Account, foldhash::fast::RandomState>,
    /// The first pass that met each pattern, and how often it did.
    patterns: LruCache<Problem, (u64, u32), foldhash::fast::RandomState>,
    /// Problems that have run often enough for their samples to be read.
    sampled: Vec<Problem>,
    due: Vec<Problem>,
    earned: Duration,
    spent: Duration,
    searches: u32,
    pub(crate) untuned_runs: u64,
    /// How often a winner has been named or forgotten.
    pub(crate) revision: u64,
}

#[derive(Default)]
struct Account {
    winner: Option<Winner>,
    awaits_search: bool,
    is_due: bool,
    runs: u32,
    sample: Option<Sample>,
    run_time: Duration,
}

impl Ledger {
    pub(crate) fn new(capacity: NonZeroUsize) -> Self {
        Self {
            accounts: crate::lru(capacity),
            patterns: crate::lru(capacity),
            sampled: Vec::new(),
            due: Vec::new(),
            earned: Duration::ZERO,
            spent: Duration::ZERO,
            searches: 0,
            untuned_runs: 0,
            revision: 0,
        }
    }

    /// `None` for a problem that has no account.
    pub(crate) fn winner(&mut self, problem: &Problem) -> Option<Option<Winner>> {
        self.accounts.get(problem).map(|account| account.winner)
    }

    pub(crate) fn open(&mut self, problem: &Problem, winner: Option<Winner>, awaits_search: bool) {
        self.accounts.put(problem.clone(), Account { winner, awaits_search, ..Account::default() });
    }

    pub(crate) fn forget(&mut self, problem: &Problem) {
        self.accounts.pop(problem);
        self.revision += 1;
    }

    pub(crate) fn settle(&mut self, problem: &Problem, winner: Option<Winner>) {
        let account = self.accounts.get_or_insert_mut(problem.clone(), Account::default);
        (account.winner, account.awaits_search) = (winner, false);
        self.revision += 1;
    }

    /// Notes a sighting of a pattern, and says whether an earlier pass has met it.
    pub(crate) fn is_repeated(&mut self, problem: &Problem) -> bool {
        let pass = PASS.get();
        let (first, sightings) = self.patterns.get_or_insert_mut_ref(problem, || (pass, 0));
        *sightings += 1;
        *first != pass || *sightings > MOST_SIGHTINGS_IN_A_PASS
    }

    /// Says whether this run comes before the one that is to be timed, is that one, or comes after.
    pub(crate) fn count_run(&mut self, problem: &Problem) -> Ordering {
        let Some(account) = self.accounts.get_mut(problem) else { return Ordering::Greater };
        account.runs = account.runs.saturating_add(1);
        self.earned += account.run_time;
        self.untuned_runs += u64::from(account.awaits_search);
        if !account.awaits_search || account.is_due {
            return Ordering::Greater;
        }
        if account.runs == TRIAL_RUNS {
            self.sampled.push(problem.clone());
        } else if account.run_time * account.runs.saturating_sub(TRIAL_RUNS) > LEAST_SEARCH {
            account.is_due = true;
            self.due.push(problem.clone());
        }
        account.runs.cmp(&SAMPLED_RUN)
    }

    /// Takes out the runs of problems that await no search, and gives their time, which is all that
    /// counts of them. A search that settles another raises the revision.
    pub(crate) fn take_settled(&self, runs: &mut Vec<Problem>) -> Duration {
        let account = |problem: &Problem| self.accounts.peek(problem);
        let settled = runs.extract_if(.., |it| account(it).is_none_or(|it| !it.awaits_search));
        settled.filter_map(|it| account(&it)).map(|it| it.run_time).sum()
    }

    pub(crate) fn earn(&mut self, run_time: Duration) {
        self.earned += run_time;
    }

    pub(crate) fn note_sample(&mut self, problem: &Problem, sample: Sample) {
        if let Some(account) = self.accounts.peek_mut(problem) {
            account.sample = Some(sample);
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.sampled.is_empty() || (!self.due.is_empty() && self.can_pay())
    }

    /// A problem whose run time is wanted, with its sample unless taking that failed.
    pub(crate) fn take_sample(&mut self) -> Option<(Problem, Option<Sample>)> {
        let problem = self.sampled.pop()?;
        let sample = self.accounts.peek_mut(&problem).and_then(|account| account.sample.take());
        Some((problem, sample))
    }

    pub(crate) fn note_run_time(&mut self, problem: &Problem, run_time: Duration) {
        if let Some(account) = self.accounts.peek_mut(problem) {
            account.run_time = run_time;
            self.earned += run_time * account.runs;
        }
    }

    /// The due problem that has cost the most, if there is time for a search.
    pub(crate) fn take_due(&mut self) -> Option<Problem> {
        let accounts = &self.accounts;
        self.due.retain(|problem| accounts.peek(problem).is_some_and(|it| it.awaits_search));
        let cost = |index: &usize| accounts.peek(&self.due[*index]).map(|it| it.run_time * it.runs);
        let costliest = (0..self.due.len()).max_by_key(cost).filter(|_| self.can_pay())?;
        Some(self.due.swap_remove(costliest))
    }

    pub(crate) fn note_search(&mut self, took: Duration) {
        self.spent += took;
        self.searches += 1;
    }

    fn can_pay(&self) -> bool {
        self.earned >= self.spent + self.spent.checked_div(self.searches).unwrap_or(FIRST_SEARCH)
    }
}
