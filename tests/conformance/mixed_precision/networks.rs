//! Burn's layers under autocast, unchanged.

use burn::module::Module;
use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::conv::{
    Conv1dConfig, Conv2d, Conv2dConfig, Conv3dConfig, ConvTranspose2d, ConvTranspose2dConfig,
};
use burn::nn::pool::AvgPool1dConfig;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{
    BatchNorm, BatchNormConfig, EmbeddingConfig, GroupNorm, GroupNormConfig, GruConfig, Linear,
    LinearConfig, Lstm, LstmConfig, PaddingConfig2d, PositionalEncodingConfig, RmsNormConfig,
    RotaryEncodingConfig,
};
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::activation::{gelu, relu, silu, softmax, tanh};
use burn::tensor::module::{adaptive_avg_pool2d, attention};
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{DType, Device, Tensor};
use burn_miopen::amp::autocast;
use burn_miopen::explain::{Explanation, Node};
use burn_miopen::{explain, stats};

use super::HALVES;
use crate::harness::*;

const WIDTH: usize = 16;
const LEN: usize = 96;

/// The output and all gradients are within eight roundings of Flex's in f32, as whole vectors. Every
/// product ran in the half type, and no weights of attention were computed.
fn trains<M: Module, const D: usize>(
    build: impl Fn(&Device) -> M,
    forward: fn(&M, &mut Source) -> Tensor<D>,
) {
    let step = |device: Device, dtype| {
        let mut source = Source::new(device.autodiff());
        let model = build(&source.device).map(&mut source);
        move || {
            let (output, gradients) = autocast(dtype, || {
                let output = forward(&model, &mut source);
                let weights = source.float(output.dims(), DType::F32);
                (output.clone(), (output * weights).sum().backward())
            });
            assert_eq!(output.dtype(), DType::F32);
            let gradients = gradients_of(&model, &gradients);
            assert!(gradients.iter().all(|it| it.dtype() == DType::F32));
            [numbers(&output.into_data()), gradients.iter().flat_map(numbers).collect()]
        }
    };
    let expected = step(Device::flex(), DType::F32)();
    for half in HALVES {
        let device = private(untuned);
        let (actual, explanation) = explain(&device, step(device.clone(), half)).unwrap();
        for (actual, expected) in actual.iter().zip(&expected) {
            let length =
                |it: &mut dyn Iterator<Item = f64>| it.map(|it| it * it).sum::<f64>().sqrt();
            let error = length(&mut actual.iter().zip(expected).map(|(got, want)| got - want))
                / length(&mut expected.iter().copied());
            assert_eq!(actual.len(), expected.len());
            assert!(error < tolerance(half), "{half:?} is off by {error}");
        }
        assert_products_in(half, &explanation);
        let counted = stats(&device);
        let is_detour = |op: &str| ["attention", "autocast", "recomputation"].contains(&op);
        assert!(!counted.fallbacks.iter().any(|it| is_detour(it.op)), "{counted}");
    }
}

#[track_caller]
fn assert_products_in(half: DType, explanation: &Explanation) {
    // The generated convolution of `host` multiplies its half operands in f32.
    let is_product = |node: &&Node| {
        let kind = node.name.split(' ').next().unwrap();
        ["attention", "matmul", "convolution"].contains(&kind)
            && node.operations.iter().any(|it| it.starts_with(kind))
    };
    let products: Vec<_> = explanation.nodes().iter().filter(is_product).collect();
    let is_half = |&value: &usize| explanation.values()[value].dtype == half.name();
    assert!(!products.is_empty(), "{explanation}");
    for product in products {
        assert!(product.inputs.iter().any(is_half), "{product:?} in\n{explanation}");
    }
}

#[derive(Module, Debug)]
struct Convolutional {
    stem: Conv2d,
    norm: BatchNorm,
    branch: ConvTranspose2d,
    groups: GroupNorm,
    head: Linear,
}

#[test]
fn a_convolutional_network() {
    let build = |device: &Device| Convolutional {
        stem: Conv2dConfig::new([3, 8], [3, 3]).with_padding(PaddingConfig2d::Same).init(device),
        norm: BatchNormConfig::new(8).init(device),
        branch: ConvTranspose2dConfig::new([8, 8], [1, 1]).init(device),
        groups: GroupNormConfig::new(2, 8).init(device),
        head: LinearConfig::new(8 * 4, 5).init(device),
    };
    // A relu or a maximum would make the gradient jump with a rounding.
    trains(build, |model, source| {
        let x =
            gelu(model.norm.forward(model.stem.forward(source.float([4, 3, 8, 8], DType::F32))));
        let x = model.groups.forward(model.branch.forward(x.clone()) + x);
        model.head.forward(adaptive_avg_pool2d(x, [2, 2]).flatten::<2>(1, 3))
    });
}

fn encoder(device: &Device) -> TransformerEncoder {
    let config = TransformerEncoderConfig::new(WIDTH, 2 * WIDTH, 2, 2);
    config.with_dropout(0.0).with_norm_first(true).init(device)
}

