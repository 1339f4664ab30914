//! The route that each problem has been given.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use super::{Detour, Planned, Watched};
use crate::hal::{Convolution, Direction, Problem};

/// Plans and refusals by problem. Device and settings, the rest of the key, are the owner's.
pub(crate) struct PlanCache {
    pub(crate) entries: LruCache<Problem, Decision, foldhash::fast::RandomState>,
    /// Convolutions that were only asked about, and whether they have a real solver.
    pub(crate) solvable: LruCache<(Convolution, Direction), bool, foldhash::fast::RandomState>,
    /// How often a known problem, or a type, has been given another route.
    pub(crate) revision: u64,
    pub(crate) library: Watched,
}

#[derive(Clone)]
pub(crate) struct Decision {
    pub(crate) entry: Entry,
    /// Who has passed the problem on, and why.
    pub(crate) refusals: Arc<[String]>,
    /// The position in [`Stats::fallbacks`](crate::Stats::fallbacks) of the counter of its runs.
    pub(crate) fallback: Option<usize>,
}

/// How a problem reaches the vendor's library, or a user's engine.
#[derive(Clone)]
pub(crate) enum Entry {
    Planned(Arc<Planned>),
    /// As other convolutions.
    Detour(Detour),
    /// Not at all: our own kernels run it.
    Refused,
}

impl PlanCache {
    pub(crate) fn new(library: Watched, capacity: NonZeroUsize) -> Self {
        Self { entries: crate::lru(capacity), solvable: crate::lru(capacity), revision: 0, library }
    }

    /// The plan that runs a problem now, if one is known.
    pub(crate) fn peek(&self, problem: &Problem) -> Option<&Arc<Planned>> {
        self.entries.peek(problem).and_then(|decision| decision.entry.planned())
    }

    /// Has the problem's next run decide again.
    pub(crate) fn forget(&mut self, problem: &Problem) {
        self.entries.pop(problem);
        self.revision += 1;
    }
}

impl Entry {
    pub(crate) fn planned(&self) -> Option<&Arc<Planned>> {
        if let Self::Planned(planned) = self { Some(planned) } else { None }
    }
}
