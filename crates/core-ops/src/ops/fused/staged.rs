//! Programs that fold along *lines*, or that compute something once for each line.
//!
//! A line is the elements that differ only along the folded axes. If it is short it stays in
//! registers for all its sweeps. A program of one sweep may cut its lines into *parts*, whose partial
//! folds a second launch finishes.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::Job;
use crate::base::layout::coalesce_all;
use crate::codegen::{Source, source};
use crate::ops::elementwise::vector_lanes;
use crate::runtime::Launch;
use crate::{Context, Dims, Layout, Number, Program, Result, Tensor, Tensors};

const STAGED: Source = source!("staged", "../elementwise/functions.hip");

/// The longest line that a block holds in registers, in a half type.
pub const LONGEST_HELD_LINE: usize = 8192;
/// The most steps that a thread holds, or has in flight.
const MOST_DEPTH: usize = 4;
/// A longer program is bound by its arithmetic, and slow to compile in several copies.
const MOST_UNROLLED_FUNCTIONS: usize = 16;
/// The values that a thread may keep for its lines, over all its lanes.
const LINE_REGISTERS: usize = 64;
/// Threads side by side on different lines: enough for whole cache lines.
const MOST_ACROSS: usize = 16;
const LEAST_ACROSS: usize = 2;
/// Threads that read fewer adjacent elements than this waste most of each cache line.
const SHORTEST_RUN: usize = 128;
/// A shorter line does not repay what a thread computes for it.
const SHORTEST_LINE: usize = 64;
/// Nor does a smaller tensor repay a kernel of its own.
const LEAST_HOISTED: usize = 1 << 14;
const BLOCKS_PER_PROCESSOR: usize = 4;
/// With lines side by side, a processor has the registers for no more.
const RESIDENT_BLOCKS: usize = 2;
/// The steps that a thread should take, where a line has that many and is not held.
const THREAD_STEPS: usize = 16;
/// With fewer parts, the second launch costs more than it saves.
const LEAST_PARTS: usize = 4;

/// Runs a program that has folds.
pub(super) fn run(cx: &mut Context, program: &Program, job: &Job) -> Result<()> {
    let Job { space, inputs, scalars, outputs } = job;
    let is_whole = |tensor: &Tensor| tensor.shape() == space.as_slice();
    let takes_one_sweep = program.takes_one_sweep(|output| is_whole(&outputs[output]));
    let common = program.fold_axes().fold(u64::MAX, |all, axes| all & axes);
    let mut axes = Axes::new(space, inputs.iter().chain(outputs), common);
    if takes_one_sweep {
        axes.keep_short_run(space);
    }
    let mut tiling = Tiling::new(cx, program, (space, &axes), inputs, outputs);
    if takes_one_sweep {
        tiling.cut_lines(cx, LEAST_PARTS);
    }
    if tiling.parts == 1 && program.fold_axes().all(|it| it == axes.folded) {
        return tiling.run(cx, program, (inputs, scalars), outputs, &[]);
    }

    let kept = (0..space.len()).map(|axis| if axes.is_folded(axis) { 1 } else { space[axis] });
    let shape: Dims = [tiling.parts].into_iter().chain(kept).collect();
    let order: Dims = [0].into_iter().chain(axes.order.iter().map(|axis| axis + 1)).collect();
    let partial = |dtype| cx.device.allocate(Layout::ordered(&shape, &order), dtype);
    let partials = program.fold_dtypes().map(partial).collect::<Result<Tensors>>()?;
    let rest: Dims = (1..shape.len()).collect();
    let whole = outputs.iter().filter(|it| is_whole(it)).cloned();
    let mut part_strides: SmallVec<[isize; 8]> = whole.clone().map(|_| 0).collect();
    part_strides.extend(partials.iter().map(|it| it.layout().strides()[0]));
    let written: Tensors =
        whole.chain(partials.iter().map(|it| it.view(|it| it.permute(&rest)))).collect();

    let (first, finishes) = program.in_two_levels();
    let tiling =
        Tiling { parts: tiling.parts, ..Tiling::new(cx, &first, (space, &axes), inputs, &written) };
    tiling.run(cx, &first, (inputs, scalars), &written, &part_strides)?;
    for finish in finishes {
        let inputs: Tensors = finish.partials.iter().map(|&it| partials[it].clone()).collect();
        let scalars: SmallVec<[Number; 8]> = finish.scalars.iter().map(|&it| scalars[it]).collect();
        let outputs: Tensors = finish.outputs.iter().map(|&it| outputs[it].clone()).collect();
        let folded = finish.program.fold_axes().next().expect("it finishes a fold");
        let axes = Axes { order: order.clone(), folded };
        Tiling::new(cx, &finish.program, (&shape, &axes), &inputs, &outputs).run(
            cx,
            &finish.program,
            (&inputs, &scalars),
            &outputs,
            &[],
        )?;
    }
    Ok(())
}

