//! Networks over sequences.

use burn::module::{Module, Param};
use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{
    Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, Lstm, LstmConfig, RmsNorm,
    RmsNormConfig,
};
use burn::tensor::activation::silu;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{Device, Distribution, Int, Tensor};

use super::projection;

/// GPT-2, with 124 million parameters and a head of its own.
#[derive(Module, Debug)]
pub struct Gpt {
    token: Embedding,
    position: Param<Tensor<3>>,
    body: TransformerEncoder,
    norm: LayerNorm,
    head: Linear,
}

impl Gpt {
    pub fn new(device: &Device) -> Self {
        let body = TransformerEncoderConfig::new(768, 3072, 12, 12)
            .with_dropout(0.0)
            .with_norm_first(true);
        Self {
            token: EmbeddingConfig::new(50304, 768).init(device),
            position: normal([1, 1024, 768], device),
            body: body.init(device),
            norm: LayerNormConfig::new(768).init(device),
            head: projection(768, 50304, device),
        }
    }

    pub fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let [batch, len] = tokens.dims();
        let mask = generate_autoregressive_mask(batch, len, &tokens.device());
        let input = TransformerEncoderInput::new(self.token.forward(tokens) + self.position.val());
        self.head.forward(self.norm.forward(self.body.forward(input.mask_attn(mask))))
    }
}

#[derive(Module, Debug)]
pub struct Recurrent {
    layers: [Lstm; 2],
    head: Linear,
}

impl Recurrent {
    pub fn new(device: &Device) -> Self {
        Self {
            layers: [(); 2].map(|()| LstmConfig::new(512, 512, true).init(device)),
            head: projection(512, 100, device),
        }
    }

    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        self.head.forward(self.layers.iter().fold(x, |x, layer| layer.forward(x, None).0))
    }
}

/// The keys and the values of attention.
#[derive(Module, Debug)]
pub struct CausalAttention {
    memory: [Param<Tensor<4>>; 2],
}

impl CausalAttention {
    pub fn new(device: &Device) -> Self {
        Self { memory: [(); 2].map(|()| normal([4, 16, 4096, 64], device)) }
    }

    pub fn forward(&self, queries: Tensor<4>) -> Tensor<4> {
        let [keys, values] = self.memory.each_ref().map(Param::val);
        attention(
            queries,
            keys,
            values,
            None,
            None,
            AttentionModuleOptions { is_causal: true, ..Default::default() },
        )
    }
}

/// A layer's keys and values.
pub type Cache = [Tensor<4>; 2];

#[derive(Module, Debug)]
struct DecoderLayer {
    norms: [RmsNorm; 2],
    qkv: Linear,
    cache: [Param<Tensor<4>>; 2],
    out: Linear,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl DecoderLayer {
    fn new(device: &Device) -> Self {
        Self {
            norms: [(); 2].map(|()| RmsNormConfig::new(2048).init(device)),
            qkv: projection(2048, 3072, device),
            cache: [(); 2].map(|()| normal([1, 8, 1023, 64], device)),
            out: projection(2048, 2048, device),
            gate: projection(2048, 8192, device),
            up: projection(2048, 8192, device),
            down: projection(8192, 2048, device),
        }
    }

    /// Adds the token's key and value to `cache`.
    fn forward(&self, x: Tensor<3>, cache: &mut Cache) -> Tensor<3> {
        let heads = self.qkv.forward(self.norms[0].forward(x.clone())).reshape([1, 48, 1, 64]);
        let [keys, values] = [0, 1].map(|it| {
            let new = heads.clone().narrow(1, 32 + 8 * it, 8);
            cache[it].inplace(|old| Tensor::cat(vec![old, new], 2));
            cache[it].clone()
        });
        let attended =
            attention(heads.narrow(1, 0, 32), keys, values, None, None, Default::default());
        let x = x + self.out.forward(attended.reshape([1, 1, 2048]));
        let normed = self.norms[1].forward(x.clone());
        x + self.down.forward(silu(self.gate.forward(normed.clone())) * self.up.forward(normed))
    }
}

/// One token of a Llama-like decoder, with 1,023 tokens in its cache.
#[derive(Module, Debug)]
pub struct Decoder {
    layers: Vec<DecoderLayer>,
    head: Linear,
}

impl Decoder {
    pub fn new(device: &Device) -> Self {
        Self {
            layers: (0..16).map(|_| DecoderLayer::new(device)).collect(),
            head: projection(2048, 32000, device),
        }
    }

    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let step =
            |x, layer: &DecoderLayer| layer.forward(x, &mut layer.cache.each_ref().map(Param::val));
        self.head.forward(self.layers.iter().fold(x, step))
    }

    /// The next token of a text. After 256 of them, a new text starts with 768 in its cache.
    pub fn generate(&self, x: Tensor<3>, caches: &mut Vec<Cache>) -> Tensor<3> {
        if caches.first().is_none_or(|[keys, _]| keys.dims()[2] == 1024) {
            let prompt = |it: &Param<Tensor<4>>| it.val().narrow(2, 0, 768);
            *caches = self.layers.iter().map(|it| it.cache.each_ref().map(prompt)).collect();
        }
        let layers = self.layers.iter().zip(caches);
        self.head.forward(layers.fold(x, |x, (layer, cache)| layer.forward(x, cache)))
    }
}

fn normal<const D: usize>(shape: [usize; D], device: &Device) -> Param<Tensor<D>> {
    Param::from_tensor(Tensor::random(shape, Distribution::Normal(0.0, 1.0), device))
}
