//! A training norm and its gradient on the vendor's library, and the choice between that and our
//! kernels.

use std::sync::Arc;

use super::kernels::{self, vectors};
use super::{Gate, Moments, Saved, allocate, describe, format_for, problem, repair_gradient};
use crate::hal::{Activation, Format, NormMode, Problem, Role};
use crate::ops::{copy, elementwise};
use crate::runtime::plans::Planned;
use crate::{Context, DType, Function, Layout, Program, Result, Tensor, Winner};

/// Who runs a training norm of this shape.
pub fn winner(cx: &mut Context, shape: &[usize], dtype: DType, epsilon: f64) -> Result<Winner> {
    let timed = match tuned_as(cx, (shape, dtype), epsilon)? {
        Some(problem) => cx.winner(&problem)?,
        None => None,
    };
    Ok(timed.unwrap_or(cx.device.norm_first_guess()))
}

/// The problem whose timing decides for a norm and its gradient. That is before the input's layout
/// is known.
fn tuned_as(cx: &mut Context, data: (&[usize], DType), epsilon: f64) -> Result<Option<Problem>> {
    let norm = describe(data, cx.format(data.1)?, epsilon);
    Ok(norm.map(|norm| Problem::BatchNorm(norm, NormMode::Training)))
}

/// What a search times: the norm with a relu, and their gradient.
pub(crate) fn there_and_back(
    cx: &mut Context,
    inputs @ [x, ..]: [&Tensor; 3],
    epsilon: f64,
    route: Winner,
) -> Result<()> {
    let is_vendors = route == Winner::Vendor;
    let (y, moments) = if is_vendors { train } else { kernels::train }(cx, inputs, epsilon, true)?;
    let (data, saved) = ([x, &y], moments.saved.each_ref());
    match is_vendors {
        true => backward(cx, data, saved, Some(&y), epsilon).map(drop),
        false => kernels::backward(cx, data, saved, Some(&y)).map(drop),
    }
}

/// The vendor's plan for `x` and the layout that it takes. It has the relu in it, if there is such a plan.
fn plan(
    cx: &mut Context,
    x: &Tensor,
    epsilon: f64,
    mode: NormMode,
    rectify: bool,
) -> Result<Option<(Arc<Planned>, Format)>> {
    let format = format_for(cx, x)?;
    let Some(norm) = describe((x.shape(), x.dtype()), format, epsilon) else { return Ok(None) };
    let fused = match rectify {
        true => cx.plan(&problem(norm.clone(), mode, Some(Activation::Relu)))?,
        false => None,
    };
    let plan = if fused.is_some() { fused } else { cx.plan(&problem(norm, mode, None))? };
    Ok(plan.map(|plan| (plan, format)))
}

/// The output, after a relu if `rectify` is set, and the statistics. Kernels compute what the
/// vendor refuses.
pub fn train(
    cx: &mut Context,
    inputs @ [x, ..]: [&Tensor; 3],
    epsilon: f64,
    rectify: bool,
) -> Result<(Tensor, Moments)> {
    let run = |cx: &mut Context| match plan(cx, x, epsilon, NormMode::Training, rectify)? {
        Some((plan, format)) => on_vendor(cx, &plan, inputs, (format, epsilon), rectify),
        None => kernels::train(cx, inputs, epsilon, rectify),
    };
    match tuned_as(cx, (x.shape(), x.dtype()), epsilon)? {
        Some(problem) => cx.metered(&problem, run),
        None => run(cx),
    }
}

