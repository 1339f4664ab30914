//! Softmax and layer norm, in one launch each.

use super::elementwise::vector_lanes;
use super::lines::{Lines, operand};
use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, Number, Result, Tensor};

const SOFTMAX: Source = source!("softmax", "../lines/lines.hip");
const LAYER_NORM: Source = source!("layer_norm", "../lines/lines.hip");

const HELD_ROWS: Source = source!("held_rows");

/// The steps of a row that one thread can hold.
const DEPTH: usize = 4;

/// The softmax along `axis`.
pub fn softmax(cx: &mut Context, x: &Tensor, axis: usize) -> Result<Tensor> {
    run_softmax(cx, x, axis, false)
}

/// The logarithm of the softmax along `axis`.
pub fn log_softmax(cx: &mut Context, x: &Tensor, axis: usize) -> Result<Tensor> {
    run_softmax(cx, x, axis, true)
}

fn run_softmax(cx: &mut Context, x: &Tensor, axis: usize, logarithm: bool) -> Result<Tensor> {
    let y = cx.empty_like(x, x.shape(), x.dtype())?;
    if y.is_empty() {
        return Ok(y);
    }
    if let Some((mut launch, tiles)) = held_rows(cx, [x, &y], &[]).filter(|_| axis + 1 == x.rank())
    {
        launch.constant("LAYER_NORM", false).constant("LOGARITHM", logarithm);
        return launch.run_blocks(cx, tiles).map(|()| y);
    }
    let mut launch = Launch::new(SOFTMAX);
    launch.constant("LOGARITHM", logarithm).input("x", x).output("y", &y);
    let lines = Lines::new(cx, x, &[axis], &[y.layout()]);
    lines.run(cx, &mut launch, &[operand!("x"), operand!("y")])?;
    Ok(y)
}

/// Normalizes the last axis, which is the one axis of `scale` and `shift`.
pub fn layer_norm(
    cx: &mut Context,
    x: &Tensor,
    scale: &Tensor,
    shift: Option<&Tensor>,
    epsilon: f64,
) -> Result<Tensor> {
    let y = cx.empty_like(x, x.shape(), x.dtype())?;
    if y.is_empty() {
        return Ok(y);
    }
    let (is_shifted, shift) = (shift.is_some(), shift.unwrap_or(scale));
    let bind = |launch: &mut Launch| {
        launch.constant("SHIFTED", is_shifted).input("scale", scale).input("shift", shift);
        launch.number("epsilon", Number::float(epsilon, x.dtype().compute()));
    };
    if let Some((mut launch, tiles)) = held_rows(cx, [x, &y], &[scale, shift]) {
        bind(launch.constant("LAYER_NORM", true).constant("LOGARITHM", false));
        return launch.run_blocks(cx, tiles).map(|()| y);
    }
    let mut launch = Launch::new(LAYER_NORM);
    bind(launch.input("x", x).output("y", &y).size("len", scale.len()));
    launch.offset("scale_step", scale.layout().strides()[0]);
    launch.offset("shift_step", shift.layout().strides()[0]);
    let lines = Lines::new(cx, x, &[x.rank() - 1], &[y.layout()]);
    lines.run(cx, &mut launch, &[operand!("x"), operand!("y")])?;
    Ok(y)
}

/// The launch of `held_rows.hip` along the last axis and its tiles, if it takes these operands.
fn held_rows(cx: &Context, [x, y]: [&Tensor; 2], vectors: &[&Tensor]) -> Option<(Launch, usize)> {
    let (threads, len) = (cx.threads_per_block(), *x.shape().last()?);
    let lanes = vector_lanes([x].into_iter());
    let width = len.div_ceil(lanes * DEPTH).next_power_of_two();
    let is_packed =
        |it: &&Tensor| it.layout().is_contiguous() && it.is_aligned() && it.dtype() == x.dtype();
    let fits = threads > 1 && width <= threads && len.is_multiple_of(lanes);
    if !fits || ![x, y].iter().chain(vectors).all(is_packed) {
        return None;
    }
    let (rows, tile_rows) = (x.len() / len, threads / width);
    let (mut launch, tiles) = (Launch::new(HELD_ROWS), rows.div_ceil(tile_rows));
    launch.constant("LANES", lanes).constant("DEPTH", DEPTH).input("x", x).output("y", y);
    launch.size("len", len).size("rows", rows).size("width", width);
    launch.size("tile_rows", tile_rows).size("tiles", tiles).in_many_blocks();
    Some((launch, tiles))
}
