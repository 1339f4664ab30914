//! Running the operations into which no pass looks.

use burn_miopen_core::hal::Real;
use burn_miopen_core::ops::attention::Attention;
use burn_miopen_core::ops::ctc::Ctc;
use burn_miopen_core::ops::deform::Deformable;
use burn_miopen_core::ops::quantize::{self, Scaling};
use burn_miopen_core::ops::random::{self, Generator, Sampler};
use burn_miopen_core::ops::{
    arange, batch_norm, compact, convolution, copy, pool, reduce, resample, scan, softmax, sort,
};
use burn_miopen_core::{Context, DType, Number, Result, Tensor, Tensors};
use smallvec::smallvec;

use crate::ir::{Deformation, External};

/// `shape` and `dtype` are those of the first result.
pub(super) fn run(
    cx: &mut Context,
    op: &External,
    (shape, dtype): (&[usize], DType),
    inputs: &[Tensor],
    scalars: &[Number],
) -> Result<Tensors> {
    let pair = |(first, second)| smallvec![first, second];
    let scaling = |block| Scaling { block, scales: &inputs[1], global: inputs.get(2) };
    let result = match *op {
        External::Random(distribution) => {
            let position = Generator::from_words(std::array::from_fn(|at| scalars[at]));
            random::random(cx, &Sampler::new(distribution, dtype)?, position, shape)
        }
        External::Arange { first, step } => arange::arange(cx, first, step, shape[0], dtype),
        External::Locate(extreme, axis, positions) => {
            return reduce::locate(cx, extreme, &inputs[0], axis, positions).map(pair);
        }
        External::Scan(kind, axis) => scan::scan(cx, kind, &inputs[0], axis, dtype),
        External::Sort(order, positions) => {
            match (copy::with_true_zeros(cx, &inputs[0])?, positions) {
                (x, Some(positions)) => {
                    return sort::sort_with_positions(cx, &x, order, positions).map(pair);
                }
                (x, None) => sort::sort(cx, &x, order),
            }
        }
        External::Softmax(axis) => softmax::softmax(cx, &inputs[0], axis),
        External::LogSoftmax(axis) => softmax::log_softmax(cx, &inputs[0], axis),
        External::LayerNorm { epsilon } => {
            softmax::layer_norm(cx, &inputs[0], &inputs[1], inputs.get(2), epsilon.get())
        }
        External::NormMoments { epsilon } => {
            return Ok(batch_norm::moments(
                cx,
                [&inputs[0], &inputs[1], &inputs[2]],
                epsilon.get(),
            )?
            .into_parts()
            .collect());
        }
        External::NormGradient { epsilon } => {
            let saved = std::array::from_fn(|at| &inputs[2 + at]);
            return batch_norm::backward(
                cx,
                [&inputs[0], &inputs[1]],
                saved,
                inputs.get(6),
                epsilon.get(),
            )
            .map(Tensors::from_iter);
        }
        External::AveragePool(averaging) => pool::average_pool(cx, &inputs[0], &averaging, shape),
        External::AveragePoolGradient(averaging) => {
            pool::average_pool_gradient(cx, &inputs[0], &averaging, &inputs[1])
        }
        External::MaxPool(window, positions) => {
            return pool::max_pool(cx, &inputs[0], &window, shape, positions);
        }
        External::MaxPoolGradient { window, is_checked } => {
            pool::max_pool_gradient(cx, &inputs[0], &window, &inputs[1], &inputs[2], is_checked)
        }
        External::Unfold(window, windows) => pool::unfold(cx, &inputs[0], &window, windows),
        External::Fold(ref geometry) => convolution::fold(cx, geometry, &inputs[0]),
        External::Resize(how) => resample::resize(cx, &inputs[0], shape, how),
        External::ResizeGradient(how) => resample::resize_gradient(cx, &inputs[0], &inputs[1], how),
        External::SampleGrid(how) => resample::sample_grid(cx, &inputs[0], &inputs[1], how),
        External::Deform(deformation) => deformable(deformation, inputs).forward(cx),
        External::DeformGradient(deformation) => {
            return deformable(deformation, inputs).backward(cx, &inputs[inputs.len() - 1]);
        }
        External::Attention { is_masked, is_biased, is_causal, scale, softcap } => Attention {
            query: &inputs[0],
            key: &inputs[1],
            value: &inputs[2],
            mask: inputs.get(3).filter(|_| is_masked),
            bias: inputs.last().filter(|_| is_biased),
            scale: scale.get(),
            softcap: softcap.map(Real::get),
            causal: is_causal,
        }
        .run(cx),
        External::Ctc { blank } => ctc(inputs, blank).loss(cx),
        External::CtcGradient { blank } => ctc(inputs, blank).gradient(cx, &inputs[4]),
        External::RunningCounts => compact::running_counts(cx, &inputs[0], dtype),
        External::MaskSelect => compact::mask_select(cx, &inputs[0], &inputs[1], shape[0])
            .inspect(|it| it.inherit_unsigned_zeros(&inputs[0])),
        External::Argwhere(ref mask) => compact::argwhere(cx, mask, &inputs[0], shape[0], dtype),
        External::Quantize { ref block, range } => quantize::quantize(
            cx,
            &inputs[0],
            &scaling(block),
            range.map(|it| it.get() as f32).into(),
        ),
        External::Dequantize { ref block } => {
            quantize::dequantize(cx, &inputs[0], &scaling(block), dtype)
        }
        External::RoundScales(format) => quantize::round_scales(cx, &inputs[0], format, shape),
    };
    Ok(smallvec![result?])
}

fn ctc(inputs: &[Tensor], blank: usize) -> Ctc<'_> {
    let [log_probs, targets, input_lengths, target_lengths] = [0, 1, 2, 3].map(|at| &inputs[at]);
    Ctc { log_probs, targets, input_lengths, target_lengths, blank }
}

fn deformable(deformation: Deformation, inputs: &[Tensor]) -> Deformable<'_> {
    let Deformation { window, weight_groups, offset_groups, .. } = deformation;
    let ([input, offset, weight], (mask, bias)) =
        ([0, 1, 2].map(|at| &inputs[at]), deformation.mask_and_bias(inputs));
    Deformable { input, offset, weight, mask, bias, window, weight_groups, offset_groups }
}
