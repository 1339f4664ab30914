//! Who competes for a problem.

use crate::hal::Choice;
use crate::hal::{Candidate, Convolution, DevicePtr, NormMode, Problem, Scratch, Search, Support};
use crate::ops::matmul::OwnKernel;
use crate::ops::{convolution, copy};
use crate::runtime::plans::Entry;
use crate::{Context, DType, Result, Tensor, Winner};

/// A contender that may not have been built yet.
pub(super) enum Entrant {
    /// The vendor's first guess.
    Incumbent(Entry),
    /// Another of the vendor's algorithms.
    Candidate(Choice),
    /// A route that plans for itself whatever it needs.
    Route(Winner),
}

impl Context<'_> {
    /// The first guess, then our other routes, then the library's other candidates. Empty if the
    /// problem has only one route.
    pub(super) fn entrants(&mut self, problem: &Problem) -> Result<Vec<Entrant>> {
        if self.is_left_to_engine(problem)? {
            return Ok(Vec::new());
        }
        let is_pinned = self.device.settings().default_winner.is_some();
        let ours = (!is_pinned).then_some(Entrant::Route(Winner::Kernel));
        let entrants: Vec<_> = match problem {
            Problem::Convolution(conv, _) => return self.convolution_entrants(problem, conv),
            // The vendor's route for it is mostly a fusion plan, and takes the gradient's too.
            Problem::BatchNorm(_, NormMode::Training) => {
                [Entrant::Route(Winner::Vendor)].into_iter().chain(ours).collect()
            }
            _ => match self.entry(problem)? {
                Entry::Refused => Vec::new(),
                entry => {
                    let others = others(self.find(problem)?, &entry, is_pinned);
                    let vendors = Some(Entrant::Incumbent(entry));
                    let first = match problem {
                        Problem::Matmul(it)
                            if OwnKernel::first_guess(self.device, it).is_some() =>
                        {
                            [ours, vendors]
                        }
                        Problem::Matmul(_) => [vendors, None],
                        _ => [vendors, ours],
                    };
                    first.into_iter().flatten().chain(others).collect()
                }
            },
        };
        Ok(if entrants.len() > 1 { entrants } else { Vec::new() })
    }

    fn convolution_entrants(
        &mut self,
        problem: &Problem,
        conv: &Convolution,
    ) -> Result<Vec<Entrant>> {
        let (device, is_pinned) = (self.device, self.device.settings().default_winner.is_some());
        // MIOpen keeps a solver as it was first built, so one that is to be tuned must wait for that.
        let tunes_solvers = device.options.search == Search::Exhaustive;
        let early = tunes_solvers.then(|| self.find(problem)).transpose()?;
        let entry = self.entry(problem)?;
        let found = early.map_or_else(|| self.find(problem), Ok)?;

        let is_batched = entry.planned().is_some()
            && found.iter().find(|it| !it.is_naive).is_some_and(|it| !it.loops_over_samples);
        let is_refused = matches!(entry, Entry::Refused);
        let unfolds =
            is_refused || (!is_batched && convolution::unfolds_within_limit(device, conv));
        let others = others(found, &entry, is_pinned);
        let first = [
            (!is_pinned && convolution::is_depthwise(conv))
                .then_some(Entrant::Route(Winner::Kernel)),
            (!is_refused).then_some(Entrant::Incumbent(entry)),
            (!is_pinned && unfolds).then_some(Entrant::Route(Winner::Unfolded)),
        ];
        Ok(first.into_iter().flatten().chain(others).collect())
    }

    fn find(&mut self, problem: &Problem) -> Result<Vec<Candidate>> {
        let (options, library) = (&self.device.options, self.caches.plans.library.clone());
        let mut scratch = Loans { cx: self, tensors: Vec::new() };
        let found = library.search(problem, options, &mut scratch)?;
        Ok(match found {
            Support::Yes(candidates) => candidates,
            Support::No(reason) => {
                log::warn!("the library's own search is left out for {problem}: {reason}");
                Vec::new()
            }
        })
    }
}

/// The candidates besides the incumbent. A naive one competes only for a tool that tests the library.
fn others(found: Vec<Candidate>, incumbent: &Entry, is_pinned: bool) -> Vec<Entrant> {
    let own = incumbent.planned().and_then(|it| it.record.choice.as_ref()).map(Choice::algorithm);
    let choices =
        found.into_iter().filter(|it| is_pinned || !it.is_naive).filter_map(|it| it.choice);
    choices.filter(|it| Some(it.algorithm()) != own).map(Entrant::Candidate).collect()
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
