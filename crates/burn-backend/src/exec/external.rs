//! Running the operations into which no pass looks.

use burn_miopen_core::ops::attention::{Attention, Scoring};
use burn_miopen_core::ops::ctc::Ctc;
use burn_miopen_core::ops::deform::Deformable;
use burn_miopen_core::ops::quantize::{self, PackedMatrix, Scaling};
use burn_miopen_core::ops::random::{self, Generator, Sampler};
use burn_miopen_core::ops::{
    arange, batch_norm, compact, convolution, copy, pool, reduce, resample, scan, softmax, sort,
};
use burn_miopen_core::{Context, DType, Number, Result, Tensor, Tensors};
use smallvec::smallvec;

use crate::ir::{Blocks, Deformation, External};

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
        External::User(ref kernel) => return kernel.run(cx, inputs, scalars),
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
        External::Attention(scoring) | External::SavingAttention(scoring) => {
            let (output, statistics) = attention(scoring, inputs, scalars).run(cx)?;
            return Ok([output].into_iter().chain(statistics).collect());
        }
        External::AttentionGradient(scoring) => {
            let [.., output, statistics, grad] = inputs else { unreachable!("they come last") };
            return attention(scoring, inputs, scalars)
                .gradients(cx, [output, statistics], grad)
                .map(Tensors::from_iter);
        }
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
        External::Dequantize(Blocks { packing, ref extents }) => {
            let values = packing.unpack(cx, &inputs[0], shape)?;
            quantize::dequantize(cx, &values, &scaling(extents), dtype)
        }
        External::PackedMatmul(Blocks { packing, ref extents }) => {
            let scaling = Scaling { block: extents, scales: &inputs[2], global: inputs.get(3) };
            PackedMatrix {
                bytes: &inputs[1],
                packing,
                shape: [inputs[0].shape()[1], shape[1]],
                scaling,
            }
            .multiply(cx, &inputs[0])
        }
        External::Pack(packing) => packing.pack(cx, &inputs[0]),
        External::Unpack(packing) => packing.unpack(cx, &inputs[0], shape),
        External::RoundScales(format) => quantize::round_scales(cx, &inputs[0], format, shape),
    };
    Ok(smallvec![result?])
}

fn attention<'a>(scoring: Scoring, inputs: &'a [Tensor], scalars: &[Number]) -> Attention<'a> {
    let ([query, key, value], (masks, rest)) =
        ([0, 1, 2].map(|at| &inputs[at]), inputs[3..].split_at(scoring.masks));
    let draws = scalars.try_into().map_or(Generator::new(0), Generator::from_words);
    Attention {
        query,
        key,
        value,
        masks,
        bias: rest.first().filter(|_| scoring.is_biased),
        draws,
        scoring,
    }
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
