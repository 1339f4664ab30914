//! Times a problem's contenders on scratch memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::entrants::Entrant;
use super::{Contender, Timed};
use crate::hal::Choice;
use crate::hal::{Problem, Support};
use crate::ops::copy;
use crate::runtime::plans::{Entry, Planned};
use crate::select::trial::Trial;
use crate::select::verify;
use crate::{Context, DType, Error, Number, Result, Tensor, Winner};

const ROUNDS: usize = 3;
/// A round has as many runs as fit into this time, up to the most.
const ROUND: Duration = Duration::from_millis(1);
const MOST_RUNS: u32 = 4;
/// Writing this much for each processor keeps the GPU busy while the host queues a run.
const DELAY_BYTES: usize = 1 << 20;

/// How long a contender took.
pub struct Timing {
    /// Who ran.
    pub contender: Contender,
    /// One run.
    pub time: Duration,
    /// Whether it is the one that runs until the problem is timed.
    pub is_first_guess: bool,
    pub(super) entry: Option<Entry>,
    /// Whether `entry` has passed its check.
    pub(super) is_vetted: bool,
}

/// The timings of a search, the first guess first, and whether memory allowed all of them.
pub(super) struct Heat {
    pub(super) timings: Vec<Timing>,
    pub(super) is_complete: bool,
}

impl Context<'_> {
    pub(super) fn heat(&mut self, problem: &Problem, budget: Duration) -> Result<Heat> {
        let (device, mut heat) = (self.device, Heat { timings: Vec::new(), is_complete: true });
        let entrants = self.entrants(problem)?;
        if entrants.is_empty() {
            return Ok(heat);
        }
        let trial = Trial::new(self, problem)?;
        let delay =
            self.empty(&[device.properties().processors * DELAY_BYTES / 4], DType::F32).ok();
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

    /// `None` if it does not build or run.
    fn time_entrant(
        &mut self,
        trial: &Trial,
        entrant: Entrant,
        delay: Option<&Tensor>,
        best: Option<Duration>,
    ) -> Result<Option<Timing>> {
        let (problem, is_vetted) = (trial.problem, matches!(entrant, Entrant::Incumbent(_)));
        let (winner, entry) = match entrant {
            Entrant::Route(winner) => (winner, None),
            Entrant::Incumbent(entry) => (Winner::Vendor, Some(entry)),
            Entrant::Candidate(choice) => match self.runnable(problem, &choice)? {
                Some(planned) => (Winner::Vendor, Some(Entry::Planned(Arc::new(planned)))),
                None => return Ok(None),
            },
        };
        let choice =
            entry.as_ref().and_then(Entry::planned).and_then(|it| it.record.choice.clone());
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
        Ok(Some(Timing { contender, time, is_first_guess: false, entry, is_vetted }))
    }

    fn runnable(&mut self, problem: &Problem, choice: &Choice) -> Result<Option<Planned>> {
        let reason = match self.build(problem, Some(choice))? {
            Support::Yes(planned) => match verify::try_out(self, &planned)? {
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
            for delay in (0..runs).filter_map(|_| delay) {
                copy::fill(self, delay, Number::float(0.0, DType::F32))?;
            }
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
