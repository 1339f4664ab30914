//! The one object type of cuDNN's graph API: a bag of typed attributes.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::cudnn::sys::cudnnBackendAttributeType_t::{self as Type, *};
use cudarc::cudnn::sys::{
    self, cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Kind,
};

use crate::hal::cuda::status::{Attempt, Failure, Status, warn_on_drop};

/// A type that an attribute can hold.
///
/// # Safety
/// The type is laid out as cuDNN expects of `TYPE`.
pub(super) unsafe trait Value {
    const TYPE: Type;
}

macro_rules! values {
    ($($rust:ty => $tag:ident,)*) => {
        // SAFETY: each pair is from cuDNN's table of attribute types.
        $(unsafe impl Value for $rust { const TYPE: Type = $tag; })*
    };
}

values! {
    bool => CUDNN_TYPE_BOOLEAN,
    i64 => CUDNN_TYPE_INT64,
    f32 => CUDNN_TYPE_FLOAT,
    f64 => CUDNN_TYPE_DOUBLE,
    *mut c_void => CUDNN_TYPE_VOID_PTR,
    sys::cudnnHandle_t => CUDNN_TYPE_HANDLE,
    sys::cudnnDataType_t => CUDNN_TYPE_DATA_TYPE,
    sys::cudnnConvolutionMode_t => CUDNN_TYPE_CONVOLUTION_MODE,
    sys::cudnnPointwiseMode_t => CUDNN_TYPE_POINTWISE_MODE,
    sys::cudnnNanPropagation_t => CUDNN_TYPE_NAN_PROPOGATION,
    sys::cudnnBackendHeurMode_t => CUDNN_TYPE_HEUR_MODE,
    u8 => CUDNN_TYPE_CHAR,
    Note => CUDNN_TYPE_NUMERICAL_NOTE,
    Behavior => CUDNN_TYPE_BEHAVIOR_NOTE,
    Knob => CUDNN_TYPE_KNOB_TYPE,
    Descriptor => CUDNN_TYPE_BACKEND_DESCRIPTOR,
}

/// A numerical note. It is no enum, since a newer cuDNN may have more of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(transparent)]
pub(super) struct Note(pub u32);

/// A note on an engine's behavior, likewise.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub(super) struct Behavior(pub u32);

/// A kind of knob, likewise.
#[repr(transparent)]
pub(super) struct Knob(pub u32);

/// An owned backend descriptor.
#[repr(transparent)]
pub(super) struct Descriptor(sys::cudnnBackendDescriptor_t);

// SAFETY: a descriptor belongs to no thread.
unsafe impl Send for Descriptor {}

impl Descriptor {
    pub fn new(kind: Kind) -> Attempt<Self> {
        let mut raw = null_mut();
        // SAFETY: `raw` is a live pointer to fill.
        unsafe { sys::cudnnBackendCreateDescriptor(kind, &mut raw) }
            .check("cudnnBackendCreateDescriptor")?;
        Ok(Self(raw))
    }

    pub fn raw(&self) -> sys::cudnnBackendDescriptor_t {
        self.0
    }

    pub fn with<T: Value>(self, name: Name, value: &T) -> Attempt<Self> {
        self.with_all(name, std::slice::from_ref(value))
    }

    pub fn with_all<T: Value>(self, name: Name, values: &[T]) -> Attempt<Self> {
        let (count, values) = (values.len() as i64, values.as_ptr().cast());
        // SAFETY: the array holds `count` values of the stated type, and cuDNN checks that type.
        unsafe { sys::cudnnBackendSetAttribute(self.0, name, T::TYPE, count, values) }
            .check("cudnnBackendSetAttribute")?;
        Ok(self)
    }

    pub fn with_sizes(self, name: Name, sizes: &[usize]) -> Attempt<Self> {
        self.with_all(name, &sizes.iter().map(|&size| size as i64).collect::<Vec<_>>())
    }

    pub fn finalize(self) -> Attempt<Self> {
        // SAFETY: the descriptor is live.
        unsafe { sys::cudnnBackendFinalize(self.0) }.check("cudnnBackendFinalize")?;
        Ok(self)
    }

    /// How many values an attribute holds.
    pub fn count<T: Value>(&self, name: Name) -> Attempt<usize> {
        let mut count = 0;
        // SAFETY: asked for no values, cuDNN writes only the count.
        unsafe { sys::cudnnBackendGetAttribute(self.0, name, T::TYPE, 0, &mut count, null_mut()) }
            .check("cudnnBackendGetAttribute")?;
        Ok(count as usize)
    }

    /// Reads an attribute into `slots`, and drops those that are left over.
    pub fn read<T: Value>(&self, name: Name, mut slots: Vec<T>) -> Attempt<Vec<T>> {
        let (room, values, mut count) = (slots.len() as i64, slots.as_mut_ptr().cast(), 0);
        // SAFETY: the array has room for this many values of the stated type. A descriptor in it
        // is filled in place, and keeps its owner.
        unsafe { sys::cudnnBackendGetAttribute(self.0, name, T::TYPE, room, &mut count, values) }
            .check("cudnnBackendGetAttribute")?;
        slots.truncate(count as usize);
        Ok(slots)
    }

    /// Reads an attribute that holds one value.
    pub fn read_one<T: Value>(&self, name: Name, slot: T) -> Attempt<T> {
        let value = self.read(name, vec![slot])?.pop();
        value.ok_or_else(|| Failure::Refused(format!("cuDNN gave no value for {name:?}")))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: this is the descriptor's only owner.
        let status = unsafe { sys::cudnnBackendDestroyDescriptor(self.0) };
        warn_on_drop(status.check("cudnnBackendDestroyDescriptor"));
    }
}
