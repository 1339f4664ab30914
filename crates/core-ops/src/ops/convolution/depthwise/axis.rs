//! One spatial axis, in terms that serve all three directions.
//!
//! A filter slides over a *source* and has a position for each element of a *target*. Tap `t` of
//! position `p` meets the source's element `(p * step + t * dilation - padding) / spread`, if that
//! is whole. For the data gradient the source is the output's gradient, and the filter is flipped.

use crate::hal::{Convolution, Direction};

#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) taps: usize,
    pub(super) step: usize,
    pub(super) spread: usize,
    pub(super) dilation: usize,
    pub(super) padding: isize,
    pub(super) source_len: usize,
    pub(super) target_len: usize,
}

impl Axis {
    /// The vertical axis and the horizontal one.
    pub(super) fn both(problem: &Convolution, direction: Direction) -> [Self; 2] {
        [0, 1].map(|axis| {
            let [input, taps, output] =
                [&problem.input, &problem.weight, &problem.output].map(|shape| shape[axis + 2]);
            let (stride, padding) = (problem.stride[axis], problem.padding[axis] as isize);
            let dilation = if taps > 1 { problem.dilation[axis] } else { 1 };
            let (step, spread, padding, source_len, target_len) = match direction {
                Direction::BackwardData => {
                    (1, stride, ((taps - 1) * dilation) as isize - padding, output, input)
                }
                _ => (stride, 1, padding, input, output),
            };
            Self { taps, step, spread, dilation, padding, source_len, target_len }
        })
    }

    /// Whether the taps meet elements in one short pattern, which a patch can unroll.
    pub(super) fn is_regular(&self) -> bool {
        self.spread == 1 || (self.spread == 2 && self.dilation == 1)
    }

    /// How far a window starts before its first tap, so as to start on a whole `run` of elements.
    pub(super) fn lead(&self, run: usize) -> usize {
        (-self.padding).rem_euclid((run * self.spread) as isize) as usize
    }

    /// The length of the window that so many places reach.
    pub(super) fn slots(&self, places: usize) -> usize {
        ((places - 1) * self.step + self.taps).div_ceil(self.spread)
    }

    /// How many patches interleave, since their places are a dilation apart.
    pub(super) fn phases(&self) -> usize {
        self.dilation.min(self.target_len)
    }

    /// How many patches of so many places cover the target.
    pub(super) fn patches(&self, places: usize) -> usize {
        self.target_len.div_ceil(places * self.dilation) * self.phases()
    }
}
