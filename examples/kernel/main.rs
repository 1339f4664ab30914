//! Trains through a kernel of our own, and profiles a step.

mod swish;

use burn::nn::LinearConfig;
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::{Distribution, Tensor};

fn main() -> Result<(), burn_miopen::Error> {
    let device = burn_miopen::try_device(0)?.autodiff();
    device.seed(0);
    let x = Tensor::<2>::random([256, 16], Distribution::Normal(0.0, 1.0), &device);
    let target = x.clone().clamp_min(0.0);
    let (mut layer, mut optimizer) =
        (LinearConfig::new(16, 16).init(&device), AdamConfig::new().init());
    let mut step = || {
        let loss = (swish::swish(layer.forward(x.clone()), 4.0) - target.clone()).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &layer);
        layer = optimizer.step(0.05, layer.clone(), gradients);
        loss.inner()
    };
    for round in 0..40 {
        let loss = step();
        if round % 10 == 0 {
            println!("step {round}: loss {:.4}", loss.into_scalar::<f32>());
        }
    }
    let (loss, profile) = burn_miopen::profile(&device, step)?;
    println!("step 40: loss {:.4}\n{profile}", loss.into_scalar::<f32>());
    Ok(())
}
