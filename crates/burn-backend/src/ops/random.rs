//! Random tensors. Each device has one stream, which its threads share.

use burn_backend::{DType, Distribution, Shape};
use burn_miopen_core::ops::random::{self as kernel, Sampler};

use crate::convert::storage;
use crate::exec::Operation;
use crate::ir::External;
use crate::{MiopenDevice, MiopenTensor};

pub(crate) fn seed(device: &MiopenDevice, seed: u64) {
    device.executor().seed(kernel::Generator::new(seed));
}

pub(crate) fn random(
    shape: Shape,
    distribution: Distribution,
    device: &MiopenDevice,
    dtype: impl Into<DType>,
) -> MiopenTensor {
    let (executor, dtype) = (device.executor(), dtype.into());
    use kernel::Distribution::{Bernoulli, Normal, Standard, Uniform};
    let (distribution, parameters) = match distribution {
        Distribution::Default => (Standard, [0.0, 1.0]),
        Distribution::Bernoulli(probability) => (Bernoulli(probability), [probability; 2]),
        Distribution::Uniform(low, high) => (Uniform(low, high), [low, high]),
        Distribution::Normal(mean, deviation) => (Normal(mean, deviation), [mean, deviation]),
    };
    executor.note_argument(parameters.map(f64::to_bits));
    let sampler = Sampler::new(distribution, storage(dtype))
        .unwrap_or_else(|error| panic!("random: {error}"));
    executor.note_draw();
    // Reserved now, so that it does not matter when, or whether, the tensor is computed.
    let position = executor.generator.lock().reserve(&sampler, shape.num_elements());
    Operation {
        name: "random",
        op: External::Random(distribution).into(),
        scalars: &position.words(),
    }
    .record(executor, [], &shape, dtype)
}
