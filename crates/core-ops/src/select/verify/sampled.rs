//! Computes a seeded sample of a plan's result directly, and compares the plan's with it.

use super::{Judge, Seeded, single};
use crate::codegen::{Source, source};
use crate::hal::{BatchNorm, Convolution, Direction, Matmul, NormMode, Problem, Role};
use crate::ops::convolution::{Side, Terms};
use crate::{Context, Layout, Result};

const SUMS: Source = source!("sampled_sums", "../../ops/convolution/terms.hip");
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

pub(super) fn convolution(
    cx: &mut Context,
    judge: &Judge,
    conv: &Convolution,
    direction: Direction,
    operands: &Seeded,
) -> Result<()> {
    use Role::*;
    let sides = [[Input, InputGrad], [Weight, WeightGrad], [Output, OutputGrad]]
        .map(|[role, gradient]| operands.get(role).unwrap_or_else(|| &operands[gradient]));
    let shapes = [&conv.input, &conv.weight, &conv.output];
    let sides = [0, 1, 2].map(|at| sides[at].view(|_| Layout::in_format(shapes[at], conv.format)));
    sums(cx, judge, &Terms::of(conv, direction, sides.each_ref()))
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
        strides: [outer_step, batch_stride, inner_step, 0, 0, 0].map(|it: usize| it as isize),
    };
    let [down, across] = rhs.steps();
    let sides = [
        side(Role::Input, [m, k], lhs.steps(), lhs.batch_stride),
        side(Role::Weight, [n, k], [across, down], rhs.batch_stride),
        side(Role::Output, [m, n], [n, 1], m * n),
    ];
    let (direction, windows) = (Direction::Forward, [[1; 3], [0; 3], [1; 3]]);
    sums(cx, judge, &Terms { sides, direction, windows })
}

fn sums(cx: &mut Context, judge: &Judge, terms: &Terms) -> Result<()> {
    let mut launch = judge.launch(SUMS);
    let (result, count) = terms.bind(&mut launch);
    let sharers = count.div_ceil(TERMS_PER_THREAD).next_power_of_two().min(cx.threads_per_block());
    launch.input("result", result);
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
