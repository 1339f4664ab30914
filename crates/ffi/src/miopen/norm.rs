//! Batch normalization over channels. Per-channel operands are `f32`, whatever the data's type.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::{ONE, Tensor, ZERO, outcome, sys};
use crate::hip::{Span, SpanMut};
use crate::{DataType, Result, Support};

/// The per-channel operands of inference.
#[expect(missing_docs, reason = "output = (input - mean) / √(variance + ε) · scale + shift")]
pub struct NormInference<'a> {
    pub scale: Span<'a>,
    pub shift: Span<'a>,
    pub mean: Span<'a>,
    pub variance: Span<'a>,
}

/// The per-channel operands of training.
pub struct NormTraining<'a> {
    /// Multiplies the normalized input.
    pub scale: Span<'a>,
    /// Is added last.
    pub shift: Span<'a>,
    /// Receives the batch's mean.
    pub mean: SpanMut<'a>,
    /// Receives 1/√(biased variance + ε).
    pub inv_std: SpanMut<'a>,
}

/// What the backward pass needs besides the output's gradient, and its per-channel results.
pub struct NormBackward<'a> {
    /// The input of training.
    pub input: Span<'a>,
    /// The scale of training.
    pub scale: Span<'a>,
    /// The mean that training gave.
    pub mean: Span<'a>,
    /// The 1/√(biased variance + ε) that training gave.
    pub inv_std: Span<'a>,
    /// Receives the scale's gradient.
    pub scale_grad: SpanMut<'a>,
    /// Receives the shift's gradient.
    pub shift_grad: SpanMut<'a>,
}

/// A batch norm over tensors of one shape. Each mode compiles on its first call.
///
/// MIOpen 3.4 gets the training statistics or the gradients wrong, and reports success, for many
/// channels-first planes whose size is no multiple of four, such as 35 × 35.
pub struct BatchNorm {
    pub(super) data: Tensor,
    pub(super) channels: Tensor,
    pub(super) epsilon: f64,
}

impl NormInference<'_> {
    /// The checked pointers, in the order of the fields.
    pub(super) fn pointers(self, norm: &BatchNorm) -> Result<[*mut c_void; 4]> {
        Ok([
            norm.channels.read("the scale", self.scale)?,
            norm.channels.read("the shift", self.shift)?,
            norm.channels.read("the mean", self.mean)?,
            norm.channels.read("the variance", self.variance)?,
        ])
    }
}

impl NormTraining<'_> {
    /// The checked pointers, in the order of the fields.
    pub(super) fn pointers(self, norm: &BatchNorm) -> Result<[*mut c_void; 4]> {
        Ok([
            norm.channels.read("the scale", self.scale)?,
            norm.channels.read("the shift", self.shift)?,
            norm.channels.write("the mean", self.mean)?,
            norm.channels.write("the inverse deviation", self.inv_std)?,
        ])
    }
}

impl NormBackward<'_> {
    /// The checked pointers, in the order of the fields.
    pub(super) fn pointers(self, norm: &BatchNorm) -> Result<[*mut c_void; 6]> {
        Ok([
            norm.data.read("the input", self.input)?,
            norm.channels.read("the scale", self.scale)?,
            norm.channels.read("the mean", self.mean)?,
            norm.channels.read("the inverse deviation", self.inv_std)?,
            norm.channels.write("the scale gradient", self.scale_grad)?,
            norm.channels.write("the shift gradient", self.shift_grad)?,
        ])
    }
}

impl BatchNorm {
    /// A batch norm whose input, output and their gradients are all described by `data`.
    pub fn new(data: &Tensor, epsilon: f64) -> Result<Self> {
        // MIOpen folds a rank of 5 itself, but miscounts the channels of NDHWC and overruns the
        // per-channel operands.
        let data = match *data.shape() {
            [batch, channels, depth, height, width] => {
                let folded = [batch, channels, depth * height, width];
                Tensor::new(data.handle(), data.dtype(), data.layout(), &folded)?
            }
            _ => data.clone(),
        };
        Ok(Self { channels: data.per_channel(DataType::F32)?, data, epsilon })
    }

    /// Queues normalization by given statistics.
    pub fn inference(
        &self,
        input: Span,
        output: SpanMut,
        operands: NormInference,
    ) -> Result<Support<()>> {
        let (x, y) = (self.data.read("the input", input)?, self.data.write("the output", output)?);
        let [scale, shift, mean, variance] = operands.pointers(self)?;
        let (data, channels) = (self.data.raw(), self.channels.raw());
        // SAFETY: every operand matches its descriptor, and MIOpen only reads the factors.
        self.data.handle().with(|library, handle| unsafe {
            outcome(call!(
                library,
                miopenBatchNormalizationForwardInference(
                    handle,
                    sys::miopenBNSpatial,
                    ONE,
                    ZERO,
                    data,
                    x,
                    data,
                    y,
                    channels,
                    scale,
                    shift,
                    mean,
                    variance,
                    self.epsilon,
                )
            ))
        })
    }

    /// Queues normalization by the batch's own statistics. No running average is kept.
    pub fn training(
        &self,
        input: Span,
        output: SpanMut,
        operands: NormTraining,
    ) -> Result<Support<()>> {
        let (x, y) = (self.data.read("the input", input)?, self.data.write("the output", output)?);
        let [scale, shift, mean, inv_std] = operands.pointers(self)?;
        let (data, channels) = (self.data.raw(), self.channels.raw());
        // SAFETY: every operand matches its descriptor, and running averages may be null.
        self.data.handle().with(|library, handle| unsafe {
            outcome(call!(
                library,
                miopenBatchNormalizationForwardTraining(
                    handle,
                    sys::miopenBNSpatial,
                    ONE,
                    ZERO,
                    data,
                    x,
                    data,
                    y,
                    channels,
                    scale,
                    shift,
                    0.0,
                    null_mut(),
                    null_mut(),
                    self.epsilon,
                    mean,
                    inv_std,
                )
            ))
        })
    }

    /// Queues the gradients of [`training`](Self::training).
    pub fn backward(
        &self,
        output_grad: Span,
        input_grad: SpanMut,
        operands: NormBackward,
    ) -> Result<Support<()>> {
        let dy = self.data.read("the output gradient", output_grad)?;
        let dx = self.data.write("the input gradient", input_grad)?;
        let [x, scale, mean, inv_std, scale_grad, shift_grad] = operands.pointers(self)?;
        let (data, channels) = (self.data.raw(), self.channels.raw());
        // SAFETY: every operand matches its descriptor.
        self.data.handle().with(|library, handle| unsafe {
            outcome(call!(
                library,
                miopenBatchNormalizationBackward(
                    handle,
                    sys::miopenBNSpatial,
                    ONE,
                    ZERO,
                    ONE,
                    ZERO,
                    data,
                    x,
                    data,
                    dy,
                    data,
                    dx,
                    channels,
                    scale,
                    scale_grad,
                    shift_grad,
                    self.epsilon,
                    mean,
                    inv_std,
                )
            ))
        })
    }
}
