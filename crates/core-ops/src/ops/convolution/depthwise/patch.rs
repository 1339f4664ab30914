//! The shape of a *patch*: the part of the target that a thread works on at a time.

use super::axis::Axis;
use super::knob;
use crate::kernel::Launch;
use crate::platform::{Convolution, Direction, Format};

const WIDEST_ACCESS: usize = 16;

pub(super) struct Patch {
    axes: [Axis; 2],
    places: [usize; 2],
    pub(super) lanes: usize,
    /// The columns that one access moves, in the source and in the target.
    runs: [usize; 2],
}

impl Patch {
    pub(super) fn new(problem: &Convolution, _direction: Direction, axes: [Axis; 2]) -> Self {
        let widest = WIDEST_ACCESS / problem.dtype.size();
        let mut places = [knob(0, 4), knob(1, 4)];
        for i in 0..2 { if axes[i].step > 2 { places[i] = 1 } }
        let _ = axes[0].slots(1);
        let (mut lanes, mut runs) = (1, [1, 1]);
        let x = axes[1];
        if problem.format == Format::ChannelsLast {
            if problem.weight[0] == problem.groups {
                lanes = alignment(problem.groups).min(knob(2, 2));
            }
        } else if x.dilation == 1 && x.step <= 2 {
            runs = [(x.source_len, places[1] * x.step / x.spread), (x.target_len, places[1])]
                .map(|(len, pitch)| alignment(len | pitch | widest));
        }
        Self { axes, places, lanes, runs }
    }

    /// How many there are in one channel of one sample.
    pub(super) fn count(&self) -> usize {
        self.patches().iter().product()
    }

    fn patches(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.axes[axis].patches(self.places[axis]))
    }

    /// Declares what `patch.hip` needs.
    pub(super) fn bind(&self, launch: &mut Launch) {
        let ([y, x], [source_run, target_run]) = (self.axes, self.runs);
        launch.constant("Y_PLACES", self.places[0]).constant("X_PLACES", self.places[1]);
        launch.constant("Y_LEAD", y.lead(1)).constant("X_LEAD", x.lead(source_run));
        launch.constant("SOURCE_RUN", source_run).constant("TARGET_RUN", target_run);
        launch.constant("LANES", self.lanes).constant("RESIDENT_BLOCKS", knob(3, 2));
        launch.sizes("patches", &self.patches()).sizes("phases", &self.axes.map(|it| it.phases()));
    }
}

/// The greatest power of two that divides `len`.
fn alignment(len: usize) -> usize {
    1 << len.trailing_zeros()
}
