//! A U-Net with group norms and SiLU.

use burn::module::Module;
use burn::nn::conv::{Conv2d, ConvTranspose2d, ConvTranspose2dConfig};
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{GroupNorm, GroupNormConfig};
use burn::tensor::activation::silu;
use burn::tensor::{Device, Tensor};

use super::same;

#[derive(Module, Debug)]
struct Stage {
    convolutions: [Conv2d; 2],
    norms: [GroupNorm; 2],
}

impl Stage {
    fn new([inputs, outputs]: [usize; 2], device: &Device) -> Self {
        Self {
            convolutions: [inputs, outputs].map(|it| same([it, outputs], 3).init(device)),
            norms: [(); 2].map(|()| GroupNormConfig::new(8, outputs).init(device)),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let layers = self.convolutions.iter().zip(&self.norms);
        layers.fold(x, |x, (convolution, norm)| silu(norm.forward(convolution.forward(x))))
    }
}

#[derive(Module, Debug)]
pub struct Unet {
    down: Vec<Stage>,
    pool: MaxPool2d,
    grow: Vec<ConvTranspose2d>,
    up: Vec<Stage>,
    head: Conv2d,
}

impl Unet {
    pub fn new(device: &Device) -> Self {
        let halved = [512, 256, 128].map(|it| [it, it / 2]);
        let grow = |channels| {
            ConvTranspose2dConfig::new(channels, [2; 2]).with_stride([2; 2]).init(device)
        };
        Self {
            down: [[3, 64], [64, 128], [128, 256], [256, 512]]
                .map(|it| Stage::new(it, device))
                .into(),
            pool: MaxPool2dConfig::new([2; 2]).with_strides([2; 2]).init(),
            grow: halved.map(grow).into(),
            up: halved.map(|it| Stage::new(it, device)).into(),
            head: same([64, 2], 1).init(device),
        }
    }

    pub fn forward(&self, images: Tensor<4>) -> Tensor<4> {
        let (mut x, mut skips) = (self.down[0].forward(images), Vec::new());
        for stage in &self.down[1..] {
            skips.push(x.clone());
            x = stage.forward(self.pool.forward(x));
        }
        for ((grow, stage), skip) in self.grow.iter().zip(&self.up).zip(skips.into_iter().rev()) {
            x = stage.forward(Tensor::cat(vec![grow.forward(x), skip], 1));
        }
        self.head.forward(x)
    }
}
