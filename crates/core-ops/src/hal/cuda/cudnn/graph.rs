//! Describes a convolution, and what is fused after it, as an operation graph.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnPointwiseMode_t::{self, *};
use cudarc::cudnn::sys::{cudnnConvolutionMode_t, cudnnNanPropagation_t};
use smallvec::SmallVec;

use super::descriptor::Descriptor;
use super::errata::faulty_engine;
use super::{Cudnn, data_type, version};
use crate::hal::cuda::pointer;
use crate::hal::cuda::status::{Attempt, Failure};
use crate::hal::{
    Activation, Convolution, DevicePtr, Direction, Format, FusedConvolution, OPERAND_ALIGNMENT,
    Operands, Role,
};
use crate::{DType, Dims};

/// A finished operation graph, and how its tensors are bound.
pub(in crate::hal::cuda) struct Graph {
    pub(super) descriptor: Descriptor,
    pub(super) dtype: DType,
    pub(super) faulty_engine: Option<i64>,
    bindings: Vec<(i64, Source)>,
    /// What `descriptor` was made from, kept for as long as it may refer to them.
    _parts: Vec<Descriptor>,
    pub(super) handle: Arc<Cudnn>,
}

/// Where a tensor's values are when the graph runs.
#[derive(Clone, Copy)]
enum Source {
    Operand(Role),
    /// Nowhere: it passes from one operation to the next.
    Virtual,
}

impl Graph {
    pub fn convolution(
        handle: &Arc<Cudnn>,
        conv: &Convolution,
        direction: Direction,
    ) -> Attempt<Self> {
        let [x, w, y] = match direction {
            Direction::Forward => [Role::Input, Role::Weight, Role::Output],
            Direction::BackwardData => [Role::InputGrad, Role::Weight, Role::OutputGrad],
            Direction::BackwardWeight => [Role::Input, Role::WeightGrad, Role::OutputGrad],
        };
        let mut graph = Builder::new(conv);
        let x = graph.operand(x, conv.dtype, &conv.input)?;
        let w = graph.operand(w, conv.dtype, &conv.weight)?;
        let y = graph.operand(y, conv.dtype, &conv.output)?;
        graph.convolve(conv, direction, [x, w, y])?;
        Ok(Self {
            faulty_engine: faulty_engine(conv, direction, version()),
            ..graph.finish(handle)?
        })
    }

    pub fn fused(handle: &Arc<Cudnn>, fused: &FusedConvolution) -> Attempt<Self> {
        let conv = &fused.convolution;
        if conv.dtype == DType::F64 {
            return Err(Failure::Refused("cuDNN fuses no f64 convolution".into()));
        }
        if fused.norm.is_some() {
            return Err(Failure::Refused("cuDNN takes seconds to compile a fused norm".into()));
        }
        let mut channels = Dims::from_elem(1, conv.output.len());
        channels[1] = conv.output[1];

        let mut graph = Builder::new(conv);
        let x = graph.operand(Role::Input, conv.dtype, &conv.input)?;
        let w = graph.operand(Role::Weight, conv.dtype, &conv.weight)?;
        // cuDNN's precompiled engines expect the residual before the bias.
        let mut steps = Vec::new();
        for (is_added, role, shape) in
            [(fused.residual, Role::Residual, &conv.output), (fused.bias, Role::Bias, &channels)]
        {
            if is_added {
                let term = graph.operand(role, conv.dtype, shape)?;
                steps.push((function(CUDNN_POINTWISE_ADD)?, Some(term)));
            }
        }
        if let Some(last) = fused.activation {
            steps.push((activation(last)?, None));
        }
        let mut values = Vec::new();
        for _ in &steps {
            values.push(graph.tensor(Source::Virtual, DType::F32, &conv.output)?);
        }
        values.push(graph.operand(Role::Output, conv.dtype, &conv.output)?);
        graph.convolve(conv, Direction::Forward, [x, w, values[0]])?;
        for ((function, term), ends) in steps.into_iter().zip(values.windows(2)) {
            graph.pointwise(function, ends[0], term, ends[1])?;
        }
        graph.finish(handle)
    }

    /// The addresses of one run.
    pub(super) fn bind(&self, operands: &Operands, workspace: DevicePtr) -> Attempt<Descriptor> {
        let mut ids = SmallVec::<[i64; 10]>::new();
        let mut addresses = SmallVec::<[*mut c_void; 10]>::new();
        for (id, source) in &self.bindings {
            addresses.push(match source {
                Source::Operand(role) => pointer(operands[*role]),
                Source::Virtual => continue,
            });
            ids.push(*id);
        }
        Descriptor::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
            .with_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, &addresses)?
            .with_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, &ids)?
            .with(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &pointer(workspace))?
            .finalize()
    }
}

