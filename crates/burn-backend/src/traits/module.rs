use burn_backend::IntDType;
use burn_backend::ops::{
    AttentionModuleOptions, BatchNormTrain, BatchNormTrainBackward, ConvOptions,
    ConvTransposeOptions, DeformConv2dBackward, DeformConvOptions, InterpolateOptions,
    MaxPool2dBackward, MaxPool2dWithIndices, ModuleOps, UnfoldOptions,
};

use crate::ops::{
    attention, autocast, batch_norm, convolution, ctc, deform, interpolate, pool, softmax,
};
use crate::{Miopen, MiopenTensor as Tensor};

macro_rules! convolutions {
    ($n:literal: $forward:ident, $x_backward:ident, $weight_backward:ident, $bias_backward:ident) => {
        fn $forward(
            x: Tensor,
            weight: Tensor,
            bias: Option<Tensor>,
            options: ConvOptions<$n>,
        ) -> Tensor {
            autocast::convolution([x, weight], bias, |[x, weight], bias| {
                convolution::forward(x, weight, bias, &options)
            })
        }

        fn $x_backward(
            x: Tensor,
            weight: Tensor,
            grad: Tensor,
            options: ConvOptions<$n>,
        ) -> Tensor {
            ruled!([product_gradient(weight, grad)] convolution::x_backward(&x, weight, grad, &options))
        }

        fn $weight_backward(
            x: Tensor,
            weight: Tensor,
            grad: Tensor,
            options: ConvOptions<$n>,
        ) -> Tensor {
            ruled!([product_gradient(x, grad)] convolution::weight_backward(x, &weight, grad, &options))
        }

        fn $bias_backward(_x: Tensor, _bias: Tensor, grad: Tensor) -> Tensor {
            convolution::bias_backward(grad)
        }
    };
}

macro_rules! transposed_convolutions {
    ($n:literal: $forward:ident, $x_backward:ident, $weight_backward:ident, $bias_backward:ident) => {
        fn $forward(
            x: Tensor,
            weight: Tensor,
            bias: Option<Tensor>,
            options: ConvTransposeOptions<$n>,
        ) -> Tensor {
            autocast::convolution([x, weight], bias, |[x, weight], bias| {
                convolution::transposed(x, weight, bias, &options)
            })
        }

        fn $x_backward(weight: Tensor, grad: Tensor, options: ConvTransposeOptions<$n>) -> Tensor {
            ruled!([product_gradient(weight, grad)] convolution::transposed_x_backward(weight, grad, &options))
        }

        fn $weight_backward(
            x: Tensor,
            weight: Tensor,
            grad: Tensor,
            options: ConvTransposeOptions<$n>,
        ) -> Tensor {
            ruled!([product_gradient(x, grad)] convolution::transposed_weight_backward(x, &weight, grad, &options))
        }

        fn $bias_backward(_x: Tensor, _bias: Tensor, grad: Tensor) -> Tensor {
            convolution::bias_backward(grad)
        }
    };
}

impl ModuleOps<Self> for Miopen {
    convolutions!(1: conv1d, conv1d_x_backward, conv1d_weight_backward, conv1d_bias_backward);
    transposed_convolutions!(1: conv_transpose1d, conv_transpose1d_x_backward,
        conv_transpose1d_weight_backward, conv_transpose1d_bias_backward);
    convolutions!(2: conv2d, conv2d_x_backward, conv2d_weight_backward, conv2d_bias_backward);
    transposed_convolutions!(2: conv_transpose2d, conv_transpose2d_x_backward,
        conv_transpose2d_weight_backward, conv_transpose2d_bias_backward);
    convolutions!(3: conv3d, conv3d_x_backward, conv3d_weight_backward, conv3d_bias_backward);
    transposed_convolutions!(3: conv_transpose3d, conv_transpose3d_x_backward,
        conv_transpose3d_weight_backward, conv_transpose3d_bias_backward);

    fn batch_norm(
        x: Tensor,
        gamma: Tensor,
        beta: Tensor,
        mean: Tensor,
        variance: Tensor,
        epsilon: f64,
    ) -> Tensor {
        ruled!([following(x)] batch_norm::inference(x, [gamma, beta, mean, variance], epsilon))
    }

