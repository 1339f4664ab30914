//! The tensor primitive.

use std::sync::Arc;

use burn_backend::{DType, Shape, TensorMetadata};
use burn_miopen_core as core;

use crate::MiopenDevice;
use crate::exec::{Executor, Node};

/// A float, integer or boolean tensor, whose value may not have been computed yet.
#[derive(Clone)]
pub struct MiopenTensor {
    pub(crate) node: Arc<Node>,
}

impl MiopenTensor {
    /// Its type, for a caller that does not know Burn's backend traits.
    pub fn element_type(&self) -> DType {
        self.node.dtype
    }

    pub(crate) fn dims(&self) -> &[usize] {
        self.node.shape.as_slice()
    }

    pub(crate) fn storage(&self) -> core::DType {
        crate::convert::storage(self.node.dtype)
    }

    pub(crate) fn executor(&self) -> &'static Executor {
        self.node.executor
    }
}

impl TensorMetadata for MiopenTensor {
    type Device = MiopenDevice;

    fn dtype(&self) -> DType {
        self.node.dtype
    }

    fn shape(&self) -> Shape {
        Shape::new_raw(core::Dims::from_slice(&self.node.shape))
    }

    fn rank(&self) -> usize {
        self.dims().len()
    }

    fn device(&self) -> MiopenDevice {
        self.executor().handle
    }

    fn can_mut(&self) -> bool {
        Arc::strong_count(&self.node) == 1 && self.node.owns_its_memory()
    }
}

impl std::fmt::Debug for MiopenTensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "MiopenTensor({} {:?} on {:?})", self.dtype().name(), self.dims(), self.device())
    }
}
