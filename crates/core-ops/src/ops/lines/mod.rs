//! How reductions, scans and normalizations share out their work.
//!
//! A *line* is the elements that differ only along the chosen axes. A thread moves several
//! neighbours in memory at a *step*, one per lane. Where a line runs through memory like a row, the
//! lanes lie along it. Where it runs like a column, they lie across neighbouring lines. Threads are
//! arranged in the same way, so that both cases are coalesced. A block works on a *tile*: some
//! lines, or one *part* of them where too few lines would leave the device idle.

use smallvec::SmallVec;

use crate::base::layout::coalesce_all;
use crate::runtime::Launch;
use crate::{AxisRange, Context, Dims, Layout, Result, Tensor};

/// On `host`, the elements that the compiler's vector loops work through at a time.
const HOST_LANES: usize = 64;
/// On `host`, the steps that are worth another core.
const HOST_PART_STEPS: usize = 1024;
/// Threads that should read adjacent memory.
const NEIGHBOURS: usize = 32;
const FEW_NEIGHBOURS: usize = 4;
/// The blocks that keep one processor busy.
const BLOCKS_PER_PROCESSOR: usize = 4;
/// A line is cut only if that leaves each thread this many steps, and gives this many parts.
/// Otherwise the second launch costs more than it saves.
const LEAST_THREAD_STEPS: usize = 8;
const LEAST_PARTS: usize = 4;

/// What a kernel calls an operand and its two walks.
pub(super) struct Operand {
    pub(super) name: &'static str,
    pub(super) line_of: &'static str,
    pub(super) step_of: &'static str,
}

/// The [`Operand`] that `lines.hip` knows by this name.
macro_rules! operand {
    ($name:literal) => {
        $crate::ops::lines::Operand {
            name: $name,
            line_of: concat!($name, "_line_of"),
            step_of: concat!($name, "_step_of"),
        }
    };
}
pub(super) use operand;

type Layouts = SmallVec<[Layout; 4]>;

/// The lines of some operands of one shape, and who works on them.
pub(super) struct Lines {
    /// For each operand, where each thread's lines start, and the steps from there.
    starts: Layouts,
    steps: Layouts,
    lane_strides: SmallVec<[isize; 4]>,
    lanes: usize,
    lanes_along: bool,
    /// The extent of the axis that the lanes lie on.
    run: usize,
    /// Adjacent threads that take different lines.
    across: usize,
    /// Threads on one line.
    width: usize,
    tile_lines: usize,
    parts: usize,
    /// Whether the lanes of `x` are all filled, adjacent and aligned, and its steps on two axes at most.
    is_packed: bool,
}

/// The nesting of axes in which lines are numbered, and in which results are laid out.
pub(super) fn axis_order(cx: &Context, x: &Tensor) -> Dims {
    cx.inherited_order(x.rank(), [x].into_iter())
}

impl Lines {
    /// The lines of `x` along `axes`, and those of `others`. There is at least one.
    pub(super) fn new(cx: &Context, x: &Tensor, axes: &[usize], others: &[&Layout]) -> Self {
        let (along, kept): (Dims, Dims) =
            axis_order(cx, x).into_iter().partition(|axis| axes.contains(axis));
        let [mut starts, mut steps] = [kept, along].map(|axes| {
            let operands = [x.layout()].into_iter().chain(others.iter().copied());
            let mut layouts: Layouts = operands.map(|layout| layout.permute(&axes)).collect();
            coalesce_all(&mut layouts);
            layouts
        });
        let (kept_len, kept_stride) = innermost(&starts[0]);
        let (along_len, along_stride) = innermost(&steps[0]);
        let lanes_along = kept_len == 1
            || along_len == 0
            || (along_len > 1 && along_stride.unsigned_abs() <= kept_stride.unsigned_abs());

        let threads = cx.threads_per_block();
        let lanes = match x.dtype().size() {
            _ if threads == 1 => HOST_LANES,
            ..=2 => 8,
            _ => 4,
        };
        let (run, laned) =
            if lanes_along { (along_len, &mut steps) } else { (kept_len, &mut starts) };
        let chunks = AxisRange { first: 0, len: run.div_ceil(lanes), step: lanes as isize };
        let lane_strides = laned.iter().map(|layout| innermost(layout).1).collect();
        for layout in laned {
            *layout = layout.slice(layout.shape().len() - 1, chunks);
        }

        let neighbours = NEIGHBOURS.min(threads);
        // A few lines of a small tensor wait for one load after another, unless more threads share each.
        let is_small = starts[0].len() * steps[0].len() < busy_blocks(cx) * threads;
        let most_across = neighbours.min(if is_small { FEW_NEIGHBOURS } else { NEIGHBOURS });
        let across = if lanes_along { 1 } else { chunks.len.next_power_of_two().min(most_across) };
        let to_fill_device = (busy_blocks(cx) * threads).div_ceil(starts[0].len());
        let width = to_fill_device
            .max(neighbours / across)
            .min(steps[0].len().div_ceil(2))
            .next_power_of_two()
            .min(threads / across);
        let tile_lines = threads / width;
        Self {
            starts,
            steps,
            lane_strides,
            lanes,
            lanes_along,
            run,
            across,
            width,
            tile_lines,
            parts: 1,
            is_packed: false,
        }
    }

