//! A fusion plan that is still being described.

use std::ptr::null_mut;

use super::ops::RawOp;
use super::{
    Activate, ActivateBackward, AddBias, Append, BackwardNorm, Convolve, FusionPlan, InferNorm,
    OpList, StartsWithConvolution, TrainNorm,
};
use crate::miopen::handle::Owned;
use crate::miopen::{
    ActivationMode, Algorithm, BatchNorm, Convolution, Library, Tensor, outcome, sys,
};
use crate::{Error, Result, Support};

/// A plan's descriptor with those of its two ends.
pub(super) struct Described {
    pub plan: Owned<sys::miopenFusionPlanDescriptor>,
    pub input: Tensor,
    pub output: Tensor,
    pub algorithm: Option<Algorithm>,
}

/// The ops `Ops` so far, in the order they run. MIOpen judges them only when they are compiled.
#[must_use]
pub struct FusionBuilder<Ops> {
    described: Described,
    ops: Ops,
}

impl FusionBuilder<()> {
    /// Starts a plan on the handle of `input`. For a backward plan, that is the output's gradient.
    pub fn new(input: &Tensor) -> Result<Self> {
        // SAFETY: the descriptor is live, and the plan is destroyed once, by its owner.
        let plan = unsafe {
            Owned::new(
                input.handle(),
                |library, raw| {
                    call!(
                        library,
                        miopenCreateFusionPlan(raw, sys::miopenVerticalFusion, input.raw())
                    )
                },
                |library, raw| call!(library, miopenDestroyFusionPlan(raw)),
            )
        }?;
        let (input, output) = (input.clone(), input.clone());
        Ok(Self { described: Described { plan, input, output, algorithm: None }, ops: () })
    }

    /// Starts a plan with a forward convolution, which has no groups: a plan's weight is always whole.
    pub fn convolution(convolution: &Convolution) -> Result<FusionBuilder<(Convolve,)>> {
        if convolution.groups > 1 {
            return Err(Error::Invalid("a fusion plan would read past a grouped weight".into()));
        }
        let mut builder = Self::new(convolution.input())?;
        builder.described.output = convolution.output().clone();
        let (conv, [_, weight, _]) = convolution.raw();
        // SAFETY: the plan and both descriptors are live, and MIOpen copies the descriptors.
        let op = builder.create(|library, plan, op| unsafe {
            call!(library, miopenCreateOpConvForward(plan, op, conv, weight))
        })?;
        Ok(builder.push(Convolve(op, convolution.weight().clone())))
    }
}

impl<Ops> FusionBuilder<Ops> {
    /// Adds a bias to each channel.
    pub fn bias(self) -> Result<FusionBuilder<Ops::Output>>
    where
        Ops: Append<AddBias>,
    {
        let data = &self.described.output;
        let bias = data.per_channel(data.dtype())?;
        // SAFETY: the plan and the descriptor are live.
        let op = self.create(|library, plan, op| unsafe {
            call!(library, miopenCreateOpBiasForward(plan, op, bias.raw()))
        })?;
        Ok(self.push(AddBias(op, bias)))
    }

    /// Adds an activation.
    pub fn activation(self, mode: ActivationMode) -> Result<FusionBuilder<Ops::Output>>
    where
        Ops: Append<Activate>,
    {
        // SAFETY: the plan is live.
        let op = self.create(|library, plan, op| unsafe {
            call!(library, miopenCreateOpActivationForward(plan, op, mode.raw().0))
        })?;
        Ok(self.push(Activate(op, mode)))
    }

    /// Adds an activation's gradient. MIOpen wants it after [`norm_backward`](Self::norm_backward),
    /// as in the forward plan, though it runs first.
    pub fn activation_backward(self, mode: ActivationMode) -> Result<FusionBuilder<Ops::Output>>
    where
        Ops: Append<ActivateBackward>,
    {
        // SAFETY: the plan is live.
        let op = self.create(|library, plan, op| unsafe {
            call!(library, miopenCreateOpActivationBackward(plan, op, mode.raw().0))
        })?;
        let data = self.described.output.clone();
        Ok(self.push(ActivateBackward(op, mode, data)))
    }

