//! SmolLM2-135M, a Llama with shared heads of keys and one table for its input and its output.

use burn::module::{Module, ModuleMapper, Param};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig, RmsNorm, RmsNormConfig};
use burn::tensor::activation::silu;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::quantization::{QuantScheme, QuantValue, ScaleDtype};
use burn::tensor::{Device, Int, Tensor, TensorData};

pub const VOCABULARY: usize = 49_152;
pub const MOST_TOKENS: usize = 8192;
const LAYERS: usize = 30;
const WIDTH: usize = 576;
const HIDDEN: usize = 1536;
const HEAD: usize = 64;
const KEY_HEADS: usize = 3;
const ROTARY_BASE: f64 = 100_000.0;

/// From the names in Hugging Face's Llama to those here.
pub const RENAMES: [(&str, &str); 5] = [
    (r"^model\.", ""),
    (r"embed_tokens", "table"),
    (r"(self_attn|mlp)\.(\w+)_proj", "$2"),
    (r"input_layernorm", "attention_norm"),
    (r"post_attention_layernorm", "feed_forward_norm"),
];

/// Each layer's keys and values so far, as `[1, heads, tokens, columns]`.
#[derive(Default)]
pub struct Cache(Vec<[Tensor<4>; 2]>);

#[derive(Module, Debug)]
pub struct Llama {
    table: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
}

#[derive(Module, Debug)]
struct Layer {
    attention_norm: RmsNorm,
    q: Linear,
    k: Linear,
    v: Linear,
    o: Linear,
    feed_forward_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Llama {
    pub fn new(device: &Device) -> Self {
        let norm = || RmsNormConfig::new(WIDTH).with_epsilon(1e-5).init(device);
        let linear =
            |inputs, outputs| LinearConfig::new(inputs, outputs).with_bias(false).init(device);
        let layer = |_| Layer {
            attention_norm: norm(),
            q: linear(WIDTH, WIDTH),
            k: linear(WIDTH, KEY_HEADS * HEAD),
            v: linear(WIDTH, KEY_HEADS * HEAD),
            o: linear(WIDTH, WIDTH),
            feed_forward_norm: norm(),
            gate: linear(WIDTH, HIDDEN),
            up: linear(WIDTH, HIDDEN),
            down: linear(HIDDEN, WIDTH),
        };
        Self {
            table: EmbeddingConfig::new(VOCABULARY, WIDTH).init(device),
            layers: (0..LAYERS).map(layer).collect(),
            norm: norm(),
        }
    }

    /// With every matrix in blocks of 32 values that share a scale.
    pub fn quantized(self, value: QuantValue) -> Self {
        self.map(&mut Matrices(
            QuantScheme::default().with_value(value).per_block([32], ScaleDtype::F32),
        ))
    }

    /// The logits of the token after these, which follow those in the cache.
    pub fn forward(&self, tokens: &[u32], cache: &mut Cache, device: &Device) -> Tensor<1> {
        let first = cache.0.first().map_or(0, |[keys, _]| keys.dims()[2]);
        let rotation = Rotation::new(first..first + tokens.len(), device);
        let mut x = self.table.forward(Tensor::<2, Int>::from_data(
            TensorData::new(tokens.to_vec(), [1, tokens.len()]),
            device,
        ));
        // Nothing else holds the earlier keys, so they grow in place.
        let mut earlier = std::mem::take(&mut cache.0).into_iter();
        for layer in &self.layers {
            let memory;
            (x, memory) = layer.forward(x, &rotation, earlier.next());
            cache.0.push(memory);
        }
        let last = self.norm.forward(x.narrow(1, tokens.len() - 1, 1)).squeeze_dim::<2>(0);
        last.matmul(self.table.weight.val().transpose()).squeeze_dim(0)
    }
}

impl Layer {
    fn forward(
        &self,
        x: Tensor<3>,
        rotation: &Rotation,
        earlier: Option<[Tensor<4>; 2]>,
    ) -> (Tensor<3>, [Tensor<4>; 2]) {
        let (tokens, normed) = (x.dims()[1] as i32, self.attention_norm.forward(x.clone()));
        let heads = |linear: &Linear| {
            linear.forward(normed.clone()).reshape([1, tokens, -1, HEAD as i32]).swap_dims(1, 2)
        };
        let (mut keys, mut values) = (rotation.apply(heads(&self.k)), heads(&self.v));
        if let Some([earlier_keys, earlier_values]) = earlier {
            keys = Tensor::cat(vec![earlier_keys, keys], 2);
            values = Tensor::cat(vec![earlier_values, values], 2);
        }
        let causal = AttentionModuleOptions { is_causal: true, ..Default::default() };
        let attended = attention(
            rotation.apply(heads(&self.q)),
            keys.clone(),
            values.clone(),
            None,
            None,
            causal,
        );
        let x = x + self.o.forward(attended.swap_dims(1, 2).flatten(2, 3));
        let normed = self.feed_forward_norm.forward(x.clone());
        let hidden = silu(self.gate.forward(normed.clone())) * self.up.forward(normed);
        (x + self.down.forward(hidden), [keys, values])
    }
}

/// Turns each pair of a column in a head's first half and its like in the second, by an angle that
/// grows with the token's position.
struct Rotation {
    cos: Tensor<5>,
    /// Negative in the first half.
    sin: Tensor<5>,
}

impl Rotation {
    fn new(positions: std::ops::Range<usize>, device: &Device) -> Self {
        let table = |function: fn(f64) -> f64| {
            let angle = |position: usize, column: usize| {
                let rate = ROTARY_BASE.powf(-2.0 * (column % (HEAD / 2)) as f64 / HEAD as f64);
                position as f64 * if column < HEAD / 2 { -rate } else { rate }
            };
            let cells = positions
                .clone()
                .flat_map(|position| (0..HEAD).map(move |it| function(angle(position, it))));
            Tensor::from_data(
                TensorData::new(cells.collect(), [1, 1, positions.len(), 2, HEAD / 2]),
                device,
            )
        };
        Self { cos: table(f64::cos), sin: table(f64::sin) }
    }

    fn apply(&self, x: Tensor<4>) -> Tensor<4> {
        let [_, heads, tokens, _] = x.dims();
        let halves = x.reshape([1, heads, tokens, 2, HEAD / 2]);
        (halves.clone() * self.cos.clone() + halves.flip([3]) * self.sin.clone()).flatten(3, 4)
    }
}

struct Matrices(QuantScheme);

impl ModuleMapper for Matrices {
    fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<D>>) -> Param<Tensor<D>> {
        parameter.map(|it| if D == 2 { it.quantize_dynamic(&self.0) } else { it })
    }
}
