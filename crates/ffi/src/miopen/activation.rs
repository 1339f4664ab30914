//! Activations.

use super::handle::Owned;
use super::{ONE, Tensor, ZERO, outcome, sys};
use crate::hip::{Span, SpanMut};
use crate::{Result, Support};

/// An activation function with its parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActivationMode {
    /// x.
    Identity,
    /// x·(x > 0), which makes NaN of -∞.
    Relu,
    /// min(max(x, 0), ceiling), which makes 0 of NaN.
    ClippedRelu {
        /// The largest output.
        ceiling: f64,
    },
    /// x, times `slope` where it is not positive.
    LeakyRelu {
        /// The factor.
        slope: f64,
    },
    /// x, or `alpha`·(eˣ - 1) where it is not positive. With `alpha` zero, an exact relu.
    Elu {
        /// The factor.
        alpha: f64,
    },
    /// 1 / (1 + e⁻ˣ).
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
}

impl ActivationMode {
    /// MIOpen's mode, alpha and beta. None of these uses gamma.
    pub(super) fn raw(self) -> (sys::miopenActivationMode_t, f64, f64) {
        match self {
            Self::Identity => (sys::miopenActivationPASTHRU, 0.0, 0.0),
            Self::Relu => (sys::miopenActivationRELU, 0.0, 0.0),
            Self::ClippedRelu { ceiling } => (sys::miopenActivationCLIPPEDRELU, ceiling, 0.0),
            Self::LeakyRelu { slope } => (sys::miopenActivationLEAKYRELU, slope, 0.0),
            Self::Elu { alpha } => (sys::miopenActivationELU, alpha, 0.0),
            Self::Sigmoid => (sys::miopenActivationLOGISTIC, 0.0, 0.0),
            Self::Tanh => (sys::miopenActivationTANH, 1.0, 1.0),
        }
    }
}

/// An activation over tensors of one shape. Each direction compiles on its first call.
pub struct Activation {
    descriptor: Owned<sys::miopenActivationDescriptor>,
    data: Tensor,
}

impl Activation {
    /// An activation whose operands are all described by `data`.
    pub fn new(data: &Tensor, mode: ActivationMode) -> Result<Self> {
        let (handle, (mode, alpha, beta)) = (data.handle(), mode.raw());
        // SAFETY: the descriptor is destroyed once, by its owner.
        unsafe {
            let descriptor = Owned::new(
                handle,
                |library, raw| call!(library, miopenCreateActivationDescriptor(raw)),
                |library, raw| call!(library, miopenDestroyActivationDescriptor(raw)),
            )?;
            call!(
                handle.library(),
                miopenSetActivationDescriptor(descriptor.raw, mode, alpha, beta, 0.0)
            )?;
            Ok(Self { descriptor, data: data.clone() })
        }
    }

    pub(super) fn raw(&self) -> sys::miopenActivationDescriptor_t {
        self.descriptor.raw
    }

    /// Queues the function.
    pub fn forward(&self, input: Span, output: SpanMut) -> Result<Support<()>> {
        let (x, y) = (self.data.read("the input", input)?, self.data.write("the output", output)?);
        let (mode, data) = (self.descriptor.raw, self.data.raw());
        self.data.handle().with(|library, handle| {
            // SAFETY: both operands match the descriptor.
            outcome(unsafe {
                call!(library, miopenActivationForward(handle, mode, ONE, data, x, ZERO, data, y))
            })
        })
    }

    /// Queues its gradient.
    pub fn backward(
        &self,
        input: Span,
        output: Span,
        output_grad: Span,
        input_grad: SpanMut,
    ) -> Result<Support<()>> {
        let (x, y) = (self.data.read("the input", input)?, self.data.read("the output", output)?);
        let dy = self.data.read("the output gradient", output_grad)?;
        let dx = self.data.write("the input gradient", input_grad)?;
        let (mode, data) = (self.descriptor.raw, self.data.raw());
        self.data.handle().with(|library, handle| {
            // SAFETY: all four operands match the descriptor.
            outcome(unsafe {
                call!(
                    library,
                    miopenActivationBackward(
                        handle, mode, ONE, data, y, data, dy, data, x, ZERO, data, dx
                    )
                )
            })
        })
    }
}
