//! A lone activation or its gradient, on the vendor's library.

use super::elementwise;
use crate::codegen::{Source, source};
use crate::hal::{Activation, Pointwise, Problem, Role};
use crate::runtime::Launch;
use crate::runtime::plans::Planned;
use crate::{Context, DType, Function, Result, Tensor};

const REPAIR: Source = source!("relu_gradient_repair");

/// The activation of `input`, or `None` if a generated kernel has to compute it.
pub fn forward(cx: &mut Context, input: &Tensor, activation: Activation) -> Result<Option<Tensor>> {
    let Some(flat) = flat(cx, &[input], activation) else { return Ok(None) };
    let problem = Problem::Activation(flat);
    let Some(plan) = cx.plan_unless_slower(&problem)? else { return Ok(None) };
    cx.metered(&problem, |cx| {
        let output = cx.empty_like(input, input.shape(), input.dtype())?;
        plan.run(cx, &[(Role::Input, input), (Role::Output, &output)])?;
        Ok(Some(output))
    })
}

/// The gradient of an activation's input, or `None` if a generated kernel has to compute it.
/// `kept` is the activation's output, or a relu's input.
pub fn backward(
    cx: &mut Context,
    [kept, grad]: [&Tensor; 2],
    activation: Activation,
) -> Result<Option<Tensor>> {
    let Some(flat) = flat(cx, &[kept, grad], activation) else { return Ok(None) };
    let problem = Problem::ActivationBackward(flat);
    let Some(plan) = cx.plan_unless_slower(&problem)? else { return Ok(None) };
    cx.metered(&problem, |cx| backward_on_vendor(cx, &plan, [kept, grad], activation).map(Some))
}

pub(crate) fn backward_on_vendor(
    cx: &mut Context,
    plan: &Planned,
    [kept, grad]: [&Tensor; 2],
    activation: Activation,
) -> Result<Tensor> {
    let result = cx.empty_like(kept, kept.shape(), kept.dtype())?;
    plan.run(cx, &[(Role::Output, kept), (Role::OutputGrad, grad), (Role::InputGrad, &result)])?;
    if activation == Activation::Relu {
        let mut launch = Launch::new(REPAIR);
        launch.input("kept", kept).input("grad", grad).output("result", &result);
        launch.size("count", result.len()).run_each(cx, result.len())?;
    }
    Ok(result)
}

pub(crate) fn backward_in_a_kernel(
    cx: &mut Context,
    operands @ [kept, _]: [&Tensor; 2],
    activation: Activation,
) -> Result<Tensor> {
    let function = match activation {
        Activation::Relu => Function::ReluBackward,
        Activation::Sigmoid => Function::SigmoidBackward,
        other => unreachable!("no vendor is asked for the gradient of {other:?}"),
    };
    elementwise::apply(cx, function, (kept.shape(), kept.dtype()), &operands, &[])
}

/// Whether [`backward`] would take operands like these.
pub fn takes_gradient(
    cx: &mut Context,
    operands: [&Tensor; 2],
    activation: Activation,
) -> Result<bool> {
    let Some(flat) = flat(cx, &operands, activation) else { return Ok(false) };
    Ok(cx.plan_unless_slower(&Problem::ActivationBackward(flat))?.is_some())
}

/// The problem, if the operands are flat runs in one order. Packing them first would take as long
/// as the generated kernel.
fn flat(cx: &mut Context, operands: &[&Tensor], activation: Activation) -> Option<Pointwise> {
    let (first, dtype) = (operands[0], operands[0].dtype());
    let is_alike = |it: &&Tensor| it.dtype() == dtype && it.is_arranged_as(first.layout());
    if !matches!(dtype, DType::F32 | DType::F16) || first.is_empty() {
        return None;
    }
    if !first.layout().is_dense() || !operands.iter().all(is_alike) {
        let op = if operands.len() == 1 { "activation" } else { "activation backward" };
        cx.count_fallback(op, "the operands are not packed alike");
        return None;
    }
    Some(Pointwise { dtype, len: first.len(), activation })
}
