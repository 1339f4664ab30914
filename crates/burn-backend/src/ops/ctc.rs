//! The connectionist temporal classification loss.

use burn_backend::TensorMetadata;

use super::check_shape;
use crate::MiopenTensor;
use crate::exec::defer;
use crate::ir::External;

pub(crate) fn ctc_loss(
    log_probs: MiopenTensor,
    targets: MiopenTensor,
    input_lengths: MiopenTensor,
    target_lengths: MiopenTensor,
    blank: usize,
) -> MiopenTensor {
    let inputs = [log_probs, targets, input_lengths, target_lengths];
    let (batch, dtype) = (checked_batch("ctc_loss", &inputs, blank), inputs[0].dtype());
    defer("ctc_loss", External::Ctc { blank }, inputs, [batch], dtype)
}

pub(crate) fn ctc_loss_backward(
    log_probs: MiopenTensor,
    targets: MiopenTensor,
    input_lengths: MiopenTensor,
    target_lengths: MiopenTensor,
    grad: MiopenTensor,
    blank: usize,
) -> MiopenTensor {
    const OP: &str = "ctc_loss_backward";
    let (shape, dtype) = (log_probs.shape(), log_probs.dtype());
    let inputs = [log_probs, targets, input_lengths, target_lengths, grad];
    check_shape(OP, "gradient", &inputs[4], &[checked_batch(OP, &inputs, blank)]);
    defer(OP, External::CtcGradient { blank }, inputs, shape, dtype)
}

fn checked_batch(op: &str, inputs: &[MiopenTensor], blank: usize) -> usize {
    let [_, batch, classes] = inputs[0].shape().dims();
    assert!(blank < classes, "{op}: blank {blank} is not one of {classes} classes");
    check_shape(op, "targets", &inputs[1], &[batch, inputs[1].dims()[1]]);
    check_shape(op, "input lengths", &inputs[2], &[batch]);
    check_shape(op, "target lengths", &inputs[3], &[batch]);
    batch
}
