//! A convolution, a residual, a bias and a relu as one launch.
//!
//! MIOpen has no public fusion op that adds a tensor. This call builds such a plan itself, and only
//! builds with Composable Kernel have a solver for it.

use super::{
    Activation, ActivationMode, Convolution, ConvolutionOperands, ONE, Tensor, outcome, sys,
};
use crate::hip::{Span, SpanMut};
use crate::{Result, Support};

/// relu(convolution + residual + bias). It compiles, or is refused, on its first run.
pub struct ResidualConvolution {
    convolution: Convolution,
    bias: Tensor,
    relu: Activation,
}

impl ResidualConvolution {
    /// Creates the descriptors.
    pub fn new(convolution: Convolution) -> Result<Self> {
        let output = convolution.output();
        let bias = output.per_channel(output.dtype())?;
        Ok(Self { relu: Activation::new(output, ActivationMode::Relu)?, bias, convolution })
    }

    /// Queues it. The residual is laid out as the output.
    pub fn run(
        &self,
        [input, weight, residual, bias]: [Span; 4],
        output: SpanMut,
    ) -> Result<Support<()>> {
        let Self { convolution, relu, .. } = self;
        let (conv, [xd, wd, yd]) = convolution.raw();
        let (_, [x, w, y]) =
            convolution.pointers(ConvolutionOperands::Forward { input, weight, output })?;
        let z = convolution.output().read("the residual", residual)?;
        let (bd, b) = (self.bias.raw(), self.bias.read("the bias", bias)?);
        let (algorithm, no_workspace) =
            (sys::miopenConvolutionFwdAlgoImplicitGEMM, std::ptr::null_mut());
        // SAFETY: every operand matches its descriptor, and MIOpen is told that it has no workspace.
        convolution.handle().with(|library, handle| unsafe {
            outcome(call!(
                library,
                miopenConvolutionBiasActivationForward(
                    handle,
                    ONE,
                    xd,
                    x,
                    wd,
                    w,
                    conv,
                    algorithm,
                    no_workspace,
                    0,
                    ONE,
                    yd,
                    z,
                    bd,
                    b,
                    relu.raw(),
                    yd,
                    y,
                )
            ))
        })
    }
}
