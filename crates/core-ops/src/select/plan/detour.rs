//! Ways around a convolution for which the vendor has no real solver within the workspace limit.

use crate::runtime::plans::{Detour, Split};

use crate::hal::{Candidate, Convolution, Direction, Problem, Support};
use crate::ops::convolution::unfolds_within_limit;
use crate::{Context, Device, Result};

/// More pieces than this take longer to launch than the naive solver takes to run.
const MOST_PIECES: usize = 256;

impl Split {
    /// Every even split, the fewest pieces first. Among equals the batch comes first, and then the
    /// longest axis, whose pieces overlap least.
    fn all(conv: &Convolution) -> impl Iterator<Item = Self> {
        let mut axes: Vec<_> = (2..conv.output.len()).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(conv.output[axis]));
        axes.insert(0, 0);
        (1..=MOST_PIECES.ilog2()).flat_map(move |power| {
            let is_long_enough = move |&axis: &usize| conv.output[axis] > 1 << (power - 1);
            let split =
                move |axis| Self { axis, extent: usize::div_ceil(conv.output[axis], 1 << power) };
            axes.clone().into_iter().filter(is_long_enough).map(split)
        })
    }
}

impl Context<'_> {
    /// In order: a split for a real solver, the other layout, and a split for unfolding.
    pub(super) fn detour(
        &mut self,
        conv: &Convolution,
        direction: Direction,
        candidates: &[Candidate],
    ) -> Result<Option<Detour>> {
        let device = self.device;
        let unfolds = unfolds_within_limit(device, conv);
        // Otherwise a real solver was wrong or did not build, and these detours could lead back to it.
        if !has_fitting(candidates, device) {
            if let Some(split) = self.split_for_solver(conv, direction, candidates)? {
                return Ok(Some(Detour::Split(split)));
            }
            let other = Convolution { format: conv.format.other(), ..conv.clone() };
            let listed = self.listed(other.clone(), direction)?;
            if has_fitting(&listed, device)
                || self.split_for_solver(&other, direction, &listed)?.is_some()
            {
                return Ok(Some(Detour::OtherLayout));
            }
        }
        let split = Split::all(conv).find(|it| unfolds_within_limit(device, &it.piece(conv)));
        Ok(split.filter(|_| !unfolds).map(Detour::Split))
    }

    fn split_for_solver(
        &mut self,
        conv: &Convolution,
        direction: Direction,
        candidates: &[Candidate],
    ) -> Result<Option<Split>> {
        // Size can also hide a solver: MIOpen lists none whose columns or grid would be far too large.
        let has_only_naive = !candidates.is_empty() && candidates.iter().all(|it| it.is_naive);
        if has_only_naive && unfolds_within_limit(self.device, conv) {
            return Ok(None);
        }
        for split in Split::all(conv) {
            if has_fitting(&self.listed(split.piece(conv), direction)?, self.device) {
                return Ok(Some(split));
            }
        }
        Ok(None)
    }

    /// Whether the library has a real solver for the convolution as it stands.
    pub(crate) fn has_real_solver(
        &mut self,
        conv: Convolution,
        direction: Direction,
    ) -> Result<bool> {
        let key = (conv, direction);
        if let Some(&known) = self.caches.plans.solvable.get(&key) {
            return Ok(known);
        }
        let listed = self.uncaptured(|cx| cx.listed(key.0.clone(), direction))?;
        let has_one = has_fitting(&listed, self.device);
        self.caches.plans.solvable.put(key, has_one);
        Ok(has_one)
    }

    /// Empty if the library refuses the convolution.
    fn listed(&mut self, conv: Convolution, direction: Direction) -> Result<Vec<Candidate>> {
        Ok(match self.candidates(&Problem::Convolution(conv, direction))? {
            Support::Yes(candidates) => candidates,
            Support::No(_) => Vec::new(),
        })
    }
}

/// Whether a real solver is among them, within the workspace limit.
fn has_fitting(candidates: &[Candidate], device: &Device) -> bool {
    candidates.iter().any(|it| !it.is_naive && it.fits(&device.options))
}
