//! Tensor descriptors.

use std::ffi::c_void;
use std::sync::Arc;

use super::handle::Owned;
use super::{Handle, sys};
use crate::error::int;
use crate::hip::{Span, SpanMut};
use crate::{DataType, Error, Result};

/// The order in memory of a packed `[batch, channel, spatial..]` tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// NCHW or NCDHW.
    ChannelsFirst,
    /// NHWC or NDHWC.
    ChannelsLast,
}

/// The descriptor of a packed tensor. Clones share it.
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

struct Inner {
    descriptor: Owned<sys::miopenTensorDescriptor>,
    dtype: DataType,
    layout: Layout,
    shape: Vec<usize>,
    len: usize,
}

impl Tensor {
    /// The most elements in a tensor: many of MIOpen's kernels index with an `int`.
    pub const MAX_ELEMENTS: usize = i32::MAX as usize;

    /// Describes `[batch, channel, spatial..]` with two or three spatial axes, none of them empty.
    pub fn new(handle: &Handle, dtype: DataType, layout: Layout, shape: &[usize]) -> Result<Self> {
        let rank = shape.len();
        if !(4..=5).contains(&rank) || shape.contains(&0) {
            return Err(Error::Invalid(format!("{shape:?} is empty, or not of rank 4 or 5")));
        }
        let len = shape.iter().fold(1_usize, |len, &extent| len.saturating_mul(extent));
        int("a tensor's element count", len)?;
        let raw_type = match dtype {
            DataType::F16 => sys::miopenHalf,
            DataType::BF16 => sys::miopenBFloat16,
            DataType::F32 => sys::miopenFloat,
            DataType::F64 | DataType::U8 => {
                return Err(Error::Invalid(format!("MIOpen does not compute in {dtype:?}")));
            }
        };
        // Given strides, MIOpen guesses the layout, and extents of 1 mislead it.
        let raw_layout = match (layout, rank) {
            (Layout::ChannelsFirst, 4) => sys::miopenTensorNCHW,
            (Layout::ChannelsFirst, _) => sys::miopenTensorNCDHW,
            (Layout::ChannelsLast, 4) => sys::miopenTensorNHWC,
            (Layout::ChannelsLast, _) => sys::miopenTensorNDHWC,
        };
        let extents: Vec<i32> = shape.iter().map(|&extent| extent as i32).collect();

        // SAFETY: the descriptor is destroyed once, by its owner, and there are `rank` extents.
        let descriptor = unsafe {
            let owned = Owned::new(
                handle,
                |library, raw| call!(library, miopenCreateTensorDescriptor(raw)),
                |library, raw| call!(library, miopenDestroyTensorDescriptor(raw)),
            )?;
            call!(
                handle.library(),
                miopenSetNdTensorDescriptorWithLayout(
                    owned.raw,
                    raw_type,
                    raw_layout,
                    extents.as_ptr(),
                    rank as i32
                )
            )?;
            owned
        };
        Ok(Self(Arc::new(Inner { descriptor, dtype, layout, shape: shape.to_vec(), len })))
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DataType {
        self.0.dtype
    }

    /// Its order in memory.
    pub fn layout(&self) -> Layout {
        self.0.layout
    }

    /// Its extents, with channels second in either layout.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of its elements.
    pub fn elements(&self) -> usize {
        self.0.len
    }

    /// The descriptor of one value of `dtype` for each of this tensor's channels.
    pub(super) fn per_channel(&self, dtype: DataType) -> Result<Self> {
        let mut shape = vec![1; self.shape().len()];
        shape[1] = self.shape()[1];
        Self::new(self.handle(), dtype, self.layout(), &shape)
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.0.descriptor.handle
    }

    pub(super) fn raw(&self) -> sys::miopenTensorDescriptor_t {
        self.0.descriptor.raw
    }

    /// The pointer of a span that this descriptor describes.
    pub(super) fn read(&self, name: &str, span: Span) -> Result<*mut c_void> {
        span.operand(name, self.handle().stream(), self.dtype(), self.elements())
    }

    /// The same, for an output.
    pub(super) fn write(&self, name: &str, span: SpanMut) -> Result<*mut c_void> {
        self.read(name, span.into_span())
    }
}
