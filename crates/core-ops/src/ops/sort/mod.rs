//! A stable merge sort along an axis, of any length.
//!
//! Blocks sort runs in shared memory, and each further launch merges pairs of runs. Where only the
//! first elements are wanted, every run is cut to that many, so the merges do little work.

use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, DType, Dims, Layout, Number, Result, Tensor};

const SORT_RUNS: Source = source!("sort_runs", "key.hip");
const MERGE_RUNS: Source = source!("merge_runs", "key.hip");

/// How the work is shared out.
struct Sizes {
    /// The most elements that a block sorts.
    tile: usize,
    /// A block takes several short runs, up to this many elements.
    least_tile: usize,
    /// The elements that a thread merges.
    chunk: usize,
}

const GPU: Sizes = Sizes { tile: 2048, least_tile: 512, chunk: 8 };
/// One thread gains nothing from a network, which compares more often than merging does.
const HOST: Sizes = Sizes { tile: 32, least_tile: 32, chunk: 4096 };

/// What to sort for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Order {
    /// The axis to sort along.
    pub axis: usize,
    /// Whether the largest comes first.
    pub descending: bool,
    /// How many of the sorted elements are wanted, at most all.
    pub count: usize,
}

/// Sorted runs, as `[line, run, element]`. The positions are empty unless they are wanted.
struct Runs {
    values: Tensor,
    positions: Tensor,
    /// The elements of the line that each run stands for.
    run: usize,
}

/// The sorted elements. Floats are in IEEE 754's total order, so a NaN lies beyond the infinity of
/// its sign.
pub fn sort(cx: &mut Context, x: &Tensor, order: Order) -> Result<Tensor> {
    let runs = merged(cx, x, order, None)?;
    Ok(runs.values.view(|_| sorted_layout(x, order)))
}

/// [`sort`], and where each element came from. Equal elements keep their order.
pub fn sort_with_positions(
    cx: &mut Context,
    x: &Tensor,
    order: Order,
    index_dtype: DType,
) -> Result<(Tensor, Tensor)> {
    let runs = merged(cx, x, order, Some(index_dtype))?;
    Ok([runs.values, runs.positions].map(|it| it.view(|_| sorted_layout(x, order))).into())
}

/// The axes of `x`, with `axis` last.
fn line_after_line(x: &Tensor, axis: usize) -> Dims {
    (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect()
}

fn sorted_layout(x: &Tensor, order: Order) -> Layout {
    let mut shape = Dims::from(x.shape());
    shape[order.axis] = order.count;
    Layout::ordered(&shape, &line_after_line(x, order.axis))
}

/// One run for each line.
fn merged(cx: &mut Context, x: &Tensor, order: Order, index_dtype: Option<DType>) -> Result<Runs> {
    let len = x.shape()[order.axis];
    let lines = if order.count == 0 { 0 } else { x.len() / len };
    let sizes = if cx.threads_per_block() == 1 { HOST } else { GPU };
    let sorter = Sorter { order, dtype: x.dtype(), index_dtype, lines, len, sizes };
    let x = x.view(|layout| layout.permute(&line_after_line(x, order.axis)));
    let mut runs = sorter.sort_runs(cx, &x)?;
    while runs.run < len {
        runs = sorter.merge(cx, &runs)?;
    }
    Ok(runs)
}

struct Sorter {
    order: Order,
    dtype: DType,
    index_dtype: Option<DType>,
    lines: usize,
    len: usize,
    sizes: Sizes,
}

impl Sorter {
    /// The first runs of `x`, whose last axis is the one to sort.
    fn sort_runs(&self, cx: &mut Context, x: &Tensor) -> Result<Runs> {
        let run = self.len.next_power_of_two().min(self.sizes.tile);
        let (runs, mut launch) = self.prepare(cx, SORT_RUNS, run)?;
        let line_runs = self.len.div_ceil(run);
        let tile_runs = self.sizes.least_tile.div_ceil(run);
        let tiles = (self.lines * line_runs).div_ceil(tile_runs);
        launch
            .constant("TILE", self.sizes.tile)
            .walked_input("x", &x.as_bits())
            .size("run_bits", run.ilog2() as usize)
            .size("line_runs", line_runs)
            .size("runs", self.lines * line_runs)
            .size("tile_runs", tile_runs)
            .size("tiles", tiles)
            .run_blocks(cx, tiles)?;
        Ok(runs)
    }

    fn merge(&self, cx: &mut Context, halves: &Runs) -> Result<Runs> {
        let (runs, mut launch) = self.prepare(cx, MERGE_RUNS, 2 * halves.run)?;
        let chunks = runs.values.shape()[2].div_ceil(self.sizes.chunk);
        let items = self.lines * runs.values.shape()[1] * chunks;
        launch
            .input("x", &halves.values.as_bits())
            .input("earlier", &halves.positions.as_bits())
            .size("run", halves.run)
            .size("line_runs", halves.values.shape()[1])
            .size("held", halves.values.shape()[2])
            .size("chunk", self.sizes.chunk)
            .size("chunks", chunks)
            .size("items", items)
            .run_each(cx, items)?;
        Ok(runs)
    }

    /// Room for runs of `run` elements, and a launch that writes them.
    fn prepare(&self, cx: &Context, source: Source, run: usize) -> Result<(Runs, Launch)> {
        let kept = run.min(self.order.count);
        let shape = [self.lines, self.len.div_ceil(run), kept];
        let values = cx.empty(&shape, self.dtype)?;
        let positions = match self.index_dtype {
            Some(dtype) => cx.empty(&shape, dtype)?,
            None => cx.empty(&[0], DType::I32)?,
        };

        // Flipping the sign bit puts negative numbers first. Negative floats also count backwards.
        let sign = 1_i128 << (8 * self.dtype.size() - 1);
        let signed = self.dtype.is_float() || self.dtype.is_signed_int();
        let ascending = if signed { sign } else { 0 };
        let flip = if self.order.descending { !ascending } else { ascending };
        let negative_flip = if self.dtype.is_float() { sign - 1 } else { 0 };

        let bits = values.as_bits();
        let mut launch = Launch::new(source);
        launch
            .output("y", &bits)
            .output("positions", &positions.as_bits())
            .number("flip", Number::integer(flip, bits.dtype()))
            .number("negative_flip", Number::integer(negative_flip, bits.dtype()))
            .size("indexed", self.index_dtype.is_some().into())
            .size("len", self.len)
            .size("kept", kept);
        Ok((Runs { values, positions, run }, launch))
    }
}
