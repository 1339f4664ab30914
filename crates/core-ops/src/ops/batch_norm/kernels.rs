//! A training norm and its gradient as our own kernels. Each is a sweep that sums, a small kernel
//! that finishes the sums, and an elementwise function that can join its neighbours.

use smallvec::smallvec;

use super::{Gate, Moments, Saved, per_channel, planes};
use crate::codegen::{Source, source};
use crate::hal::Format;
use crate::ops::copy;
use crate::ops::elementwise::{self, Sweep};
use crate::runtime::Launch;
use crate::{Context, DType, Function, Layout, Number, Program, Result, Tensor, Tensors};

const STATISTICS: Source = source!("norm_statistics", "channel.hip", "partials.hip");
const REVISION: Source = Source {
    name: "norm_revision_kernel",
    parts: &[include_str!("channel.hip"), include_str!("norm_statistics.hip")],
};
const TOTALS: Source = source!("channel_totals", "partials.hip");

/// The statistics of each channel, in one pass over `x`.
pub fn moments(cx: &mut Context, [x, scale, shift]: [&Tensor; 3], epsilon: f64) -> Result<Moments> {
    let format = Sweep::format(cx, [x].into_iter());
    let (x, compute) = (copy::in_format(cx, x, format)?, x.dtype().compute());
    // Any element is near enough to its channel's mean, or else that channel is redone.
    let pivot = match x.is_empty() {
        true => copy::zeros(cx, &per_channel(x.shape()), x.dtype())?,
        false => x.view(|layout| {
            let others = (0..x.rank()).filter(|&axis| axis != 1);
            others.fold(layout.clone(), |it, axis| it.narrow(axis, x.shape()[axis] / 2, 1))
        }),
    };
    let mut program = Program::default();
    let operands = [program.input(x.dtype()), program.input(x.dtype())];
    let distance = program.apply(Function::Sub, &operands, compute);
    let square = program.apply(Function::Mul, &[distance; 2], compute);
    program.sum([distance, square]);
    let (_, partials) =
        Sweep::sum(cx, &program, x.shape(), smallvec![x.clone(), pivot.clone()], &[])?;

    let mut launch = with_partials(STATISTICS, &partials);
    launch.constant("AFTER_VENDOR", false);
    launch.input("pivot", &pivot).offset("pivot_step", pivot.layout().strides()[1]);
    finish(cx, launch, [&x, scale, shift], format, epsilon)
}

/// Burn's statistics from the vendor's mean and inverse deviation. Mends `y` where those are poor.
pub(super) fn revise(
    cx: &mut Context,
    inputs: [&Tensor; 3],
    [y, mean, inv_std]: [&Tensor; 3],
    (format, epsilon): (Format, f64),
    rectify: bool,
) -> Result<Moments> {
    let mut launch = Launch::new(REVISION);
    launch.constant("AFTER_VENDOR", true).size("rectifies", rectify.into());
    launch.input("vendor_mean", mean).input("vendor_inv_std", inv_std).output("y", y);
    finish(cx, launch, inputs, format, epsilon)
}

fn finish(
    cx: &mut Context,
    mut launch: Launch,
    [x, scale, shift]: [&Tensor; 3],
    format: Format,
    epsilon: f64,
) -> Result<Moments> {
    let (channels, compute) = (x.shape()[1], x.dtype().compute());
    let (scale, shift) = (copy::contiguous(cx, scale)?, copy::contiguous(cx, shift)?);
    let [mean, variance] = vectors(cx, &[channels], scale.dtype())?;
    let saved @ [center, inv_std, wide_scale, offset] =
        &vectors(cx, &per_channel(x.shape()), compute)?;
    launch.input("x", x).axes("data", &Layout::in_format(&planes(x), format));
    launch.input("scale", &scale).input("shift", &shift);
    launch.number("epsilon", Number::float(epsilon, compute));
    launch.output("mean", &mean).output("variance", &variance).output("center", center);
    launch.output("inv_std", inv_std).output("wide_scale", wide_scale).output("offset", offset);
    launch.run_blocks(cx, channels)?;
    Ok(Moments { mean, variance, saved: saved.clone() })
}

