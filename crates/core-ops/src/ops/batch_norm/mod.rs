//! Batch norm over axis 1 of a tensor of rank 2 or more, with Burn's biased variance.

mod kernels;
mod repair;
mod training;

pub use kernels::moments;
pub(crate) use repair::repair_gradient;
pub(crate) use training::there_and_back;
pub use training::{backward, train, winner};

use super::{copy, elementwise};
use crate::hal::{Activation, BatchNorm, Format, NormMode, Problem, Real, Role};
use crate::runtime::plans::Planned;
use crate::runtime::prepacked::Recipe;
use crate::{Context, DType, Dims, Function, Layout, Number, Program, Result, Tensor};

/// What an inference batch norm applies. Each tensor has one element per channel.
#[derive(Clone, Copy)]
pub struct Statistics<'a> {
    /// Scale, shift, mean and variance.
    pub tensors: [&'a Tensor; 4],
    /// Added to the variance.
    pub epsilon: f64,
}

impl Statistics<'_> {
    /// The tensors as `plan` wants them for data of type `dtype`.
    pub(crate) fn operands(
        &self,
        cx: &mut Context,
        plan: &Planned,
        dtype: DType,
    ) -> Result<Vec<(Role, Tensor)>> {
        let ([scale, shift, mean, variance], compute) = (self.tensors, dtype.compute());
        let variance = if plan.traits.ignores_variance_sign {
            let recipe = Recipe::new("checked variance", self.epsilon, check_variance);
            let checked = [(Layout::contiguous(variance.shape()), compute)];
            cx.prepacked(recipe, &[variance], &checked)?.remove(0)
        } else {
            copy::packed_as(cx, variance, compute)?
        };
        let mut operands = vec![(Role::Variance, variance)];
        for (role, tensor) in [(Role::Scale, scale), (Role::Shift, shift), (Role::Mean, mean)] {
            operands.push((role, copy::packed_as(cx, tensor, compute)?));
        }
        Ok(operands)
    }
}

/// Makes NaN of a variance that has no root.
fn check_variance(
    cx: &mut Context,
    epsilon: f64,
    given: &[Tensor],
    checked: &[Tensor],
) -> Result<()> {
    let compute = checked[0].dtype();
    let mut program = Program::default();
    let variance = program.input(given[0].dtype());
    let scalars = [-epsilon, f64::NAN].map(|it| Number::float(it, compute));
    let [least, nan] = scalars.map(|_| program.scalar(compute));
    let is_bad = program.apply(Function::Lower, &[variance, least], DType::Bool);
    let result = program.apply(Function::Select, &[variance, is_bad, nan], compute);
    program.output(result);
    elementwise::run_into(cx, &program, given, &scalars, checked)
}

/// What a training norm finds in its input.
pub struct Moments {
    /// The mean of each channel, in the scale's type.
    pub mean: Tensor,
    /// The biased variance of each channel, in the scale's type.
    pub variance: Tensor,
    /// What the output and the gradient are computed from.
    pub saved: Saved<Tensor>,
}

impl Moments {
    /// The mean, the variance, and then what is saved.
    pub fn into_parts(self) -> impl Iterator<Item = Tensor> {
        [self.mean, self.variance].into_iter().chain(self.saved)
    }
}

/// The mean, 1/√(variance + ε), the scale and the shift, in the type of the arithmetic and ready to
/// broadcast. They are the operands of [`Function::Standardize`].
pub type Saved<T> = [T; 4];

/// The output or the input of a relu that followed the norm, for the gradient to pass through.
pub type Gate<'a> = Option<&'a Tensor>;

/// An inference batch norm and any activation as one vendor call, or `None` if a generated kernel
/// has to compute them.
pub fn inference_on_vendor(
    cx: &mut Context,
    x: &Tensor,
    statistics: &Statistics,
    activation: Option<Activation>,
) -> Result<Option<Tensor>> {
    // Packing the input first would take as long as the generated kernel.
    let format = format_for(cx, x)?;
    if !x.layout().is_in_format(format) || !x.is_aligned() {
        cx.count_fallback("batch norm inference", "the input is not packed in the device's layout");
        return Ok(None);
    }
    let Some(norm) = describe((x.shape(), x.dtype()), format, statistics.epsilon) else {
        return Ok(None);
    };
    let problem = problem(norm, NormMode::Inference, activation);
    let Some(plan) = cx.plan_unless_slower(&problem)? else { return Ok(None) };
    cx.metered(&problem, |cx| {
        let (operands, y) = (statistics.operands(cx, &plan, x.dtype())?, allocate(cx, x, format)?);
        let mut given = vec![(Role::Input, x), (Role::Output, &y)];
        given.extend(operands.iter().map(|(role, tensor)| (*role, tensor)));
        plan.run(cx, &given)?;
        Ok(Some(y))
    })
}

/// 1/√(variance + ε), packed, in the type of the arithmetic.
pub(crate) fn inverse_deviation(
    cx: &mut Context,
    variance: &Tensor,
    epsilon: f64,
) -> Result<Tensor> {
    let compute = variance.dtype().compute();
    let epsilon = [Number::float(epsilon, compute)];
    elementwise::apply(
        cx,
        Function::InverseDeviation,
        (variance.shape(), compute),
        &[variance],
        &epsilon,
    )
}

/// The shape of one value per channel that broadcasts over `shape`.
pub fn per_channel(shape: &[usize]) -> Dims {
    shape.iter().enumerate().map(|(axis, &len)| if axis == 1 { len } else { 1 }).collect()
}

/// The layout in which the vendor normalizes `x`. Unless the user has set one, a norm keeps its
/// input's, which the convolutions of another type may have chosen.
fn format_for(cx: &mut Context, x: &Tensor) -> Result<Format> {
    let usual = cx.format(x.dtype())?;
    let is_in = |format| x.layout().is_in_format(format);
    let keeps_other = cx.device.settings().format.is_none()
        && x.rank() >= 4
        && !is_in(usual)
        && is_in(usual.other());
    Ok(if keeps_other { usual.other() } else { usual })
}

/// `None` for an empty tensor.
fn describe((shape, dtype): (&[usize], DType), format: Format, epsilon: f64) -> Option<BatchNorm> {
    // Every rank is the same bytes as some planar problem, which is all that MIOpen fuses.
    let shape: Dims = match shape {
        _ if shape.contains(&0) => return None,
        [_, _, _, _] => shape.into(),
        _ => [shape[0], shape[1], shape[2..].iter().product(), 1].as_slice().into(),
    };
    Some(BatchNorm { dtype, format, shape, epsilon: Real::new(epsilon) })
}

fn problem(norm: BatchNorm, mode: NormMode, activation: Option<Activation>) -> Problem {
    match activation {
        Some(activation) => Problem::FusedNorm(norm, mode, activation),
        None => Problem::BatchNorm(norm, mode),
    }
}

/// `[samples, channels, plane]`.
fn planes(x: &Tensor) -> [usize; 3] {
    [x.shape()[0], x.shape()[1], x.shape()[2..].iter().product()]
}

fn allocate(cx: &Context, x: &Tensor, format: Format) -> Result<Tensor> {
    cx.device.allocate(Layout::in_format(x.shape(), format), x.dtype())
}
