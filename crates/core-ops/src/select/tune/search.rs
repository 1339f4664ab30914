//! A search: times a problem's contenders, checks the winner, and keeps it.

use std::sync::Arc;
use std::time::Duration;

use super::timing::{Heat, Timing};
use crate::hal::{Direction, Problem, Search, Support};
use crate::runtime::plans::Entry;
use crate::store::Record;
use crate::{Context, Result, Winner};

/// After this long, a search of the `auto` policy starts on no further contender.
const BUDGET: Duration = Duration::from_secs(2);
/// The first guess stays unless another route takes less than this share of its time.
const CLEAR_WIN: f64 = 0.9;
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
        let _span = self.device.span(crate::Track::Searches, || problem.to_string());
        let outcome = self.uncaptured(|cx| cx.as_trial(|cx| cx.contest(problem)));
        if outcome.is_err() {
            self.caches.plans.forget(problem);
        }
        outcome
    }

    fn contest(&mut self, problem: &Problem) -> Result<Option<Winner>> {
        let device = self.device;
        // A fusion plan competes with the best that its first step can do alone.
        let alone = match problem {
            Problem::FusedConvolution(fused) => {
                Some(Problem::Convolution(fused.convolution.clone(), Direction::Forward))
            }
            Problem::FusedMatmul(product, _) => Some(Problem::Matmul(product.clone())),
            _ => None,
        };
        if let Some(alone) = alone.filter(|_| device.options.search == Search::Auto)
            && self.winner(&alone)?.is_none()
        {
            let winner = self.contest(&alone)?;
            device.tuner.lock().settle(&alone, winner);
        }
        let budget = if device.options.search == Search::Auto { BUDGET } else { Duration::MAX };
        let Heat { mut timings, is_complete } = self.heat(problem, budget)?;
        let Some(first_guess) = timings.first().map(|it| it.contender.winner) else {
            return Ok(None);
        };
        self.caches.stats.searches += 1;
        timings.sort_by_key(|it| match it.contender.winner == first_guess {
            true => it.time.mul_f64(CLEAR_WIN),
            false => it.time,
        });

        // The vendor's best is kept also where it loses, since a tool may ask for it.
        let (mut winner, mut vendors_best) = (None, None);
        self.caches.plans.forget(problem);
        for Timing { contender, entry, is_vetted, .. } in timings {
            if let Some(entry) = entry.filter(|_| vendors_best.is_none()) {
                let Some(entry) = (if is_vetted { Some(entry) } else { self.checked(entry)? })
                else {
                    continue;
                };
                vendors_best = Some(
                    entry.planned().map(|it| it.record.clone()).filter(|it| it.choice.is_some()),
                );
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

    /// `None` if the plan fails its check.
    fn checked(&mut self, entry: Entry) -> Result<Option<Entry>> {
        let Entry::Planned(planned) = entry else { return Ok(Some(entry)) };
        let planned = Arc::into_inner(planned).expect("only its timing holds a new plan");
        Ok(match self.vetted(Support::Yes(planned), None, "chosen in this process")? {
            Support::Yes(planned) => Some(Entry::Planned(Arc::new(planned))),
            Support::No(_) => None,
        })
    }
}
