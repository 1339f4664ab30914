//! Gives a vendor's fused gradient of a norm and a relu the unfused values where data is not finite.

use crate::kernel::{Launch, Source, source};
use crate::platform::{BatchNorm, Role};
use crate::{Context, Layout, Result, Tensor};

const REPAIR: Source = source!("gated_gradient_repair", "channel.hip");

/// Follows a run of the plan on the same `operands`.
pub(in crate::ops) fn repair_gated_gradient(
    cx: &mut Context,
    norm: &BatchNorm,
    operands: &[(Role, &Tensor)],
) -> Result<()> {
    let of = |role| operands.iter().find(|it| it.0 == role).expect("the plan has this operand").1;
    let planes = [norm.shape[0], norm.shape[1], norm.shape[2..].iter().product()];
    let mut launch = Launch::new(REPAIR);
    launch.input("x", of(Role::Input)).axes("data", &Layout::in_format(&planes, norm.format));
    launch.input("gate", of(Role::Output)).input("y_grad", of(Role::OutputGrad));
    launch.input("mean", of(Role::Mean)).input("inv_std", of(Role::InvStd));
    launch.input("scale", of(Role::Scale)).input("shift", of(Role::Shift));
    launch.output("x_grad", of(Role::InputGrad));
    launch.output("scale_grad", of(Role::ScaleGrad)).output("shift_grad", of(Role::ShiftGrad));
    launch.run_blocks(cx, planes[1])
}
