//! Batch norm.

use burn_miopen_ffi::miopen::{self, Layout, NormBackward, NormInference, NormTraining, Tensor};

use super::call::{Memory, Planned, Planner, data_type, layout};
use crate::hal::{BatchNorm, NormMode, Role};

pub fn plan(
    handle: &miopen::Handle,
    planner: Planner,
    norm: &BatchNorm,
    mode: NormMode,
) -> Planned {
    let norm = miopen::BatchNorm::new(&data(handle, norm)?, norm.epsilon.get())?;
    planner.plan(0, move |memory: &Memory| match mode {
        NormMode::Inference => {
            norm.inference(memory.read(Role::Input), memory.write(Role::Output), inference(memory))
        }
        NormMode::Training => {
            norm.training(memory.read(Role::Input), memory.write(Role::Output), training(memory))
        }
        NormMode::Backward => norm.backward(
            memory.read(Role::OutputGrad),
            memory.write(Role::InputGrad),
            backward(memory),
        ),
    })
}

pub fn data(handle: &miopen::Handle, norm: &BatchNorm) -> crate::Result<Tensor> {
    Ok(Tensor::new(handle, data_type(norm.dtype), layout_of(norm), &norm.shape)?)
}

/// Where both layouts are the same bytes, MIOpen is given the one that it supports fully.
pub fn layout_of(norm: &BatchNorm) -> Layout {
    let same_bytes = norm.shape[1] == 1 || norm.shape[2..].iter().all(|&extent| extent == 1);
    if same_bytes { Layout::ChannelsFirst } else { layout(norm.format) }
}

pub fn inference<'a>(memory: &Memory<'a>) -> NormInference<'a> {
    NormInference {
        scale: memory.read(Role::Scale),
        shift: memory.read(Role::Shift),
        mean: memory.read(Role::Mean),
        variance: memory.read(Role::Variance),
    }
}

pub fn training<'a>(memory: &Memory<'a>) -> NormTraining<'a> {
    NormTraining {
        scale: memory.read(Role::Scale),
        shift: memory.read(Role::Shift),
        mean: memory.write(Role::Mean),
        inv_std: memory.write(Role::InvStd),
    }
}

pub fn backward<'a>(memory: &Memory<'a>) -> NormBackward<'a> {
    NormBackward {
        input: memory.read(Role::Input),
        scale: memory.read(Role::Scale),
        mean: memory.read(Role::Mean),
        inv_std: memory.read(Role::InvStd),
        scale_grad: memory.write(Role::ScaleGrad),
        shift_grad: memory.write(Role::ShiftGrad),
    }
}
