//! ConvNeXt-T.

use burn::module::{Module, Param};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::tensor::activation::gelu;
use burn::tensor::module::adaptive_avg_pool2d;
use burn::tensor::{Device, Tensor};

use super::{projection, same};

const CHANNELS_LAST: [isize; 4] = [0, 2, 3, 1];
const CHANNELS_FIRST: [isize; 4] = [0, 3, 1, 2];

#[derive(Module, Debug)]
struct Block {
    /// Halves the image, at the start of a stage.
    shrink: Option<(LayerNorm, Conv2d)>,
    depthwise: Conv2d,
    norm: LayerNorm,
    up: Linear,
    down: Linear,
    gain: Param<Tensor<1>>,
}

impl Block {
    fn new(width: usize, shrinks: bool, device: &Device) -> Self {
        let norm = |width| LayerNormConfig::new(width).init(device);
        Self {
            shrink: shrinks.then(|| (norm(width / 2), patches([width / 2, width], 2, device))),
            depthwise: same([width; 2], 7).with_groups(width).init(device),
            norm: norm(width),
            up: LinearConfig::new(width, 4 * width).init(device),
            down: LinearConfig::new(4 * width, width).init(device),
            gain: Param::from_tensor(Tensor::full([width], 0.1, device)),
        }
    }

    fn forward(&self, mut x: Tensor<4>) -> Tensor<4> {
        if let Some((norm, patches)) = &self.shrink {
            x = patches.forward(norm.forward(x.permute(CHANNELS_LAST)).permute(CHANNELS_FIRST));
        }
        let y = self.norm.forward(self.depthwise.forward(x.clone()).permute(CHANNELS_LAST));
        let y = self.down.forward(gelu(self.up.forward(y))) * self.gain.val().unsqueeze();
        x + y.permute(CHANNELS_FIRST)
    }
}

#[derive(Module, Debug)]
pub struct ConvNext {
    stem: Conv2d,
    blocks: Vec<Block>,
    head: Linear,
}

impl ConvNext {
    pub fn new(device: &Device) -> Self {
        let stages = [(96, 3), (192, 3), (384, 9), (768, 3)].into_iter().enumerate();
        let blocks = stages.flat_map(|(stage, (width, count))| {
            (0..count).map(move |index| Block::new(width, stage > 0 && index == 0, device))
        });
        Self {
            stem: patches([3, 96], 4, device),
            blocks: blocks.collect(),
            head: projection(768, 1000, device),
        }
    }

    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let x = self.blocks.iter().fold(self.stem.forward(images), |x, block| block.forward(x));
        self.head.forward(adaptive_avg_pool2d(x, [1; 2]).flatten(1, 3))
    }
}

fn patches(channels: [usize; 2], size: usize, device: &Device) -> Conv2d {
    Conv2dConfig::new(channels, [size; 2]).with_stride([size; 2]).init(device)
}
