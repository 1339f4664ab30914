//! The description of a convolution.

use std::ffi::c_void;
use std::sync::Arc;

use super::handle::Owned;
use super::{Handle, Layout, Tensor, sys};
use crate::error::int;
use crate::hip::{Span, SpanMut};
use crate::{DataType, Error, Result, Support};

/// `MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE`, `miopenMathDefault` and `miopenMathPedantic`, which came
/// after ROCm 7.2.
const MATH_TYPE: sys::miopenConvolutionAttrib_t = 3;
const ALLOWS_TF32: i32 = 0;
const PEDANTIC: i32 = 1;

/// A cross-correlation over two or three spatial axes.
#[derive(Clone, Copy, Debug)]
pub struct ConvolutionShape<'a> {
    /// The type of all three tensors.
    pub dtype: DataType,
    /// The layout of all three tensors.
    pub layout: Layout,
    /// `[batch, in_channels, spatial..]`.
    pub input: &'a [usize],
    /// `[out_channels, in_channels / groups, spatial..]`.
    pub weight: &'a [usize],
    /// One per spatial axis.
    pub stride: &'a [usize],
    /// One per spatial axis, added on both sides.
    pub padding: &'a [usize],
    /// One per spatial axis.
    pub dilation: &'a [usize],
    /// Independent groups of channels.
    pub groups: usize,
    /// Admits only solvers whose results repeat bit for bit.
    pub deterministic: bool,
    /// Lets `f32` products round their operands to TF32, where MIOpen and the GPU can.
    pub tf32: bool,
}

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The output.
    Forward,
    /// The input's gradient.
    BackwardData,
    /// The weight's gradient.
    BackwardWeight,
}

