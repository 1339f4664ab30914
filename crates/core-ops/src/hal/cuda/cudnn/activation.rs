//! Activations on their own, and their gradients.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cudnn::sys::{self, cudnnActivationMode_t, cudnnNanPropagation_t};

use super::Cudnn;
use super::tensor::TensorDescriptor;
use crate::Result;
use crate::hal::cuda::status::{Attempt, Failure, Status, warn_on_drop};
use crate::hal::cuda::{Scalars, pointer};
use crate::hal::{Activation, DevicePtr, Format, Operands, Plan, Pointwise, Role};

pub(in crate::hal::cuda) struct ActivationPlan {
    handle: Arc<Cudnn>,
    function: sys::cudnnActivationDescriptor_t,
    tensor: TensorDescriptor,
    scalars: Scalars,
    backward: bool,
}

// SAFETY: the activation descriptor is plain host data.
unsafe impl Send for ActivationPlan {}

impl ActivationPlan {
    pub fn forward(handle: &Arc<Cudnn>, flat: &Pointwise) -> Attempt<Self> {
        let mode = match flat.activation {
            Activation::Relu => cudnnActivationMode_t::CUDNN_ACTIVATION_RELU,
            Activation::Sigmoid => cudnnActivationMode_t::CUDNN_ACTIVATION_SIGMOID,
            Activation::Tanh => cudnnActivationMode_t::CUDNN_ACTIVATION_TANH,
            Activation::LeakyRelu(_) => {
                return Err(Failure::Refused("cuDNN has no leaky relu outside a graph".into()));
            }
        };
        let shape = [1, 1, 1, flat.len];
        let tensor = TensorDescriptor::new(flat.dtype, Format::ChannelsFirst, &shape)?;
        let mut function = null_mut();
        // SAFETY: `function` is a live pointer to fill.
        unsafe { sys::cudnnCreateActivationDescriptor(&mut function) }
            .check("cudnnCreateActivationDescriptor")?;
        let scalars = Scalars::of(flat.dtype);
        let plan = Self { handle: handle.clone(), function, tensor, scalars, backward: false };
        let keep_nan = cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN;
        // SAFETY: the descriptor is live.
        unsafe { sys::cudnnSetActivationDescriptor(function, mode, keep_nan, 0.0) }
            .check("cudnnSetActivationDescriptor")?;
        Ok(plan)
    }

    pub fn backward(handle: &Arc<Cudnn>, flat: &Pointwise) -> Attempt<Self> {
        let mut plan = Self::forward(handle, flat)?;
        plan.backward = true;
        Ok(plan)
    }
}

impl Plan for ActivationPlan {
    fn workspace_bytes(&self) -> usize {
        0
    }

    unsafe fn run(&mut self, operands: &Operands, _workspace: DevicePtr) -> Result<()> {
        self.handle.stream.bind()?;
        let (handle, function, flat) = (self.handle.raw, self.function, self.tensor.0);
        let (one, zero) = (self.scalars.one(), self.scalars.zero());
        let [x, y, dx, dy] = [Role::Input, Role::Output, Role::InputGrad, Role::OutputGrad]
            .map(|role| pointer(operands[role]));
        // SAFETY: the caller vouches for the operands of this direction.
        let outcome = unsafe {
            if self.backward {
                // Only relu reads the input, for its sign, which the output shows as well.
                sys::cudnnActivationBackward(
                    handle, function, one, flat, y, flat, dy, flat, y, zero, flat, dx,
                )
                .check("cudnnActivationBackward")
            } else {
                sys::cudnnActivationForward(handle, function, one, flat, x, zero, flat, y)
                    .check("cudnnActivationForward")
            }
        };
        Ok(outcome?)
    }
}

impl Drop for ActivationPlan {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and queued work does not read descriptors.
        let status = unsafe { sys::cudnnDestroyActivationDescriptor(self.function) };
        warn_on_drop(status.check("cudnnDestroyActivationDescriptor"));
    }
}
