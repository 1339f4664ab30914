//! Trains the network of `examples/train` on a server, and compares its first losses with Flex's.

#[path = "../train/dataset.rs"]
mod dataset;
#[path = "../train/model.rs"]
mod model;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use burn::module::Module;
use burn::optim::GradientsParams;
use burn::remote::RemoteHost;
use burn::tensor::Device;
use dataset::Dataset;
use model::Model;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../train/data");
const BATCH: usize = 16;
const STEPS: usize = 20;
/// Adam soon magnifies the differences of rounding.
const COMPARED_STEPS: usize = 3;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [url, token_file] = &arguments[..] else { return Err("usage: URL TOKEN_FILE".into()) };
    let host = RemoteHost::websocket(url).with_credential(fs::read_to_string(token_file)?.trim());
    let served = Device::remote_options(&host).init()?.autodiff();

    let (set, flex) = (Dataset::read(Path::new(DATA), "train")?, Device::flex().autodiff());
    flex.seed(0);
    let model = Model::new(&flex);
    let expected = train(model.clone(), &set, &flex, COMPARED_STEPS)?;
    let losses = train(model.fork(&served), &set, &served, STEPS)?;
    println!("on Flex: {expected:.4?}\nserved:  {losses:.4?}");
    if !expected.iter().zip(&losses).all(|(flex, served)| (served / flex - 1.0).abs() < 1e-2) {
        return Err("the server's losses differ from Flex's".into());
    }
    Ok(())
}

fn train(mut model: Model, set: &Dataset, device: &Device, steps: usize) -> Result<Vec<f64>> {
    let (mut optimizer, mut losses) = (model::optimizer(), Vec::new());
    let order: Vec<_> = (0..set.len()).collect();
    for indices in order.chunks(BATCH).take(steps) {
        let (images, labels) = set.batch(indices, device);
        let loss = model.loss(images, labels);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(model::LEARNING_RATE, model, gradients);
        losses.push(loss.try_into_scalar()?);
    }
    Ok(losses)
}
