//! Matrix and cross products.

use burn_backend::TensorMetadata;
use burn_miopen_core::Function;
use burn_miopen_core::ops::matmul as kernel;

use super::decomposed::attention;
use super::map::binary;
use super::{types, view};
use crate::MiopenTensor;
use crate::exec::defer;
use crate::ir::Op;

pub(crate) fn matmul(lhs: MiopenTensor, rhs: MiopenTensor) -> MiopenTensor {
    let shape = kernel::output_shape(lhs.dims(), rhs.dims())
        .unwrap_or_else(|| panic!("matmul: cannot multiply {:?} by {:?}", lhs.dims(), rhs.dims()));
    if let Some(fused) = attention::fuse(&lhs, &rhs) {
        return fused;
    }
    let mut operands = [lhs, rhs];
    types::unify("matmul", &mut operands);
    let dtype = operands[0].dtype();
    defer("matmul", Op::Matmul, operands, shape.as_slice(), dtype)
}

pub(crate) fn cross(lhs: MiopenTensor, rhs: MiopenTensor, axis: usize) -> MiopenTensor {
    assert!(
        lhs.dims()[axis] == 3 && rhs.dims()[axis] == 3,
        "cross: axis {axis} of {:?} and {:?} must have size 3",
        lhs.dims(),
        rhs.dims()
    );
    let product = |left: usize, right: usize| {
        let [left, right] =
            [(&lhs, left), (&rhs, right)].map(|(it, at)| view::narrow(it.clone(), axis, at % 3, 1));
        binary(Function::Mul, left, right)
    };
    let component =
        |at: usize| binary(Function::Sub, product(at + 1, at + 2), product(at + 2, at + 1));
    view::cat((0..3).map(component).collect(), axis)
}
