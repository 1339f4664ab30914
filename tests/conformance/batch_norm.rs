use burn::tensor::module::{batch_norm, batch_norm_train};
use burn::tensor::{DType, Tensor, TensorData};

use crate::harness::*;
use crate::read;

const EPSILON: f64 = 1e-5;

/// The output, the three gradients, the mean and the variance.
fn training<const D: usize>(
    source: &mut Source,
    shape: [usize; D],
    dtype: DType,
) -> Vec<TensorData> {
    let statistics = std::cell::RefCell::new(Vec::new());
    let mut results = with_gradients(source, |source| {
        let x = source.variable(shape, dtype);
        let [scale, shift] = [(); 2].map(|()| source.variable([shape[1]], dtype));
        let result = batch_norm_train(x, scale, shift, EPSILON);
        statistics.replace(read![result.mean, result.variance]);
        result.output
    });
    results.extend(statistics.take());
    results
}

#[test]
fn training_runs_on_the_vendor_and_agrees() {
    let device = private(untuned);
    agree_on(&device, |source| {
        training(source.viewed(View::ChannelsLast), [4, 3, 6, 6], DType::F32)
    });
    let calls = burn_miopen::stats(&device).vendor_calls;
    let expected = u64::from(platform() != Platform::Host);
    assert_eq!((calls.batch_norm_training, calls.batch_norm_backward), (expected, expected));
}

#[test]
fn training_agrees_at_every_rank() {
    agree(|source| training(source, [9, 5], DType::F32));
    agree(|source| training(source, [3, 2, 7], DType::F32));
    agree(|source| training(source, [2, 3, 2, 4, 3], DType::F32));
}

#[test]
fn training_agrees_in_half_types() {
    for dtype in [DType::F16, DType::BF16] {
        agree(|source| training(source, [4, 3, 4, 4], dtype));
    }
}

#[test]
fn the_training_kernels_agree_on_planes_that_miopen_gets_wrong_and_in_f64() {
    agree(|source| training(source, [2, 3, 35, 35], DType::F32));
    agree(|source| training(source, [3, 2, 17, 19], DType::F64));
}

#[test]
fn the_training_kernel_stays_accurate_far_from_zero_and_on_a_constant_channel() {
    let device = miopen();
    let mut source = Source::new(device.clone());
    let per_channel =
        |values: [f32; 4]| Tensor::<1>::from_floats(values, &device).reshape([1, 4, 1, 1]);
    let x = source.float([8, 4, 6, 6], DType::F32) * per_channel([3.0, 3.0, 3.0, 0.0])
        + per_channel([0.0, 100.0, 1e4, 0.7]);
    let normalize = |x: Tensor<4>| {
        let options = (&x.device(), x.dtype());
        let result =
            batch_norm_train(x, Tensor::ones([4], options), Tensor::zeros([4], options), EPSILON);
        read![result.output.cast(DType::F32), result.variance.cast(DType::F32)]
    };
    let exact = Tensor::from_data(x.to_data(), (&burn::tensor::Device::flex(), DType::F64));
    for (actual, expected) in normalize(x).iter().zip(normalize(exact)) {
        assert_agrees(actual, &expected, "against f64");
    }
}

#[test]
fn half_precision_gradients_use_unrounded_statistics() {
    // The f16 variance overflows, and the bf16 mean is off by a good part of a deviation.
    for (dtype, center, spread) in [(DType::F16, 0.0, 2000.0), (DType::BF16, 100.0, 3.0)] {
        agree_with_f64(&miopen(), |source| {
            with_gradients(source, |source| {
                let x =
                    source.float_with([4, 3, 4, 4], dtype, |unit| center + spread * (unit - 0.5));
                let [scale, shift] = [(); 2].map(|()| source.variable([3], dtype));
                batch_norm_train(source.track(x), scale, shift, EPSILON).output
            })
        });
    }
}

#[test]
fn a_lone_inference_norm_runs_on_the_vendor_and_agrees() {
    let device = private(|_| {});
    agree_on(&device, |source| {
        let [scale, shift, mean] = [(); 3].map(|()| source.float([5], DType::F32));
        let variance = source.float_with([5], DType::F32, |unit| unit + 0.1);
        read![batch_norm(
            source.float([2, 5, 4, 3], DType::F32),
            scale,
            shift,
            mean,
            variance,
            EPSILON
        )]
    });
    let calls = burn_miopen::stats(&device).vendor_calls;
    assert_eq!(calls.batch_norm_inference, u64::from(platform() != Platform::Host));
}
