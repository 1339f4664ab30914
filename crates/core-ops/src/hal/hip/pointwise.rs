//! Activations on their own.

use burn_miopen_ffi::miopen::{self, ActivationMode, Layout, Tensor};

use super::call::{Memory, Planned, Planner, data_type};
use crate::Result;
use crate::hal::{Activation, Pointwise, Role};

pub fn forward(handle: &miopen::Handle, planner: Planner, flat: &Pointwise) -> Planned {
    let activation = describe(handle, flat, forward_mode(flat.activation))?;
    planner.plan(0, move |memory: &Memory| {
        activation.forward(memory.read(Role::Input), memory.write(Role::Output))
    })
}

pub fn backward(handle: &miopen::Handle, planner: Planner, flat: &Pointwise) -> Planned {
    let activation = describe(handle, flat, mode(flat.activation))?;
    planner.plan(0, move |memory: &Memory| {
        // Of the input, these gradients use at most the sign, which the output shares.
        let output = memory.read(Role::Output);
        activation.backward(
            output,
            output,
            memory.read(Role::OutputGrad),
            memory.write(Role::InputGrad),
        )
    })
}

/// MIOpen's own relu multiplies by 0 or 1, which makes NaN of -∞.
pub fn forward_mode(activation: Activation) -> ActivationMode {
    match activation {
        Activation::Relu => ActivationMode::Elu { alpha: 0.0 },
        other => mode(other),
    }
}

pub fn mode(activation: Activation) -> ActivationMode {
    match activation {
        Activation::Relu => ActivationMode::Relu,
        Activation::LeakyRelu(slope) => ActivationMode::LeakyRelu { slope: slope.get() },
        Activation::Sigmoid => ActivationMode::Sigmoid,
        Activation::Tanh => ActivationMode::Tanh,
    }
}

fn describe(
    handle: &miopen::Handle,
    flat: &Pointwise,
    mode: ActivationMode,
) -> Result<miopen::Activation> {
    let data =
        Tensor::new(handle, data_type(flat.dtype), Layout::ChannelsFirst, &[1, 1, 1, flat.len])?;
    Ok(miopen::Activation::new(&data, mode)?)
}
