//! Computes a seeded sample of a plan's result directly, and compares the plan's with it.

use super::{Judge, Seeded, single};
use crate::codegen::{Source, source};
use crate::hal::{BatchNorm, Convolution, Direction, Matmul, NormMode, Problem, Role};
use crate::{Context, Layout, Result, Tensor};

const SUMS: Source = source!("sampled_sums");
const CHANNELS: Source = source!("sampled_channels", "../../ops/batch_norm/channel.hip");

/// The first 64 are the corners of the result, so they include the last element of each axis.
const SAMPLED_SUMS: usize = 256;
/// The first, the last, and two between.
const SAMPLED_CHANNELS: usize = 4;
const TERMS_PER_THREAD: usize = 256;

/// How many products each element of the result sums.
pub(super) fn terms(problem: &Problem) -> usize {
    let (conv, direction) = match problem {
        Problem::Convolution(conv, direction) => (conv, *direction),
        Problem::FusedConvolution(fused) => (&fused.convolution, Direction::Forward),
        Problem::Matmul(product) | Problem::FusedMatmul(product, _) => return product.k,
        _ => return 1,
    };
    let taps: usize = conv.weight[2..].iter().product();
    match direction {
        Direction::Forward => conv.weight[1] * taps,
        Direction::BackwardData => conv.weight[0] / conv.groups * taps,
        Direction::BackwardWeight => conv.output[0] * conv.output[2..].iter().product::<usize>(),
    }
}

/// A tensor over six axes: `[sample, group, channel, z, y, x]`, or for a weight
/// `[filter, group, channel, z, y, x]`.
struct Side<'t> {
    tensor: &'t Tensor,
    shape: [usize; 6],
    strides: [usize; 6],
}

/// The stride, the padding and the dilation of each of three axes.
type Windows = [[usize; 3]; 3];

pub(super) fn convolution(
    cx: &mut Context,
    judge: &Judge,
    conv: &Convolution,
    direction: Direction,
    operands: &Seeded,
) -> Result<()> {
    let side = |roles: [Role; 2], shape: &[usize]| {
        let tensor = operands.get(roles[0]).unwrap_or_else(|| &operands[roles[1]]);
        let (strides, groups) = (conv.format.strides(shape), conv.groups);
        let (outer, inner, group_stride) = match roles[0] {
            Role::Weight => (shape[0] / groups, shape[1], shape[0] / groups * strides[0]),
            _ => (shape[0], shape[1] / groups, shape[1] / groups * strides[1]),
        };
        let ([z, y, x], [z_stride, y_stride, x_stride]) =
            (three(&shape[2..], 1), three(&strides[2..], 0));
        let strides = [strides[0], group_stride, strides[1], z_stride, y_stride, x_stride];
        Side { tensor, shape: [outer, groups, inner, z, y, x], strides }
    };
    let sides = [
        side([Role::Input, Role::InputGrad], &conv.input),
        side([Role::Weight, Role::WeightGrad], &conv.weight),
        side([Role::Output, Role::OutputGrad], &conv.output),
    ];
    let windows = [three(&conv.stride, 1), three(&conv.padding, 0), three(&conv.dilation, 1)];
    sums(cx, judge, sides, direction, windows)
}

/// A product is a convolution of single pixels, with a group for each matrix.
pub(super) fn product(
    cx: &mut Context,
    judge: &Judge,
    product: &Matmul,
    operands: &Seeded,
) -> Result<()> {
    let &Matmul { batch, m, n, k, lhs, rhs, .. } = product;
    let side = |role,
                [outer, inner]: [usize; 2],
                [outer_step, inner_step]: [usize; 2],
                batch_stride| Side {
        tensor: &operands[role],
        shape: [outer, batch, inner, 1, 1, 1],
        strides: [outer_step, batch_stride, inner_step, 0, 0, 0],
    };
    let [down, across] = rhs.steps();
    let sides = [
        side(Role::Input, [m, k], lhs.steps(), lhs.batch_stride),
        side(Role::Weight, [n, k], [across, down], rhs.batch_stride),
        side(Role::Output, [m, n], [n, 1], m * n),
    ];
    sums(cx, judge, sides, Direction::Forward, [[1; 3], [0; 3], [1; 3]])
}

fn sums(
    cx: &mut Context,
    judge: &Judge,
    [input, weight, output]: [Side; 3],
    direction: Direction,
    [stride, padding, dilation]: Windows,
) -> Result<()> {
    let spatial = |side: &Side, first| [first, side.shape[3], side.shape[4], side.shape[5]];
    let (result, summed) = match direction {
        Direction::Forward => (&output, spatial(&weight, weight.shape[2])),
        Direction::BackwardData => (&input, spatial(&weight, weight.shape[0])),
        Direction::BackwardWeight => (&weight, spatial(&output, output.shape[0])),
    };
    let terms: usize = summed.iter().product();
    let sharers = terms.div_ceil(TERMS_PER_THREAD).next_power_of_two().min(cx.threads_per_block());
    let mut launch = judge.launch(SUMS);
    for (name, side) in
        [("input", &input), ("weight", &weight), ("output", &output), ("result", result)]
    {
        launch.input(name, side.tensor);
        launch.indices(name, "_shape", side.shape.into_iter().map(|it| it as isize));
        launch.indices(name, "_stride", side.strides.into_iter().map(|it| it as isize));
    }
    launch.sizes("step", &stride).sizes("padding", &padding).sizes("dilation", &dilation);
    launch.sizes("summed", &summed).size("terms", terms).size("direction", direction as usize);
    launch.size("sharers", sharers).size("threads", SAMPLED_SUMS * sharers);
    launch.run_each(cx, SAMPLED_SUMS * sharers)
}

pub(super) fn norm(
    cx: &mut Context,
    judge: &Judge,
    norm: &BatchNorm,
    mode: NormMode,
    operands: &Seeded,
) -> Result<()> {
    use Role::*;
    // One kernel serves every mode, so a role that this one lacks gets a stand-in.
    let any =
        |roles: &[Role]| roles.iter().find_map(|&role| operands.get(role)).expect("one is there");
    let planes = [norm.shape[0], norm.shape[1], norm.shape[2..].iter().product()];
    let mut launch = judge.launch(CHANNELS);
    launch.input("x", any(&[Input])).axes("data", &Layout::in_format(&planes, norm.format));
    launch.input("result", any(&[Output, InputGrad])).input("grad", any(&[OutputGrad, Input]));
    launch.input("scale", any(&[Scale])).input("shift", any(&[Shift, ShiftGrad]));
    launch.input("mean", any(&[Mean])).input("spread", any(&[Variance, InvStd]));
    launch.input("scale_grad", any(&[ScaleGrad, Scale])).size("mode", mode as usize);
    let samples = SAMPLED_CHANNELS.min(planes[1]);
    launch.number("epsilon", single(norm.epsilon.get())).size("samples", samples);
    launch.run_blocks(cx, samples)
}

fn three(values: &[usize], filler: usize) -> [usize; 3] {
    std::array::from_fn(|axis| (axis + values.len()).checked_sub(3).map_or(filler, |it| values[it]))
}