/// The axes of a space, from the outermost in memory to the innermost, and those of its lines.
struct Axes {
    order: Dims,
    folded: u64,
}

impl Axes {
    /// In the order of the first of the largest tensors.
    fn new<'t>(space: &[usize], tensors: impl Iterator<Item = &'t Tensor>, folded: u64) -> Self {
        let layouts = tensors.map(|it| it.layout().expand(space).without_repeats());
        let largest = layouts.min_by_key(|it| Reverse(it.len())).expect("there is an output");
        let mut order: Dims = (0..space.len()).collect();
        if largest.shape() == space {
            order.sort_by_key(|&axis| Reverse(largest.strides()[axis].unsigned_abs()));
        }
        order.sort_by_key(|&axis| space[axis] > 1);
        Self { order, folded }
    }

    fn is_folded(&self, axis: usize) -> bool {
        self.folded >> axis & 1 == 1
    }

    fn len(&self, space: &[usize]) -> usize {
        (0..space.len()).filter(|&axis| self.is_folded(axis)).map(|axis| space[axis]).product()
    }

    /// Takes the innermost axes out of a line that only touches memory in short runs, as a group of
    /// channels does when channels are last.
    fn keep_short_run(&mut self, space: &[usize]) {
        let run = self.order.iter().rev().take_while(|&&axis| self.is_folded(axis));
        let (mask, len) =
            run.fold((0, 1), |(mask, len), &axis| (mask | 1 << axis, len * space[axis]));
        if len < SHORTEST_RUN && self.len(space) / len >= SHORTEST_LINE {
            self.folded &= !mask;
        }
    }
}

type Layouts = SmallVec<[Layout; 8]>;

/// How blocks, threads and lanes share out the lines.
pub(in crate::ops) struct Tiling {
    /// For each input and then each output: where its lines start, and the steps from there. Both
    /// count single elements.
    starts: Layouts,
    steps: Layouts,
    is_along: bool,
    lanes: usize,
    depth: usize,
    is_held: bool,
    across: usize,
    width: usize,
    threads: usize,
    parts: usize,
}

