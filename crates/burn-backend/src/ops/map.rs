//! Elementwise operations, which the passes can chain.

use std::sync::Arc;

use burn_backend::{DType, Scalar, Shape, TensorMetadata};
use burn_miopen_core::{self as core, Dims, Function, Number, broadcast};

use super::decomposed::grid;
use super::types::unify;
use crate::convert::{number, storage};
use crate::exec::{Operation, Origin, Rectified};
use crate::ir::Op;
use crate::{MiopenDevice, MiopenTensor};

/// A function of tensors, which broadcast, and then of scalars.
pub(crate) fn map<const N: usize>(
    function: Function,
    inputs: [MiopenTensor; N],
    scalars: &[Number],
    dtype: impl Into<DType>,
) -> MiopenTensor {
    let (name, dtype) = (function.name(), dtype.into());
    if let Some(exact) = grid::in_f32(function, &inputs, scalars, dtype) {
        return exact;
    }
    let mut shape = Dims::from_slice(inputs[0].dims());
    for input in inputs[1..].iter().filter(|input| input.dims() != inputs[0].dims()) {
        shape = broadcast(&shape, input.dims()).unwrap_or_else(|| {
            panic!("{name}: shapes {shape:?} and {:?} do not broadcast", input.dims())
        });
    }
    Operation { name, op: Op::Map(function), scalars }.record(
        inputs[0].executor(),
        inputs,
        &shape,
        dtype,
    )
}

pub(crate) fn full(
    shape: Shape,
    value: Scalar,
    device: MiopenDevice,
    dtype: impl Into<DType>,
) -> MiopenTensor {
    let dtype = dtype.into();
    let scalars = &[number(value, storage(dtype))];
    Operation { name: "full", op: Op::Map(Function::Cast), scalars }.record(
        device.executor(),
        [],
        &shape,
        dtype,
    )
}

pub(crate) fn unary(function: Function, tensor: MiopenTensor) -> MiopenTensor {
    let dtype = tensor.dtype();
    map(function, [tensor], &[], dtype)
}

pub(crate) fn binary(function: Function, lhs: MiopenTensor, rhs: MiopenTensor) -> MiopenTensor {
    let mut operands = [lhs, rhs];
    // A count of bits or of factors is only read, so its type says nothing of the result's.
    let is_count = matches!(function, Function::ShiftLeft | Function::ShiftRight | Function::Pow)
        && !operands[1].storage().is_float();
    if !is_count {
        unify(function.name(), &mut operands);
    }
    let dtype = operands[0].dtype();
    map(function, operands, &[], dtype)
}

pub(crate) fn compare(
    function: Function,
    mut operands: [MiopenTensor; 2],
    dtype: impl Into<DType>,
) -> MiopenTensor {
    unify(function.name(), &mut operands);
    map(function, operands, &[], dtype)
}

/// Arithmetic on a half type takes its scalar in f32.
pub(crate) fn with_scalar(
    function: Function,
    tensor: MiopenTensor,
    scalar: Scalar,
) -> MiopenTensor {
    let (dtype, scalar) = (tensor.dtype(), operand(scalar, tensor.storage().compute()));
    map(function, [tensor], &[scalar], dtype)
}

/// A function whose parameters keep the precision of its arithmetic.
pub(crate) fn with_parameters<const N: usize>(
    function: Function,
    tensor: MiopenTensor,
    parameters: [Scalar; N],
) -> MiopenTensor {
    let (dtype, compute) = (tensor.dtype(), tensor.storage().compute());
    map(function, [tensor], &parameters.map(|it| number(it, compute)), dtype)
}

/// The scalar is rounded to a float tensor's type, so that a tensor equals what it was filled with.
pub(crate) fn compare_with_scalar(
    function: Function,
    tensor: MiopenTensor,
    scalar: Scalar,
    dtype: impl Into<DType>,
) -> MiopenTensor {
    let scalar = operand(scalar, tensor.storage());
    map(function, [tensor], &[scalar], dtype)
}

/// An integer keeps its value even where the tensor's type cannot hold it.
fn operand(scalar: Scalar, dtype: core::DType) -> Number {
    use core::DType::{Bool, I64, U64};
    number(scalar, if dtype.is_float() || matches!(dtype, Bool | U64) { dtype } else { I64 })
}

pub(crate) fn cast(tensor: MiopenTensor, dtype: impl Into<DType>) -> MiopenTensor {
    let dtype = dtype.into();
    if dtype == tensor.dtype() { tensor } else { map(Function::Cast, [tensor], &[], dtype) }
}

pub(crate) fn mask_where(
    tensor: MiopenTensor,
    mask: MiopenTensor,
    value: MiopenTensor,
) -> MiopenTensor {
    let mut choices = [tensor, value];
    unify("mask_where", &mut choices);
    let (dtype, [tensor, value]) = (choices[0].dtype(), choices);
    map(Function::Select, [tensor, mask, value], &[], dtype)
}

pub(crate) fn mask_fill(tensor: MiopenTensor, mask: MiopenTensor, value: Scalar) -> MiopenTensor {
    let (dtype, value) = (tensor.dtype(), number(value, tensor.storage()));
    map(Function::Select, [tensor, mask], &[value], dtype)
}

pub(crate) fn relu(input: MiopenTensor) -> MiopenTensor {
    let node = input.node.clone();
    let output = unary(Function::Relu, input);
    if !matches!(node.rectified(), Some(Rectified::Computed(_))) {
        node.set_rectified(Rectified::Recorded(Arc::downgrade(&output.node)));
    }
    output
}

/// `kept` is the relu's input or its output. The output serves for an input that is not written.
pub(crate) fn relu_backward(kept: MiopenTensor, grad: MiopenTensor) -> MiopenTensor {
    let output = match kept.node.rectified() {
        Some(Rectified::Recorded(node)) => node.upgrade().map(|node| MiopenTensor { node }),
        Some(Rectified::Computed(tensor)) => Some(kept.viewed_as(tensor, kept.dtype())),
        None => None,
    };
    let gradient = binary(Function::ReluBackward, output.unwrap_or_else(|| kept.clone()), grad);
    if let Some(Origin::NormOutput(norm)) = kept.origin() {
        gradient.mark(Origin::ReluGradient(norm.clone()));
    }
    gradient
}
