//! A network with its data, and the step that is timed.

use burn::module::{Module, ModuleVisitor, Param};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::momentum::MomentumConfig;
use burn::optim::{GradientsParams, ModuleOptimizer, SgdConfig};
use burn::tensor::{DType, Device, Distribution, Int, Tensor, TensorData};

use super::networks::Network;

const LEARNING_RATE: f64 = 0.01;

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Train,
    Infer,
}

pub struct Model {
    pub name: &'static str,
    build: fn(&Device) -> Network,
    image: [usize; 3],
    classes: usize,
    /// Each with its batch size.
    pub tasks: &'static [(Task, usize)],
}

const fn imagenet(
    name: &'static str,
    build: fn(&Device) -> Network,
    tasks: &'static [(Task, usize)],
) -> Model {
    Model { name, build, image: [3, 224, 224], classes: 1000, tasks }
}

pub const MODELS: [Model; 4] = [
    imagenet(
        "resnet50",
        Network::resnet50,
        &[(Task::Train, 64), (Task::Infer, 64), (Task::Infer, 1)],
    ),
    imagenet("vgg16", Network::vgg16, &[(Task::Infer, 64)]),
    imagenet("mobilenet_v2", Network::mobilenet_v2, &[(Task::Train, 64), (Task::Infer, 64)]),
    Model {
        name: "mnist",
        build: Network::mnist,
        image: [1, 28, 28],
        classes: 10,
        tasks: &[(Task::Train, 64)],
    },
];

pub struct Workload {
    /// Taken only while the optimizer has it.
    pub network: Option<Network>,
    pub optimizer: Option<ModuleOptimizer>,
    pub images: Tensor<4>,
    pub labels: Tensor<1, Int>,
}

impl Workload {
    /// The same weights and data on every device. They are there once the device is synchronized.
    pub fn new(model: &Model, (task, batch): (Task, usize), device: &Device) -> Self {
        let device = if task == Task::Train { device.clone().autodiff() } else { device.clone() };
        device.seed(1);
        let network = (model.build)(&device);
        // Burn draws a parameter when it is first used.
        Parameters::of(&network);
        let [channels, height, width] = model.image;
        let images = Tensor::random(
            [batch, channels, height, width],
            Distribution::Normal(0.0, 1.0),
            &device,
        );
        let labels =
            Tensor::random([batch], Distribution::Uniform(0.0, model.classes as f64), &device);
        let momentum = MomentumConfig::new().with_momentum(0.9).with_dampening(0.0);
        let optimizer =
            (task == Task::Train).then(|| SgdConfig::new().with_momentum(Some(momentum)).init());
        Self { network: Some(network), optimizer, images, labels }
    }

    pub fn images(&self) -> TensorData {
        self.images.to_data()
    }

    pub fn upload(&mut self, images: TensorData) {
        self.images = Tensor::from_data(images, &self.images.device());
    }

    /// Gives the logits. Work whose result nobody holds is dropped, so the caller keeps them.
    pub fn step(&mut self) -> Tensor<2> {
        let network = self.network.take().expect("no step is in progress");
        let logits = network.forward(self.images.clone());
        self.network = Some(match &mut self.optimizer {
            Some(optimizer) => {
                let gradients = gradients(&network, logits.clone(), self.labels.clone());
                optimizer.step(LEARNING_RATE, network, gradients)
            }
            None => network,
        });
        logits.without_autodiff()
    }
}

pub fn gradients(network: &Network, logits: Tensor<2>, labels: Tensor<1, Int>) -> GradientsParams {
    let loss = CrossEntropyLossConfig::new().init(&logits.device()).forward(logits, labels);
    GradientsParams::from_grads(loss.backward(), network)
}

pub fn flat<const D: usize>(tensor: Tensor<D>) -> Tensor<1> {
    tensor.without_autodiff().cast(DType::F32).reshape([-1])
}

/// Each parameter as a row of `f32`.
#[derive(Default)]
pub struct Parameters {
    pub learned: Vec<Tensor<1>>,
    pub running: Vec<Tensor<1>>,
}

impl Parameters {
    pub fn of(network: &Network) -> Self {
        let mut all = Self::default();
        network.visit(&mut all);
        all
    }
}

impl ModuleVisitor for Parameters {
    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        let value = parameter.val();
        let kind = if value.is_require_grad() { &mut self.learned } else { &mut self.running };
        kind.push(flat(value));
    }
}