/// Runs a program that has sums over the channels of `shape`. Gives its outputs, and then the two
/// sums as vectors of `dtype` and the two means, ready to broadcast.
fn channel_sums(
    cx: &mut Context,
    program: &Program,
    (shape, dtype): (&[usize], DType),
    inputs: Tensors,
    scalars: &[Number],
) -> Result<(Tensors, [Tensor; 4])> {
    let (outputs, partials) = Sweep::sum(cx, program, shape, inputs, scalars)?;
    let [first_sum, second_sum] = vectors(cx, &shape[1..2], dtype)?;
    let [first_mean, second_mean] = vectors(cx, &per_channel(shape), partials.dtype())?;
    let mut launch = with_partials(TOTALS, &partials);
    launch.size("count", shape[0] * shape[2..].iter().product::<usize>());
    launch.output("first_sum", &first_sum).output("second_sum", &second_sum);
    launch.output("first_mean", &first_mean).output("second_mean", &second_mean);
    launch.run_blocks(cx, shape[1])?;
    Ok((outputs, [first_sum, second_sum, first_mean, second_mean]))
}

/// As [`super::train`].
pub(super) fn train(
    cx: &mut Context,
    inputs @ [x, ..]: [&Tensor; 3],
    epsilon: f64,
    rectify: bool,
) -> Result<(Tensor, Moments)> {
    let moments = moments(cx, inputs, epsilon)?;
    let inputs: Tensors = [x].into_iter().chain(&moments.saved).cloned().collect();
    let mut program = Program::default();
    let operands: Vec<_> = inputs.iter().map(|it| program.input(it.dtype())).collect();
    let mut y = program.apply(Function::Standardize, &operands, x.dtype());
    if rectify {
        y = program.apply(Function::Relu, &[y], x.dtype());
    }
    program.output(y);
    Ok((elementwise::run(cx, &program, x.shape(), inputs, &[])?.remove(0), moments))
}

/// As [`super::backward`].
pub(super) fn backward(
    cx: &mut Context,
    [x, y_grad]: [&Tensor; 2],
    [center, inv_std, scale, _]: Saved<&Tensor>,
    gate: Gate,
) -> Result<[Tensor; 3]> {
    let (dtype, compute) = (x.dtype(), x.dtype().compute());
    let inputs: Tensors = [y_grad, x, center, inv_std].into_iter().chain(gate).cloned().collect();
    let mut program = Program::default();
    let mut operands: Vec<_> = inputs.iter().map(|it| program.input(it.dtype())).collect();
    if gate.is_some() {
        operands[0] = program.apply(Function::ReluBackward, &[operands[4], operands[0]], dtype);
        program.output(operands[0]);
    }
    let projection = program.apply(Function::NormProjection, &operands[..4], compute);
    program.sum([operands[0], projection]);
    let (gated, [shift_grad, scale_grad, level, slope]) =
        channel_sums(cx, &program, (x.shape(), compute), inputs, &[])?;
    let inputs = [gated.first().unwrap_or(y_grad), x, center, inv_std, scale, &level, &slope];
    let x_grad = elementwise::apply(cx, Function::NormGradient, (x.shape(), dtype), &inputs, &[])?;
    Ok([x_grad, scale_grad, shift_grad])
}

fn with_partials(source: Source, partials: &Tensor) -> Launch {
    let mut launch = Launch::new(source);
    launch.input("partials", partials);
    launch.size("channels", partials.shape()[1]).size("parts", partials.shape()[2]);
    launch
}

/// Several uninitialized tensors of one small shape, aligned, in one allocation.
pub(super) fn vectors<const N: usize>(
    cx: &Context,
    shape: &[usize],
    dtype: DType,
) -> Result<[Tensor; N]> {
    let len: usize = shape.iter().product();
    let room = len.next_multiple_of(crate::hal::OPERAND_ALIGNMENT / dtype.size());
    let all = cx.empty(&[N * room], dtype)?;
    Ok(std::array::from_fn(|index| {
        all.view(|_| Layout::contiguous(shape).starting_at(index * room))
    }))
}
