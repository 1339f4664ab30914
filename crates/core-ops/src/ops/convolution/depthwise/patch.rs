//! The shape of a *patch*: the part of the target that a thread works on at a time.
//!
//! A larger patch loads less of the source twice, and takes more registers. The sizes here were
//! timed on an H100.

use super::axis::Axis;
use crate::hal::{Convolution, Direction, Format};
use crate::runtime::Launch;

/// Bytes in one load or store.
const WIDEST_ACCESS: usize = 16;
/// With more taps, the arithmetic takes about as long as moving the bytes.
const FEW_TAPS: usize = 9;
/// The longest filter that a thread holds for two channels.
const MOST_PAIRED_TAPS: usize = 32;
/// Addresses and indices must fit beside these, or the kernel spills to scratch memory.
const MOST_REGISTERS: usize = 136;
/// Few enough for one more block on a processor.
const REGISTER_STEPS: [usize; 2] = [72, 144];
/// A loop over filters keeps addresses for each row and column of its window.
const LONGEST_LOOPED_SIDE: usize = 7;
/// Every product is unrolled, so this bounds the time to compile.
const MOST_PRODUCTS: usize = 800;

/// On a shorter plane, the rows that a strip works on beyond its ends cost more than marching saves.
const SHORTEST_MARCH: usize = 14;
/// Of a square filter. Strips take nearly all registers, and these are known to fit on every card.
const MARCHING_SIDES: [usize; 2] = [5, 7];
const MOST_STRIPS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Patch {
    axes: [Axis; 2],
    /// Rows and columns.
    places: [usize; 2],
    /// Adjacent channels that one access moves.
    pub(super) lanes: usize,
    element_size: usize,
    /// Whether it adds up several filters, in a loop.
    loops: bool,
    /// If it moves down a strip as `strip.hip` describes, the places in that.
    strip: Option<usize>,
    pub(super) format: Format,
    pub(super) direction: Direction,
}

impl Patch {
    /// Whether a problem can be computed in patches.
    pub(super) fn fits(problem: &Convolution, direction: Direction, axes: [Axis; 2]) -> bool {
        let longest = if loops(problem, direction) { LONGEST_LOOPED_SIDE } else { usize::MAX };
        axes.iter().all(|axis| axis.is_regular() && axis.taps <= longest)
    }

    /// The patches that suit a problem that [`fits`](Self::fits). There is at least one.
    pub(super) fn choices(
        problem: &Convolution,
        direction: Direction,
        axes: [Axis; 2],
        has_wide_indices: bool,
    ) -> Vec<Self> {
        let patch = Self::standing(problem, direction, axes);
        if !patch.gains_by_marching() {
            return vec![patch];
        }
        // These are about as fast, and which fills the device best depends on the shape.
        let shapes: &[_] = match (axes[0].step, axes[0].taps, direction) {
            // Eight columns leave no registers for wide indices.
            (1, 5, Direction::BackwardWeight) if !has_wide_indices => &[[4, 4], [2, 7], [2, 8]],
            (1, ..) => &[[4, 4], [2, 7]],
            _ => &[[2, 4]],
        };
        let in_strips = |&places: &[usize; 2]| {
            (1..=MOST_STRIPS).map(move |strips| {
                let strip = axes[0].target_len.div_ceil(strips).next_multiple_of(places[0]);
                Self { places, strip: Some(strip), ..patch }
            })
        };
        shapes.iter().flat_map(in_strips).collect()
    }

    fn standing(problem: &Convolution, direction: Direction, axes: [Axis; 2]) -> Self {
        let (element_size, format) = (problem.dtype.size(), problem.format);
        let (places, loops) = ([1, 1], loops(problem, direction));
        let mut patch =
            Self { axes, places, lanes: 1, element_size, loops, strip: None, format, direction };
        let has_pairs = format == Format::ChannelsLast
            && problem.weight[0] == problem.groups
            && problem.groups.is_multiple_of(2);
        if has_pairs && patch.taps() <= if element_size == 2 { MOST_PAIRED_TAPS } else { FEW_TAPS }
        {
            patch.lanes = 2;
        }
        patch.places = [patch.best_rows(), patch.best_columns()];
        for (axis, Axis { spread, .. }) in axes.into_iter().enumerate() {
            // A patch must hold each phase of a spread.
            while patch.is_too_large() && patch.places[axis] > spread {
                patch.places[axis] /= 2;
            }
        }
        patch
    }

    /// Whether addresses and repeated loads would take longer than moving the bytes.
    fn gains_by_marching(&self) -> bool {
        let [y, x] = self.axes;
        let is_plain =
            |it: Axis| [it.taps, it.step, it.dilation, it.spread] == [y.taps, y.step, 1, 1];
        self.format == Format::ChannelsLast
            && !self.loops
            && self.taps() > if self.element_size == 2 { FEW_TAPS } else { MOST_PAIRED_TAPS }
            && [y, x].into_iter().all(is_plain)
            && MARCHING_SIDES.contains(&y.taps)
            && y.step <= 2
            && y.target_len >= SHORTEST_MARCH
    }

