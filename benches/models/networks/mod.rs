//! The networks of `torch_networks.py`, as plain Burn modules.

mod classifier;
mod convnext;
mod sequence;
mod unet;

use burn::module::Module;
use burn::nn::conv::Conv2dConfig;
use burn::nn::{Linear, LinearConfig, PaddingConfig2d};
use burn::tensor::{Device, Int, Tensor};
pub use classifier::Classifier;
pub use convnext::ConvNext;
pub use sequence::{Cache, CausalAttention, Decoder, Gpt, Recurrent};
pub use unet::Unet;

#[derive(Module, Debug)]
#[expect(clippy::large_enum_variant, reason = "a benchmark has one")]
pub enum Network {
    Classifier(Classifier),
    Unet(Unet),
    ConvNext(ConvNext),
    Gpt(Gpt),
    Recurrent(Recurrent),
    CausalAttention(CausalAttention),
    Decoder(Decoder),
}

impl Network {
    /// A language model reads the labels as its tokens, and takes only their shape from `input`.
    pub fn forward(&self, input: Tensor<4>, labels: &Tensor<1, Int>) -> Tensor<2> {
        match self {
            Self::Classifier(it) => it.forward(input),
            Self::Unet(it) => it.forward(input).flatten(1, 3),
            Self::ConvNext(it) => it.forward(input),
            Self::Gpt(it) => {
                it.forward(labels.clone().reshape([input.dims()[0], input.dims()[2]])).flatten(0, 1)
            }
            Self::Recurrent(it) => it.forward(input.squeeze_dim(1)).flatten(0, 1),
            Self::CausalAttention(it) => it.forward(input).flatten(1, 3),
            Self::Decoder(it) => it.forward(input.squeeze_dim(1)).flatten(0, 1),
        }
    }
}

/// Keeps the size of an image, if `size` is odd.
fn same(channels: [usize; 2], size: usize) -> Conv2dConfig {
    Conv2dConfig::new(channels, [size; 2]).with_padding(around(size))
}

fn around(size: usize) -> PaddingConfig2d {
    let padding = (size - 1) / 2;
    PaddingConfig2d::Explicit(padding, padding, padding, padding)
}

fn projection(inputs: usize, outputs: usize, device: &Device) -> Linear {
    LinearConfig::new(inputs, outputs).with_bias(false).init(device)
}
