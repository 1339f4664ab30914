//! Asks users' convolution engines before the vendor's library.

use std::sync::Arc;

use crate::explain::Route;
use crate::hal::{Convolution, Direction, Kernel, Problem, Search, Support};
use crate::runtime::plans::{Decision, Entry, Planned, fallback_counter};
use crate::{Context, Device, Error, Result};

/// How a message about an engine starts.
const AN_ENGINE: &str = "the engine";

impl Device {
    /// What a convolution is offered to, in order.
    pub fn engines(&self) -> Vec<String> {
        let vendor = self.capabilities().layer_library;
        let users = self.settings().engines.iter().map(|engine| engine.name());
        users.chain(vendor).chain(["generated kernels"]).map(String::from).collect()
    }

    /// Where the vendor's algorithm for a convolution is looked for, in order.
    pub fn search_policies(&self) -> Vec<String> {
        let (settings, search) = (self.settings(), self.options.search);
        let has_store = settings.plan_store && settings.cache_dir.is_some();
        let policies = match search {
            Search::Auto | Search::Immediate => vec![search],
            _ => vec![search, Search::Immediate],
        };
        let steps = has_store.then(|| "plan store".to_owned()).into_iter();
        let steps = steps.chain(policies.iter().map(Search::to_string));
        steps.filter(|_| self.capabilities().layer_library.is_some()).collect()
    }
}

impl Context<'_> {
    /// Compiles an engine's own translation unit, or takes it from the caches.
    pub fn compile(&mut self, name: &str, source: &str) -> Result<Arc<dyn Kernel>> {
        Ok(self.foreign_kernel([name, source].map(String::from).into())?.1)
    }

    /// Whether a user's engine takes the problem's convolution, which nothing competes for then.
    pub(crate) fn is_left_to_engine(&mut self, problem: &Problem) -> Result<bool> {
        if self.caches.plans.peek(problem).is_some_and(|it| it.is_an_engines()) {
            return Ok(true);
        }
        let mut refusals = Vec::new();
        let Some(entry) = self.ask_engines(problem, &mut refusals)? else { return Ok(false) };
        let decision = Decision { entry, refusals: refusals.into(), fallback: None };
        self.caches.plans.entries.put(problem.clone(), decision);
        Ok(true)
    }

    /// The cache's entry for a problem, if a user's engine decides it.
    pub(super) fn ask_engines(
        &mut self,
        problem: &Problem,
        refusals: &mut Vec<String>,
    ) -> Result<Option<Entry>> {
        match problem {
            _ if self.device.settings().engines.is_empty() => Ok(None),
            Problem::Convolution(convolution, direction) => {
                self.offer(convolution, *direction, refusals)
            }
            // A fusion plan would take the convolution away from the engine.
            Problem::FusedConvolution(fused) => {
                let alone = Problem::Convolution(fused.convolution.clone(), Direction::Forward);
                let entry = match self.caches.plans.entries.get(&alone) {
                    Some(known) => {
                        let is_an_engines = |it: &&String| it.starts_with(AN_ENGINE);
                        refusals.extend(known.refusals.iter().filter(is_an_engines).cloned());
                        Some(known.entry.clone())
                    }
                    None => self.ask_engines(&alone, refusals)?,
                };
                let is_taken = |it: &Entry| it.planned().is_some_and(|it| it.is_an_engines());
                let Some(entry) = entry.filter(is_taken) else { return Ok(None) };
                self.caches
                    .plans
                    .entries
                    .put(alone, Decision { entry, refusals: refusals[..].into(), fallback: None });
                refusals
                    .push("no fusion plan is tried, since an engine takes the convolution".into());
                Ok(Some(Entry::Refused))
            }
            _ => Ok(None),
        }
    }

    fn offer(
        &mut self,
        convolution: &Convolution,
        direction: Direction,
        refusals: &mut Vec<String>,
    ) -> Result<Option<Entry>> {
        let settings = self.device.settings();
        let problem = Problem::Convolution(convolution.clone(), direction);
        for engine in &settings.engines {
            let who = format!("{AN_ENGINE} {:?}", engine.name());
            let failure = |error| Error::Call(format!("{who} failed to plan: {error}"));
            let refusal = match engine.plan(self, convolution, direction).map_err(failure)? {
                Support::Yes(plan) if plan.workspace_bytes() > settings.plans.workspace_limit => {
                    let reason = format!("{who} needs more workspace than the limit");
                    let counter = fallback_counter(&mut self.caches.stats, "convolution", &reason);
                    self.count_now(counter);
                    reason
                }
                Support::Yes(plan) => {
                    log::debug!("{who} accepts {problem}");
                    let planned =
                        Planned::new(problem, Route::Engine, format!("{who} accepts it"), plan);
                    return Ok(Some(Entry::Planned(Arc::new(planned))));
                }
                Support::No(reason) => format!("{who} declines: {reason}"),
            };
            log::info!("{problem}: {refusal}");
            refusals.push(refusal);
        }
        Ok(None)
    }
}
