//! Times a problem's contenders on scratch memory.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Timed;
use crate::ops::trial::Trial;
use crate::ops::{convolution, copy};
use crate::plan::{Entry, Planned};
use crate::platform::{Candidate, DevicePtr, Direction, Problem, Scratch, Search, Support};
use crate::store::{Choice, Record};
use crate::{Context, DType, Error, Number, Result, Tensor, Winner};

/// After this long, a search of the `auto` policy starts on no further contender.
const BUDGET: Duration = Duration::from_secs(2);
/// The first guess stays unless another route takes less than this share of its time.
const CLEAR_WIN: f64 = 0.9;
const ROUNDS: usize = 3;
/// A round has as many runs as fit into this time, up to the most.
const ROUND: Duration = Duration::from_millis(1);
const MOST_RUNS: u32 = 4;
/// Writing this much for each processor keeps the GPU busy while the host queues a round.
const DELAY_BYTES: usize = 1 << 20;

/// One way to run a problem.
#[derive(Clone, Debug, PartialEq)]
pub struct Contender {
    /// Whose code it is.
    pub winner: Winner,
    /// The vendor's algorithm, if it has several and runs the problem in one call.
    pub choice: Option<Choice>,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.winner, &self.choice) {
            (Winner::Vendor, Some(choice)) => f.write_str(&choice.algorithm()),
            (Winner::Vendor, None) => f.write_str("vendor"),
            (Winner::Kernel, _) => f.write_str("our kernels"),
            (Winner::Unfolded, _) => f.write_str("unfolded"),
        }
    }
}

/// How long a contender took.
pub struct Timing {
    /// Who ran.
    pub contender: Contender,
    /// One run.
    pub time: Duration,
    /// Whether it is the one that runs until the problem is timed.
    pub is_first_guess: bool,
    entry: Option<Entry>,
}

/// A contender that has not been built.
enum Entrant {
    /// The vendor's route as it stands.
    Incumbent(Entry),
    Candidate(Choice),
    Ours(Winner),
}

/// The timings of a search, the first guess first, and whether memory allowed all of them.
struct Heat {
    timings: Vec<Timing>,
    is_complete: bool,
}

