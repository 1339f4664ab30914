//! Batch norm.

use std::iter::repeat_n;
use std::sync::Arc;

use burn_backend::ops::{BatchNormTrain, BatchNormTrainBackward};
use burn_backend::{DType, Shape, TensorMetadata};
use burn_miopen_core::hal::Real;
use burn_miopen_core::ops::batch_norm::{self as kernel, Saved};
use burn_miopen_core::ops::reduce::Reduction;
use burn_miopen_core::{Function, Number, Winner};

use super::map::{binary, cast, map, with_scalar};
use super::types::{check_alike, check_parameters};
use super::view::{check_per_channel, per_channel, reshape};
use crate::convert::storage;
use crate::exec::{Norm, Origin, defer, defer_parts};
use crate::ir::{External, Op};
use crate::{Miopen, MiopenTensor};

/// `statistics` are scale, shift, mean and variance. As a map, this can join a convolution's
/// epilogue; alone it goes to the vendor.
pub(crate) fn inference(
    x: MiopenTensor,
    statistics: [MiopenTensor; 4],
    epsilon: f64,
) -> MiopenTensor {
    check_parameters("batch_norm", &x, &statistics);
    let [scale, shift, mean, variance] =
        statistics.map(|it| per_channel("batch_norm", it, x.dims()));
    let (dtype, epsilon) = (x.dtype(), Number::float(epsilon, x.storage().compute()));
    map(Function::Normalize, [x, scale, shift, mean, variance], &[epsilon], dtype)
}

/// Of the input, the scale and the shift.
pub(crate) fn train(inputs: [MiopenTensor; 3], epsilon: f64) -> BatchNormTrain<Miopen> {
    let (name, [x, vectors @ ..]) = ("batch_norm_train", &inputs);
    vectors.iter().for_each(|vector| check_per_channel(name, vector, x.dims()));
    check_alike(name, vectors);
    check_parameters(name, x, vectors);
    let statistic = (Shape::new([x.dims()[1]]), vectors[0].dtype());
    let (x, scale, winner) = (x.clone(), Arc::downgrade(&vectors[0].node), winner(x, epsilon));
    let saved = (Shape::from(kernel::per_channel(x.dims()).as_slice()), precise(x.dtype()));
    let moments = repeat_n(statistic, 2).chain(repeat_n(saved, 4));
    let (op, output) = match winner {
        Winner::Vendor => (
            Op::TrainingNorm { epsilon: Real::new(epsilon), rectifies: false },
            Some((x.shape(), x.dtype())),
        ),
        _ => (External::NormMoments { epsilon: Real::new(epsilon) }.into(), None),
    };
    let mut next = defer_parts(name, op, inputs, output.into_iter().chain(moments));
    let output = (winner == Winner::Vendor).then(&mut next);
    let (mean, variance, saved) = (next(), next(), std::array::from_fn(|_| next()));
    let output = output.unwrap_or_else(|| standardize(&x, &saved));

    let operands = [Arc::downgrade(&x.node), scale, Arc::downgrade(&variance.node)];
    let norm = Arc::new(Norm { operands, epsilon, saved, winner });
    output.mark(Origin::NormOutput(norm.clone()));
    mean.mark(Origin::NormMean(norm));
    BatchNormTrain { output, mean, variance }
}

