//! A network with its data, and the step that is timed.

use burn::module::{Module, ModuleVisitor, Param};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::momentum::MomentumConfig;
use burn::optim::{AdamWConfig, GradientsParams, ModuleOptimizer, SgdConfig};
use burn::tensor::{DType, Device, Distribution, Int, Tensor, TensorData};
use burn_miopen::amp::autocast;

use super::networks::{
    Cache, CausalAttention, Classifier, ConvNext, Decoder, Gpt, Network, Recurrent, Unet,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Train,
    Infer,
    /// The gradients of the input and the parameters, with the input as the output's.
    Backward,
    /// One token after another, as the cache grows.
    Generate,
}

impl Task {
    pub const NAMES: [&str; 4] = ["train", "infer", "backward", "generate"];

    pub fn steps_per_round(self) -> usize {
        if self == Self::Generate { 256 } else { 5 }
    }
}

/// What the output for one sample is compared with.
#[derive(Clone, Copy)]
enum Target {
    /// This many rows, each with one of this many classes.
    Classes(usize, usize),
    /// This many numbers, by their mean squared error.
    Values(usize),
}

#[derive(Clone, Copy)]
enum Optimizer {
    Sgd,
    AdamW,
}

pub struct Model {
    pub name: &'static str,
    build: fn(&Device) -> Network,
    /// The shape of one sample.
    input: [usize; 3],
    target: Target,
    optimizer: Optimizer,
    /// The type of the products of f32 tensors.
    pub precision: DType,
    /// Each with its batch size.
    pub tasks: &'static [(Task, usize)],
}

const IMAGENET: Model = Model {
    name: "resnet50",
    build: |device| Network::Classifier(Classifier::resnet50(device)),
    input: [3, 224, 224],
    target: Target::Classes(1, 1000),
    optimizer: Optimizer::Sgd,
    precision: DType::F32,
    tasks: &[(Task::Train, 64), (Task::Infer, 64), (Task::Infer, 1)],
};
const ADAMW: Model = Model { optimizer: Optimizer::AdamW, tasks: &[(Task::Train, 64)], ..IMAGENET };
const GPT: Model = Model {
    name: "gpt2",
    build: |device| Network::Gpt(Gpt::new(device)),
    input: [1, 1024, 1],
    target: Target::Classes(1024, 50304),
    tasks: &[(Task::Train, 8), (Task::Infer, 8)],
    ..ADAMW
};

pub const MODELS: [Model; 12] = [
    IMAGENET,
    Model {
        name: "vgg16",
        build: |device| Network::Classifier(Classifier::vgg16(device)),
        tasks: &[(Task::Infer, 64)],
        ..IMAGENET
    },
    Model {
        name: "mobilenet_v2",
        build: |device| Network::Classifier(Classifier::mobilenet_v2(device)),
        tasks: &[(Task::Train, 64), (Task::Infer, 64)],
        ..IMAGENET
    },
    Model {
        name: "mnist",
        build: |device| Network::Classifier(Classifier::mnist(device)),
        input: [1, 28, 28],
        target: Target::Classes(1, 10),
        tasks: &[(Task::Train, 64)],
        ..IMAGENET
    },
    Model {
        name: "unet",
        build: |device| Network::Unet(Unet::new(device)),
        input: [3, 256, 256],
        target: Target::Values(2 * 256 * 256),
        tasks: &[(Task::Train, 16)],
        ..ADAMW
    },
    Model { name: "convnext", build: |device| Network::ConvNext(ConvNext::new(device)), ..ADAMW },
    GPT,
    Model {
        name: "resnet50_autocast",
        precision: DType::BF16,
        tasks: &[(Task::Train, 64)],
        ..IMAGENET
    },
    Model { name: "gpt2_autocast", precision: DType::BF16, tasks: &[(Task::Train, 8)], ..GPT },
    Model {
        name: "lstm",
        build: |device| Network::Recurrent(Recurrent::new(device)),
        input: [1, 128, 512],
        target: Target::Classes(128, 100),
        ..ADAMW
    },
    Model {
        name: "attention",
        build: |device| Network::CausalAttention(CausalAttention::new(device)),
        input: [16, 4096, 64],
        tasks: &[(Task::Infer, 4), (Task::Backward, 4)],
        ..ADAMW
    },
    Model {
        name: "decode",
        build: |device| Network::Decoder(Decoder::new(device)),
        input: [1, 1, 2048],
        tasks: &[(Task::Infer, 1), (Task::Generate, 1)],
        ..ADAMW
    },
];

