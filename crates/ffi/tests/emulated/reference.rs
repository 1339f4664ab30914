//! The definitions, in `f64`, for channels-first tensors of rank 4. Convolutions may be of any kind.

use burn_miopen_ffi::miopen::{ActivationMode, ConvolutionShape, Layout};

pub const EPSILON: f64 = 1e-3;

/// Every product in a convolution, as indices into input, weight and output.
pub fn products(conv: &ConvolutionShape, output: &[usize]) -> Vec<[usize; 3]> {
    let (input, weight) = (conv.input, conv.weight);
    let source = |axis: usize, position: usize, tap: usize| {
        let padded = position * conv.stride[axis] + tap * conv.dilation[axis];
        padded.checked_sub(conv.padding[axis]).filter(|&index| index < input[2 + axis])
    };
    let place = |at: &[usize], shape: &[usize]| {
        let mut axes: Vec<_> = (0..shape.len()).collect();
        if conv.layout == Layout::ChannelsLast {
            axes[1..].rotate_left(1);
        }
        axes.into_iter().fold(0, |index, axis| index * shape[axis] + at[axis])
    };
    let taps: usize = weight[1..].iter().product();
    let mut products = Vec::new();
    for y in 0..output.iter().product() {
        let y = coordinates(y, output);
        for w in y[1] * taps..(y[1] + 1) * taps {
            let w = coordinates(w, weight);
            let channel = y[1] / (weight[0] / conv.groups) * weight[1] + w[1];
            let pixel = (0..input.len() - 2).map(|axis| source(axis, y[2 + axis], w[2 + axis]));
            let x: Option<Vec<_>> = [Some(y[0]), Some(channel)].into_iter().chain(pixel).collect();
            products.extend(x.map(|x| [place(&x, input), place(&w, weight), place(&y, output)]));
        }
    }
    products
}

/// Computes tensor `target` of a convolution's three from the other two.
pub fn convolve(products: &[[usize; 3]], tensors: [&[f64]; 3], target: usize) -> Vec<f64> {
    let mut result = vec![0.0; tensors[target].len()];
    let (a, b) = ((target + 1) % 3, (target + 2) % 3);
    for indices in products {
        result[indices[target]] += tensors[a][indices[a]] * tensors[b][indices[b]];
    }
    result
}

fn coordinates(index: usize, shape: &[usize]) -> Vec<usize> {
    let along = |axis: usize| index / shape[axis + 1..].iter().product::<usize>() % shape[axis];
    (0..shape.len()).map(along).collect()
}

/// The function's value and slope at `x`.
pub fn activate(mode: ActivationMode, x: f64) -> (f64, f64) {
    match mode {
        ActivationMode::Sigmoid => (1.0 / (1.0 + (-x).exp()), 1.0 / (2.0 + 2.0 * x.cosh())),
        ActivationMode::Tanh => (x.tanh(), x.cosh().powi(-2)),
        ActivationMode::ClippedRelu { ceiling } if x > ceiling => (ceiling, 0.0),
        ActivationMode::Identity => (x, 1.0),
        _ if x > 0.0 => (x, 1.0),
        ActivationMode::Relu | ActivationMode::ClippedRelu { .. } => (0.0, 0.0),
        ActivationMode::LeakyRelu { slope } => (slope * x, slope),
        ActivationMode::Elu { alpha } => (alpha * x.exp_m1(), alpha * x.exp()),
    }
}

pub fn activated(mode: ActivationMode, values: &[f64]) -> Vec<f64> {
    values.iter().map(|&x| activate(mode, x).0).collect()
}

pub fn activation_gradient(mode: ActivationMode, input: &[f64], output_grad: &[f64]) -> Vec<f64> {
    input.iter().zip(output_grad).map(|(&x, grad)| activate(mode, x).1 * grad).collect()
}

/// Per-channel arithmetic on tensors of this shape.
pub struct Channels<'a>(pub &'a [usize]);

impl Channels<'_> {
    /// A tensor from each element's index and channel.
    pub fn map(&self, value: impl Fn(usize, usize) -> f64) -> Vec<f64> {
        (0..self.0.iter().product()).map(|i| value(i, coordinates(i, self.0)[1])).collect()
    }

    fn sum(&self, value: impl Fn(usize, usize) -> f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.0[1]];
        for (i, value) in self.map(value).into_iter().enumerate() {
            sums[coordinates(i, self.0)[1]] += value;
        }
        sums
    }

    fn count(&self) -> f64 {
        (self.0[0] * self.0[2] * self.0[3]) as f64
    }

    /// The mean and the inverse deviation.
    pub fn statistics(&self, x: &[f64]) -> [Vec<f64>; 2] {
        let mean = self.sum(|i, _| x[i] / self.count());
        let variance = self.sum(|i, c| (x[i] - mean[c]).powi(2) / self.count());
        [mean, inverse_deviation(&variance)]
    }

    pub fn normalize(&self, x: &[f64], [scale, shift, mean, inv_std]: [&[f64]; 4]) -> Vec<f64> {
        self.map(|i, c| (x[i] - mean[c]) * inv_std[c] * scale[c] + shift[c])
    }

    /// The gradients of input, scale and shift.
    pub fn gradients(&self, x: &[f64], scale: &[f64], dy: &[f64]) -> [Vec<f64>; 3] {
        let [mean, inv_std] = self.statistics(x);
        let unit = self.map(|i, c| (x[i] - mean[c]) * inv_std[c]);
        let (scale_grad, shift_grad) = (self.sum(|i, _| dy[i] * unit[i]), self.sum(|i, _| dy[i]));
        let input_grad = self.map(|i, c| {
            scale[c]
                * inv_std[c]
                * (dy[i] - (shift_grad[c] + unit[i] * scale_grad[c]) / self.count())
        });
        [input_grad, scale_grad, shift_grad]
    }
}

pub fn inverse_deviation(variance: &[f64]) -> Vec<f64> {
    variance.iter().map(|variance| (variance + EPSILON).sqrt().recip()).collect()
}
