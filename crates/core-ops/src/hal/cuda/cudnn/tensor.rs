//! The tensor descriptor of cuDNN's fixed calls.

use std::ptr::null_mut;

use cudarc::cudnn::sys;

use super::data_type;
use crate::DType;
use crate::hal::Format;
use crate::hal::cuda::status::{Attempt, Status, narrow, warn_on_drop};

/// Describes a packed tensor of rank 4 or 5.
pub(super) struct TensorDescriptor(pub sys::cudnnTensorDescriptor_t);

// SAFETY: a descriptor is plain host data.
unsafe impl Send for TensorDescriptor {}

impl TensorDescriptor {
    pub fn new(dtype: DType, format: Format, shape: &[usize]) -> Attempt<Self> {
        let narrowed = |sizes: &[usize]| -> Attempt<Vec<i32>> {
            sizes.iter().map(|&size| narrow(size, "cuDNN")).collect()
        };
        let (element, rank) = (data_type(dtype)?, shape.len() as i32);
        let (extents, strides) = (narrowed(shape)?, narrowed(&format.strides(shape))?);
        let mut raw = null_mut();
        // SAFETY: `raw` is a live pointer to fill.
        unsafe { sys::cudnnCreateTensorDescriptor(&mut raw) }
            .check("cudnnCreateTensorDescriptor")?;
        let this = Self(raw);
        // SAFETY: both arrays hold `rank` values.
        unsafe {
            sys::cudnnSetTensorNdDescriptor(raw, element, rank, extents.as_ptr(), strides.as_ptr())
        }
        .check("cudnnSetTensorNdDescriptor")?;
        Ok(this)
    }
}

impl Drop for TensorDescriptor {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and queued work does not read descriptors.
        let status = unsafe { sys::cudnnDestroyTensorDescriptor(self.0) };
        warn_on_drop(status.check("cudnnDestroyTensorDescriptor"));
    }
}
