//! Batch norm and its gradients.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBatchNormMode_t::{
    self, CUDNN_BATCHNORM_SPATIAL, CUDNN_BATCHNORM_SPATIAL_PERSISTENT,
};
use cudarc::cudnn::sys::{self, cudnnBatchNormOps_t::CUDNN_BATCHNORM_OPS_BN as NORM_ONLY};

use super::Cudnn;
use super::tensor::TensorDescriptor;
use crate::hal::cuda::status::{Attempt, Failure, Status, support};
use crate::hal::cuda::{Scalars, pointer};
use crate::hal::{
    BatchNorm, DevicePtr, Format, NormMode, Operands, Plan, PlanOptions, Role, Support, Traits,
};
use crate::{Dims, Result};

/// Past this many samples, some of cuDNN's kernels exceed the limits of a launch.
const MAX_BATCH: usize = 65_535;

pub(in crate::hal::cuda) struct BatchNormPlan {
    handle: Arc<Cudnn>,
    mode: NormMode,
    kernels: cudnnBatchNormMode_t,
    data: TensorDescriptor,
    per_channel: TensorDescriptor,
    scalars: Scalars,
    epsilon: f64,
    workspace_bytes: usize,
}

impl BatchNormPlan {
    pub fn new(
        handle: &Arc<Cudnn>,
        norm: &BatchNorm,
        mode: NormMode,
        options: &PlanOptions,
    ) -> Attempt<Self> {
        if norm.shape[0] > MAX_BATCH {
            return Err(Failure::Refused(format!("cuDNN normalizes at most {MAX_BATCH} samples")));
        }
        if norm.epsilon.get() < 0.0 {
            return Err(Failure::Refused("cuDNN takes no negative epsilon".into()));
        }
        let mut channels = Dims::from_elem(1, norm.shape.len());
        channels[1] = norm.shape[1];
        let mut plan = Self {
            handle: handle.clone(),
            mode,
            kernels: CUDNN_BATCHNORM_SPATIAL,
            data: TensorDescriptor::new(norm.dtype, norm.format, &norm.shape)?,
            per_channel: TensorDescriptor::new(norm.dtype.compute(), norm.format, &channels)?,
            scalars: Scalars::of(norm.dtype),
            epsilon: norm.epsilon.get(),
            workspace_bytes: 0,
        };
        if norm.format == Format::ChannelsLast
            && mode != NormMode::Inference
            && let Some(bytes) = plan.persistent_workspace()?
            && bytes <= options.workspace_limit
        {
            (plan.kernels, plan.workspace_bytes) = (CUDNN_BATCHNORM_SPATIAL_PERSISTENT, bytes);
        }
        Ok(plan)
    }

    /// The workspace of the fast channels-last kernels, or `None` if they would need a reserve
    /// kept from the forward pass to the backward one.
    fn persistent_workspace(&self) -> Attempt<Option<usize>> {
        let (handle, kernels) = (self.handle.raw, CUDNN_BATCHNORM_SPATIAL_PERSISTENT);
        let (data, per_channel) = (self.data.0, self.per_channel.0);
        let (no_tensor, no_activation) = (null_mut(), null_mut());
        let (mut reserve, mut bytes) = (0, 0);
        // SAFETY: the descriptors are live, and a plain norm reads none of those left null.
        unsafe {
            sys::cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
                handle,
                kernels,
                NORM_ONLY,
                no_activation,
                data,
                &mut reserve,
            )
            .check("cudnnGetBatchNormalizationTrainingExReserveSpaceSize")?;
            if self.mode == NormMode::Training {
                sys::cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
                    handle,
                    kernels,
                    NORM_ONLY,
                    data,
                    no_tensor,
                    data,
                    per_channel,
                    no_activation,
                    &mut bytes,
                )
                .check("cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize")?;
            } else {
                sys::cudnnGetBatchNormalizationBackwardExWorkspaceSize(
                    handle,
                    kernels,
                    NORM_ONLY,
                    data,
                    no_tensor,
                    data,
                    no_tensor,
                    data,
                    per_channel,
                    no_activation,
                    &mut bytes,
                )
                .check("cudnnGetBatchNormalizationBackwardExWorkspaceSize")?;
            }
        }
        Ok((reserve == 0).then_some(bytes))
    }

    /// # Safety
    /// As for [`Plan::run`].
    unsafe fn launch(&self, operands: &Operands, workspace: DevicePtr) -> Attempt<()> {
        self.handle.stream.bind()?;
        let at = |role| pointer(operands[role]);
        let (handle, data, per_channel) = (self.handle.raw, self.data.0, self.per_channel.0);
        let (one, zero) = (self.scalars.one(), self.scalars.zero());
        let (no_tensor, no_activation, no_reserve) = (null_mut(), null_mut(), null_mut());
        let (running_mean, running_variance, momentum) = (null_mut(), null_mut(), 0.0);
        // SAFETY: the caller vouches for this mode's operands. A plain norm reads no argument
        // that is left null.
        unsafe {
            match self.mode {
                NormMode::Inference => sys::cudnnBatchNormalizationForwardInference(
                    handle,
                    self.kernels,
                    one,
                    zero,
                    data,
                    at(Role::Input),
                    data,
                    at(Role::Output),
                    per_channel,
                    at(Role::Scale),
                    at(Role::Shift),
                    at(Role::Mean),
                    at(Role::Variance),
                    self.epsilon,
                )
                .check("cudnnBatchNormalizationForwardInference"),
                NormMode::Training => sys::cudnnBatchNormalizationForwardTrainingEx(
                    handle,
                    self.kernels,
                    NORM_ONLY,
                    one,
                    zero,
                    data,
                    at(Role::Input),
                    no_tensor,
                    null(),
                    data,
                    at(Role::Output),
                    per_channel,
                    at(Role::Scale),
                    at(Role::Shift),
                    momentum,
                    running_mean,
                    running_variance,
                    self.epsilon,
                    at(Role::Mean),
                    at(Role::InvStd),
                    no_activation,
                    pointer(workspace),
                    self.workspace_bytes,
                    no_reserve,
                    0,
                )
                .check("cudnnBatchNormalizationForwardTrainingEx"),
                NormMode::Backward => sys::cudnnBatchNormalizationBackwardEx(
                    handle,
                    self.kernels,
                    NORM_ONLY,
                    one,
                    zero,
                    one,
                    zero,
                    data,
                    at(Role::Input),
                    no_tensor,
                    null(),
                    data,
                    at(Role::OutputGrad),
                    no_tensor,
                    null_mut(),
                    data,
                    at(Role::InputGrad),
                    per_channel,
                    at(Role::Scale),
                    null(),
                    at(Role::ScaleGrad),
                    at(Role::ShiftGrad),
                    self.epsilon,
                    at(Role::Mean),
                    at(Role::InvStd),
                    no_activation,
                    pointer(workspace),
                    self.workspace_bytes,
                    no_reserve,
                    0,
                )
                .check("cudnnBatchNormalizationBackwardEx"),
            }
        }
    }
}

impl Plan for BatchNormPlan {
    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// These calls tell what they refuse in no other way.
    fn traits(&self) -> Traits {
        Traits { needs_trial: true, loses_infinities: true, ..Traits::default() }
    }

    unsafe fn try_run(&mut self, operands: &Operands, workspace: DevicePtr) -> Result<Support<()>> {
        // SAFETY: the caller's promise is the same.
        support(unsafe { self.launch(operands, workspace) })
    }

    unsafe fn run(&mut self, operands: &Operands, workspace: DevicePtr) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        Ok(unsafe { self.launch(operands, workspace) }?)
    }
}
