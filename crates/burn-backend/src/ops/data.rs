//! Tensors from and to the host, and between devices.

use std::borrow::Cow;
use std::future::{Ready, ready};

use burn_backend::{BoolStore, DType, ExecutionError, Shape, TensorData, TensorMetadata};

use super::decomposed::fold;
use crate::convert::{execution_error, storage};
use crate::exec::Contents;
use crate::{MiopenDevice, MiopenTensor};

pub(crate) fn from_data(data: &TensorData, device: MiopenDevice) -> MiopenTensor {
    let (executor, dtype, shape) = (device.executor(), data.dtype(), data.shape());
    let bytes: Cow<[u8]> = match dtype {
        // On the device a boolean is one byte, 0 or 1, however Burn stores it.
        DType::Bool(BoolStore::U8 | BoolStore::U32) => data
            .as_bytes()
            .chunks(dtype.size())
            .map(|it| u8::from(it.iter().any(|&byte| byte != 0)))
            .collect(),
        _ => data.as_bytes().into(),
    };
    let uploaded = executor.upload(&bytes, shape.as_slice(), storage(dtype));
    let tensor = MiopenTensor::settled("from_data", executor, shape.clone(), dtype, uploaded);
    if fold::is_one_hot(data) {
        tensor.mark_contents(Contents::OneHotTaps);
    }
    tensor
}

/// Reads in the call, since a thread's pending work and errors are its own. Burn's server asks on a
/// session's thread, and awaits on whichever is free.
pub(crate) fn read_now(tensor: &MiopenTensor) -> Ready<Result<TensorData, ExecutionError>> {
    ready(into_data(tensor))
}

pub(crate) fn into_data(tensor: &MiopenTensor) -> Result<TensorData, ExecutionError> {
    let node = tensor.clone().computable().node;
    let mut bytes = tensor.executor().read(&node).map_err(execution_error)?;
    if tensor.dtype() == DType::Bool(BoolStore::U32) {
        bytes = bytes.into_iter().flat_map(|byte| u32::from(byte).to_ne_bytes()).collect();
    }
    Ok(TensorData::from_bytes_vec(bytes, tensor.shape(), tensor.dtype()))
}

pub(crate) fn to_device(tensor: MiopenTensor, device: MiopenDevice) -> MiopenTensor {
    if tensor.device() == device {
        return tensor;
    }
    let (executor, tensor) = (device.executor(), tensor.computable());
    let moved = tensor.executor().send(&tensor.node, executor);
    MiopenTensor::settled("to_device", executor, tensor.shape(), tensor.dtype(), moved)
}

/// Zeros: what the memory held before may be another tensor's, and is never a valid boolean.
pub(crate) fn empty(shape: Shape, device: MiopenDevice, dtype: impl Into<DType>) -> MiopenTensor {
    super::map::full(shape, 0.into(), device, dtype)
}
