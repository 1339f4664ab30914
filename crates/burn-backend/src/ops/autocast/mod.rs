//! Mixed precision, out of Burn's sight.
//!
//! Burn and its autodiff see f32 throughout, so every model works and every gradient has its
//! parameter's type. A product rounds its operands, and its result is [widened](MiopenTensor::widen).
//! The rules here say which operations keep such a tensor in its half type. All others compute in f32.
//!
//! A rule takes the operands that it concerns, and the operation to run on what it makes of them.

mod scope;

use std::sync::Arc;

use burn_backend::ops::{
    BatchNormTrain, BatchNormTrainBackward, MaxPool2dBackward, MaxPool2dWithIndices,
};
use burn_backend::{DType, Scalar, Shape, Slice, TensorMetadata};
use burn_miopen_core::Function;
pub use scope::autocast;
use scope::{Taken, half_type};

use super::map::{binary, cast, full};
use super::view;
use crate::exec::Contents;
use crate::{Miopen, MiopenDevice, MiopenTensor};

/// A longer sum of half results goes on in f32, as that of a shared weight's gradients has to.
const MOST_TERMS: usize = 4;

/// Convolutions, matrix products and attention run in the scope's type.
pub(crate) fn product<const N: usize>(
    operands: [MiopenTensor; N],
    op: impl FnOnce([MiopenTensor; N]) -> MiopenTensor,
) -> MiopenTensor {
    let Some(half) = product_type(&operands) else { return op(operands) };
    op(operands.map(|it| rounded(it, half))).widen(1)
}

/// The gradient of a convolution takes its operands as that took them.
pub(crate) fn product_gradient(
    operands: [MiopenTensor; 2],
    op: impl FnOnce([MiopenTensor; 2]) -> MiopenTensor,
) -> MiopenTensor {
    let was_whole = operands.iter().any(|it| matches!(scope::recall(it), Some(Taken::Whole)));
    if was_whole { op(operands) } else { product(operands, op) }
}

/// [`product`], with a bias.
pub(crate) fn convolution(
    operands: [MiopenTensor; 2],
    bias: Option<MiopenTensor>,
    op: impl FnOnce([MiopenTensor; 2], Option<MiopenTensor>) -> MiopenTensor,
) -> MiopenTensor {
    let given = operands[0].dtype();
    product(operands, |operands| {
        let dtype = operands[0].dtype();
        op(operands, bias.map(|it| if it.dtype() == given { narrowed(it, dtype) } else { it }))
    })
}

pub(crate) fn matmul(lhs: MiopenTensor, rhs: MiopenTensor) -> MiopenTensor {
    let operands = [lhs, rhs];
    let Some(half) = product_type(&operands) else {
        let [lhs, rhs] = operands;
        return super::matmul::matmul(lhs, rhs);
    };
    let [(one, lhs), (other, rhs)] = operands.map(|it| (it.identity(), rounded(it, half)));
    let copies = [(one, lhs.identity()), (other, rhs.identity())];
    let product = super::matmul::matmul(lhs, rhs);
    // A piece of a fused attention is never computed, and would keep all that attention's operands.
    for (source, copy) in copies {
        if copy.upgrade().is_some_and(|it| it.is_dormant()) {
            scope::forget(&source);
        }
    }
    product.widen(1)
}

fn product_type(operands: &[MiopenTensor]) -> Option<DType> {
    let Some(precision) = scope::precision() else {
        if let Some(half) = operands.iter().find(|it| it.widened().is_some()) {
            let reason = "a product outside `autocast` takes a half result from inside, and runs in \
                          f32: call `backward` inside too";
            count_fallback(half, reason);
        }
        return None;
    };
    if precision == DType::F32 {
        operands.iter().for_each(|it| scope::remember(it, Taken::Whole));
        return None;
    }
    let may_round = |it: &MiopenTensor| {
        it.dtype() == DType::F32 && !matches!(scope::recall(it), Some(Taken::WholeTransposed))
    };
    operands.iter().all(may_round).then_some(precision)
}

/// [`narrowed`], once for all the products of a scope.
fn rounded(tensor: MiopenTensor, half: DType) -> MiopenTensor {
    match scope::recall(&tensor) {
        Some(Taken::Rounded(copy)) if copy.dtype() == half => return copy,
        Some(Taken::Whole) => {
            let reason = "products in f32 and in a half type share an operand, so the gradients that \
                          read it are all in f32";
            count_fallback(&tensor, reason);
            return narrowed(tensor, half);
        }
        _ => {}
    }
    let is_held = tensor.widened().is_none() && Arc::strong_count(&tensor.node) > 1;
    let copy = narrowed(tensor.clone(), half);
    if is_held {
        scope::remember(&tensor, Taken::Rounded(copy.clone()));
    }
    copy
}

fn count_fallback(operand: &MiopenTensor, reason: &str) {
    operand.executor().device.context(Arc::default()).count_fallback("autocast", reason);
}

fn narrowed(tensor: MiopenTensor, half: DType) -> MiopenTensor {
    cast(stored(tensor), half)
}

