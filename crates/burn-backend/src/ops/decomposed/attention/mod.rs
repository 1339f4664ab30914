//! Attention arrives in pieces from Burn's layers, and from `attention` under autodiff. The product
//! that ends it becomes one operation, and so do the three that end its gradient. The pieces stay
//! recorded, so whatever does not match here is still computed rightly.

mod forward;
mod gradient;

use burn_backend::TensorMetadata;
use burn_miopen_core::ops::reduce::Reduction;
use burn_miopen_core::{DType, Function};
use smallvec::SmallVec;

use crate::MiopenTensor;
use crate::ir::Op;

/// What stands for the product of two tensors that fit each other, if it ends one of those.
pub(crate) fn fuse(lhs: &MiopenTensor, rhs: &MiopenTensor) -> Option<MiopenTensor> {
    let may_fuse = [lhs.rank(), rhs.rank()] == [4; 2]
        && lhs.dims()[..2] == rhs.dims()[..2]
        && lhs.dtype() == rhs.dtype()
        && lhs.executor().device.settings().fusion;
    may_fuse.then(|| gradient::fuse(lhs, rhs).or_else(|| forward::fuse(lhs, rhs)))?
}

/// The tensors and the float scalars of a pending map.
fn operands<const N: usize, const SCALARS: usize>(
    tensor: &MiopenTensor,
    function: Function,
) -> Option<([MiopenTensor; N], [f64; SCALARS])> {
    let (_, inputs) = tensor.pending().filter(|it| it.0.is_map(function))?;
    let scalars: SmallVec<[_; 1]> =
        tensor.scalars().iter().map(|it| it.as_float()).collect::<Option<_>>()?;
    Some((<&[_; N]>::try_from(&inputs[..]).ok()?.clone(), scalars[..].try_into().ok()?))
}

/// What a pending cast between f32 and a half type reads, or else the tensor itself.
fn uncast(tensor: &MiopenTensor) -> MiopenTensor {
    let is_rounding = |source: &MiopenTensor| {
        let types = [source, tensor].map(|it| it.storage());
        types.contains(&DType::F32) && types.iter().all(|it| it.compute() == DType::F32)
    };
    let source = operands(tensor, Function::Cast).map(|([source], [])| source);
    source.filter(is_rounding).unwrap_or_else(|| tensor.clone())
}

/// What a pending value is the reduction of, along its last axis.
fn reduced(tensor: &MiopenTensor, reduction: Reduction) -> Option<MiopenTensor> {
    let wide = operands(tensor, Function::Narrow).map(|([wide], [])| wide);
    match wide.as_ref().unwrap_or(tensor).pending()? {
        (Op::Reduce(kind, axes), inputs) if kind == reduction && *axes == [3] => {
            Some(inputs[0].clone())
        }
        _ => None,
    }
}

fn is_same(one: &MiopenTensor, other: &MiopenTensor) -> bool {
    std::sync::Arc::ptr_eq(&one.node, &other.node)
}
