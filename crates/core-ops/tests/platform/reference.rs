//! Each problem's definition, as plain loops in `f64`.

use burn_miopen_core::hal::Role::*;
use burn_miopen_core::hal::{
    Activation, BatchNorm, Convolution, Direction, Format, FusedConvolution, Matmul, MatrixLayout,
    NormMode, Problem,
};
use burn_miopen_core::ops::convolution::Reference;

use crate::values::Tensors;

/// Sets every operand that `problem` writes.
pub fn solve(problem: &Problem, tensors: &mut Tensors) {
    match problem {
        Problem::Convolution(conv, direction) => convolve(conv, *direction, tensors),
        Problem::BatchNorm(norm, mode) => batch_norm(norm, *mode, tensors),
        Problem::Activation(flat) => {
            let output = tensors.get(Input).iter().map(|&x| activate(flat.activation, x));
            tensors.set(Output, output.collect());
        }
        Problem::ActivationBackward(flat) => {
            let pairs = tensors.get(Output).iter().zip(tensors.get(OutputGrad));
            tensors.set(InputGrad, pairs.map(|(&y, dy)| dy * slope(flat.activation, y)).collect());
        }
        Problem::FusedConvolution(fused) => fuse(fused, tensors),
        Problem::FusedNorm(..) | Problem::FusedMatmul(..) => {
            panic!("the conformance suite checks these plans")
        }
        Problem::Matmul(matmul) => multiply(matmul, tensors),
    }
}

pub fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Relu if x < 0.0 => 0.0,
        Activation::LeakyRelu(slope) if x < 0.0 => slope.get() * x,
        Activation::Relu | Activation::LeakyRelu(_) => x,
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Tanh => x.tanh(),
    }
}

/// The derivative where the output is `y`.
fn slope(activation: Activation, y: f64) -> f64 {
    match activation {
        Activation::Relu | Activation::LeakyRelu(_) if y > 0.0 => 1.0,
        Activation::Relu => 0.0,
        Activation::LeakyRelu(slope) => slope.get(),
        Activation::Sigmoid => y * (1.0 - y),
        Activation::Tanh => 1.0 - y * y,
    }
}

/// Every index of a shape.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |prefixes, &extent| {
        let extend = |prefix: Vec<usize>| (0..extent).map(move |at| [&prefix[..], &[at]].concat());
        prefixes.into_iter().flat_map(extend).collect()
    })
}

fn offset(index: &[usize], strides: &[usize]) -> usize {
    index.iter().zip(strides).map(|(at, stride)| at * stride).sum()
}

fn convolve(conv: &Convolution, direction: Direction, tensors: &mut Tensors) {
    // Where each element lies in memory, in row-major order.
    let places = |shape: &[usize]| {
        let strides = conv.format.strides(shape);
        indices(shape).into_iter().map(move |index| offset(&index, &strides))
    };
    let [first, second, (written, shape)] = conv.sides(direction);
    let given: [Vec<_>; 2] = [first, second]
        .map(|(role, shape)| places(shape).map(|at| tensors.get(role)[at]).collect());
    let sums = Reference::new(conv, direction, [&given[0], &given[1]]).values();
    let mut result = vec![0.0; sums.len()];
    places(shape).zip(sums).for_each(|(at, sum)| result[at] = sum);
    tensors.set(written, result);
}

/// The channel of each element in memory.
fn channels_of(format: Format, shape: &[usize]) -> Vec<usize> {
    let stride = format.strides(shape)[1];
    (0..shape.iter().product()).map(|at: usize| at / stride % shape[1]).collect()
}

fn inv_std(variance: &[f64], epsilon: f64) -> Vec<f64> {
    variance.iter().map(|variance| (variance + epsilon).sqrt().recip()).collect()
}

fn normalize(x: &[f64], channel: &[usize], inv_std: &[f64], tensors: &Tensors) -> Vec<f64> {
    let [mean, scale, shift] = [Mean, Scale, Shift].map(|role| tensors.get(role));
    x.iter().zip(channel).map(|(x, &c)| (x - mean[c]) * inv_std[c] * scale[c] + shift[c]).collect()
}

fn batch_norm(norm: &BatchNorm, mode: NormMode, tensors: &mut Tensors) {
    let (x, channel) = (tensors.get(Input).to_vec(), channels_of(norm.format, &norm.shape));
    let count = (x.len() / norm.shape[1]) as f64;
    let sum = |term: &dyn Fn(usize, usize) -> f64| {
        let mut sums = vec![0.0; norm.shape[1]];
        channel.iter().enumerate().for_each(|(at, &c)| sums[c] += term(at, c));
        sums
    };
    match mode {
        NormMode::Inference => {
            let inv_std = inv_std(tensors.get(Variance), norm.epsilon.get());
            tensors.set(Output, normalize(&x, &channel, &inv_std, tensors));
        }
        NormMode::Training => {
            let mean = sum(&|at, _| x[at] / count);
            let variance = sum(&|at, c| (x[at] - mean[c]).powi(2) / count);
            tensors.set(Mean, mean);
            tensors.set(InvStd, inv_std(&variance, norm.epsilon.get()));
            tensors.set(Output, normalize(&x, &channel, tensors.get(InvStd), tensors));
        }
        NormMode::Backward => {
            let [dy, scale, mean, inv_std] =
                [OutputGrad, Scale, Mean, InvStd].map(|role| tensors.get(role));
            let unit = |at: usize, c: usize| (x[at] - mean[c]) * inv_std[c];
            let (d_shift, d_scale) = (sum(&|at, _| dy[at]), sum(&|at, c| dy[at] * unit(at, c)));
            let dx = channel.iter().enumerate().map(|(at, &c)| {
                scale[c] * inv_std[c] * (dy[at] - (d_shift[c] + unit(at, c) * d_scale[c]) / count)
            });
            tensors.set(InputGrad, dx.collect());
            tensors.set(ScaleGrad, d_scale);
            tensors.set(ShiftGrad, d_shift);
        }
    }
}

fn fuse(fused: &FusedConvolution, tensors: &mut Tensors) {
    let conv = &fused.convolution;
    convolve(conv, Direction::Forward, tensors);
    let (mut y, channel) = (tensors.get(Output).to_vec(), channels_of(conv.format, &conv.output));
    if fused.bias {
        y.iter_mut().zip(&channel).for_each(|(y, &c)| *y += tensors.get(Bias)[c]);
    }
    if let Some(epsilon) = fused.norm {
        y = normalize(&y, &channel, &inv_std(tensors.get(Variance), epsilon.get()), tensors);
    }
    if fused.residual {
        y.iter_mut().zip(tensors.get(Residual)).for_each(|(y, term)| *y += term);
    }
    let last = |y| fused.activation.map_or(y, |activation| activate(activation, y));
    tensors.set(Output, y.into_iter().map(last).collect());
}

fn multiply(&Matmul { batch, m, n, k, lhs, rhs, .. }: &Matmul, tensors: &mut Tensors) {
    let place = |layout: MatrixLayout, matrix: usize, row: usize, column: usize| {
        let (line, within) = if layout.column_major { (column, row) } else { (row, column) };
        matrix * layout.batch_stride + line * layout.leading + within
    };
    let (left, right) = (tensors.get(Input), tensors.get(Weight));
    let element = |index: Vec<usize>| -> f64 {
        let (matrix, row, column) = (index[0], index[1], index[2]);
        (0..k)
            .map(|i| left[place(lhs, matrix, row, i)] * right[place(rhs, matrix, i, column)])
            .sum()
    };
    tensors.set(Output, indices(&[batch, m, n]).into_iter().map(element).collect());
}