/// It gives up the widened tensor, so that the half one may be overwritten.
fn stored(tensor: MiopenTensor) -> MiopenTensor {
    let half = tensor.widened().map(|it| it.half.clone());
    half.unwrap_or(tensor)
}

/// The one half type that all of these are stored in.
fn shared_half(tensors: &[MiopenTensor]) -> Option<DType> {
    let half = tensors.first()?.widened()?.half.dtype();
    tensors.iter().all(|it| it.widened().is_some_and(|it| it.half.dtype() == half)).then_some(half)
}

fn terms(tensors: &[MiopenTensor]) -> impl Iterator<Item = usize> {
    tensors.iter().filter_map(|it| it.widened()).map(|it| it.terms)
}

/// What only moves or picks values is exact in the half type, in a scope or not.
pub(crate) fn moving<const N: usize, R: Activation>(
    operands: [MiopenTensor; N],
    op: impl FnOnce([MiopenTensor; N]) -> R,
) -> R {
    match shared_half(&operands).and(terms(&operands).max()) {
        Some(terms) => op(operands.map(stored)).into_widened(terms),
        None => op(operands),
    }
}

/// Activations, pools and whole norms keep the type of their input, which comes first, and so do
/// their gradients.
pub(crate) fn following<const N: usize, R: Activation>(
    operands: [MiopenTensor; N],
    op: impl FnOnce([MiopenTensor; N]) -> R,
) -> R {
    let are_f32 = || operands.iter().all(|it| it.dtype() == DType::F32);
    match shared_half(&operands[..1]).filter(|&half| half_type() == Some(half) && are_f32()) {
        Some(half) => op(operands.map(|it| narrowed(it, half))).into_widened(1),
        None => op(operands),
    }
}

/// The gradient of a product transposes its operands, and so finds their half copies.
pub(crate) fn swap_dims(tensor: MiopenTensor, first: usize, second: usize) -> MiopenTensor {
    let (taken, swap) = (scope::recall(&tensor), |it| view::swap_dims(it, first, second));
    let swapped = moving([tensor], |[it]| swap(it));
    match taken {
        Some(Taken::Rounded(copy)) => scope::remember(&swapped, Taken::Rounded(swap(copy))),
        Some(Taken::Whole | Taken::WholeTransposed) => {
            scope::remember(&swapped, Taken::WholeTransposed)
        }
        None => {}
    }
    swapped
}

pub(crate) fn cat(tensors: Vec<MiopenTensor>, axis: usize) -> MiopenTensor {
    match shared_half(&tensors).and(terms(&tensors).max()) {
        Some(terms) => view::cat(tensors.into_iter().map(stored).collect(), axis).widen(terms),
        None => view::cat(tensors, axis),
    }
}

pub(crate) fn zeros(shape: Shape, device: MiopenDevice, dtype: DType) -> MiopenTensor {
    let zeros = full(shape, Scalar::from(0), device, dtype);
    if dtype == DType::F32 && half_type().is_some() {
        zeros.mark_contents(Contents::Zeros);
    }
    zeros
}

/// The gradient of a slice is assigned into zeros, which any type holds. Those of many small slices
/// have to be in f32 from the start, or their sum would widen all the zeros.
pub(crate) fn slice_assign(
    mut tensor: MiopenTensor,
    slices: &[Slice],
    value: MiopenTensor,
) -> MiopenTensor {
    if let Some(widened) = value.widened()
        && tensor.shape().num_elements() <= MOST_TERMS * value.shape().num_elements()
        && tensor.has_contents(Contents::Zeros)
        && !tensor.executor().has_graphs()
    {
        tensor = zeros(tensor.shape(), tensor.device(), widened.half.dtype()).widen(0);
    }
    moving([tensor, value], |[tensor, value]| view::slice_assign(tensor, slices, value))
}

/// A few half results add up to one. Any f32 operand, even a bias, could be out of the half's range.
pub(crate) fn add(lhs: MiopenTensor, rhs: MiopenTensor) -> MiopenTensor {
    let (operands, add) = ([lhs, rhs], |[lhs, rhs]: [_; 2]| binary(Function::Add, lhs, rhs));
    let terms = terms(&operands).sum();
    match half_type().is_some() && shared_half(&operands) == half_type() && terms <= MOST_TERMS {
        true => add(operands.map(stored)).widen(terms),
        false => add(operands),
    }
}

/// An operation's results, of which one has the type of its input.
pub(crate) trait Activation {
    fn into_widened(self, terms: usize) -> Self;
}

impl Activation for MiopenTensor {
    fn into_widened(self, terms: usize) -> Self {
        self.widen(terms)
    }
}

macro_rules! activations {
    ($($results:ident.$field:ident),*) => {$(
        impl Activation for $results<Miopen> {
            fn into_widened(mut self, terms: usize) -> Self {
                self.$field = self.$field.widen(terms);
                self
            }
        }
    )*};
}

activations!(
    BatchNormTrain.output,
    BatchNormTrainBackward.x_grad,
    MaxPool2dWithIndices.output,
    MaxPool2dBackward.x_grad
);
