use burn::nn::LinearConfig;
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::activation::relu;
use burn::tensor::{DType, Device, Tensor, TensorData};
use burn_miopen::stats;
use proptest::prelude::*;

use crate::harness::*;
use crate::read;

const F32: DType = DType::F32;

#[test]
fn a_chain_with_a_held_step_is_one_kernel_whatever_its_shapes_and_scalars() {
    let device = private(|settings| settings.cache_dir = None);
    for (launches, shape, scalar) in [(1, [3, 5], 2.0), (2, [1, 64], 0.1), (3, [700, 9], -7.0)] {
        agree_on(&device, |source| {
            let held = source.float(shape, F32) * scalar + source.float([1, shape[1]], F32).exp();
            read![held.clone().abs().sqrt() / scalar, held]
        });
        let stats = stats(&device);
        assert!(stats.launches == launches && stats.kernels_compiled <= 2, "{stats}");
    }
}

#[test]
fn a_skipped_value_that_a_loop_updates_grows_no_chain() {
    let device = private(|settings| settings.cache_dir = None);
    let x = Tensor::<2>::from_floats([[1.0, -2.0]], &device);
    let (mut factor, mut sum) = (Tensor::<2>::from_floats([[1.0]], &device), x.clone());
    let mut compiled = Vec::new();
    for step in 1..12 {
        factor = factor * 2.0;
        let power = 2.0_f64.powi(step);
        assert_eq!(numbers(&(x.clone() * factor.clone()).into_data()), [power, -2.0 * power]);
        sum = sum + x.clone();
        assert_eq!(numbers(&relu(sum.clone()).into_data()), [f64::from(step + 1), 0.0]);
        compiled.push(stats(&device).kernels_compiled);
    }
    assert_eq!(compiled[3], compiled[10], "{compiled:?}");
}

#[test]
fn work_that_nobody_holds_is_dropped() {
    let device = private(|_| {});
    drop(Tensor::<2>::ones([4, 4], &device).matmul(Tensor::ones([4, 4], &device)).exp());
    device.sync().unwrap();
    assert_eq!((stats(&device).launches, stats(&device).vendor_calls.matmul), (0, 0));
}

#[test]
fn no_bound_and_no_flush_of_another_thread_cuts_a_chain() {
    let device = private(|_| {});
    // Strided, so that the chains share no launch.
    let x = Tensor::<1>::from_floats([2.0, 1.0], &device).flip([0]);
    // Seven operations a round, so that the bound falls at each place in the chain.
    let chain = |_| {
        let half = (x.clone() + 1.0) * 2.0 - 3.0;
        std::thread::scope(|scope| drop(scope.spawn(|| device.flush().unwrap())));
        (half.abs() + 4.0).neg() / 2.0
    };
    let results: Vec<_> = (0..400).map(chain).collect();
    let before_sync = stats(&device).launches;
    device.sync().unwrap();
    assert!(before_sync >= 256, "the bound ran only {before_sync} chains");
    assert_eq!(stats(&device).launches, 400);
    assert!(results.into_iter().all(|it| numbers(&it.into_data()) == [-2.5, -3.5]));
}

#[test]
fn a_steady_adam_step_builds_nothing_and_never_waits() {
    let device = private(|settings| settings.cache_dir = None).autodiff();
    let (mut model, mut optimizer) =
        (LinearConfig::new(6, 4).init(&device), AdamConfig::new().init());
    let x = Source::new(device.clone()).float([5, 6], F32);
    let mut after = Vec::new();
    for steps in [20, 50] {
        for step in 0..steps {
            let gradients = relu(model.forward(x.clone())).square().mean().backward();
            let gradients = GradientsParams::from_grads(gradients, &model);
            model = optimizer.step(0.1 / f64::from(step + 1), model, gradients);
        }
        device.flush().unwrap();
        let stats = stats(&device);
        after.push((
            stats.kernels_compiled,
            stats.plan_misses,
            stats.driver_allocations,
            stats.host_synchronizations,
        ));
    }
    assert_eq!(after[0], after[1]);
    // Each product's first check waits once.
    assert_eq!(after[1].3, stats(&device).plan_checks);
}

/// Each step picks an operation and two earlier values. Some values are held, and some dropped.
fn run_sequence(
    device: &Device,
    dtype: DType,
    steps: &[(u8, usize, usize, bool)],
) -> Vec<TensorData> {
    let mut source = Source::new(device.clone());
    let mut values =
        vec![source.float([6, 6], dtype), source.viewed(View::Transposed).float([6, 6], dtype)];
    for &(op, first, second, keeps_first) in steps {
        let (first, y) = (first % values.len(), values[second % values.len()].clone());
        let x = if keeps_first { values[first].clone() } else { values.remove(first) };
        values.push(match op {
            0 => x + y,
            1 => x * y.narrow(0, 1, 1).neg(),
            2 => relu(x - 0.25),
            3 => x.clone().mask_where(x.greater(y.clone()), y),
            4 => x.transpose().flip([0]),
            5 => x.matmul(y) / 6.0,
            6 => x.slice_assign(1..3, y.narrow(0, 0, 2)),
            7 => x.cast(DType::F64).mul_scalar(0.3).cast(dtype),
            _ => {
                device.flush().unwrap();
                x.abs()
            }
        });
    }
    values.into_iter().rev().map(Tensor::into_data).collect()
}

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn fusion_changes_no_value(
        steps in prop::collection::vec((0..9_u8, 0..64_usize, 0..64_usize, prop::bool::weighted(0.3)), 8..24),
        dtype in prop::sample::select(vec![F32, DType::BF16, DType::F16]),
    ) {
        static UNFUSED: std::sync::LazyLock<Device> = std::sync::LazyLock::new(|| private(|settings| settings.fusion = false));
        let [fused, unfused] = [&miopen(), &*UNFUSED].map(|device| run_sequence(device, dtype, &steps));
        let bits = |results: &[TensorData]| results.iter().flat_map(numbers).map(f64::to_bits).collect::<Vec<_>>();
        prop_assert_eq!(bits(&fused), bits(&unfused));
        for (actual, expected) in fused.iter().zip(run_sequence(&Device::flex(), dtype, &steps)) {
            assert_agrees(actual, &expected, "against Flex");
        }
    }
}
