//! A convolution in pieces: one that is too large for a single call or for the workspace limit, or
//! whose weight gradient would be rounded too often in one.

use super::repair::after_partial_sums;
use super::{allocate, solve};
use crate::hal::{Convolution, Direction, Format, Problem};
use crate::ops::{copy, elementwise};
use crate::runtime::plans::{Planned, Split};
use crate::{Context, DType, Dims, Function, Number, Program, Result, Tensor, Tensors};

/// The most samples that may be summed in a half type. The pieces' sums are added in `f32`.
const HALF_SUM_SAMPLES: usize = 16;
/// The most partial weight gradients that wait to be added.
const MOST_TERMS: usize = 8;

/// Whether the plan itself never runs, since [`long_half_sum`] takes its place.
pub(crate) fn runs_in_pieces(plan: &Planned) -> bool {
    let is_long_half_sum =
        |it: &Convolution| it.dtype != it.dtype.compute() && it.input[0] > HALF_SUM_SAMPLES;
    plan.traits.rounds_after_each_sample
        && matches!(&plan.problem, Problem::Convolution(it, _) if is_long_half_sum(it))
}

/// The split of the batch that keeps the input and the output within `most` elements. `None` if the
/// whole batch fits, or not even one sample.
pub(super) fn by_size(problem: &Convolution, most: usize) -> Option<Split> {
    let sample = |shape: &[usize]| shape[1..].iter().product::<usize>();
    let (batch, fitting) =
        (problem.input[0], most / sample(&problem.input).max(sample(&problem.output)));
    // Even pieces need the least scratch memory, and often share one plan.
    (1..batch)
        .contains(&fitting)
        .then(|| Split { axis: 0, extent: batch.div_ceil(batch.div_ceil(fitting)) })
}

/// One piece of a split, and where it lies in the whole.
struct Piece {
    problem: Convolution,
    axis: usize,
    output_start: usize,
    /// Where its input starts in the whole one, and how much of that it covers.
    input: (usize, usize),
    /// How much padding its input has before that.
    before: usize,
}

impl Piece {
    fn all(whole: &Convolution, Split { axis, extent }: Split) -> impl Iterator<Item = Self> {
        let (stride, padding) =
            axis.checked_sub(2).map_or((1, 0), |it| (whole.stride[it], whole.padding[it]));
        (0..whole.output[axis]).step_by(extent).map(move |output_start| {
            let extent = extent.min(whole.output[axis] - output_start);
            let problem = Split { axis, extent }.piece(whole);
            let (first, len) = (output_start * stride, problem.input[axis]);
            let [start, end] =
                [first, first + len].map(|it| it.saturating_sub(padding).min(whole.input[axis]));
            let before = padding.saturating_sub(first).min(len);
            Self { problem, axis, output_start, input: (start, end - start), before }
        })
    }

    fn output_of(&self, whole: &Tensor) -> Tensor {
        whole.view(|it| it.narrow(self.axis, self.output_start, self.problem.output[self.axis]))
    }

    fn covered(&self, whole: &Tensor) -> Tensor {
        whole.view(|it| it.narrow(self.axis, self.input.0, self.input.1))
    }

    fn input_of(&self, cx: &mut Context, whole: &Tensor) -> Result<Tensor> {
        let (covered, len) = (self.covered(whole), self.problem.input[self.axis]);
        if self.input.1 == len {
            return Ok(covered);
        }
        let mut padding = vec![(0, 0); whole.rank()];
        padding[self.axis] = (self.before, len - self.before - self.input.1);
        copy::pad(cx, &covered, &padding, Number::integer(0, whole.dtype()))
    }
}

/// As [`super::convolve`], for tensors that have the problem's shapes.
pub(super) fn convolve(
    cx: &mut Context,
    problem: &Convolution,
    direction: Direction,
    [first, second]: [&Tensor; 2],
    split: Split,
) -> Result<Tensor> {
    let pieces = Piece::all(problem, split);
    if direction == Direction::BackwardWeight {
        let mut terms = Tensors::new();
        for piece in pieces {
            let given = [&piece.input_of(cx, first)?, &piece.output_of(second)];
            let term = solve(cx, &piece.problem, direction, given, None)?;
            add_term(cx, &mut terms, term)?;
        }
        return weight_gradient(cx, problem, [first, second], terms);
    }
    let result = allocate(cx.device, problem, problem.sides(direction)[2].1)?;
    // Along a spatial axis, the inputs of neighbouring pieces overlap or leave gaps.
    let is_summed = direction == Direction::BackwardData && split.axis > 0;
    if is_summed {
        copy::fill(cx, &result, Number::integer(0, problem.dtype))?;
    }
    for piece in pieces {
        if direction == Direction::Forward {
            let given = [&piece.input_of(cx, first)?, second];
            solve(cx, &piece.problem, direction, given, Some(piece.output_of(&result)))?;
            continue;
        }
        let (given, covered) = ([first, &piece.output_of(second)], piece.covered(&result));
        let part =
            solve(cx, &piece.problem, direction, given, (!is_summed).then(|| covered.clone()))?;
        if is_summed {
            let part = part.view(|it| it.narrow(split.axis, piece.before, piece.input.1));
            elementwise::apply_into(cx, Function::Add, &[covered.clone(), part], &[], &covered)?;
        }
    }
    if is_summed {
        after_partial_sums(cx, (problem, direction), problem.dtype, [first, second, &result])?;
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
        let all = solve(cx, &piece, Direction::BackwardWeight, given.each_ref(), None)?;
        for index in 0..sums {
            add_term(cx, &mut terms, all.view(|it| it.narrow(0, index * filters, filters)))?;
        }
        start += len;
    }
    weight_gradient(cx, problem, [input, output], terms)
}

fn weight_gradient(
    cx: &mut Context,
    problem: &Convolution,
    [input, output]: [&Tensor; 2],
    terms: Tensors,
) -> Result<Tensor> {
    let (total, task) =
        (sum(cx, terms, problem.dtype)?.remove(0), (problem, Direction::BackwardWeight));
    after_partial_sums(cx, task, problem.dtype, [input, output, &total]).map(|()| total)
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
    Ok(if cx.optional_plan(&grouped)?.is_some_and(|it| it.traits.rounds_after_each_sample) {
        sums
    } else {
        1
    })
}

/// A problem with `sums` short sums over the next of the `left` samples. In channels-first memory,
/// neighbouring samples are also one sample's groups of channels, and each group has its own weights.
fn side_by_side(problem: &Convolution, left: usize, sums: usize) -> Convolution {
    let mut piece = problem.clone();
    for shape in [&mut piece.geometry.input, &mut piece.geometry.output] {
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
