//! Layers with seeded parameters, in the type of their input.

use burn::tensor::module::{batch_norm, batch_norm_train, conv2d};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Tensor};

use crate::harness::Source;

pub const EPSILON: f64 = 1e-5;

/// A convolution of eight channels.
#[derive(Clone, Copy)]
pub struct Conv {
    pub dtype: DType,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub groups: usize,
    pub bias: bool,
}

pub const CONV: Conv =
    Conv { dtype: DType::F32, kernel: 3, stride: 1, dilation: 1, groups: 1, bias: true };

impl Conv {
    /// Its output for a seeded input.
    pub fn of(self, source: &mut Source) -> Tensor<4> {
        let Self { dtype, kernel, stride, dilation, groups, bias } = self;
        let [x, weight] =
            [[1, 8, 10, 10], [8, 8 / groups, kernel, kernel]].map(|it| source.float(it, dtype));
        let options = ConvOptions::new([stride; 2], [kernel / 2; 2], [dilation; 2], groups);
        conv2d(x, weight, bias.then(|| source.float([8], dtype)), options)
    }
}

pub fn inference_norm<const D: usize>(
    x: Tensor<D>,
    source: &mut Source,
    dtype: DType,
) -> Tensor<D> {
    let channels = [x.dims()[1]];
    let [scale, shift, mean] = [(); 3].map(|()| source.float(channels, dtype));
    let variance = source.float_with(channels, dtype, |unit| unit + 0.1);
    batch_norm(x, scale, shift, mean, variance, EPSILON)
}

/// The input, the scale and the shift are variables.
pub fn training_norm<const D: usize>(x: Tensor<D>, source: &mut Source, dtype: DType) -> Tensor<D> {
    let [scale, shift] = [(); 2].map(|()| source.variable([x.dims()[1]], dtype));
    batch_norm_train(source.track(x), scale, shift, EPSILON).output
}
