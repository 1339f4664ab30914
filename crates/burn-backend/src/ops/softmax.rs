//! Softmax and layer norm.

use burn_backend::TensorMetadata;
use burn_miopen_core::hal::Real;

use super::reduce::check_axis;
use super::types::check_parameters;
use crate::MiopenTensor;
use crate::exec::defer;
use crate::ir::External;

pub(crate) fn softmax(x: MiopenTensor, axis: usize) -> MiopenTensor {
    check_axis("softmax", &x, axis);
    let (shape, dtype) = (x.shape(), x.dtype());
    defer("softmax", External::Softmax(axis), [x], shape, dtype)
}

pub(crate) fn log_softmax(x: MiopenTensor, axis: usize) -> MiopenTensor {
    check_axis("log_softmax", &x, axis);
    let (shape, dtype) = (x.shape(), x.dtype());
    defer("log_softmax", External::LogSoftmax(axis), [x], shape, dtype)
}

pub(crate) fn layer_norm(
    x: MiopenTensor,
    gamma: MiopenTensor,
    beta: Option<MiopenTensor>,
    epsilon: f64,
) -> MiopenTensor {
    for (name, parameter) in
        [("gamma", &gamma)].into_iter().chain(beta.iter().map(|it| ("beta", it)))
    {
        assert!(
            parameter.rank() == 1 && x.dims().ends_with(parameter.dims()),
            "layer_norm: {name} has shape {:?}, which is not the last axis of {:?}",
            parameter.dims(),
            x.dims()
        );
    }
    check_parameters("layer_norm", &x, [&gamma].into_iter().chain(&beta));
    let (shape, dtype) = (x.shape(), x.dtype());
    let inputs: Vec<_> = [x, gamma].into_iter().chain(beta).collect();
    defer("layer_norm", External::LayerNorm { epsilon: Real::new(epsilon) }, inputs, shape, dtype)
}
