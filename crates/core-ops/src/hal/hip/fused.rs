//! Fusion plans.

use crate::hal::Geometry;
use burn_miopen_ffi::miopen::fusion::{FusionBuilder, OpList, RunningAverages};
use burn_miopen_ffi::miopen::{Handle, ResidualConvolution};

use super::call::{Memory, Planned, Planner, supported};
use super::convolution::{describe, over_limit};
use super::{norm, pointwise};
use crate::hal::Role::{
    self, Bias, Input, InputGrad, Output, OutputGrad, Residual, RunningMean, RunningVariance,
    Shift, Weight,
};
use crate::hal::{Activation, BatchNorm, FusedConvolution, NormMode, PlanOptions, Support};

/// What a plan reads, and what it writes.
const FORWARD: [Role; 2] = [Input, Output];
const BACKWARD: [Role; 2] = [OutputGrad, InputGrad];

pub fn plan(
    handle: &Handle,
    planner: Planner,
    fused: &FusedConvolution,
    options: &PlanOptions,
) -> Planned {
    let Some(activation) = fused.activation else {
        return Ok(Support::No("MIOpen's plans end in an activation".into()));
    };
    if fused.residual {
        return with_residual(handle, planner, fused, options);
    }
    let conv = FusionBuilder::convolution(&describe(handle, &fused.convolution, options)?)?;
    let last = pointwise::forward_mode(activation);
    match (fused.bias, fused.norm.map(|epsilon| epsilon.get())) {
        (false, None) => compile(planner, options, FORWARD, conv.activation(last)?, |memory| {
            (memory.read(Weight), ())
        }),
        (true, None) => {
            let builder = conv.bias()?.activation(last)?;
            compile(planner, options, FORWARD, builder, |memory| {
                (memory.read(Weight), memory.read(Bias), ())
            })
        }
        (false, Some(epsilon)) => {
            let builder = conv.norm_inference(epsilon)?.activation(last)?;
            compile(planner, options, FORWARD, builder, |memory| {
                (memory.read(Weight), norm::inference(memory), ())
            })
        }
        (true, Some(epsilon)) => {
            let builder = conv.bias()?.norm_inference(epsilon)?.activation(last)?;
            compile(planner, options, FORWARD, builder, |memory| {
                (memory.read(Weight), memory.read(Bias), norm::inference(memory), ())
            })
        }
    }
}

fn with_residual(
    handle: &Handle,
    planner: Planner,
    fused: &FusedConvolution,
    options: &PlanOptions,
) -> Planned {
    if (fused.bias, fused.norm, fused.activation) != (true, None, Some(Activation::Relu)) {
        return Ok(Support::No("MIOpen adds a residual only with a bias and a relu".into()));
    }
    // Its kernels are all for volumes, and an image is a volume of depth 1.
    let mut volume = fused.convolution.clone();
    if volume.stride.len() == 2 {
        let Geometry { input, weight, output, stride, padding, dilation, .. } = &mut *volume;
        [input, weight, output].into_iter().for_each(|shape| shape.insert(2, 1));
        [(stride, 1), (padding, 0), (dilation, 1)]
            .into_iter()
            .for_each(|(list, it)| list.insert(0, it));
    }
    let plan = ResidualConvolution::new(describe(handle, &volume, options)?)?;
    planner.plan(0, move |memory: &Memory| {
        plan.run(
            [Input, Weight, Residual, Bias].map(|role| memory.read(role)),
            memory.write(Output),
        )
    })
}

pub fn norm(
    handle: &Handle,
    planner: Planner,
    problem: &BatchNorm,
    mode: NormMode,
    activation: Activation,
    options: &PlanOptions,
) -> Planned {
    let builder = FusionBuilder::new(&norm::data(handle, problem)?)?;
    let (epsilon, last) = (problem.epsilon.get(), pointwise::forward_mode(activation));
    match mode {
        NormMode::Inference => {
            let builder = builder.norm_inference(epsilon)?.activation(last)?;
            compile(planner, options, FORWARD, builder, |memory| (norm::inference(memory), ()))
        }
        NormMode::Training => {
            let builder = builder.norm_training(epsilon)?.activation(last)?;
            compile(planner, options, FORWARD, builder, |memory| {
                let (mean, variance) = (memory.write(RunningMean), memory.write(RunningVariance));
                ((norm::training(memory), RunningAverages { mean, variance, momentum: 1.0 }), ())
            })
        }
        NormMode::Backward => {
            let builder =
                builder.norm_backward()?.activation_backward(pointwise::mode(activation))?;
            compile(planner, options, BACKWARD, builder, |memory| {
                ((norm::backward(memory), memory.read(Shift)), memory.read(Output))
            })
        }
    }
}

fn compile<Ops: OpList + Send + 'static>(
    planner: Planner,
    options: &PlanOptions,
    [source, target]: [Role; 2],
    builder: FusionBuilder<Ops>,
    args: for<'a> fn(&Memory<'a>) -> Ops::Args<'a>,
) -> Planned {
    let mut plan = supported!(builder.compile()?);
    if let Some(reason) = over_limit(plan.workspace_bytes(), options) {
        return Ok(Support::No(reason));
    }
    planner.plan(plan.workspace_bytes(), move |memory: &Memory| {
        plan.run(memory.read(source), memory.write(target), args(memory), memory.workspace())
    })
}
