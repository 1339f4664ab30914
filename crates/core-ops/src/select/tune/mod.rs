//! Autotuning: when a problem's candidates are timed, and what is done with the winner.
//!
//! Under `find` and `exhaustive` that is before its first run. Under `auto` the ledger says when
//! it has earned a search, which then runs between two batches on a second stream.

mod bench;
mod entrants;
mod search;
mod timing;

use std::sync::Arc;
use std::time::Duration;

pub use self::timing::Timing;
use crate::hal::{Problem, Search};
use crate::ops::convolution::is_depthwise;
use crate::runtime::plans::Planned;
pub use crate::runtime::plans::{Clock, Contender, Timed};
use crate::store::Record;
use crate::{Context, Device, Error, Result, Variation, Winner};

impl Device {
    /// Whether the search policy can replace a first guess.
    pub fn tunes(&self) -> bool {
        self.options.search != Search::Immediate && self.capabilities().layer_library.is_some()
    }

    /// Whose training norms run until they are timed.
    pub fn norm_first_guess(&self) -> Winner {
        let has_vendor = self.capabilities().layer_library.is_some();
        let usual = if has_vendor { Winner::Vendor } else { Winner::Kernel };
        self.settings().default_winner.unwrap_or(usual)
    }

    /// How often a problem has run that the `auto` policy has yet to time. Tuning has settled when
    /// a step no longer adds to this.
    pub fn untuned_runs(&self) -> u64 {
        self.tuner.lock().untuned_runs
    }

    pub(crate) fn scripted(&self, problem: &Problem, timed: Timed) -> Option<Duration> {
        self.settings().clock.as_ref().map(|clock| clock.0(problem, timed))
    }

    /// Whether a record has the outcome of all that a search would time.
    fn is_conclusive(&self, problem: &Problem, record: &Record) -> bool {
        let is_pinned = self.settings().default_winner.is_some();
        let has_rival =
            !is_pinned && !matches!(problem, Problem::Convolution(it, _) if !is_depthwise(it));
        // Only `auto` also stores first guesses.
        let is_timed_choice = record.choice.is_some() && self.options.search != Search::Auto;
        record.winner.is_some() || (is_timed_choice && !has_rival)
    }
}

impl Context<'_> {
    /// Who won the problem's timing, in this process or an earlier one. Under `find` and
    /// `exhaustive`, that is held now if it has not been.
    pub(crate) fn winner(&mut self, problem: &Problem) -> Result<Option<Winner>> {
        let device = self.device;
        if !device.tunes() {
            return Ok(None);
        }
        let known = device.tuner.lock().winner(problem);
        let winner = match known {
            Some(winner) => winner,
            None => self.open_account(problem)?,
        };
        let winner = winner.filter(|_| device.settings().default_winner.is_none());
        Ok(winner.inspect(|&winner| self.trace_winner(problem, winner)))
    }

    /// The vendor's plan for a run of `problem`, unless that has lost its timing to our kernels.
    pub(crate) fn plan_unless_slower(&mut self, problem: &Problem) -> Result<Option<Arc<Planned>>> {
        if self.winner(problem)? == Some(Winner::Kernel) { Ok(None) } else { self.plan(problem) }
    }

    fn open_account(&mut self, problem: &Problem) -> Result<Option<Winner>> {
        let device = self.device;
        self.note_variation(Variation::Passing);
        let (stored, _) = device.store.lock().get(problem);
        let is_conclusive = device.is_conclusive(problem, &stored);
        let is_later = device.options.search == Search::Auto;
        let awaits_search =
            is_later && !is_conclusive && device.settings().default_winner.is_none();
        // Opened first, so that the search finds it when it runs the problem.
        device.tuner.lock().open(problem, stored.winner, awaits_search);
        if is_conclusive || is_later {
            return Ok(stored.winner);
        }
        match self.search(problem) {
            Ok(winner) => device.tuner.lock().settle(problem, winner),
            // The work itself may still fit. Each further try would empty the allocator's cache.
            Err(error @ Error::OutOfMemory { .. }) => self.give_up_search(problem, &error),
            Err(error) => {
                device.tuner.lock().forget(problem);
                return Err(error);
            }
        }
        Ok(device.tuner.lock().winner(problem).flatten())
    }

    fn give_up_search(&mut self, problem: &Problem, error: &Error) {
        log::info!("the first guess stays for {problem}: {error}");
        self.device.tuner.lock().settle(problem, None);
        match error {
            Error::OutOfMemory { .. } => {
                self.count_fallback("search", "there was no memory to time the candidates");
            }
            error => self.count_fallback("search", &error.to_string()),
        }
    }

    /// Runs `work`, which computes `problem`, and counts its time towards a search.
    pub(crate) fn metered<T>(
        &mut self,
        problem: &Problem,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let device = self.device;
        if device.options.search != Search::Auto || !device.tunes() || self.is_paused() {
            return work(self);
        }
        let turn = device.tuner.lock().count_run(problem);
        self.recorder.iter_mut().for_each(|it| it.note_metered(problem));
        if turn.is_le() {
            self.note_variation(Variation::Passing);
        }
        if turn.is_ne() {
            return work(self);
        }
        let start = device.runtime().record_event()?;
        let result = work(self)?;
        let end = device.runtime().record_event()?;
        device.tuner.lock().note_sample(problem, [start, end]);
        Ok(result)
    }

    /// Whether a pattern is to get its fusion plan, which can take seconds to compile.
    pub(crate) fn is_worth_fusing(&mut self, problem: &Problem) -> bool {
        let device = self.device;
        device.options.search != Search::Auto
            || self.is_paused()
            || device.tuner.lock().is_repeated(problem)
    }
}