/// Of the input, the scale, the mean, the variance and the output's gradient.
pub(crate) fn backward(inputs: [MiopenTensor; 5], epsilon: f64) -> BatchNormTrainBackward<Miopen> {
    let (name, [x, vectors @ .., grad]) = ("batch_norm_train_backward", &inputs);
    vectors.iter().for_each(|vector| check_per_channel(name, vector, x.dims()));
    assert!(grad.dims() == x.dims(), "{name}: a gradient of {:?} for {:?}", grad.dims(), x.dims());
    let (saved, winner, gate) = match Norm::behind(vectors.each_ref(), epsilon) {
        Some(norm) => (norm.saved.clone(), norm.winner, norm.gate(x, grad)),
        None => (saved_again(x, vectors.clone(), epsilon), winner(x, epsilon), None),
    };
    let (parameter, may_fuse) = (vectors[0].dtype(), x.executor().device.settings().fusion);
    let [x, _, _, _, grad] = inputs;
    let (grad, output) = match gate.filter(|_| may_fuse) {
        Some([grad, output]) => (grad, Some(output)),
        None => (grad, None),
    };
    let [x_grad, gamma_grad, beta_grad] = match winner {
        Winner::Vendor => {
            let vector = (Shape::new([x.dims()[1]]), precise(x.dtype()));
            let results = [(x.shape(), x.dtype()), vector.clone(), vector];
            let inputs: Vec<_> = [x, grad].into_iter().chain(saved).chain(output).collect();
            let mut next = defer_parts(
                name,
                External::NormGradient { epsilon: Real::new(epsilon) },
                inputs,
                results,
            );
            [next(), cast(next(), parameter), cast(next(), parameter)]
        }
        _ => backward_in_maps(x, grad, saved, output.is_some(), parameter),
    };
    BatchNormTrainBackward { x_grad, gamma_grad, beta_grad }
}

/// The gradients as sums and maps. Whatever computes `grad` joins the kernel that sums it.
fn backward_in_maps(
    x: MiopenTensor,
    grad: MiopenTensor,
    saved: Saved<MiopenTensor>,
    is_gated: bool,
    parameter: DType,
) -> [MiopenTensor; 3] {
    // Both passes read the input anyway, so each finds the relu's gate again instead of reading it.
    let gated = || match is_gated {
        true => binary(Function::ReluBackward, standardize(&x, &saved), grad.clone()),
        false => grad.clone(),
    };
    let ([center, inv_std, scale, _], wide) = (saved.clone(), precise(x.dtype()));
    let summed = gated();
    let operands = [summed.clone(), x.clone(), center.clone(), inv_std.clone()];
    let terms = [summed, map(Function::NormProjection, operands, &[], wide)];
    let axes: Arc<[_]> = (0..x.rank()).filter(|&axis| axis != 1).collect();
    let count = axes.iter().map(|&axis| x.dims()[axis]).product::<usize>() as f64;
    let sums = terms.map(|it| {
        defer(
            "batch_norm_train_backward",
            Op::Reduce(Reduction::Sum, axes.clone()),
            [it],
            center.shape(),
            wide,
        )
    });
    let [beta_grad, gamma_grad] =
        sums.clone().map(|it| reshape(cast(it, parameter), [x.dims()[1]]));
    let [level, slope] = sums.map(|it| with_scalar(Function::Div, it, count.into()));
    let operands = [gated(), x.clone(), center, inv_std, scale, level, slope];
    [map(Function::NormGradient, operands, &[], x.dtype()), gamma_grad, beta_grad]
}

fn standardize(x: &MiopenTensor, saved: &Saved<MiopenTensor>) -> MiopenTensor {
    let [center, inv_std, scale, shift] = saved.clone();
    map(Function::Standardize, [x.clone(), center, inv_std, scale, shift], &[], x.dtype())
}

/// For a backward call whose statistics did not come straight from a forward call. Only a gate
/// would need the shift, so the mean stands in for it.
fn saved_again(x: &MiopenTensor, vectors: [MiopenTensor; 3], epsilon: f64) -> Saved<MiopenTensor> {
    let wide = precise(x.dtype());
    let [scale, mean, variance] =
        vectors.map(|it| cast(per_channel("batch_norm_train_backward", it, x.dims()), wide));
    let epsilon = [Number::float(epsilon, storage(wide))];
    [mean.clone(), map(Function::InverseDeviation, [variance], &epsilon, wide), scale, mean]
}

/// Decided when the norm is recorded, since the two routes make different graphs.
fn winner(x: &MiopenTensor, epsilon: f64) -> Winner {
    let device = &x.executor().device;
    let default = device.norm_first_guess();
    if !device.tunes() {
        return default;
    }
    let cx = &mut device.context(Arc::default());
    // If the cause lasts, the norm itself meets it and reports it.
    kernel::winner(cx, x.dims(), x.storage(), epsilon).unwrap_or_else(|error| {
        log::warn!("a batch norm could not be timed: {error}");
        default
    })
}

fn precise(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}
