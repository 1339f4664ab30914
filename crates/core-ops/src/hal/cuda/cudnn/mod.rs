//! cuDNN: convolutions through its graph API, batch norm and activations through its fixed calls.

mod activation;
mod batch_norm;
mod choice;
mod descriptor;
mod engine;
mod errata;
mod graph;
mod tensor;

use std::ptr::null_mut;

use cudarc::cudnn::sys::{self, cudnnDataType_t};

pub(super) use self::activation::ActivationPlan;
pub(super) use self::batch_norm::BatchNormPlan;
pub(super) use self::engine::{build_engine, candidates};
pub(super) use self::graph::Graph;
use super::status::{Attempt, Failure, Status, warn_on_drop};
use super::stream::Stream;
use crate::{DType, Result};

/// A compiled plan knows its tensors by the numbers that this text gives them.
pub(super) const GRAPH_SOURCE: &str = include_str!("graph.rs");

/// A cuDNN handle, bound to a stream.
pub(super) struct Cudnn {
    stream: Stream,
    raw: sys::cudnnHandle_t,
}

// SAFETY: a handle may move between threads, and the HAL says that calls to it never overlap.
unsafe impl Send for Cudnn {}
// SAFETY: as above.
unsafe impl Sync for Cudnn {}

impl Cudnn {
    pub fn new(stream: &Stream) -> Result<Self> {
        let raw_stream = stream.bind()?;
        let mut raw = null_mut();
        // SAFETY: the context is current.
        unsafe { sys::cudnnCreate(&mut raw) }.check("cudnnCreate")?;
        let this = Self { stream: stream.clone(), raw };
        // SAFETY: the stream outlives the handle.
        unsafe { sys::cudnnSetStream(raw, raw_stream.cast()) }.check("cudnnSetStream")?;
        Ok(this)
    }

    pub fn version(&self) -> String {
        format!("cuDNN {}", super::dotted(version()))
    }
}

fn version() -> usize {
    // SAFETY: the call takes nothing and touches nothing.
    unsafe { sys::cudnnGetVersion() }
}

impl Drop for Cudnn {
    fn drop(&mut self) {
        warn_on_drop(self.stream.synchronize().and_then(|()| {
            // SAFETY: this is the handle's only owner, and its work is done.
            Ok(unsafe { sys::cudnnDestroy(self.raw) }.check("cudnnDestroy")?)
        }));
    }
}

fn data_type(dtype: DType) -> Attempt<cudnnDataType_t> {
    match dtype {
        DType::F16 => Ok(cudnnDataType_t::CUDNN_DATA_HALF),
        DType::BF16 => Ok(cudnnDataType_t::CUDNN_DATA_BFLOAT16),
        DType::F32 => Ok(cudnnDataType_t::CUDNN_DATA_FLOAT),
        DType::F64 => Ok(cudnnDataType_t::CUDNN_DATA_DOUBLE),
        other => Err(Failure::Refused(format!("cuDNN does not compute in {other}"))),
    }
}