    fn batch_norm_train(
        x: Tensor,
        gamma: Tensor,
        beta: Tensor,
        epsilon: f64,
    ) -> BatchNormTrain<Self> {
        ruled!([following(x)] batch_norm::train([x, gamma, beta], epsilon))
    }

    fn batch_norm_train_backward(
        x: Tensor,
        gamma: Tensor,
        mean: Tensor,
        variance: Tensor,
        epsilon: f64,
        grad: Tensor,
    ) -> BatchNormTrainBackward<Self> {
        ruled!([following(x, grad)] batch_norm::backward([x, gamma, mean, variance, grad], epsilon))
    }

    fn has_ctc_loss_backward() -> bool {
        true
    }

    forward! {
        avg_pool2d(x: Tensor, kernel: [usize; 2], stride: [usize; 2], padding: [usize; 2],
            count_include_pad: bool, ceil_mode: bool) => pool::avg_pool2d as following(x);
        avg_pool2d_backward(x: Tensor, grad: Tensor, kernel: [usize; 2], stride: [usize; 2],
            padding: [usize; 2], count_include_pad: bool, ceil_mode: bool)
            => pool::avg_pool2d_backward as following(x, grad);
        adaptive_avg_pool2d(x: Tensor, size: [usize; 2]) => pool::adaptive_avg_pool as following(x);
        adaptive_avg_pool2d_backward(x: Tensor, grad: Tensor)
            => pool::adaptive_avg_pool_backward as following(x, grad);
        adaptive_avg_pool3d(x: Tensor, size: [usize; 3]) => pool::adaptive_avg_pool as following(x);
        adaptive_avg_pool3d_backward(x: Tensor, grad: Tensor)
            => pool::adaptive_avg_pool_backward as following(x, grad);
        max_pool2d(x: Tensor, kernel: [usize; 2], stride: [usize; 2], padding: [usize; 2],
            dilation: [usize; 2], ceil_mode: bool) => pool::max_pool2d as moving(x);
        max_pool2d_with_indices(x: Tensor, kernel: [usize; 2], stride: [usize; 2],
            padding: [usize; 2], dilation: [usize; 2], ceil_mode: bool, dtype: IntDType)
            -> MaxPool2dWithIndices<Miopen> => pool::max_pool2d_with_indices as moving(x);
        max_pool2d_with_indices_backward(x: Tensor, kernel: [usize; 2], stride: [usize; 2],
            padding: [usize; 2], dilation: [usize; 2], ceil_mode: bool, grad: Tensor,
            indices: Tensor) -> MaxPool2dBackward<Miopen>
            => pool::max_pool2d_with_indices_backward as following(x, grad);
        unfold4d(x: Tensor, kernel: [usize; 2], options: UnfoldOptions) => pool::unfold4d as moving(x);
    }

    forward! {
        interpolate(x: Tensor, size: [usize; 2], options: InterpolateOptions)
            => interpolate::interpolate as following(x);
        interpolate_backward(x: Tensor, grad: Tensor, size: [usize; 2],
            options: InterpolateOptions) => interpolate::interpolate_backward as following(x, grad);
    }

    forward! {
        deform_conv2d(x: Tensor, offset: Tensor, weight: Tensor, mask: Option<Tensor>, bias: Option<Tensor>,
            options: DeformConvOptions<2>) => deform::deform_conv2d;
        deform_conv2d_backward(x: Tensor, offset: Tensor, weight: Tensor, mask: Option<Tensor>,
            bias: Option<Tensor>, grad: Tensor, options: DeformConvOptions<2>)
            -> DeformConv2dBackward<Miopen> => deform::deform_conv2d_backward;
    }

    forward! {
        attention(query: Tensor, key: Tensor, value: Tensor, mask: Option<Tensor>, bias: Option<Tensor>,
            options: AttentionModuleOptions) => attention::attention as product(query, key, value);
    }

    forward! {
        ctc_loss(log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor,
            blank: usize) => ctc::ctc_loss;
        ctc_loss_backward(log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor,
            grad: Tensor, blank: usize) => ctc::ctc_loss_backward;
    }

    forward! {
        layer_norm(x: Tensor, gamma: Tensor, beta: Option<Tensor>, epsilon: f64)
            => softmax::layer_norm as following(x);
    }
}
