//! Ways around a convolution for which the vendor has no real solver within the workspace limit.

use std::fmt;

use crate::ops::convolution::unfolds_within_limit;
use crate::platform::{Candidate, Convolution, Direction, Problem, Support};
use crate::{Context, Device, Result};

/// More pieces than this take longer to launch than the naive solver takes to run.
const MOST_PIECES: usize = 256;

#[derive(Clone, Copy)]
pub(crate) enum Detour {
    Split(Split),
    OtherLayout,
}

/// Pieces of the output, along the batch or a spatial axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Split {
    pub(crate) axis: usize,
    /// Of each piece but the last.
    pub(crate) extent: usize,
}

impl Split {
    /// The convolution that gives `extent` of the output's axis. Its input has the padding in it.
    pub(crate) fn piece(self, whole: &Convolution) -> Convolution {
        let (Self { axis, extent }, mut piece) = (self, whole.clone());
        piece.output[axis] = extent;
        piece.input[axis] = match axis.checked_sub(2) {
            None => extent,
            Some(spatial) => {
                piece.padding[spatial] = 0;
                let window = whole.dilation[spatial] * (whole.weight[axis] - 1) + 1;
                (extent - 1) * whole.stride[spatial] + window
            }
        };
        piece
    }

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

impl Detour {
    /// Why each of its runs counts as a fallback. A split runs at the pace of its pieces.
    pub(super) fn drawback(self) -> Option<&'static str> {
        matches!(self, Self::OtherLayout).then_some(
            "the vendor has no real solver in this layout, so the operands are transposed",
        )
    }
}

impl fmt::Display for Detour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Split(Split { axis, extent }) => {
                write!(f, "it fits the workspace limit in pieces of {extent} along axis {axis}")
            }
            Self::OtherLayout => f.write_str("only the other layout has a real solver"),
        }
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
