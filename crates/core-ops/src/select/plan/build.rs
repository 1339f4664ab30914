//! A problem's first guess: the stored plan, or the library's best that builds and passes its check.

use std::sync::Arc;

use crate::explain::Route;
use crate::hal::Choice;
use crate::hal::{Candidate, Plan, Problem, Search, Support};
use crate::ops::convolution;
use crate::runtime::plans::{Entry, Planned, fallback_counter, kind};
use crate::select::verify;
use crate::store::{Record, Verdict, check_of};
use crate::{Context, Error, Result, Winner};

const DISAGREED: &str = "the plan disagreed with an independent result, and was dropped";

impl Planned {
    /// A plan of the vendor's.
    pub(crate) fn of(problem: Problem, plan: Box<dyn Plan>) -> Self {
        let route = if problem.is_fused() { Route::FusionPlan } else { Route::Vendor };
        Self::new(problem, route, String::new(), plan)
    }
}

impl Context<'_> {
    pub(super) fn first_guess(&mut self, problem: &Problem) -> Result<Support<Entry>> {
        if let Some(planned) = self.restore(problem)? {
            return Ok(Support::Yes(Entry::Planned(planned)));
        }
        let candidates = match self.candidates(problem)? {
            Support::Yes(candidates) => candidates,
            Support::No(reason) => return Ok(Support::No(reason)),
        };
        let is_pinned = self.tests_library();
        let (real, naive): (Vec<_>, Vec<_>) =
            candidates.iter().partition(|it| is_pinned || !it.is_naive);
        let mut reasons = Vec::new();
        if let Some(planned) = self.first_sound(problem, &real, &mut reasons)? {
            return Ok(Support::Yes(Entry::Planned(planned)));
        }
        let Problem::Convolution(conv, direction) = problem else {
            return Ok(Support::No(reasons.join("; ")));
        };
        if !is_pinned && let Some(detour) = self.detour(conv, *direction, &candidates)? {
            return Ok(Support::Yes(Entry::Detour(detour)));
        }
        if !convolution::unfolds_within_limit(self.device, conv)
            && let Some(planned) = self.first_sound(problem, &naive, &mut reasons)?
        {
            return Ok(Support::Yes(Entry::Planned(planned)));
        }
        let reasons = reasons.iter().map(|reason| format!("; {reason}")).collect::<String>();
        Ok(Support::No(format!("the vendor has no usable solver, so it is unfolded{reasons}")))
    }

    pub(super) fn candidates(&mut self, problem: &Problem) -> Result<Support<Vec<Candidate>>> {
        self.caches.plans.library.candidates(problem, &self.device.options)
    }

    fn restore(&mut self, problem: &Problem) -> Result<Option<Arc<Planned>>> {
        let (stored, is_inherited) = self.device.store.lock().get(problem);
        let Some(choice) = &stored.choice else { return Ok(None) };
        let origin = if is_inherited { "from the plan store" } else { "chosen in this process" };
        let built = self.build(problem, Some(choice))?;
        match self.vetted(built, stored.verdict, origin)? {
            Support::Yes(mut planned) => {
                log::debug!("restored {problem}");
                planned.record.winner = stored.winner;
                self.caches.stats.plan_store_hits += u64::from(is_inherited);
                if planned.record != stored {
                    self.device.store.lock().put(planned.record.clone());
                }
                Ok(Some(Arc::new(planned)))
            }
            Support::No(reason) => {
                log::info!("searching again for {problem}, instead of using {choice}: {reason}");
                self.device.store.lock().forget(problem);
                self.device.tuner.lock().forget(problem);
                self.winner(problem)?;
                Ok(self.caches.plans.peek(problem).cloned())
            }
        }
    }

    fn first_sound(
        &mut self,
        problem: &Problem,
        candidates: &[&Candidate],
        reasons: &mut Vec<String>,
    ) -> Result<Option<Arc<Planned>>> {
        for candidate in candidates {
            let built = self.build(problem, candidate.choice.as_ref())?;
            match self.vetted(built, None, "chosen in this process")? {
                Support::Yes(planned) => {
                    log::debug!("planned {problem}");
                    // Under a timed policy, a stored choice says that it has been timed.
                    let is_timed =
                        matches!(self.device.options.search, Search::Find | Search::Exhaustive);
                    if candidate.is_worth_storing && !is_timed {
                        let store = &mut *self.device.store.lock();
                        let winner = store.get(problem).0.winner;
                        store.put(Record { winner, ..planned.record.clone() });
                    }
                    return Ok(Some(Arc::new(planned)));
                }
                Support::No(reason) => {
                    log::info!("passing over a candidate for {problem}: {reason}");
                    reasons.extend((!reasons.contains(&reason)).then_some(reason));
                }
            }
        }
        Ok(None)
    }

    /// A plan that nothing has checked yet.
    pub(crate) fn build(
        &mut self,
        problem: &Problem,
        choice: Option<&Choice>,
    ) -> Result<Support<Planned>> {
        let (device, text) = (self.device, problem.to_string());
        let (verdict, is_inherited) = device.store.lock().verdict(&check_of(problem, choice));
        if self.is_checked(problem) && verdict == Some(Verdict::Disagrees) {
            self.caches.stats.plan_store_hits += u64::from(is_inherited && choice.is_none());
            self.note_drop(problem, choice);
            return Ok(Support::No(DISAGREED.to_owned()));
        }
        let library = &self.caches.plans.library;
        let source = choice.zip(library.builder_source());
        let code = source.and_then(|(choice, it)| device.store.lock().code(&text, choice, it));
        let plan = match library.build(problem, &device.options, choice, code.as_deref())? {
            Support::Yes(plan) => plan,
            Support::No(reason) => return Ok(Support::No(reason)),
        };
        if let Some((choice, builder)) = source
            && let Some(code) = plan.new_code()
        {
            device.store.lock().put_code(&text, choice, builder, &code);
        }
        Ok(Support::Yes(Planned::of(problem.clone(), plan)))
    }

    /// The plan, unless it fails its check. `known` is the verdict on this very plan.
    pub(crate) fn vetted(
        &mut self,
        built: Support<Planned>,
        known: Option<Verdict>,
        origin: &str,
    ) -> Result<Support<Planned>> {
        let Support::Yes(mut planned) = built else { return Ok(built) };
        let (problem, choice) = (planned.problem.clone(), planned.record.choice.clone());
        let is_checked = self.is_checked(&problem)
            && !planned.traits.is_trusted
            && !convolution::runs_in_pieces(&planned);
        let subject = check_of(&problem, choice.as_ref());
        let (mut verdict, is_inherited) = match (is_checked, known) {
            (false, _) => (None, false),
            (true, Some(known)) => (Some(known), false),
            (true, None) => self.device.store.lock().verdict(&subject),
        };
        self.caches.stats.plan_store_hits += u64::from(is_inherited && choice.is_none());

        let needs_check = is_checked && verdict.is_none();
        let outcome = match (
            needs_check,
            planned.traits.needs_trial || (self.tests_library() && choice.is_some()),
        ) {
            (true, _) => self.on_scratch(|cx| verify::check(cx, &planned)),
            (false, true) => self.on_scratch(|cx| verify::try_out(cx, &planned)),
            (false, false) => Ok(Support::Yes(None)),
        };
        match outcome {
            Ok(Support::Yes(None)) => {}
            Ok(Support::Yes(found)) => {
                let stats = &mut self.caches.stats;
                *(if problem.is_fused() {
                    &mut stats.fusion_checks
                } else {
                    &mut stats.plan_checks
                }) += 1;
                verdict = found;
                self.device.store.lock().put(Record {
                    problem: subject,
                    verdict,
                    ..Record::default()
                });
            }
            Ok(Support::No(reason)) => return Ok(Support::No(reason)),
            // A check holds several tensors at once, so the work itself may still fit. Any other
            // route of a plain plan needs yet more memory.
            Err(Error::OutOfMemory { .. }) if problem.is_fused() => {
                return Ok(Support::No("there was no memory to check the plan".to_owned()));
            }
            Err(Error::OutOfMemory { .. }) => planned.is_unchecked = needs_check,
            Err(error) => return Err(error),
        }
        if verdict == Some(Verdict::Disagrees) {
            self.note_drop(&problem, choice.as_ref());
            return Ok(Support::No(DISAGREED.to_owned()));
        }
        planned.record.verdict = verdict;
        let facts = [
            Some("the vendor's library accepts it".to_owned()),
            choice.map(|choice| format!("{choice}, {origin}")),
            verdict.map(|verdict| format!("it {verdict}")),
            planned.drawback().map(String::from),
        ];
        planned.reason = facts.into_iter().flatten().collect::<Vec<_>>().join("; ");
        Ok(Support::Yes(planned))
    }

    /// Holds a trial that reads no live data. It does not wait for launches whose kernels are still
    /// being compiled, unless there is no memory to spare for that.
    fn on_scratch<T>(&mut self, trial: impl Fn(&mut Context) -> Result<T>) -> Result<T> {
        if self.overtakes_launches() {
            let outrider = self.outrider()?;
            let outcome = self.device.runtime.submissions.overtake(|| {
                let cx = &mut outrider.context(Arc::default());
                let outcome = cx.as_trial(&trial);
                self.caches.stats.add_trials(&cx.caches.stats.take_trials());
                outrider.allocator().release_cache().and(outcome)
            });
            if !matches!(outcome, Err(Error::OutOfMemory { .. })) {
                return outcome;
            }
        }
        self.as_trial(trial)
    }

    fn is_checked(&self, problem: &Problem) -> bool {
        match problem.is_fused() {
            true => self.device.settings().verify_fusion,
            false => !self.tests_library(),
        }
    }

    /// Whether the device belongs to a tool that tests the library. That takes whatever the library
    /// offers first, and judges the results itself.
    fn tests_library(&self) -> bool {
        self.device.settings().default_winner == Some(Winner::Vendor)
    }

    /// Where the library has no other candidate, the refusal is counted and warned of instead.
    fn note_drop(&mut self, problem: &Problem, choice: Option<&Choice>) {
        if let Some(choice) = choice {
            let stats = &mut self.caches.stats;
            let op = kind(stats, problem).0;
            let reason =
                format!("the next candidate runs after {}: {DISAGREED}", choice.algorithm());
            let counter = fallback_counter(stats, op, &reason);
            self.count_now(counter);
        }
    }
}