pub struct Workload {
    /// Taken only while the optimizer has it.
    pub network: Option<Network>,
    /// With its learning rate.
    pub optimizer: Option<(ModuleOptimizer, f64)>,
    pub images: Tensor<4>,
    pub truth: Truth,
    pub precision: DType,
    caches: Option<Vec<Cache>>,
}

pub struct Truth {
    pub labels: Tensor<1, Int>,
    values: Option<Tensor<2>>,
}

impl Workload {
    /// The same weights and data on every device. They are there once the device is synchronized.
    pub fn new(model: &Model, (task, batch): (Task, usize), device: &Device) -> Self {
        let has_gradients = matches!(task, Task::Train | Task::Backward);
        let device = if has_gradients { device.clone().autodiff() } else { device.clone() };
        device.seed(1);
        let network = (model.build)(&device);
        // Burn draws a parameter when it is first used.
        Parameters::of(&network);
        let ([channels, height, width], normal) = (model.input, Distribution::Normal(0.0, 1.0));
        let images = Tensor::random([batch, channels, height, width], normal, &device);
        let images = if task == Task::Backward { images.require_grad() } else { images };
        let labels = |rows: usize, classes: usize| {
            Tensor::random([batch * rows], Distribution::Uniform(0.0, classes as f64), &device)
        };
        let truth = match model.target {
            Target::Classes(rows, classes) => Truth { labels: labels(rows, classes), values: None },
            Target::Values(len) => Truth {
                labels: labels(0, 1),
                values: Some(Tensor::random([batch, len], normal, &device)),
            },
        };
        let momentum = MomentumConfig::new().with_momentum(0.9).with_dampening(0.0);
        let optimizer = (task == Task::Train).then(|| match model.optimizer {
            Optimizer::Sgd => (SgdConfig::new().with_momentum(Some(momentum)).init(), 0.01),
            Optimizer::AdamW => (AdamWConfig::new().init(), 1e-4),
        });
        let (precision, caches) = (model.precision, (task == Task::Generate).then(Vec::new));
        Self { network: Some(network), optimizer, images, truth, precision, caches }
    }

    pub fn images(&self) -> TensorData {
        self.images.to_data()
    }

    pub fn upload(&mut self, images: TensorData) {
        self.images = Tensor::from_data(images, &self.images.device());
    }

    /// Gives the loss, or else the output. Work whose result nobody holds is dropped, so the caller
    /// keeps it.
    pub fn step(&mut self) -> Tensor<1> {
        if let (Some(Network::Decoder(decoder)), Some(caches)) = (&self.network, &mut self.caches) {
            return decoder.generate(self.images.clone().squeeze_dim(1), caches).flatten(0, 2);
        }
        let network = self.network.take().expect("no step is in progress");
        let forward = || network.forward(self.images.clone(), &self.truth.labels);
        let Some((optimizer, rate)) = &mut self.optimizer else {
            let output = forward();
            self.network = Some(network);
            if !self.images.is_require_grad() {
                return output.flatten(0, 1);
            }
            let loss =
                (output * self.images.clone().detach().set_require_grad(false).flatten(1, 3)).sum();
            return self.images.grad(&loss.backward()).expect("it was asked for").flatten(0, 3);
        };
        let (gradients, loss) = autocast(self.precision, || {
            let loss = self.truth.loss(forward());
            (GradientsParams::from_grads(loss.backward(), &network), loss)
        });
        self.network = Some(optimizer.step(*rate, network, gradients));
        loss.without_autodiff()
    }
}

impl Truth {
    pub fn loss(&self, output: Tensor<2>) -> Tensor<1> {
        match &self.values {
            Some(values) => (output - values.clone()).square().mean(),
            None => CrossEntropyLossConfig::new()
                .init(&output.device())
                .forward(output, self.labels.clone()),
        }
    }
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