#[test]
fn a_transformer_that_makes_tensors_of_its_own() {
    trains(encoder, |model, source| {
        let positions = PositionalEncodingConfig::new(WIDTH).with_max_sequence_size(LEN);
        let x = positions.init(&source.device).forward(source.float([2, LEN, WIDTH], DType::F32));
        let mask = generate_autoregressive_mask(2, LEN, &source.device);
        model.forward(TransformerEncoderInput::new(x).mask_attn(mask))
    });
}

#[test]
fn attention_on_rotated_queries_and_keys() {
    let build = |device: &Device| LinearConfig::new(WIDTH, 3 * WIDTH).init(device);
    trains(build, |model, source| {
        let rotation = RotaryEncodingConfig::new(LEN, WIDTH / 2).init(&source.device);
        let parts = model.forward(source.float([2, LEN, WIDTH], DType::F32)).chunk(3, 2);
        let [queries, keys, values] =
            [0, 1, 2].map(|it| parts[it].clone().reshape([2, LEN, 2, WIDTH / 2]).swap_dims(1, 2));
        let options = AttentionModuleOptions { is_causal: true, ..Default::default() };
        attention(rotation.forward(queries), rotation.forward(keys), values, None, None, options)
    });
}

#[test]
fn a_recurrent_network() {
    let build = |device: &Device| LstmConfig::new(4, 8, true).init(device);
    trains(build, |model: &Lstm, source| {
        model.forward(source.float([2, 6, 4], DType::F32), None).0
    });
}

#[test]
fn embeddings_and_layers_of_one_and_three_axes() {
    let build = |device: &Device| {
        (
            EmbeddingConfig::new(9, 4).init(device),
            Conv1dConfig::new(4, 4, 3).init(device),
            Conv3dConfig::new([1, 2], [1, 2, 2]).init(device),
            (GruConfig::new(3, 4, true).init(device), RmsNormConfig::new(4).init(device)),
        )
    };
    trains(build, |(table, line, volume, (gru, norm)), source| {
        let x = table.forward(source.int([2, 12], DType::I32, 0..9)).swap_dims(1, 2);
        let x = AvgPool1dConfig::new(2)
            .with_stride(2)
            .init()
            .forward(silu(line.forward(x)))
            .reshape([2, 1, 1, 5, 4]);
        norm.forward(gru.forward(tanh(volume.forward(x)).reshape([2, 8, 3]), None))
    });
}

#[test]
fn attention_with_dropout_or_with_casts_of_its_own_computes_no_weights() {
    let device = private(untuned).autodiff();
    let mut source = Source::new(device.clone());
    let model = TransformerEncoderConfig::new(WIDTH, WIDTH, 2, 2).init(&device);
    let x = source.float([1, LEN, WIDTH], DType::F32);
    let heads = [(); 3].map(|()| source.float([1, 2, LEN, 8], DType::BF16).detach().require_grad());
    let work = || {
        let forward =
            |model: &TransformerEncoder, x| model.forward(TransformerEncoderInput::new(x));
        let [queries, keys, values] = heads;
        let scores = queries.matmul(keys.transpose()).div_scalar(3.0).cast(DType::F32);
        let by_hand = softmax(scores, 3).cast(DType::BF16).matmul(values).square().sum().backward();
        autocast(DType::BF16, || {
            let inferred = forward(&model.valid(), x.clone().inner());
            (by_hand, inferred, forward(&model, x).square().sum().backward())
        })
    };
    let explanation = explain(&device, work).unwrap().1;
    let largest = explanation.values().iter().map(|it| it.shape.iter().product::<usize>()).max();
    assert!(largest < Some(2 * LEN * LEN), "{explanation}");
}

#[test]
fn the_casts_of_weights_share_their_launches() {
    const LAYERS: usize = 24;
    let launches = |is_mixed: bool| {
        let mut device = private(untuned);
        if !is_mixed {
            device.configure(burn::tensor::FloatDType::BF16).unwrap();
        }
        let device = device.autodiff();
        let mut model: Vec<Linear> =
            (0..LAYERS).map(|_| LinearConfig::new(WIDTH, WIDTH).init(&device)).collect();
        let (mut optimizer, mut counts) = (SgdConfig::new().init(), Vec::new());
        for _ in 0..4 {
            let x = Tensor::<2>::ones([4, WIDTH], &device);
            let gradients = autocast(DType::BF16, || {
                model.iter().fold(x, |x, layer| relu(layer.forward(x))).mean().backward()
            });
            let gradients = GradientsParams::from_grads(gradients, &model);
            model = optimizer.step(0.1, model, gradients);
            device.flush().unwrap();
            counts.push(stats(&device).dispatches());
        }
        counts[3] - counts[2]
    };
    let [mixed, half] = [true, false].map(launches);
    assert!(mixed <= half + LAYERS as u64 / 3, "{mixed} launches, and {half} with bf16 weights");
}