    /// Adds a batch norm by given statistics.
    pub fn norm_inference(self, epsilon: f64) -> Result<FusionBuilder<Ops::Output>>
    where
        Ops: Append<InferNorm>,
    {
        let norm = BatchNorm::new(&self.described.output, epsilon)?;
        let channels = norm.channels.raw();
        // SAFETY: the plan and the descriptor are live.
        let op = self.create(|library, plan, op| unsafe {
            call!(
                library,
                miopenCreateOpBatchNormInference(plan, op, sys::miopenBNSpatial, channels)
            )
        })?;
        Ok(self.push(InferNorm(op, norm)))
    }

    /// Adds a batch norm by the batch's own statistics.
    pub fn norm_training(self, epsilon: f64) -> Result<FusionBuilder<Ops::Output>>
    where
        Ops: Append<TrainNorm>,
    {
        let norm = BatchNorm::new(&self.described.output, epsilon)?;
        // SAFETY: the plan is live.
        let op = self.create(|library, plan, op| unsafe {
            call!(library, miopenCreateOpBatchNormForward(plan, op, sys::miopenBNSpatial, true))
        })?;
        Ok(self.push(TrainNorm(op, norm)))
    }

    /// Adds a batch norm's gradients.
    pub fn norm_backward(self) -> Result<FusionBuilder<Ops::Output>>
    where
        Ops: Append<BackwardNorm>,
    {
        // Epsilon is already part of the saved inverse deviation.
        let norm = BatchNorm::new(&self.described.output, 0.0)?;
        // SAFETY: the plan is live.
        let op = self.create(|library, plan, op| unsafe {
            call!(library, miopenCreateOpBatchNormBackward(plan, op, sys::miopenBNSpatial))
        })?;
        Ok(self.push(BackwardNorm(op, norm)))
    }

    /// Builds the kernel. MIOpen may time candidates for it, on memory that it allocates.
    pub fn compile(self) -> Result<Support<FusionPlan<Ops>>>
    where
        Ops: OpList,
    {
        let plan = &self.described.plan;
        // SAFETY: the plan is live, and was made under this handle.
        let compiled = plan.handle.with(|library, handle| unsafe {
            outcome(call!(library, miopenCompileFusionPlan(handle, plan.raw)))
        })?;
        Ok(match compiled {
            Support::Yes(()) => Support::Yes(FusionPlan::new(self.described, self.ops)?),
            Support::No(reason) => Support::No(reason),
        })
    }

    fn create(
        &self,
        add: impl FnOnce(
            &Library,
            sys::miopenFusionPlanDescriptor_t,
            &mut sys::miopenFusionOpDescriptor_t,
        ) -> Result<()>,
    ) -> Result<RawOp> {
        let (plan, mut op) = (&self.described.plan, null_mut());
        plan.handle.with(|library, _| add(library, plan.raw, &mut op))?;
        Ok(RawOp(op))
    }

    fn push<Next>(self, op: Next) -> FusionBuilder<Ops::Output>
    where
        Ops: Append<Next>,
    {
        FusionBuilder { described: self.described, ops: self.ops.append(op) }
    }
}

impl<Ops: StartsWithConvolution> FusionBuilder<Ops> {
    /// The algorithms that may be asked for. One that is listed can still fail to compile.
    pub fn algorithms(&self) -> Result<Vec<Algorithm>> {
        let (plan, mut found, mut count) = (&self.described.plan, [0; 8], 0);
        let (room, list) = (found.len() as i32, found.as_mut_ptr());
        // SAFETY: the plan is live, and the list has `room`.
        plan.handle.with(|library, _| unsafe {
            call!(library, miopenFusionPlanConvolutionGetAlgo(plan.raw, room, &mut count, list))
        })?;
        Ok(found.into_iter().take(count as usize).map(Algorithm).collect())
    }

    /// Asks for one algorithm. MIOpen keeps to its earlier choice for a plan it has seen before.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Result<Self> {
        let plan = &self.described.plan;
        // SAFETY: the plan is live.
        plan.handle.with(|library, _| unsafe {
            call!(library, miopenFusionPlanConvolutionSetAlgo(plan.raw, algorithm.0))
        })?;
        self.described.algorithm = Some(algorithm);
        Ok(self)
    }
}
