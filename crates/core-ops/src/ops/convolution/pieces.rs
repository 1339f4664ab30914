//! A convolution, some samples at a time: one that is too large for a single call to a vendor's
//! library, or whose weight gradient would be rounded too often in one.

use super::{allocate, at_once};
use crate::ops::elementwise;
use crate::platform::{Convolution, Direction, Format, Problem};
use crate::{Context, DType, Dims, Function, Program, Result, Tensor, Tensors};

/// The most samples that may be summed in a half type. The pieces' sums are added in `f32`.
const HALF_SUM_SAMPLES: usize = 16;
/// The most partial weight gradients that wait to be added.
const MOST_TERMS: usize = 8;

pub(super) fn is_long_half_sum(problem: &Convolution) -> bool {
    problem.dtype != problem.dtype.compute() && problem.input[0] > HALF_SUM_SAMPLES
}

/// The samples per piece that keep the input and the output within `most` elements. `None` if the
/// whole batch fits, or not even one sample.
pub(super) fn samples(problem: &Convolution, most: usize) -> Option<usize> {
    let sample = |shape: &[usize]| shape[1..].iter().product::<usize>();
    let (batch, fitting) =
        (problem.input[0], most / sample(&problem.input).max(sample(&problem.output)));
    // Even pieces need the least scratch memory, and often share one plan.
    (1..batch).contains(&fitting).then(|| batch.div_ceil(batch.div_ceil(fitting)))
}

/// As [`super::convolve`], for tensors that have the problem's shapes.
pub(super) fn convolve(
    cx: &mut Context,
    problem: &Convolution,
    direction: Direction,
    [first, second]: [&Tensor; 2],
    samples: usize,
) -> Result<Tensor> {
    let batch = problem.input[0];
    let pieces = (0..batch).step_by(samples).map(|start| {
        let len = samples.min(batch - start);
        let mut piece = problem.clone();
        (piece.input[0], piece.output[0]) = (len, len);
        (piece, move |tensor: &Tensor| tensor.view(|it| it.narrow(0, start, len)))
    });
    if direction == Direction::BackwardWeight {
        let mut terms = Tensors::new();
        for (piece, of) in pieces {
            let term = at_once(cx, &piece, direction, [&of(first), &of(second)], None)?;
            add_term(cx, &mut terms, term)?;
        }
        return Ok(sum(cx, terms, problem.dtype)?.remove(0));
    }
    let is_forward = direction == Direction::Forward;
    let shape = if is_forward { &problem.output } else { &problem.input };
    let result = allocate(cx.device, problem, shape)?;
    for (piece, of) in pieces {
        let given = if is_forward { [&of(first), second] } else { [first, &of(second)] };
        at_once(cx, &piece, direction, given, Some(of(&result)))?;
    }
    Ok(result)
}

/// The weight gradient from a packed input and output gradient, by a solver that rounds after each
/// sample. Several short sums share a call where they can.
pub(super) fn long_half_sum(
    cx: &mut Context,
    problem: &Convolution,
    [input, output]: [&Tensor; 2],
) -> Result<Tensor> {
    let (mut terms, mut start, filters) = (Tensors::new(), 0, problem.weight[0]);
    while start < problem.input[0] {
        let left = problem.input[0] - start;
        let sums = sums_in_one_call(cx, problem, left)?;
        let piece = side_by_side(problem, left, sums);
        let len = piece.input[0] * sums;
        let given = [(input, &piece.input), (output, &piece.output)].map(|(tensor, shape)| {
            tensor.view(|it| it.narrow(0, start, len)).reshaped(shape).expect("it is packed")
        });
        let all = at_once(cx, &piece, Direction::BackwardWeight, given.each_ref(), None)?;
        for index in 0..sums {
            add_term(cx, &mut terms, all.view(|it| it.narrow(0, index * filters, filters)))?;
        }
        start += len;
    }
    Ok(sum(cx, terms, problem.dtype)?.remove(0))
}

fn sums_in_one_call(cx: &mut Context, problem: &Convolution, left: usize) -> Result<usize> {
    let sums = left.div_ceil(HALF_SUM_SAMPLES).min(MOST_TERMS);
    // A solver that the user named may not take groups.
    let is_named = cx.device.settings().plans.solver.is_some();
    if sums == 1 || is_named || problem.format != Format::ChannelsFirst {
        return Ok(1);
    }
    // Only the same kind of solver will do: for groups, the next in line can be a naive one.
    let grouped =
        Problem::Convolution(side_by_side(problem, left, sums), Direction::BackwardWeight);
    Ok(if cx.plan(&grouped)?.is_some_and(|it| it.rounds_after_each_sample) { sums } else { 1 })
}

/// A problem with `sums` short sums over the next of the `left` samples. In channels-first memory,
/// neighbouring samples are also one sample's groups of channels, and each group has its own weights.
fn side_by_side(problem: &Convolution, left: usize, sums: usize) -> Convolution {
    let mut piece = problem.clone();
    for shape in [&mut piece.input, &mut piece.output] {
        (shape[0], shape[1]) = ((left / sums).min(HALF_SUM_SAMPLES), shape[1] * sums);
    }
    (piece.weight[0], piece.groups) = (piece.weight[0] * sums, piece.groups * sums);
    piece
}

fn add_term(cx: &mut Context, terms: &mut Tensors, term: Tensor) -> Result<()> {
    if terms.len() == MOST_TERMS {
        *terms = sum(cx, std::mem::take(terms), term.dtype().compute())?;
    }
    terms.push(term);
    Ok(())
}

/// Adds tensors in one launch, and rounds only their total to `dtype`.
fn sum(cx: &mut Context, terms: Tensors, dtype: DType) -> Result<Tensors> {
    let mut program = Program::default();
    let inputs: Vec<_> = terms.iter().map(|term| program.input(term.dtype())).collect();
    let add = |total, &term| program.apply(Function::Add, &[total, term], dtype.compute());
    let total = inputs[1..].iter().fold(inputs[0], add);
    let rounded = program.apply(Function::Cast, &[total], dtype);
    program.output(rounded);
    let shape = Dims::from(terms[0].shape());
    elementwise::run(cx, &program, &shape, terms, &[])
}