fn on_vendor(
    cx: &mut Context,
    plan: &Planned,
    [x, scale, shift]: [&Tensor; 3],
    (format, epsilon): (Format, f64),
    rectify: bool,
) -> Result<(Tensor, Moments)> {
    let (x, compute) = (copy::in_format(cx, x, format)?, x.dtype().compute());
    let ([wide_scale, wide_shift], y) =
        (widened(cx, [scale, shift], compute)?, allocate(cx, &x, format)?);
    // Burn keeps the running averages itself, but a fused plan insists on writing some.
    let [mean, inv_std, running_mean, running_variance] = vectors(cx, &x.shape()[1..2], compute)?;
    let operands = [
        (Role::Input, &x),
        (Role::Scale, &wide_scale),
        (Role::Shift, &wide_shift),
        (Role::Output, &y),
        (Role::Mean, &mean),
        (Role::InvStd, &inv_std),
        (Role::RunningMean, &running_mean),
        (Role::RunningVariance, &running_variance),
    ];
    plan.run(cx, &operands)?;
    let moments =
        kernels::revise(cx, [&x, scale, shift], [&y, &mean, &inv_std], (format, epsilon), rectify)?;
    if rectify && !plan.problem.is_fused() {
        elementwise::apply_into(cx, Function::Relu, std::slice::from_ref(&y), &[], &y)?;
    }
    Ok((y, moments))
}

/// The gradients of the input, the scale and the shift. The last two have the type of the
/// arithmetic. With a `gate`, `y_grad` is that of the relu's output.
pub fn backward(
    cx: &mut Context,
    data @ [x, y_grad]: [&Tensor; 2],
    saved: Saved<&Tensor>,
    gate: Gate,
    epsilon: f64,
) -> Result<[Tensor; 3]> {
    let Some((plan, format)) = plan(cx, x, epsilon, NormMode::Backward, gate.is_some())? else {
        return kernels::backward(cx, data, saved, gate);
    };
    let (layout, dtype) = (Layout::in_format(x.shape(), format), x.dtype());
    let arrange = |cx: &mut Context, data| copy::arrange(cx, data, layout.clone(), dtype);
    let mut operands = vec![(Role::Input, arrange(cx, x)?)];
    match gate {
        Some(output) if !plan.problem.is_fused() => {
            let (gated, inputs) = (allocate(cx, x, format)?, [output.clone(), y_grad.clone()]);
            elementwise::apply_into(cx, Function::ReluBackward, &inputs, &[], &gated)?;
            operands.push((Role::OutputGrad, gated));
        }
        _ => {
            for (role, tensor) in
                [Role::OutputGrad, Role::Output].into_iter().zip([y_grad].into_iter().chain(gate))
            {
                operands.push((role, arrange(cx, tensor)?));
            }
        }
    }
    for (role, vector) in
        [Role::Mean, Role::InvStd, Role::Scale, Role::Shift].into_iter().zip(saved)
    {
        operands.push((role, copy::packed_as(cx, vector, dtype.compute())?));
    }
    let vector = || cx.empty(&x.shape()[1..2], dtype.compute());
    let results = [allocate(cx, x, format)?, vector()?, vector()?];
    let written = [Role::InputGrad, Role::ScaleGrad, Role::ShiftGrad].into_iter().zip(&results);
    let operands: Vec<_> = operands.iter().map(|(role, it)| (*role, it)).chain(written).collect();
    plan.run(cx, &operands)?;
    if let Problem::FusedNorm(norm, ..) | Problem::BatchNorm(norm, _) = &plan.problem
        && (plan.problem.is_fused() || plan.traits.loses_infinities)
    {
        repair_gradient(cx, norm, &operands)?;
    }
    Ok(results)
}

/// Two vectors as a vendor wants them, in at most one launch.
fn widened(cx: &mut Context, pair: [&Tensor; 2], dtype: DType) -> Result<[Tensor; 2]> {
    if pair.iter().all(|it| it.dtype() == dtype) {
        return Ok([copy::contiguous(cx, pair[0])?, copy::contiguous(cx, pair[1])?]);
    }
    let mut program = Program::default();
    for vector in pair {
        let narrow = program.input(vector.dtype());
        let wide = program.apply(Function::Cast, &[narrow], dtype);
        program.output(wide);
    }
    let results = vectors(cx, pair[0].shape(), dtype)?;
    elementwise::run_into(cx, &program, &pair.map(Tensor::clone), &[], &results)?;
    Ok(results)
}
