//! Gives a vendor's gradient of a norm, and of any relu in it, Burn's values where data is not finite.

use crate::codegen::{Source, source};
use crate::hal::{BatchNorm, Role};
use crate::runtime::Launch;
use crate::{Context, Layout, Result, Tensor};

const REPAIR: Source = source!("norm_gradient_repair", "channel.hip");

/// Follows a run of the plan on the same `operands`.
pub(crate) fn repair_gradient(
    cx: &mut Context,
    norm: &BatchNorm,
    operands: &[(Role, &Tensor)],
) -> Result<()> {
    let of = |role| operands.iter().find(|it| it.0 == role).expect("the plan has this operand").1;
    let planes = [norm.shape[0], norm.shape[1], norm.shape[2..].iter().product()];
    let mut launch = Launch::new(REPAIR);
    launch.input("x", of(Role::Input)).axes("data", &Layout::in_format(&planes, norm.format));
    let gate = operands.iter().find(|it| it.0 == Role::Output);
    launch.constant("HAS_GATE", gate.is_some()).input("y_grad", of(Role::OutputGrad));
    gate.inspect(|it| _ = launch.input("gate", it.1));
    launch.input("mean", of(Role::Mean)).input("inv_std", of(Role::InvStd));
    launch.input("scale", of(Role::Scale)).input("shift", of(Role::Shift));
    launch.output("x_grad", of(Role::InputGrad));
    launch.output("scale_grad", of(Role::ScaleGrad)).output("shift_grad", of(Role::ShiftGrad));
    launch.run_blocks(cx, planes[1])
}