    pub(super) fn marches(&self) -> bool {
        self.strip.is_some()
    }

    fn height(&self) -> usize {
        self.strip.unwrap_or(self.places[0])
    }

    /// A measure of one step's time. A row costs about one column more than it has.
    pub(super) fn work(&self) -> usize {
        self.axes[0].slots(self.height()).next_multiple_of(self.places[0]) * (self.places[1] + 1)
    }

    fn best_rows(&self) -> usize {
        match self.axes[0] {
            Axis { taps: 1, spread, .. } => spread,
            Axis { step: step @ (1 | 2), .. } => 4 / step,
            _ => 1,
        }
    }

    fn best_columns(&self) -> usize {
        let ([y, x], widest) = (self.axes, WIDEST_ACCESS / self.element_size);
        let is_heavy_sum = self.direction == Direction::BackwardWeight && !self.has_few_taps();
        let prefers_widest = x.spread > 1 || (is_heavy_sum && x.step == 1);
        match self.format {
            // Neighbouring windows hardly overlap.
            _ if x.step > 2 => 1,
            // With one row, only a long one keeps enough loads in flight.
            Format::ChannelsFirst if y.taps == 1 => 2 * widest / x.step,
            Format::ChannelsLast if y.taps == 1 => 16 / x.step,
            Format::ChannelsFirst if prefers_widest && x.target_len.is_multiple_of(widest) => {
                widest
            }
            Format::ChannelsFirst => 4,
            Format::ChannelsLast if self.has_few_taps() => 2 * x.spread,
            Format::ChannelsLast => 4 * x.spread / x.step,
        }
    }

    fn taps(&self) -> usize {
        self.axes[0].taps * self.axes[1].taps
    }

    pub(super) fn has_few_taps(&self) -> bool {
        self.taps() <= FEW_TAPS
    }

    fn elements(&self) -> usize {
        self.places[0] * self.places[1] * self.lanes
    }

    fn is_too_large(&self) -> bool {
        let products = self.elements() * self.taps() / (self.axes[0].spread * self.axes[1].spread);
        products > MOST_PRODUCTS || self.registers() > MOST_REGISTERS
    }

    /// The columns that one access moves, in the source and in the target: the greatest power of
    /// two that every row and every patch starts on.
    fn runs(&self) -> [usize; 2] {
        let (x, columns) = (self.axes[1], self.places[1]);
        if self.format == Format::ChannelsLast || x.dilation > 1 {
            return [1, 1];
        }
        let widest = WIDEST_ACCESS / self.element_size;
        [(x.source_len, columns * x.step / x.spread), (x.target_len, columns)]
            .map(|(len, pitch)| 1 << (len | pitch | widest).trailing_zeros())
    }

    /// An estimate for the taps, the window, and the half of the patch that is open at a time.
    fn registers(&self) -> usize {
        let window = self.axes[0].slots(self.places[0]) * self.axes[1].slots(self.places[1]);
        let per_word = if self.lanes * self.runs()[0] > 1 { 4 / self.element_size } else { 1 };
        self.taps() * self.lanes + window * self.lanes / per_word + self.elements() / 2
    }

    /// How many blocks a processor has the registers for.
    pub(super) fn resident_blocks(&self) -> usize {
        if self.marches() {
            return 1;
        }
        let loaded = if self.direction == Direction::BackwardWeight { self.elements() } else { 0 };
        let more = REGISTER_STEPS.iter().filter(|&&step| self.registers() + loaded <= step).count();
        // These need further registers for their addresses.
        let is_intricate = self.loops || self.axes.iter().any(|axis| axis.dilation > 1);
        1 + more.saturating_sub(is_intricate.into())
    }

    /// How many there are down and across one channel of one sample.
    pub(super) fn counts(&self) -> [usize; 2] {
        [self.axes[0].patches(self.height()), self.axes[1].patches(self.places[1])]
    }

    /// Declares what `patch.hip` needs.
    pub(super) fn bind(&self, launch: &mut Launch) {
        let ([y, x], [source_run, target_run]) = (self.axes, self.runs());
        launch.constant("Y_PLACES", self.places[0]).constant("X_PLACES", self.places[1]);
        launch.constant("Y_LEAD", y.lead(1)).constant("X_LEAD", x.lead(source_run));
        launch.constant("SOURCE_RUN", source_run).constant("TARGET_RUN", target_run);
        launch.constant("LANES", self.lanes).constant("FITTING_BLOCKS", self.resident_blocks());
        launch.sizes("patches", &self.counts()).sizes("phases", &[y.phases(), x.phases()]);
        launch.constant("MARCHES", self.marches());
        if let Some(strip) = self.strip {
            launch.size("strip", strip);
        }
        // No kernel reads it. It asks for wide indices if a window reaches that far.
        let reach =
            |axis: usize| self.axes[axis].slots(self.places[axis]) * self.axes[axis].dilation;
        launch.size("reach", reach(0).max(reach(1)));
    }
}

/// With a channel multiplier, a channel's gradient comes through several filters.
fn loops(problem: &Convolution, direction: Direction) -> bool {
    direction == Direction::BackwardData && problem.weight[0] > problem.groups
}
