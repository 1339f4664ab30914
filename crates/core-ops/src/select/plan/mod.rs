//! The vendor's plan for each problem: how one is found and checked.

mod build;
mod detour;
mod engines;
mod layout;

use std::sync::Arc;

use crate::hal::{Problem, Support};
use crate::runtime::plans::{Decision, Entry, Planned, fallback_counter, kind};
use crate::{Context, Result, Variation};

impl Context<'_> {
    /// The vendor's plan for a run of `problem`. A refusal is counted as a fallback.
    pub(crate) fn plan(&mut self, problem: &Problem) -> Result<Option<Arc<Planned>>> {
        Ok(self.entry(problem)?.planned().cloned())
    }

    /// As [`plan`](Self::plan), with a convolution's detours.
    pub(crate) fn entry(&mut self, problem: &Problem) -> Result<Entry> {
        let (entry, fallback) = self.look_up(problem)?;
        if let Some(counter) = fallback {
            self.count_at(counter);
        }
        Ok(entry)
    }

    /// As [`plan`](Self::plan), for a caller that has an equally good route without it.
    pub(crate) fn optional_plan(&mut self, problem: &Problem) -> Result<Option<Arc<Planned>>> {
        Ok(self.look_up(problem)?.0.planned().cloned())
    }

    /// Makes `entry` the problem's route, whatever it was.
    pub(crate) fn install(&mut self, problem: &Problem, entry: Entry) {
        let decision = self.decision(problem, entry, Vec::new(), None);
        self.caches.plans.entries.put(problem.clone(), decision);
        self.caches.plans.revision += 1;
    }

    fn look_up(&mut self, problem: &Problem) -> Result<(Entry, Option<usize>)> {
        let caches = &mut *self.caches;
        let decision = if let Some(known) = caches.plans.entries.get(problem).cloned() {
            caches.stats.plan_hits += 1;
            known
        } else if problem.is_fused() && !self.is_worth_fusing(problem) {
            self.trace_reason(|| "a pattern gets its fusion plan when it is met again".to_owned());
            self.note_variation(Variation::Passing);
            return Ok((Entry::Refused, None));
        } else {
            self.caches.stats.plan_misses += 1;
            let _span =
                self.device.span(crate::Track::Compilations, || format!("plan for {problem}"));
            self.rehearse(problem);
            let decision = self.uncaptured(|cx| cx.decide(problem))?;
            self.caches.plans.entries.put(problem.clone(), decision.clone());
            decision
        };
        decision.refusals.iter().for_each(|refusal| self.trace_reason(|| refusal.clone()));
        if let Some(planned) = decision.entry.planned() {
            self.trace_record(&planned.record);
        }
        Ok((decision.entry, decision.fallback))
    }

    fn decide(&mut self, problem: &Problem) -> Result<Decision> {
        let mut refusals = Vec::new();
        if let Some(entry) = self.ask_engines(problem, &mut refusals)? {
            return Ok(Decision { entry, refusals: refusals.into(), fallback: None });
        }
        Ok(match self.first_guess(problem)? {
            Support::Yes(entry) => self.decision(problem, entry, refusals, None),
            Support::No(reason) => {
                log::debug!("refused {problem:?}: {reason}");
                let op = kind(&mut self.caches.stats, problem).0;
                refusals.push(format!("the vendor's {op} is refused: {reason}"));
                self.decision(problem, Entry::Refused, refusals, Some(&reason))
            }
        })
    }

    fn decision(
        &mut self,
        problem: &Problem,
        entry: Entry,
        mut refusals: Vec<String>,
        refusal: Option<&str>,
    ) -> Decision {
        let slowness = match &entry {
            Entry::Planned(planned) => planned.drawback(),
            Entry::Detour(detour) => {
                refusals.push(detour.to_string());
                detour.drawback()
            }
            // Without a library for layers, our kernels are the only route that there is.
            Entry::Refused if self.device.capabilities().layer_library.is_none() => None,
            // No setting brings an epilogue that the library lacks, and its kernel costs little.
            Entry::Refused => refusal.filter(|_| !matches!(problem, Problem::FusedMatmul(..))),
        };
        let stats = &mut self.caches.stats;
        let op = kind(stats, problem).0;
        let fallback = slowness.map(|reason| fallback_counter(stats, op, reason));
        Decision { entry, refusals: refusals.into(), fallback }
    }
}