fn function(mode: cudnnPointwiseMode_t) -> Attempt<Descriptor> {
    Descriptor::new(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
        .with(CUDNN_ATTR_POINTWISE_MODE, &mode)?
        .with(CUDNN_ATTR_POINTWISE_MATH_PREC, &data_type(DType::F32)?)
}

fn activation(activation: Activation) -> Attempt<Descriptor> {
    let relu = || {
        function(CUDNN_POINTWISE_RELU_FWD)?
            .with(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, &cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN)
    };
    match activation {
        Activation::Relu => relu(),
        Activation::LeakyRelu(slope) => {
            relu()?.with(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, &slope.get())
        }
        Activation::Sigmoid => function(CUDNN_POINTWISE_SIGMOID_FWD),
        Activation::Tanh => function(CUDNN_POINTWISE_TANH_FWD),
    }
}

/// A tensor's place in [`Builder::parts`], and its id in the graph.
#[derive(Clone, Copy)]
struct Tensor(usize);

struct Builder {
    dtype: DType,
    format: Format,
    bindings: Vec<(i64, Source)>,
    operations: Vec<Descriptor>,
    parts: Vec<Descriptor>,
}

impl Builder {
    fn new(&Convolution { dtype, format, .. }: &Convolution) -> Self {
        Self { dtype, format, bindings: Vec::new(), operations: Vec::new(), parts: Vec::new() }
    }

    fn operand(&mut self, role: Role, dtype: DType, shape: &[usize]) -> Attempt<Tensor> {
        self.tensor(Source::Operand(role), dtype, shape)
    }

    fn tensor(&mut self, source: Source, dtype: DType, shape: &[usize]) -> Attempt<Tensor> {
        let tensor = Tensor(self.parts.len());

        let descriptor = Descriptor::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
            .with(CUDNN_ATTR_TENSOR_UNIQUE_ID, &(tensor.0 as i64))?
            .with(CUDNN_ATTR_TENSOR_DATA_TYPE, &data_type(dtype)?)?
            .with_sizes(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)?
            .with_sizes(CUDNN_ATTR_TENSOR_STRIDES, &self.format.strides(shape))?
            .with(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &(OPERAND_ALIGNMENT as i64))?
            .with(CUDNN_ATTR_TENSOR_IS_VIRTUAL, &matches!(source, Source::Virtual))?;
        self.parts.push(descriptor.finalize()?);
        self.bindings.push((tensor.0 as i64, source));
        Ok(tensor)
    }

    /// cuDNN infers the groups from the shapes of the input and the weight.
    fn convolve(
        &mut self,
        conv: &Convolution,
        direction: Direction,
        tensors: [Tensor; 3],
    ) -> Attempt<()> {
        let geometry = Descriptor::new(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
            .with(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, &data_type(conv.dtype.compute())?)?
            .with(
                CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                &cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION,
            )?
            .with(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &(conv.stride.len() as i64))?
            .with_sizes(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &conv.padding)?
            .with_sizes(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &conv.padding)?
            .with_sizes(CUDNN_ATTR_CONVOLUTION_DILATIONS, &conv.dilation)?
            .with_sizes(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &conv.stride)?
            .finalize()?;
        let (kind, [x, w, y, geometry_name, alpha, beta]) = match direction {
            Direction::Forward => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                ],
            ),
            Direction::BackwardData => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
                ],
            ),
            Direction::BackwardWeight => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
                ],
            ),
        };
        let mut operation = Descriptor::new(kind)?.with(geometry_name, &geometry)?;
        for (name, tensor) in [x, w, y].into_iter().zip(tensors) {
            operation = operation.with(name, &self.parts[tensor.0])?;
        }
        operation = match conv.dtype {
            DType::F64 => operation.with(alpha, &1f64)?.with(beta, &0f64)?,
            _ => operation.with(alpha, &1f32)?.with(beta, &0f32)?,
        };
        self.operations.push(operation.finalize()?);
        self.parts.push(geometry);
        Ok(())
    }

    fn pointwise(
        &mut self,
        function: Descriptor,
        x: Tensor,
        other: Option<Tensor>,
        y: Tensor,
    ) -> Attempt<()> {
        let function = function.finalize()?;
        let mut operation = Descriptor::new(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)?
            .with(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &function)?
            .with(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, &self.parts[x.0])?
            .with(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, &self.parts[y.0])?;
        if let Some(other) = other {
            operation =
                operation.with(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, &self.parts[other.0])?;
        }
        self.operations.push(operation.finalize()?);
        self.parts.push(function);
        Ok(())
    }

    fn finish(mut self, handle: &Arc<Cudnn>) -> Attempt<Graph> {
        let descriptor = Descriptor::new(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .with_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, &self.operations)?
            .with(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, &handle.raw)?
            .finalize()?;
        self.operations.append(&mut self.parts);
        let Self { dtype, bindings, operations, .. } = self;
        Ok(Graph {
            descriptor,
            dtype,
            faulty_engine: None,
            bindings,
            _parts: operations,
            handle: handle.clone(),
        })
    }
}
