//! Burn's `MultiHeadAttention`.

use burn::module::{Module, ModuleMapper, Param};
use burn::nn::attention::{
    MhaInput, MhaOutput, MultiHeadAttention, MultiHeadAttentionConfig, generate_autoregressive_mask,
};
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use burn_miopen::{explain, stats};

use super::assert_flash;
use crate::harness::*;

const WIDTH: usize = 32;

struct Seeder<'a>(&'a mut Source);

impl ModuleMapper for Seeder<'_> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        Param::from_tensor(self.0.float(param.dims(), DType::F32).div_scalar(3.0).detach())
    }
}

fn layer(source: &mut Source, dropout: f64) -> MultiHeadAttention {
    MultiHeadAttentionConfig::new(WIDTH, 2)
        .with_dropout(dropout)
        .init(&source.device)
        .map(&mut Seeder(source))
}

/// Two samples, of which the second is padded at the front. So its first queries see no key.
fn masked(source: &mut Source, len: usize) -> MhaInput {
    let starts = Tensor::<2, Int>::from_ints([[0], [len as i64 / 2]], &source.device);
    let padding = Tensor::arange(0..len as i64, &source.device)
        .unsqueeze::<2>()
        .expand([2, len])
        .lower(starts.expand([2, len]));
    let input = MhaInput::self_attn(source.float([2, len, WIDTH], DType::F32));
    input.mask_pad(padding).mask_attn(generate_autoregressive_mask(2, len, &source.device))
}

fn train(
    source: &mut Source,
    (dropout, len): (f64, usize),
    output: fn(MhaOutput) -> Tensor<3>,
) -> Vec<TensorData> {
    source.device = source.device.clone().autodiff();
    let (layer, input) = (layer(source, dropout), masked(source, len));
    source.device.seed(3);
    let output = output(layer.forward(input));
    let gradients = (output.clone() * source.float(output.dims(), DType::F32)).sum().backward();
    let (output, mut gradients) = (output.into_data(), gradients_of(&layer, &gradients));
    // Those of the weights. A bias of the keys has none but for rounding.
    gradients.retain(|it| it.rank() == 2);
    assert_eq!(gradients.len(), 4);
    [output].into_iter().chain(gradients).collect()
}

#[test]
fn it_trains_and_infers_with_its_masks() {
    let device = private(|_| {});
    agree_on(&device, |source| train(source, (0.0, 150), |it| it.context));
    agree_on(&device, |source| {
        vec![layer(source, 0.1).forward(masked(source, 150)).context.into_data()]
    });
    assert_flash(&device);
}

#[test]
fn its_dropout_draws_what_the_unfused_layer_draws() {
    let devices = [true, false].map(|fusion| private(|settings| settings.fusion = fusion));
    let [fused, unfused] =
        devices.clone().map(|it| train(&mut Source::new(it), (0.25, 37), |it| it.context));
    fused
        .iter()
        .zip(&unfused)
        .for_each(|(fused, unfused)| assert_agrees(fused, unfused, "a result"));
    assert_flash(&devices[0]);
}

#[test]
fn weights_that_are_used_are_computed_and_counted() {
    let device = private(|_| {});
    agree_on(&device, |source| {
        train(source, (0.0, 20), |it| {
            it.context + it.weights.square().sum_dims(&[1, 3]).squeeze_dim(1)
        })
    });
    assert!(stats(&device).fallbacks.iter().any(|it| it.op == "attention"), "{}", stats(&device));
    agree_on(&device, |source| {
        let MhaOutput { context, weights } = layer(source, 0.0).forward(masked(source, 20));
        vec![context.into_data(), weights.into_data()]
    });
}

#[test]
fn no_launch_touches_a_tensor_of_the_size_of_the_scores_wherever_batches_are_cut() {
    const LEN: usize = 96;
    let device: Device = private(untuned).autodiff();
    let mut source = Source::new(device.clone());
    let (layer, x) =
        (layer(&mut source, 0.1), source.float([1, LEN, WIDTH], DType::F32).require_grad());
    let deep = || {
        let step = |x, _| {
            layer
                .forward(
                    MhaInput::self_attn(x).mask_attn(generate_autoregressive_mask(1, LEN, &device)),
                )
                .context
        };
        (0..12).fold(x.clone(), step).sum().backward()
    };
    let explanation = explain(&device, deep).unwrap().1;
    let is_whole =
        |it: &&burn_miopen::explain::Value| it.shape.iter().product::<usize>() >= 2 * LEN * LEN;
    assert_eq!(explanation.values().iter().filter(is_whole).count(), 0, "{explanation}");
    assert_eq!(stats(&device).transpositions, 0, "{explanation}");
}
