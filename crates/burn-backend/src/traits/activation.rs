use burn_backend::Scalar;
use burn_backend::ops::ActivationOps;
use burn_miopen_core::Function;

use crate::ops::{map, softmax};
use crate::{Miopen, MiopenTensor as Tensor};

impl ActivationOps<Self> for Miopen {
    unary_maps! {
        gelu => Gelu as following,
        sigmoid => Sigmoid as following,
        log_sigmoid => LogSigmoid,
    }

    binary_maps! {
        prelu => LeakyRelu,
        gelu_backward => GeluBackward as following,
        sigmoid_backward => SigmoidBackward as following,
        log_sigmoid_backward => LogSigmoidBackward,
    }

    fn leaky_relu(tensor: Tensor, slope: Scalar) -> Tensor {
        ruled!([following(tensor)] map::with_parameters(Function::LeakyRelu, tensor, [slope]))
    }

    fn hard_sigmoid(tensor: Tensor, alpha: Scalar, beta: Scalar) -> Tensor {
        map::with_parameters(Function::HardSigmoid, tensor, [alpha, beta])
    }

    forward! {
        relu(tensor: Tensor) => map::relu as following(tensor);
        relu_backward(kept: Tensor, grad: Tensor) => map::relu_backward as following(kept, grad);
        softmax(tensor: Tensor, dim: usize) => softmax::softmax;
        log_softmax(tensor: Tensor, dim: usize) => softmax::log_softmax;
    }
}
