//! Burn's operations by family. Each checks its operands, and records itself in the graph.

pub(crate) mod attention;
pub(crate) mod autocast;
pub(crate) mod batch_norm;
pub(crate) mod collective;
pub(crate) mod compact;
pub(crate) mod convolution;
pub(crate) mod ctc;
pub(crate) mod data;
mod decomposed;
pub(crate) mod deform;
pub(crate) mod index;
pub(crate) mod interpolate;
pub(crate) mod map;
pub(crate) mod matmul;
pub(crate) mod pool;
pub(crate) mod random;
pub(crate) mod reduce;
pub(crate) mod scan;
pub(crate) mod softmax;
pub(crate) mod sort;
pub(crate) mod types;
pub(crate) mod user;
pub(crate) mod view;

fn check_shape(op: &str, role: &str, tensor: &crate::MiopenTensor, expected: &[usize]) {
    let actual = tensor.dims();
    assert!(actual == expected, "{op}: the {role} must have shape {expected:?}, not {actual:?}");
}