impl Context<'_> {
    /// Times a problem's contenders as a search would, and keeps nothing of it.
    pub fn survey(&mut self, problem: &Problem) -> Result<Vec<Timing>> {
        let heat = self.uncaptured(|cx| cx.as_trial(|cx| cx.heat(problem, Duration::MAX)));
        self.caches.plans.forget(problem);
        Ok(heat?.timings)
    }

    /// Times a problem's contenders, stores the winner, and makes it this context's route. `None`
    /// if nothing competes for it.
    pub(super) fn search(&mut self, problem: &Problem) -> Result<Option<Winner>> {
        let outcome = self.uncaptured(|cx| cx.as_trial(|cx| cx.contest(problem)));
        if outcome.is_err() {
            self.caches.plans.forget(problem);
        }
        outcome
    }

    fn contest(&mut self, problem: &Problem) -> Result<Option<Winner>> {
        let device = self.device;
        // A fusion plan competes with the best that its convolution can do alone.
        if let Problem::FusedConvolution(fused) = problem
            && device.options.search == Search::Auto
        {
            let alone = Problem::Convolution(fused.convolution.clone(), Direction::Forward);
            if self.winner(&alone)?.is_none() {
                let winner = self.contest(&alone)?;
                device.tuner.lock().settle(&alone, winner);
            }
        }
        let budget = if device.options.search == Search::Auto { BUDGET } else { Duration::MAX };
        let Heat { mut timings, is_complete } = self.heat(problem, budget)?;
        let Some(first_guess) = timings.first().map(|it| it.contender.winner) else { return Ok(None) };
        self.caches.stats.searches += 1;
        timings.sort_by_key(|it| match it.contender.winner == first_guess {
            true => it.time.mul_f64(CLEAR_WIN),
            false => it.time,
        });

        // The vendor's best is kept also where it loses, since a tool may ask for it.
        let (mut winner, mut vendors_best) = (None, None);
        self.caches.plans.forget(problem);
        for Timing { contender, entry, .. } in timings {
            if let Some(entry) = entry.filter(|_| vendors_best.is_none()) {
                let Some(entry) = self.checked(entry)? else { continue };
                vendors_best = Some(entry.planned().map(|it| it.record.clone()));
                self.install(problem, entry);
            }
            winner = winner.or(Some(contender.winner));
        }
        let blank = || Record { problem: problem.to_string(), ..Record::default() };
        let winner = winner.filter(|_| device.settings().default_winner.is_none());
        let record = Record { winner, ..vendors_best.flatten().unwrap_or_else(blank) };
        log::debug!("timed {record}");
        match is_complete {
            true => device.store.lock().put(record),
            false => device.store.lock().remember(record),
        }
        Ok(winner)
    }

    /// `None` if it is a new plan, and fails its check.
    fn checked(&mut self, entry: Entry) -> Result<Option<Entry>> {
        let Entry::Planned(planned) = entry else { return Ok(Some(entry)) };
        let planned = match Arc::try_unwrap(planned) {
            Ok(planned) => planned,
            Err(in_use) => return Ok(Some(Entry::Planned(in_use))),
        };
        let known = planned.record.verdict;
        Ok(match self.vetted(Support::Yes(planned), known, "chosen in this process")? {
            Support::Yes(planned) => Some(Entry::Planned(Arc::new(planned))),
            Support::No(_) => None,
        })
    }

    fn heat(&mut self, problem: &Problem, budget: Duration) -> Result<Heat> {
        let (device, mut heat) = (self.device, Heat { timings: Vec::new(), is_complete: true });
        let entrants = self.entrants(problem)?;
        if entrants.is_empty() {
            return Ok(heat);
        }
        let trial = Trial::new(self, problem)?;
        let delay = self.empty(&[device.properties().processors * DELAY_BYTES / 4], DType::F32).ok();
        let mut spent = Duration::ZERO;
        for entrant in entrants {
            if spent > budget {
                log::info!("a search ran out of time: {problem}");
                break;
            }
            let (start, best) = (Instant::now(), heat.timings.iter().map(|it| it.time).min());
            match self.time_entrant(&trial, entrant, delay.as_ref(), best) {
                Ok(timing) => heat.timings.extend(timing),
                Err(Error::OutOfMemory { .. }) if best.is_some() => heat.is_complete = false,
                Err(error) => return Err(error),
            }
            spent += device.scripted(problem, Timed::Trial).unwrap_or_else(|| start.elapsed());
        }
        heat.timings.iter_mut().take(1).for_each(|first| first.is_first_guess = true);
        Ok(heat)
    }

    /// The first guess, then our other routes, then the library's other candidates. Empty if the
    /// problem has only one route.
    fn entrants(&mut self, problem: &Problem) -> Result<Vec<Entrant>> {
        let device = self.device;
        let is_pinned = device.settings().default_winner.is_some();
        if self.is_left_to_engine(problem)? {
            return Ok(Vec::new());
        }
        let mut entrants = Vec::new();
        let mut found = Vec::new();
        if let Problem::BatchNorm(_, crate::platform::NormMode::Training) = problem {
            // The trial plans what it needs, which is mostly a fusion plan.
            entrants.push(Entrant::Incumbent(Entry::Refused));
        } else {
            // A search that tunes a solver must come before MIOpen builds that.
            let tunes_solvers = device.options.search == Search::Exhaustive;
            let early = tunes_solvers.then(|| self.find(problem)).transpose()?;
            let entry = self.entry(problem)?;
            match (&entry, problem) {
                (Entry::Refused, Problem::Convolution(..)) if is_pinned => {}
                (Entry::Refused, Problem::Convolution(..)) => entrants.push(Entrant::Ours(Winner::Unfolded)),
                (Entry::Refused, _) => return Ok(Vec::new()),
                _ => entrants.push(Entrant::Incumbent(entry.clone())),
            }
            found = early.map_or_else(|| self.find(problem), Ok)?;
            let is_looped = |it: &Candidate| it.loops_over_samples || it.is_naive;
            if let Problem::Convolution(conv, _) = problem
                && !is_pinned
                && !matches!(entry, Entry::Refused)
                && (entry.planned().is_none() || found.iter().find(|it| !it.is_naive).is_none_or(is_looped))
                && convolution::unfolds_within_limit(device, conv)
            {
                entrants.push(Entrant::Ours(Winner::Unfolded));
            }
            let incumbent = entry.planned().and_then(|it| it.record.choice.as_ref().map(Choice::algorithm));
            found.retain(|it| {
                (is_pinned || !it.is_naive) && it.choice.as_ref().map(Choice::algorithm) != incumbent
            });
        }
        match problem {
            _ if is_pinned => {}
            Problem::Convolution(conv, _) if convolution::is_depthwise(conv) => {
                entrants.insert(0, Entrant::Ours(Winner::Kernel));
            }
            Problem::Convolution(..) => {}
            _ => entrants.push(Entrant::Ours(Winner::Kernel)),
        }
        entrants.extend(found.into_iter().filter_map(|it| it.choice).map(Entrant::Candidate));
        let has_choices = matches!(problem, Problem::Convolution(..));
        Ok(if has_choices || entrants.len() > 1 { entrants } else { Vec::new() })
    }

    fn find(&mut self, problem: &Problem) -> Result<Vec<Candidate>> {
        let (options, library) = (&self.device.options, self.caches.plans.library.clone());
        let mut scratch = Loans { cx: self, tensors: Vec::new() };
        let found = library.lock().search(problem, options, &mut scratch)?;
        Ok(match found {
            Support::Yes(candidates) => candidates,
            Support::No(reason) => {
                log::warn!("the library's own search is left out for {problem}: {reason}");
                Vec::new()
            }
        })
    }

    /// `None` if it does not build or run.
    fn time_entrant(
        &mut self,
        trial: &Trial,
        entrant: Entrant,
        delay: Option<&Tensor>,
        best: Option<Duration>,
    ) -> Result<Option<Timing>> {
        let problem = trial.problem;
        let (winner, entry) = match entrant {
            Entrant::Ours(winner) => (winner, None),
            Entrant::Incumbent(Entry::Refused) => (Winner::Vendor, None),
            Entrant::Incumbent(entry) => (Winner::Vendor, Some(entry)),
            Entrant::Candidate(choice) => match self.runnable(problem, &choice)? {
                Some(planned) => (Winner::Vendor, Some(Entry::Planned(Arc::new(planned)))),
                None => return Ok(None),
            },
        };
        let choice = entry.as_ref().and_then(Entry::planned).and_then(|it| it.record.choice.clone());
        let contender = Contender { winner, choice };
        if let Some(entry) = &entry {
            self.install(problem, entry.clone());
        }
        // The first run plans and compiles.
        trial.run(self, winner)?;
        let time = match self.device.scripted(problem, Timed::Contender(&contender)) {
            Some(time) => time,
            None => self.time(delay, best, |cx| trial.run(cx, winner))?,
        };
        log::debug!("{contender} takes {time:?} for {problem}");
        Ok(Some(Timing { contender, time, is_first_guess: false, entry }))
    }

    fn runnable(&mut self, problem: &Problem, choice: &Choice) -> Result<Option<Planned>> {
        let reason = match self.build(problem, Some(choice))? {
            Support::Yes(planned) => match crate::ops::verify::try_out(self, &planned)? {
                Support::Yes(_) => return Ok(Some(planned)),
                Support::No(reason) => reason,
            },
            Support::No(reason) => reason,
        };
        log::info!("passing over {choice} for {problem}: {reason}");
        Ok(None)
    }

    /// The time of one run. One that is far from the `best` so far is not timed again.
    fn time(
        &mut self,
        delay: Option<&Tensor>,
        best: Option<Duration>,
        run: impl Fn(&mut Context) -> Result<()>,
    ) -> Result<Duration> {
        let runtime = self.device.runtime();
        let mut round = |runs: u32| -> Result<Duration> {
            delay.map_or(Ok(()), |it| copy::fill(self, it, Number::float(0.0, DType::F32)))?;
            let start = runtime.record_event()?;
            (0..runs).try_for_each(|_| run(self))?;
            Ok(runtime.record_event()?.elapsed_since(&*start)? / runs)
        };
        let first = round(1)?;
        if first > ROUND / 4 && best.is_some_and(|best| first > best * 2) {
            return Ok(first);
        }
        let runs = (ROUND.div_duration_f64(first) as u32).clamp(1, MOST_RUNS);
        (0..ROUNDS).try_fold(first, |least, _| Ok(least.min(round(runs)?)))
    }
}

struct Loans<'c, 'd> {
    cx: &'c mut Context<'d>,
    tensors: Vec<Tensor>,
}

impl Scratch for Loans<'_, '_> {
    fn borrow(&mut self, bytes: usize) -> Result<DevicePtr> {
        let tensor = copy::zeros(self.cx, &[bytes], DType::U8)?;
        let address = tensor.address();
        self.tensors.push(tensor);
        Ok(address)
    }
}
