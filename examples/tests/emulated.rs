//! Training on two emulated GPUs, in one process and in two. It is here for this package's `burn-train`.

#[path = "../../tests/emulated/child.rs"]
#[allow(dead_code, reason = "the root package's tests use the rest")]
mod child;

use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::InMemDataset;
use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig};
use burn::optim::SgdConfig;
use burn::optim::momentum::MomentumConfig;
use burn::tensor::activation::relu;
use burn::tensor::{Device, Int, Tensor, TensorData};
use burn_miopen::distributed::world;
use burn_train::ExecutionStrategy::{self, MultiDevice, SingleDevice};
use burn_train::MultiDeviceOptim::{OptimMainDevice, OptimSharded};
use burn_train::{
    ClassificationOutput, InferenceStep, Learner, SupervisedTraining, TrainOutput, TrainStep,
};

const BATCH: usize = 4;
const EPOCHS: usize = 4;

type Batch = (Tensor<4>, Tensor<1, Int>);

#[derive(Module, Debug)]
struct Model {
    conv: Conv2d,
    norm: BatchNorm,
    head: Linear,
}

impl Model {
    /// The same values every time.
    fn new() -> Self {
        let flex = Device::flex().autodiff();
        flex.seed(0);
        let model = Self {
            conv: Conv2dConfig::new([2, 4], [3, 3]).with_bias(false).init(&flex),
            norm: BatchNormConfig::new(4).init(&flex),
            head: LinearConfig::new(4 * 4 * 4, 3).init(&flex),
        };
        // Parameters are drawn when they are first read.
        model.parameters();
        model
    }

    fn parameters(&self) -> Vec<f32> {
        let all = [
            self.conv.weight.val().into_data(),
            self.norm.gamma.val().into_data(),
            self.norm.beta.val().into_data(),
            self.head.weight.val().into_data(),
            self.head.bias.as_ref().unwrap().val().into_data(),
        ];
        all.iter().flat_map(TensorData::iter::<f32>).collect()
    }
}

impl InferenceStep for Model {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, (images, labels): Batch) -> ClassificationOutput {
        let criterion = CrossEntropyLossConfig::new().init(&images.device());
        let features = relu(self.norm.forward(self.conv.forward(images)));
        let logits = self.head.forward(features.flatten(1, 3));
        ClassificationOutput::new(criterion.forward(logits.clone(), labels.clone()), logits, labels)
    }
}

impl TrainStep for Model {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> TrainOutput<ClassificationOutput> {
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

struct Waves;

impl Batcher<usize, Batch> for Waves {
    fn batch(&self, samples: Vec<usize>, device: &Device) -> Batch {
        let wave =
            |&sample: &usize| (0..72).map(move |pixel| (((sample + 1) * pixel) as f32).sin());
        let images = TensorData::new(samples.iter().flat_map(wave).collect(), [BATCH, 2, 6, 6]);
        let labels = TensorData::new(samples.iter().map(|it| *it as i32 % 3).collect(), [BATCH]);
        (Tensor::from_data(images, device), Tensor::from_data(labels, device))
    }
}

/// An epoch has two batches, and one step on the sum of their gradients.
fn train(strategy: ExecutionStrategy) -> Vec<f32> {
    let batches_per_device = if matches!(strategy, SingleDevice(_)) { 2 } else { 1 };
    let model = Model::new().fork(strategy.main_device());
    let samples = || InMemDataset::new((0..2 * BATCH).collect());
    let loader = || DataLoaderBuilder::new(Waves).batch_size(BATCH).build(samples());
    let folder = tempfile::tempdir().unwrap();
    let optimizer = SgdConfig::new().with_momentum(Some(MomentumConfig::new())).init();
    let outcome = SupervisedTraining::new(&folder, loader(), loader())
        .with_training_strategy(strategy.into())
        .with_application_logger(None)
        .grads_accumulation(batches_per_device)
        .num_epochs(EPOCHS)
        .launch(Learner::new(model, optimizer, 0.05));
    assert!(outcome.error.is_none(), "{:?}", outcome.error);
    outcome.model.parameters()
}

fn distance(first: &[f32], second: &[f32]) -> f32 {
    assert_eq!(first.len(), second.len());
    first.iter().zip(second).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt()
}

#[test]
fn two_devices_train_to_the_parameters_of_one() {
    if !child::is_child() {
        return drop(child::rerun(&[("BURN_MIOPEN_EMULATOR_DEVICES", "2")]));
    }
    let devices: Vec<_> = burn_miopen::devices().into_iter().map(Device::autodiff).collect();
    let on_one = train(SingleDevice(devices[0].clone()));
    let learnt = distance(&on_one, &Model::new().parameters());
    assert!(learnt > 0.1, "{learnt}");
    assert!(distance(&on_one, &train(SingleDevice(Device::flex().autodiff()))) < 1e-4 * learnt);

    let second = || burn_miopen::stats(&devices[1]);
    for optimizer in [OptimMainDevice, OptimSharded] {
        let before = second().vendor_calls.convolution_backward_weight;
        let off_by = distance(&on_one, &train(MultiDevice(devices.clone(), optimizer)));
        println!("{optimizer:?}: off by {off_by}, of {learnt}");
        assert!(off_by < 1e-5 * learnt, "{optimizer:?}: off by {off_by}, of {learnt}");
        assert_eq!(second().vendor_calls.convolution_backward_weight - before, EPOCHS as u64);
    }
    assert_eq!(second().fallbacks, []);
}

/// A rank's copy of the model.
#[derive(Module, Debug)]
struct Replica {
    model: Model,
}

impl InferenceStep for Replica {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> ClassificationOutput {
        InferenceStep::step(&self.model, batch)
    }
}

impl TrainStep for Replica {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> TrainOutput<ClassificationOutput> {
        let mut item = None;
        let forward = |model: &Self| item.insert(InferenceStep::step(model, batch)).loss.clone();
        let grads = world().unwrap().backward(self, forward).unwrap();
        TrainOutput { grads, item: item.unwrap() }
    }
}

#[test]
fn two_ranks_train_to_the_parameters_of_one_process() {
    if !child::is_child() {
        return child::rerun_ranks(0..2, 2, &[]);
    }
    let world = world().unwrap();
    let device = world.device().autodiff();
    let model = world.broadcast_module(Replica { model: Model::new().fork(&device) }).unwrap();
    let samples = || InMemDataset::new(world.shard(2 * BATCH).collect());
    let loader = || DataLoaderBuilder::new(Waves).batch_size(BATCH).build(samples());
    let folder = tempfile::tempdir().unwrap();
    let optimizer = SgdConfig::new().with_momentum(Some(MomentumConfig::new())).init();
    // One process sums the two gradients, and the ranks take their mean.
    let outcome = SupervisedTraining::new(&folder, loader(), loader())
        .with_application_logger(None)
        .num_epochs(EPOCHS)
        .launch(Learner::new(model, optimizer, 2.0 * 0.05));
    assert!(outcome.error.is_none(), "{:?}", outcome.error);

    let on_one = train(SingleDevice(device));
    let learnt = distance(&on_one, &Model::new().parameters());
    let off_by = distance(&on_one, &outcome.model.model.parameters());
    assert!(learnt > 0.1 && off_by < 1e-5 * learnt, "off by {off_by}, of {learnt}");
}
