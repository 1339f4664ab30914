//! Trains a small convolutional network on Fashion-MNIST. A launcher such as `torchrun` can start one
//! process of it for each GPU.

mod dataset;
mod model;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use burn::module::Module;
use burn::optim::GradientsParams;
use burn::tensor::{DType, Device, Int, Tensor};
use burn_miopen::amp::{LossScaler, autocast};
use burn_miopen::distributed::{self, World};
use clap::{ArgMatches, Command, arg, value_parser};
use dataset::Dataset;
use model::Model;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// For each rank.
const BATCH: usize = 64;
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/train/data");
/// Progress lines per epoch. Each waits for the device.
const REPORTS: usize = 4;

fn options() -> ArgMatches {
    Command::new("train")
        .about("Trains a small convolutional network on Fashion-MNIST")
        .args([
            arg!(--data <DIR> "The folder of the four IDX files [default: the shipped sample]")
                .value_parser(value_parser!(PathBuf)),
            arg!(--epochs <N> "Passes over the training images")
                .value_parser(value_parser!(usize))
                .default_value("3"),
            arg!(--batches <N> "Use only N full batches for each of training and testing")
                .value_parser(value_parser!(NonZeroUsize)),
            arg!(--mixed <TYPE> "Run convolutions and products in this type")
                .value_parser(["bf16", "f16"]),
            arg!(--save <FILE> "Write the trained model there")
                .value_parser(value_parser!(PathBuf)),
            arg!(--device <NAME> "The backend")
                .value_parser(["miopen", "flex"])
                .default_value("miopen"),
        ])
        .get_matches()
}

fn main() -> ExitCode {
    match run(&options()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &ArgMatches) -> Result<()> {
    let folder = options.get_one("data").cloned().unwrap_or_else(|| PathBuf::from(SAMPLE));
    let epochs: usize = *options.get_one("epochs").expect("it has a default");
    let batches: Option<NonZeroUsize> = options.get_one("batches").copied();
    let on_miopen = options.get_one::<String>("device").is_some_and(|name| name == "miopen");
    let precision = match options.get_one::<String>("mixed").map(String::as_str) {
        Some(_) if !on_miopen => return Err("--mixed needs --device miopen".into()),
        Some("bf16") => DType::BF16,
        Some(_) => DType::F16,
        None => DType::F32,
    };

    let (train_set, test_set) = (Dataset::read(&folder, "train")?, Dataset::read(&folder, "t10k")?);
    let (mut train_order, test_order) = (in_use(&train_set, batches)?, in_use(&test_set, batches)?);
    let world = on_miopen.then(distributed::world).transpose()?;
    let device = world.map_or_else(Device::flex, World::device);
    let (rank, ranks) = world.map_or((0, 1), |it| (it.rank(), it.size()));
    let shard = world.map_or(0..train_order.len(), |it| it.shard(train_order.len()));
    if shard.is_empty() {
        return Err(format!("{ranks} ranks cannot share {} images", train_order.len()).into());
    }
    let report = |line: String| (rank == 0).then(|| println!("{line}"));
    report(match world {
        Some(_) if ranks > 1 => format!("device: {ranks} of {}", burn_miopen::info(&device)),
        Some(_) => format!("device: {}", burn_miopen::info(&device)),
        None => "device: Flex, on the CPU".to_owned(),
    });
    let (training_images, test_images) = (train_order.len(), test_order.len());
    report(format!(
        "data: {training_images} training and {test_images} test images from {}",
        folder.display()
    ));

    let start = Instant::now();
    let training = device.clone().autodiff();
    training.seed(rank as u64);
    let mut shuffler = fastrand::Rng::with_seed(0);
    let (mut model, mut optimizer) = (Model::new(&training), model::optimizer());
    if let Some(world) = world {
        model = world.broadcast_module(model)?;
    }
    let scaler = (precision == DType::F16).then(|| LossScaler::new(&training));
    let trainer = Trainer { world, precision, scaler };
    for epoch in 1..=epochs {
        shuffler.shuffle(&mut train_order);
        let steps: Vec<_> = train_order[shard.clone()].chunks(BATCH).collect();
        let mut done = 0;
        for stretch in steps.chunks(steps.len().div_ceil(REPORTS)) {
            let mut total = Tensor::zeros([1], &device);
            for indices in stretch {
                let batch = train_set.batch(indices, &training);
                if let Some(gradients) = trainer.gradients(&model, batch, &mut total)? {
                    model = optimizer.step(model::LEARNING_RATE, model, gradients);
                }
            }
            done += stretch.len();
            let loss = total.try_into_scalar::<f64>()? / stretch.len() as f64;
            let seconds = start.elapsed().as_secs_f64();
            report(format!(
                "epoch {epoch}/{epochs}, batch {done}/{}: loss {loss:.4} after {seconds:.1} s",
                steps.len()
            ));
        }
    }
    if rank > 0 {
        return Ok(());
    }

    let model = model.valid();
    let mut correct = Tensor::zeros([1], &device);
    for indices in test_order.chunks(BATCH) {
        let (images, labels) = test_set.batch(indices, &device);
        let answers = autocast(precision, || model.forward(images)).argmax(1);
        correct = correct + answers.flatten(0, 1).equal(labels).float().sum();
    }
    let accuracy = correct.try_into_scalar::<f64>()? / test_images as f64;
    if on_miopen {
        println!("{}", burn_miopen::stats(&device));
    }
    println!("time: {:.1} s", start.elapsed().as_secs_f64());
    println!("test accuracy: {accuracy:.4}");
    if let Some(path) = options.get_one::<PathBuf>("save") {
        model
            .save_file(path)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(())
}

struct Trainer {
    world: Option<&'static World>,
    precision: DType,
    scaler: Option<LossScaler>,
}

impl Trainer {
    /// `None` if they overflowed. The loss is added to `total`.
    fn gradients(
        &self,
        model: &Model,
        (images, labels): (Tensor<4>, Tensor<1, Int>),
        total: &mut Tensor<1>,
    ) -> Result<Option<GradientsParams>> {
        let forward = |model: &Model| {
            let loss = model.loss(images, labels);
            total.inplace(|it| it + loss.clone().inner());
            if let Some(scaler) = &self.scaler { scaler.scale(loss) } else { loss }
        };
        let gradients = autocast(self.precision, || match self.world {
            Some(world) => world.backward(model, forward),
            None => Ok(GradientsParams::from_grads(forward(model).backward(), model)),
        })?;
        Ok(match &self.scaler {
            Some(scaler) => scaler.unscale(gradients, model),
            None => Some(gradients),
        })
    }
}

/// The indices of the images to use.
fn in_use(set: &Dataset, batches: Option<NonZeroUsize>) -> Result<Vec<usize>> {
    let count = batches.map_or(set.len(), |batches| batches.get().min(set.len() / BATCH) * BATCH);
    if count == 0 {
        let images = set.len();
        return Err(format!(
            "--batches needs a full batch of {BATCH} images, and the set has {images}"
        )
        .into());
    }
    Ok((0..count).collect())
}
