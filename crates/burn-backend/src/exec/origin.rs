//! What a tensor remembers of the operation that made it, for the operations that follow.
//!
//! Burn hands a norm's backward call only its mean and variance, which a half type has rounded, and
//! not its shift. A fused gradient is right only if the relu really followed this very norm.

use std::sync::{Arc, Weak};

use burn_miopen_core::ops::batch_norm::Saved;
use burn_miopen_core::ops::pool::Window;
use burn_miopen_core::{Number, Winner};

use burn_miopen_core::ops::attention::Scoring;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Node;
use super::node::State;
use super::widened::Widened;
use crate::MiopenTensor;
use crate::ir::Op;

pub(crate) enum Origin {
    NormOutput(Arc<Norm>),
    NormMean(Arc<Norm>),
    /// The gradient of a relu of that norm's output.
    ReluGradient(Arc<Norm>),
    /// The positions of the extremes of some lines.
    Extremes,
    /// The extremes at these positions.
    FoundAt(Weak<Node>),
    /// The positions that won this window, over an image of this size. They need no check.
    Winners(Box<(Window, [usize; 2])>),
    /// With the [run of a capture](super::script::Script::run) that made it.
    Known(Contents, u64),
    /// One of the two columns of a sampling grid.
    GridColumn,
    /// This, rounded to a half type.
    Coordinate(MiopenTensor),
    /// This, with the last two of four axes swapped.
    Transposed(Weak<Node>),
    /// The products of queries and keys for which a fused attention stands.
    Scores(Option<Arc<Attended>>),
    Widened(Widened),
}

/// Values that the host knows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    /// From zero up.
    Counting,
    /// A weight whose filters each have a one at the next tap.
    OneHotTaps,
    /// Noted only under autocast.
    Zeros,
}

/// Attention under autodiff, and the pieces from which Burn will build its gradient.
pub(crate) struct Attended {
    pub(crate) scoring: Scoring,
    /// Those of the gradient's operation, but for the last.
    pub(crate) operands: Vec<MiopenTensor>,
    pub(crate) draws: SmallVec<[Number; 1]>,
    pub(crate) pieces: Pieces,
    /// The output's gradient, and those of the queries, keys and values that are yet to be asked for.
    pub(crate) gradients: Mutex<(Weak<Node>, [Option<MiopenTensor>; 3])>,
}

#[derive(Default)]
pub(crate) struct Pieces {
    pub(crate) turned_keys: Weak<Node>,
    /// The factor by which the scores' gradient is scaled last, if there is one.
    pub(crate) scale: Option<f64>,
    /// What `tanh` is taken of.
    pub(crate) uncapped: Weak<Node>,
    /// From the first that is applied, the causal one among them.
    pub(crate) masks: Vec<Weak<Node>>,
    pub(crate) shifted: Weak<Node>,
    pub(crate) exponentials: Weak<Node>,
    pub(crate) totals: Weak<Node>,
    /// Where the totals are clamped, if they are.
    pub(crate) clamped: Option<Weak<Node>>,
    pub(crate) kept: Weak<Node>,
    /// Before and after any cast to the values' type.
    pub(crate) weights: [Weak<Node>; 2],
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

    pub(crate) fn mark_contents(&self, contents: Contents) {
        self.mark(Origin::Known(contents, self.node.queue.script.run()));
    }

    /// A capture trusts only what it made itself, since its inputs may be refreshed.
    pub(crate) fn has_contents(&self, contents: Contents) -> bool {
        matches!(self.origin(), Some(&Origin::Known(known, run))
            if known == contents && [0, run].contains(&self.executor().queue().script.run()))
    }

    /// The operation and its operands, if it has not run.
    pub(crate) fn pending(&self) -> Option<(Op, SmallVec<[Self; 5]>)> {
        let State::Pending(pending) = &*self.node.state.lock() else { return None };
        Some((
            pending.op.clone(),
            pending.inputs.iter().map(|it| Self { node: it.clone() }).collect(),
        ))
    }

    pub(crate) fn scalars(&self) -> SmallVec<[Number; 1]> {
        match &*self.node.state.lock() {
            State::Pending(pending) => pending.scalars.clone(),
            _ => SmallVec::new(),
        }
    }

    /// Enough to know it again.
    pub(crate) fn identity(&self) -> Weak<Node> {
        Arc::downgrade(&self.node)
    }

    pub(crate) fn is(&self, known: &Weak<Node>) -> bool {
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
