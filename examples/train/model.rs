//! The network and its optimizer, in plain Burn.

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::optim::{AdamConfig, ModuleOptimizer};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Int, Tensor};

pub const LEARNING_RATE: f64 = 1e-3;

#[derive(Module, Debug)]
struct Block {
    conv: Conv2d,
    norm: BatchNorm,
    pool: MaxPool2d,
}

impl Block {
    fn new(channels: [usize; 2], device: &Device) -> Self {
        Self {
            conv: Conv2dConfig::new(channels, [3, 3])
                .with_padding(PaddingConfig2d::Same)
                .init(device),
            norm: BatchNormConfig::new(channels[1]).init(device),
            pool: MaxPool2dConfig::new([2, 2]).with_strides([2, 2]).init(),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.pool.forward(relu(self.norm.forward(self.conv.forward(x))))
    }
}

/// Sorts 28×28 grey images into ten classes.
#[derive(Module, Debug)]
pub struct Model {
    first: Block,
    second: Block,
    hidden: Linear,
    classes: Linear,
}

impl Model {
    pub fn new(device: &Device) -> Self {
        Self {
            first: Block::new([1, 32], device),
            second: Block::new([32, 64], device),
            hidden: LinearConfig::new(64 * 7 * 7, 128).init(device),
            classes: LinearConfig::new(128, 10).init(device),
        }
    }

    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let features = self.second.forward(self.first.forward(images)).flatten(1, 3);
        self.classes.forward(relu(self.hidden.forward(features)))
    }

    pub fn loss(&self, images: Tensor<4>, labels: Tensor<1, Int>) -> Tensor<1> {
        let criterion = CrossEntropyLossConfig::new().init(&images.device());
        criterion.forward(self.forward(images), labels)
    }
}

/// Adam, with PyTorch's epsilon.
pub fn optimizer() -> ModuleOptimizer {
    AdamConfig::new().with_epsilon(1e-8).init()
}
