//! A small residual network, and its steps as `burn-train` takes them.

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Int, Tensor};
use burn_train::{ClassificationOutput, InferenceStep, TrainOutput, TrainStep};

/// Images and their labels.
pub type Batch = (Tensor<4>, Tensor<1, Int>);

const CHANNELS: usize = 32;

#[derive(Module, Debug)]
struct Layer {
    conv: Conv2d,
    norm: BatchNorm,
}

impl Layer {
    fn new(inputs: usize, stride: usize, device: &Device) -> Self {
        Self {
            conv: Conv2dConfig::new([inputs, CHANNELS], [3, 3])
                .with_stride([stride; 2])
                .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
                .with_bias(false)
                .init(device),
            norm: BatchNormConfig::new(CHANNELS).init(device),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(x))
    }
}

/// Halves the plane, and then adds a residual.
#[derive(Module, Debug)]
struct Stage {
    shrink: Layer,
    first: Layer,
    second: Layer,
}

impl Stage {
    fn new(inputs: usize, device: &Device) -> Self {
        Self {
            shrink: Layer::new(inputs, 2, device),
            first: Layer::new(CHANNELS, 1, device),
            second: Layer::new(CHANNELS, 1, device),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let x = relu(self.shrink.forward(x));
        relu(self.second.forward(relu(self.first.forward(x.clone()))) + x)
    }
}

/// Sorts 28×28 grey images into ten classes.
#[derive(Module, Debug)]
pub struct Model {
    stages: [Stage; 2],
    classes: Linear,
}

impl Model {
    pub fn new(device: &Device) -> Self {
        Self {
            stages: [1, CHANNELS].map(|inputs| Stage::new(inputs, device)),
            classes: LinearConfig::new(CHANNELS * 7 * 7, 10).init(device),
        }
    }

    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let features = self.stages.iter().fold(images, |x, stage| stage.forward(x));
        self.classes.forward(features.flatten(1, 3))
    }

    fn classify(&self, (images, labels): Batch) -> ClassificationOutput {
        let criterion = CrossEntropyLossConfig::new().init(&images.device());
        let logits = self.forward(images);
        ClassificationOutput::new(criterion.forward(logits.clone(), labels.clone()), logits, labels)
    }
}

impl TrainStep for Model {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> TrainOutput<ClassificationOutput> {
        let output = self.classify(batch);
        TrainOutput::new(self, output.loss.backward(), launched(output))
    }
}

impl InferenceStep for Model {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> ClassificationOutput {
        launched(self.classify(batch))
    }
}

/// Otherwise the metrics thread launches part of a step whenever it gets there first, and that can
/// take a kernel of its own.
fn launched(output: ClassificationOutput) -> ClassificationOutput {
    output.loss.device().flush().expect("the step's work is launched");
    output
}