    /// Lets a kernel whose one operand is `x` keep several steps in flight, if its layout allows.
    pub(super) fn packed(mut self, x: &Tensor) -> Self {
        let is_even = |layout: &Layout| {
            let mut axes = layout.shape().iter().zip(layout.strides());
            axes.all(|(&len, &stride)| len == 1 || stride % self.lanes as isize == 0)
        };
        self.is_packed = self.lanes < HOST_LANES
            && x.is_aligned()
            && self.lane_strides[0] == 1
            && self.run > 0
            && self.run.is_multiple_of(self.lanes)
            && self.steps[0].shape().len() <= 2
            && is_even(&self.starts[0])
            && is_even(&self.steps[0]);
        self
    }

    /// Cuts long lines into parts, if there are too few of them to fill the device.
    pub(super) fn in_parts(mut self, cx: &Context) -> Self {
        let least_steps = match cx.threads_per_block() {
            1 => HOST_PART_STEPS,
            _ => LEAST_THREAD_STEPS * self.width,
        };
        let steps = self.steps[0].len();
        let most_parts = steps / least_steps;
        if most_parts >= LEAST_PARTS {
            self.parts = most_parts.min(busy_blocks(cx).div_ceil(self.tiles()));
            // Rounding the parts up may leave the last ones with nothing.
            self.parts = steps.div_ceil(self.part_steps());
        }
        self
    }

    /// The parts of each line.
    pub(super) fn parts(&self) -> usize {
        self.parts
    }

    /// Queues a kernel that includes `lines.hip`. `operands` names `x`, and then the others.
    pub(super) fn run(
        &self,
        cx: &mut Context,
        launch: &mut Launch,
        operands: &[Operand],
    ) -> Result<()> {
        for (i, operand) in operands.iter().enumerate() {
            launch.walk(operand.line_of, &self.starts[i]).walk(operand.step_of, &self.steps[i]);
            launch.indices(operand.name, "_lane_stride", [self.lane_strides[i]].into_iter());
        }
        launch
            .constant("LANES", self.lanes)
            .constant("PACKED", usize::from(self.is_packed) * if self.lanes_along { 1 } else { 2 })
            .size("lanes_along", self.lanes_along.into())
            .size("run", self.run)
            .size("chunks", self.run.div_ceil(self.lanes))
            .size("lines", self.starts[0].len())
            .size("steps", self.steps[0].len())
            .size("across", self.across)
            .size("width", self.width)
            .size("tile_lines", self.tile_lines)
            .size("parts", self.parts)
            .size("part_steps", self.part_steps())
            .size("tiles", self.tiles())
            .run_blocks(cx, self.tiles())
    }

    fn tiles(&self) -> usize {
        self.starts[0].len().div_ceil(self.tile_lines) * self.parts
    }

    fn part_steps(&self) -> usize {
        self.steps[0].len().div_ceil(self.parts).next_multiple_of(self.width)
    }
}

fn busy_blocks(cx: &Context) -> usize {
    cx.device.properties().processors * BLOCKS_PER_PROCESSOR
}

/// The extent and the stride of the last axis.
fn innermost(layout: &Layout) -> (usize, isize) {
    let last = layout.shape().len() - 1;
    (layout.shape()[last], layout.strides()[last])
}
