//! What a tensor remembers of the operation that made it, for that operation's backward pass.
//!
//! Burn hands a norm's backward call only its mean and variance, which a half type has rounded, and
//! not its shift. A fused gradient is right only if the relu really followed this very norm.

use std::sync::{Arc, Weak};

use burn_miopen_core::Winner;
use burn_miopen_core::ops::batch_norm::Saved;
use burn_miopen_core::ops::pool::Window;

use super::Node;
use crate::MiopenTensor;

pub(crate) enum Origin {
    NormOutput(Arc<Norm>),
    NormMean(Arc<Norm>),
    /// The gradient of a relu of that norm's output.
    ReluGradient(Arc<Norm>),
    /// The positions of the extremes of some lines.
    Extremes,
    /// The positions that won this window, over an image of this size. They need no check.
    Winners(Box<(Window, [usize; 2])>),
}

/// A training norm.
pub(crate) struct Norm {
    /// Its input, scale and variance, only to know them again.
    pub(crate) operands: [Weak<Node>; 3],
    pub(crate) epsilon: f64,
    pub(crate) saved: Saved<MiopenTensor>,
    pub(crate) winner: Winner,
}

impl MiopenTensor {
    pub(crate) fn mark(&self, origin: Origin) {
        self.node.origin.get_or_init(|| origin);
    }

    pub(crate) fn origin(&self) -> Option<&Origin> {
        self.node.origin.get()
    }

    fn is(&self, known: &Weak<Node>) -> bool {
        known.as_ptr() == Arc::as_ptr(&self.node)
    }
}

impl Norm {
    /// The norm that had this scale and epsilon, and gave these statistics.
    pub(crate) fn behind(
        [scale, mean, variance]: [&MiopenTensor; 3],
        epsilon: f64,
    ) -> Option<&Arc<Self>> {
        let Some(Origin::NormMean(norm)) = mean.origin() else { return None };
        (norm.epsilon == epsilon && scale.is(&norm.operands[1]) && variance.is(&norm.operands[2]))
            .then_some(norm)
    }

    /// The gradient of the relu's output, and that output, if `grad` is the pending gradient of a
    /// relu that followed this norm of `x`.
    pub(crate) fn gate(
        self: &Arc<Self>,
        x: &MiopenTensor,
        grad: &MiopenTensor,
    ) -> Option<[MiopenTensor; 2]> {
        let Some(Origin::ReluGradient(norm)) = grad.origin() else { return None };
        if !Arc::ptr_eq(norm, self) || !x.is(&self.operands[0]) {
            return None;
        }
        let inputs = grad.node.inputs()?;
        let [output, grad] = [0, 1].map(|index| MiopenTensor { node: inputs[index].clone() });
        (grad.dims() == output.dims()).then_some([grad, output])
    }
}
