//! Devices, seeded inputs, and comparison with Flex.

mod compare;
mod inputs;
mod modules;

use std::time::Duration;

use burn::tensor::{DType, Device, Tensor, TensorData};
pub use burn_miopen::Platform;
use burn_miopen_backend::MiopenDevice;
use burn_miopen_backend::core::tune::{Clock, Timed};
use burn_miopen_backend::core::{Settings, Winner};
pub use compare::{assert_agrees, tolerance};
pub use inputs::{FLOATS, INTS, SPECIALS, Source, View, views};
pub use modules::gradients_of;

/// The device that tests share.
pub fn miopen() -> Device {
    burn_miopen::device(0)
}

/// A device whose counters, memory and plans no other test touches.
pub fn private(change: impl FnOnce(&mut Settings)) -> Device {
    let mut settings = Settings::from_env().unwrap();
    settings.plan_store = false;
    change(&mut settings);
    Device::new(MiopenDevice::open_private(0, settings).unwrap())
}

/// Gives a pattern its fusion plan at first sight, and never changes a route.
pub fn untuned(settings: &mut Settings) {
    settings.plans.search = burn_miopen::Search::Immediate;
}

/// Also gives the vendor whatever it takes, on its first solver.
pub fn on_vendor(settings: &mut Settings) {
    untuned(settings);
    settings.default_winner = Some(Winner::Vendor);
}

/// A clock by which a run takes ten milliseconds, and `winner` is twice as fast as any other route.
pub fn favouring(winner: Winner) -> Clock {
    Clock::scripted(move |_, timed| match timed {
        Timed::Run => Duration::from_millis(10),
        Timed::Contender(it) if it.winner != winner => Duration::from_millis(2),
        _ => Duration::from_millis(1),
    })
}

pub fn platform() -> Platform {
    burn_miopen::info(&miopen()).platform
}

/// A property test's settings, with the same cases in every run.
pub fn cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 32,
        ..Default::default()
    }
}

/// Runs `case` here and on Flex, with the same inputs, and compares what it returns.
#[track_caller]
pub fn agree(case: impl Fn(&mut Source) -> Vec<TensorData>) {
    agree_on(&miopen(), case);
}

/// [`agree`], on a given device.
#[track_caller]
pub fn agree_on(device: &Device, case: impl Fn(&mut Source) -> Vec<TensorData>) {
    let expected = case(&mut Source::new(Device::flex()));
    let actual = case(&mut Source::new(device.clone()));
    assert!(!expected.is_empty() && actual.len() == expected.len());
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert_agrees(actual, expected, &format!("result {index}"));
    }
}

/// Compares the output of `case`, and the gradient of every tensor that it made with
/// [`Source::variable`].
#[track_caller]
pub fn agree_with_gradients<const D: usize>(case: impl Fn(&mut Source) -> Tensor<D>) {
    agree(|source| with_gradients(source, &case));
}

/// [`agree_on`], with Flex computing in `f64`: for sums, which it would round to a half type as it goes.
#[track_caller]
pub fn agree_with_f64(device: &Device, case: impl Fn(&mut Source) -> Vec<TensorData>) {
    let (expected, actual) = (case(&mut Source::exact()), case(&mut Source::new(device.clone())));
    assert!(!expected.is_empty() && actual.len() == expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert_agrees(actual, &expected.convert_dtype(actual.dtype()), &format!("result {index}"));
    }
}

/// The output of `case`, and then the gradients of its variables.
pub fn with_gradients<const D: usize>(
    source: &mut Source,
    case: impl Fn(&mut Source) -> Tensor<D>,
) -> Vec<TensorData> {
    source.device = source.device.clone().autodiff();
    let output = case(source);
    // Uneven weights, since the gradient of a plain sum hides a misplaced element.
    // Multiples of 1/64 are the same in every float type.
    let weights = source
        .float_with(output.dims(), output.dtype(), |unit| (unit * 128.0).round() / 64.0 - 1.0);
    let gradients = (output.clone() * weights).sum().backward();
    let mut results = vec![output.into_data()];
    results.extend(source.variables.drain(..).map(|gradient| gradient(&gradients)));
    results
}

/// The elements, as `f64`.
pub fn numbers(data: &TensorData) -> Vec<f64> {
    data.clone().convert_dtype(DType::F64).as_slice().unwrap().to_vec()
}

/// The text of the panic that `work` must end in.
#[track_caller]
pub fn panic_text<T>(work: impl FnOnce() -> T) -> String {
    let Err(panic) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) else {
        panic!("expected a panic")
    };
    let literal = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
    literal.or_else(|| panic.downcast_ref().cloned()).unwrap()
}

/// Reads tensors of any rank and kind, for a case to return. All are recorded before the first is
/// read, so they run as one batch.
#[macro_export]
macro_rules! read {
    ($($tensor:expr),* $(,)?) => {{
        let reads: Vec<Box<dyn FnOnce() -> burn::tensor::TensorData>> =
            vec![$({ let tensor = $tensor; Box::new(move || tensor.into_data()) }),*];
        reads.into_iter().map(|read| read()).collect::<Vec<_>>()
    }};
}

pub fn bytes_in_use(device: &Device) -> usize {
    device.memory_pool_usage().unwrap().bytes_in_use as usize
}
