//! Image classifiers, with torchvision's layers and weights' distribution.

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::pool::{AdaptiveAvgPool2d, AdaptiveAvgPool2dConfig, MaxPool2d, MaxPool2dConfig};
use burn::nn::{
    BatchNorm, BatchNormConfig, Dropout, DropoutConfig, Initializer, Linear, LinearConfig,
};
use burn::tensor::activation::{relu, relu6};
use burn::tensor::{Device, Tensor};

use super::{around, same};

#[derive(Clone, Copy, Debug)]
enum Activation {
    None,
    Relu,
    Relu6,
}

impl Activation {
    fn of(self, x: Tensor<4>) -> Tensor<4> {
        match self {
            Self::None => x,
            Self::Relu => relu(x),
            Self::Relu6 => relu6(x),
        }
    }
}

/// A convolution, and what follows it.
#[derive(Module, Debug)]
struct Layer {
    conv: Conv2d,
    norm: Option<BatchNorm>,
    #[module(skip)]
    activation: Activation,
    pool: Option<MaxPool2d>,
}

impl Layer {
    fn new(conv: Conv2dConfig, has_norm: bool, activation: Activation, device: &Device) -> Self {
        let norm = has_norm.then(|| BatchNormConfig::new(conv.channels[1]).init(device));
        Self { conv: conv.init(device), norm, activation, pool: None }
    }

    fn normed(conv: Conv2dConfig, activation: Activation, device: &Device) -> Self {
        Self::new(conv.with_bias(false), true, activation, device)
    }

    fn pooled(self, size: usize) -> Self {
        let pool = MaxPool2dConfig::new([size; 2]).with_strides([2; 2]).with_padding(around(size));
        Self { pool: Some(pool.init()), ..self }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let x = self.norm.iter().fold(self.conv.forward(x), |x, norm| norm.forward(x));
        self.pool.iter().fold(self.activation.of(x), |x, pool| pool.forward(x))
    }
}

#[derive(Module, Debug)]
struct Block {
    layers: Vec<Layer>,
    /// The activation after the sum, if the block's input is added to its output.
    #[module(skip)]
    residual: Option<Activation>,
    shortcut: Option<Layer>,
}

impl Block {
    fn plain(layers: Vec<Layer>) -> Self {
        Self { layers, residual: None, shortcut: None }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let layers = |x| self.layers.iter().fold(x, |x, layer| layer.forward(x));
        let Some(activation) = self.residual else { return layers(x) };
        let output = layers(x.clone());
        activation.of(output + self.shortcut.iter().fold(x, |x, layer| layer.forward(x)))
    }
}

#[derive(Module, Debug)]
pub struct Classifier {
    blocks: Vec<Block>,
    pool: Option<AdaptiveAvgPool2d>,
    dropout: Option<Dropout>,
    /// With a relu between each and the next.
    head: Vec<Linear>,
}

impl Classifier {
    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let x = self.blocks.iter().fold(images, |x, block| block.forward(x));
        let x = self.pool.iter().fold(x, |x, pool| pool.forward(x)).flatten(1, 3);
        let x = self.dropout.iter().fold(x, |x, dropout| dropout.forward(x));
        self.head[1..].iter().fold(self.head[0].forward(x), |x, linear| linear.forward(relu(x)))
    }

    pub fn resnet50(device: &Device) -> Self {
        let stem = Layer::normed(conv([3, 64], 7, 2), Activation::Relu, device).pooled(3);
        let (mut blocks, mut channels) = (vec![Block::plain(vec![stem])], 64);
        for (width, count, stride) in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)] {
            for index in 0..count {
                let (stride, wide) = (if index == 0 { stride } else { 1 }, 4 * width);
                let layers = vec![
                    Layer::normed(conv([channels, width], 1, 1), Activation::Relu, device),
                    Layer::normed(conv([width, width], 3, stride), Activation::Relu, device),
                    Layer::normed(conv([width, wide], 1, 1), Activation::None, device),
                ];
                let shortcut = (index == 0).then(|| {
                    Layer::normed(conv([channels, wide], 1, stride), Activation::None, device)
                });
                blocks.push(Block { layers, residual: Some(Activation::Relu), shortcut });
                channels = wide;
            }
        }
        Self { blocks, pool: average(1), dropout: None, head: head(&[2048, 1000], device) }
    }

    /// For inference only, so without its dropout.
    pub fn vgg16(device: &Device) -> Self {
        let (mut layers, mut channels) = (Vec::new(), 3);
        for (width, count) in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)] {
            for index in 1..=count {
                let layer =
                    Layer::new(conv([channels, width], 3, 1), false, Activation::Relu, device);
                layers.push(if index == count { layer.pooled(2) } else { layer });
                channels = width;
            }
        }
        let head = head(&[512 * 7 * 7, 4096, 4096, 1000], device);
        Self { blocks: vec![Block::plain(layers)], pool: average(7), dropout: None, head }
    }

    pub fn mobilenet_v2(device: &Device) -> Self {
        let clipped = |conv| Layer::normed(conv, Activation::Relu6, device);
        let (mut blocks, mut channels) =
            (vec![Block::plain(vec![clipped(conv([3, 32], 3, 2))])], 32);
        let stages =
            [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)];
        for (width, count, stride) in stages {
            for index in 0..count {
                let wide = if width == 16 { channels } else { 6 * channels };
                let stride = if index == 0 { stride } else { 1 };
                let mut layers = Vec::new();
                layers.extend((wide > channels).then(|| clipped(conv([channels, wide], 1, 1))));
                layers.push(clipped(conv([wide, wide], 3, stride).with_groups(wide)));
                layers.push(Layer::normed(conv([wide, width], 1, 1), Activation::None, device));
                let residual = (index > 0).then_some(Activation::None);
                blocks.push(Block { layers, residual, shortcut: None });
                channels = width;
            }
        }
        blocks.push(Block::plain(vec![clipped(conv([320, 1280], 1, 1))]));
        let dropout = Some(DropoutConfig::new(0.2).init());
        Self { blocks, pool: average(1), dropout, head: head(&[1280, 1000], device) }
    }

    pub fn mnist(device: &Device) -> Self {
        let layer =
            |channels| Layer::new(conv(channels, 3, 1), true, Activation::Relu, device).pooled(2);
        let blocks = vec![Block::plain(vec![layer([1, 32]), layer([32, 64])])];
        Self { blocks, pool: None, dropout: None, head: head(&[64 * 7 * 7, 128, 10], device) }
    }
}

fn conv(channels: [usize; 2], size: usize, stride: usize) -> Conv2dConfig {
    let initializer = Initializer::KaimingNormal { gain: 2_f64.sqrt(), fan_out_only: true };
    same(channels, size).with_stride([stride; 2]).with_initializer(initializer)
}

fn average(size: usize) -> Option<AdaptiveAvgPool2d> {
    Some(AdaptiveAvgPool2dConfig::new([size; 2]).init())
}

fn head(widths: &[usize], device: &Device) -> Vec<Linear> {
    widths.windows(2).map(|pair| LinearConfig::new(pair[0], pair[1]).init(device)).collect()
}