/// The tensors of one direction.
#[expect(missing_docs, reason = "the names are those of `Direction`")]
pub enum ConvolutionOperands<'a> {
    Forward { input: Span<'a>, weight: Span<'a>, output: SpanMut<'a> },
    BackwardData { input_grad: SpanMut<'a>, weight: Span<'a>, output_grad: Span<'a> },
    BackwardWeight { input: Span<'a>, weight_grad: SpanMut<'a>, output_grad: Span<'a> },
}

/// A family of solvers. MIOpen numbers them alike in all three directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Algorithm(pub(super) sys::miopenConvAlgorithm_t);

impl Algorithm {
    /// im2col and a product in rocBLAS.
    pub const GEMM: Self = Self(sys::miopenConvolutionAlgoGEMM);
    /// Loops over the filter, from naive to assembly.
    pub const DIRECT: Self = Self(sys::miopenConvolutionAlgoDirect);
    /// A product of Fourier transforms.
    pub const FFT: Self = Self(sys::miopenConvolutionAlgoFFT);
    /// Winograd's minimal filtering.
    pub const WINOGRAD: Self = Self(sys::miopenConvolutionAlgoWinograd);
    /// A product that gathers its patches on the fly.
    pub const IMPLICIT_GEMM: Self = Self(sys::miopenConvolutionAlgoImplicitGEMM);

    /// MIOpen's number for it.
    pub fn number(self) -> u32 {
        self.0
    }
}

/// A convolution's descriptor with those of its tensors. Clones share them.
#[derive(Clone)]
pub struct Convolution {
    descriptor: Arc<Owned<sys::miopenConvolutionDescriptor>>,
    input: Tensor,
    weight: Tensor,
    output: Tensor,
    pub(super) groups: usize,
}

impl ConvolutionShape<'_> {
    /// The output's extents, if the fields agree with each other.
    fn output(&self) -> Option<Vec<usize>> {
        let ([batch, channels, image @ ..], [filters, depth, filter @ ..]) =
            (self.input, self.weight)
        else {
            return None;
        };
        let per_axis = [filter, self.stride, self.padding, self.dilation];
        let agree = per_axis.iter().all(|list| list.len() == image.len())
            && depth.checked_mul(self.groups) == Some(*channels)
            && filters.checked_rem(self.groups) == Some(0)
            && !self.dilation.contains(&0);
        let extent = |axis: usize| {
            let padded = self.padding[axis].checked_mul(2)?.checked_add(image[axis])?;
            let reach = filter[axis].checked_sub(1)?.checked_mul(self.dilation[axis])?;
            i32::try_from(padded).ok()?;
            Some(padded.checked_sub(reach)?.checked_sub(1)?.checked_div(self.stride[axis])? + 1)
        };
        agree.then(|| {
            [Some(*batch), Some(*filters)].into_iter().chain((0..image.len()).map(extent)).collect()
        })?
    }
}

/// Releases that lack the attribute never use TF32, and print an error for each attempt. MIOpen's
/// own version does not tell: it is 3.5.1 from ROCm 7.1 to 7.12.
fn has_math_type(handle: &Handle) -> Result<bool> {
    Ok(handle.stream().device().enter()?.numbers()? >= [7, 3, 0])
}

impl Convolution {
    /// Checks a shape, and creates its descriptors.
    pub fn new(handle: &Handle, shape: &ConvolutionShape) -> Result<Self> {
        let output = shape.output();
        let output =
            output.ok_or_else(|| Error::Invalid(format!("not a convolution: {shape:?}")))?;
        let tensor = |extents| Tensor::new(handle, shape.dtype, shape.layout, extents);
        let (input, weight, output) =
            (tensor(shape.input)?, tensor(shape.weight)?, tensor(&output)?);
        let ints = |what, list: &[usize]| {
            list.iter().map(|&value| int(what, value)).collect::<Result<Vec<_>>>()
        };
        let padding = ints("a padding", shape.padding)?;
        let stride = ints("a stride", shape.stride)?;
        let dilation = ints("a dilation", shape.dilation)?;
        let groups = int("the number of groups", shape.groups)?;

        let library = handle.library();
        // SAFETY: the descriptor is destroyed once, by its owner. `output` has checked that the
        // three lists have one length.
        let descriptor = unsafe {
            let owned = Owned::new(
                handle,
                |library, raw| call!(library, miopenCreateConvolutionDescriptor(raw)),
                |library, raw| call!(library, miopenDestroyConvolutionDescriptor(raw)),
            )?;
            call!(
                library,
                miopenInitConvolutionNdDescriptor(
                    owned.raw,
                    stride.len() as i32,
                    padding.as_ptr(),
                    stride.as_ptr(),
                    dilation.as_ptr(),
                    sys::miopenConvolution
                )
            )?;
            call!(library, miopenSetConvolutionGroupCount(owned.raw, groups))?;
            if std::env::var_os("MIOPEN_FIND_MODE").is_none() {
                // The default mode skips the solvers that are compiled for one shape.
                let mode = sys::miopenConvolutionFindModeHybrid;
                call!(library, miopenSetConvolutionFindMode(owned.raw, mode))?;
            }
            if shape.deterministic {
                let attribute = sys::MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC;
                call!(library, miopenSetConvolutionAttribute(owned.raw, attribute, 1))?;
            }
            if shape.dtype == DataType::F16 {
                // Only gfx90a reads this. Without it, the forward pass flushes subnormals there, and
                // that pass is also a transposed convolution's gradient.
                let attribute = sys::MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL;
                call!(library, miopenSetConvolutionAttribute(owned.raw, attribute, 1))?;
            }
            if shape.dtype == DataType::F32 && has_math_type(handle)? {
                // Its default is meant to change, so it is set either way. MIOpen's deterministic
                // gradient is faulty in TF32.
                let math = if shape.tf32 && !shape.deterministic { ALLOWS_TF32 } else { PEDANTIC };
                let set = call!(library, miopenSetConvolutionAttribute(owned.raw, MATH_TYPE, math));
                let _ = Support::of(set, &[sys::miopenStatusBadParm])?;
            }
            owned
        };
        Ok(Self { descriptor: Arc::new(descriptor), input, weight, output, groups: shape.groups })
    }

    /// The input's descriptor.
    pub fn input(&self) -> &Tensor {
        &self.input
    }

    /// The weight's descriptor.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// The output's descriptor.
    pub fn output(&self) -> &Tensor {
        &self.output
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.descriptor.handle
    }

    /// The convolution's own descriptor, then those of input, weight and output.
    pub(super) fn raw(
        &self,
    ) -> (sys::miopenConvolutionDescriptor_t, [sys::miopenTensorDescriptor_t; 3]) {
        (self.descriptor.raw, [&self.input, &self.weight, &self.output].map(Tensor::raw))
    }

    /// The checked pointers of input, weight and output, or of their gradients.
    pub(super) fn pointers(
        &self,
        operands: ConvolutionOperands,
    ) -> Result<(Direction, [*mut c_void; 3])> {
        let (direction, input, weight, output) = match operands {
            ConvolutionOperands::Forward { input, weight, output } => {
                (Direction::Forward, input, weight, output.into_span())
            }
            ConvolutionOperands::BackwardData { input_grad, weight, output_grad } => {
                (Direction::BackwardData, input_grad.into_span(), weight, output_grad)
            }
            ConvolutionOperands::BackwardWeight { input, weight_grad, output_grad } => {
                (Direction::BackwardWeight, input, weight_grad.into_span(), output_grad)
            }
        };
        let pointers = [
            self.input.read("the input", input)?,
            self.weight.read("the weight", weight)?,
            self.output.read("the output", output)?,
        ];
        Ok((direction, pointers))
    }
}