impl Tiling {
    /// The tiling for a program without folds, if it has functions that a long line shares.
    pub(in crate::ops) fn to_hoist(
        cx: &Context,
        program: &Program,
        space: &[usize],
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Option<Self> {
        let is_repeated = |it: &Tensor| it.shape() != space && it.len() > 1;
        if outputs[0].len() < LEAST_HOISTED
            || !inputs.iter().any(is_repeated)
            || space.len() >= u64::BITS as usize
        {
            return None;
        }
        let repeats = |input: &Tensor| {
            let layout = input.layout().expand(space);
            layout.strides().iter().rev().fold(0, |all, &it| all << 1 | u64::from(it == 0))
        };
        let common_repeats = |is_shared: &dyn Fn(&Tensor) -> bool| {
            let hoistable = program.hoistable_inputs(mask(inputs.iter().map(is_shared)));
            let shared = inputs
                .iter()
                .enumerate()
                .filter(|&(at, it)| hoistable >> at & 1 == 1 && it.len() > 1);
            shared.map(|it| repeats(it.1)).reduce(|all, it| all & it)
        };
        let mut folded = common_repeats(&|it| it.shape() != space)?;
        // A row meets a column, as a label meets the positions of the classes.
        if (0..space.len()).all(|axis| space[axis] == 1 || folded >> axis & 1 == 0) {
            folded = common_repeats(&|it| it.shape().last() == Some(&1))?;
        }
        let mut axes = Axes::new(space, outputs.iter(), folded);
        axes.keep_short_run(space);
        (axes.len(space) >= SHORTEST_LINE).then(|| {
            let mut tiling = Self::new(cx, program, (space, &axes), inputs, outputs);
            tiling.cut_lines(cx, 1);
            tiling
        })
    }

    fn new(
        cx: &Context,
        program: &Program,
        (space, axes): (&[usize], &Axes),
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Self {
        let operands = || inputs.iter().chain(outputs);
        let (along, kept): (Dims, Dims) =
            axes.order.iter().copied().partition(|&axis| axes.is_folded(axis));
        let [starts, steps] = [kept, along].map(|group| {
            let shape: Dims = group.iter().map(|&axis| space[axis]).collect();
            let mut layouts: Layouts =
                operands().map(|it| it.layout().expand_in_order([space, &shape], &group)).collect();
            coalesce_all(&mut layouts);
            layouts
        });
        let is_along = axes.order.last().is_some_and(|&axis| axes.is_folded(axis));
        let run = innermost(if is_along { &steps[0] } else { &starts[0] }).0;
        let per_line = steps[..inputs.len()].iter().filter(|it| is_per_line(it)).count()
            + program.fold_axes().count();
        let threads = cx.threads_per_block();
        // Lines side by side that cannot fill the device wait for each step, so they take as few as they can.
        let is_sparse = !is_along
            && threads > 1
            && starts[0].len() * steps[0].len()
                <= cx.device.properties().processors * threads * MOST_DEPTH;
        let whole = operands().filter(|it| it.shape() == space);
        let most_lanes = if is_sparse { 1 } else { vector_lanes(whole) };
        let fits = |&lanes: &usize| {
            lanes <= most_lanes
                && run.is_multiple_of(lanes)
                && (is_along || lanes * per_line <= LINE_REGISTERS)
        };
        let lanes = [8, 4, 2].into_iter().find(fits).unwrap_or(1);

        let most_across = match () {
            () if is_along => 1,
            () if is_sparse => (threads * MOST_DEPTH / steps[0].len().next_power_of_two())
                .clamp(LEAST_ACROSS, MOST_ACROSS),
            () => MOST_ACROSS,
        };
        let across = (run / lanes).next_power_of_two().min(most_across).min(threads);
        let mut tiling = Self {
            starts,
            steps,
            is_along,
            lanes,
            depth: 1,
            is_held: false,
            across,
            width: 1,
            threads,
            parts: 1,
        };
        let (steps, widest) = (tiling.step_count(), threads / across);
        let depth =
            if program.functions() > MOST_UNROLLED_FUNCTIONS { MOST_DEPTH / 2 } else { MOST_DEPTH };
        let to_fill_device = (busy_blocks(cx) * threads).div_ceil(tiling.line_count());
        tiling.is_held = steps <= widest * MOST_DEPTH;
        // Neighbours on a line read adjacent memory, so there should be a wave of them.
        let thread_steps = if tiling.is_held || is_along { depth } else { THREAD_STEPS };
        tiling.width = steps
            .div_ceil(thread_steps)
            .max(to_fill_device.min(steps))
            .next_power_of_two()
            .min(widest);
        tiling.depth = match () {
            () if tiling.is_held => steps.div_ceil(tiling.width),
            () if threads == 1 => 1,
            () => depth,
        };
        tiling
    }

    /// Cuts long lines into parts, if there are too few of them to fill the device.
    fn cut_lines(&mut self, cx: &Context, least_parts: usize) {
        let thread_steps = if self.threads == 1 { 1024 } else { THREAD_STEPS / 2 };
        let most_parts = self.step_count() / (thread_steps * self.width);
        let parts = most_parts.min(match self.has_resident_parts() {
            true => (cx.device.properties().processors * RESIDENT_BLOCKS / self.tiles()).max(1),
            false => busy_blocks(cx).div_ceil(self.tiles()),
        });
        if most_parts >= least_parts {
            self.parts = parts;
        }
    }

    /// Whether all parts run at once, and so can move through memory together.
    fn has_resident_parts(&self) -> bool {
        !self.is_along && self.threads > 1
    }

    fn line_count(&self) -> usize {
        self.starts[0].len() / if self.is_along { 1 } else { self.lanes }
    }

    fn step_count(&self) -> usize {
        self.steps[0].len() / if self.is_along { self.lanes } else { 1 }
    }

    fn tiles(&self) -> usize {
        self.line_count().div_ceil(self.threads / self.width)
    }

    /// `part_strides` are the distances between the parts of the first outputs.
    pub(in crate::ops) fn run(
        &self,
        cx: &mut Context,
        program: &Program,
        (inputs, scalars): (&[Tensor], &[Number]),
        outputs: &[Tensor],
        part_strides: &[isize],
    ) -> Result<()> {
        let laned = if self.is_along { &self.steps } else { &self.starts };
        let [kept_lanes, line_lanes] =
            if self.is_along { [1, self.lanes] } else { [self.lanes, 1] };
        let is_packed = |at: usize, tensor: &Tensor| {
            let alignment = (self.lanes * tensor.dtype().size()).min(16);
            let mut strides =
                strides(&self.starts[at], kept_lanes).chain(strides(&self.steps[at], line_lanes));
            innermost(&laned[at]).1 == 1
                && tensor.address().is_multiple_of(alignment as u64)
                && strides.all(|stride| stride % self.lanes as isize == 0)
        };
        let packed = |first: usize, tensors: &[Tensor]| {
            mask(tensors.iter().enumerate().map(|(at, it)| is_packed(first + at, it))) as usize
        };
        let (read, written) = self.steps.split_at(inputs.len());

        let mut launch = Launch::new(STAGED);
        launch.staged_program(program, [read, written].map(|it| mask(it.iter().map(is_per_line))));
        launch.constant("RESIDENT_BLOCKS", if self.is_along { 0 } else { RESIDENT_BLOCKS });
        let has_partials = !part_strides.is_empty() && !self.is_held;
        launch.constant("BACKWARD", has_partials && self.has_resident_parts());
        launch.constant("ALONG", self.is_along).constant("HELD", self.is_held);
        launch.constant("LANES", self.lanes).constant("DEPTH", self.depth);
        launch
            .constant("PACKED_INPUTS", packed(0, inputs))
            .constant("PACKED_OUTPUTS", packed(inputs.len(), outputs));
        launch.constant(
            "UNIFORM_INPUTS",
            mask(laned[..inputs.len()].iter().map(|it| innermost(it).1 == 0)) as usize,
        );
        launch
            .constant("KEPT_RANK", self.starts[0].shape().len())
            .constant("LINE_RANK", self.steps[0].shape().len());
        launch.indices("kept", "", extents(&self.starts[0], kept_lanes)).indices(
            "along",
            "",
            extents(&self.steps[0], line_lanes),
        );
        launch.size("lines", self.line_count()).size("steps", self.step_count());
        launch.size("across", self.across).size("width", self.width).size("tiles", self.tiles());
        let part_steps = self.step_count().div_ceil(self.parts).next_multiple_of(self.width);
        launch.size("parts", self.parts).size("part_steps", part_steps);
        let names = Program::INPUT_NAMES[..inputs.len()].iter().chain(&Program::OUTPUT_NAMES);
        for (at, (tensor, name)) in inputs.iter().chain(outputs).zip(names).enumerate() {
            let output = at.checked_sub(inputs.len());
            if output.is_some() {
                launch.output(name, tensor)
            } else {
                launch.input(name, tensor)
            };
            let part_stride = output.and_then(|it| part_strides.get(it)).copied().unwrap_or(0);
            launch.indices(
                name,
                "_kept",
                strides(&self.starts[at], kept_lanes).chain([part_stride]),
            );
            launch.indices(name, "_along", strides(&self.steps[at], line_lanes));
            launch.indices(name, "_lane", [innermost(&laned[at]).1].into_iter());
        }
        for (&scalar, name) in scalars.iter().zip(Program::SCALAR_NAMES) {
            launch.number(name, scalar);
        }
        if program.reports_faults() {
            launch.reports_faults();
        }
        // A kernel's indices must reach every element of the space, also where no tensor has that many.
        launch.size("elements", self.starts[0].len() * self.steps[0].len());
        launch.in_many_blocks().run_blocks(cx, self.tiles() * self.parts)
    }
}

fn busy_blocks(cx: &Context) -> usize {
    cx.device.properties().processors * BLOCKS_PER_PROCESSOR
}

fn is_per_line(steps: &Layout) -> bool {
    strides(steps, 1).all(|stride| stride == 0)
}

/// The extent and the stride of the last axis.
fn innermost(layout: &Layout) -> (usize, isize) {
    let last = layout.shape().len() - 1;
    (layout.shape()[last], layout.strides()[last])
}

/// From the innermost axis on, which counts steps of `lanes` elements.
fn extents(layout: &Layout, lanes: usize) -> impl Iterator<Item = isize> {
    let divisors = [lanes].into_iter().chain(std::iter::repeat(1));
    layout.shape().iter().rev().zip(divisors).map(|(len, by)| (len / by) as isize)
}

/// As [`extents`]. A unit axis has stride 0.
fn strides(layout: &Layout, lanes: usize) -> impl Iterator<Item = isize> {
    let factors = [lanes as isize].into_iter().chain(std::iter::repeat(1));
    let axes = layout.shape().iter().zip(layout.strides()).rev();
    axes.zip(factors).map(|((&len, stride), factor)| if len == 1 { 0 } else { stride * factor })
}

pub(super) fn mask(bits: impl DoubleEndedIterator<Item = bool>) -> u32 {
    bits.rev().fold(0, |all, bit| all << 1 | u32::from(bit))
}
