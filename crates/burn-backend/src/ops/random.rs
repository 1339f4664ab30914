//! Random tensors. Each device has one stream, which its threads share.

use std::hash::{BuildHasher, RandomState};

use burn_backend::{DType, Distribution, Shape};
use burn_miopen_core::ops::random::{self as kernel, Sampler};

use crate::convert::storage;
use crate::graph::create;
use crate::{MiopenDevice, MiopenTensor};

/// Where a device's next random tensor starts.
pub(crate) struct Generator(pub(crate) kernel::Generator);

impl Default for Generator {
    /// Until it is seeded, a device has another stream in every run.
    fn default() -> Self {
        Self(kernel::Generator::new(RandomState::new().hash_one(())))
    }
}

pub(crate) fn seed(device: &MiopenDevice, seed: u64) {
    device.engine().seed(Generator(kernel::Generator::new(seed)));
}

pub(crate) fn random(
    shape: Shape,
    distribution: Distribution,
    device: &MiopenDevice,
    dtype: impl Into<DType>,
) -> MiopenTensor {
    let (engine, dtype) = (device.engine(), dtype.into());
    use kernel::Distribution::{Bernoulli, Normal, Standard, Uniform};
    let (distribution, parameters) = match distribution {
        Distribution::Default => (Standard, [0.0, 1.0]),
        Distribution::Bernoulli(probability) => (Bernoulli(probability), [probability; 2]),
        Distribution::Uniform(low, high) => (Uniform(low, high), [low, high]),
        Distribution::Normal(mean, deviation) => (Normal(mean, deviation), [mean, deviation]),
    };
    engine.lane().script.note(parameters.map(f64::to_bits));
    let sampler = Sampler::new(distribution, storage(dtype))
        .unwrap_or_else(|error| panic!("random: {error}"));
    // Reserved now, so that it does not matter when, or whether, the tensor is computed.
    let position = engine.generator.lock().0.reserve(&sampler, shape.num_elements());
    create("random", engine, shape.clone(), dtype, move |cx| {
        kernel::random(cx, &sampler, position, shape.as_slice())
    })
}
