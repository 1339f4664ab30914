//! The calls that MIOpen accepts and gets wrong. No check of fused plans helps the backend here.

use burn::tensor::DType::{F16, F32};
use burn::tensor::Tensor;
use burn::tensor::activation::relu;
use burn::tensor::module::{batch_norm, batch_norm_train};
use burn_miopen::stats;
use burn_miopen_backend::core::Settings;

use crate::harness::{Source, View, numbers, private};
use crate::layers::{CONV, EPSILON, inference_norm, training_norm};
use crate::route::{self, forward, training};

fn first(settings: &mut Settings) {
    route::first(settings);
    settings.verify_fusion = false;
}

fn last(settings: &mut Settings) {
    route::last(settings);
    settings.verify_fusion = false;
}

#[test]
fn no_norm_is_fused_on_channels_last_data() {
    const REASON: &str = "anything but NCHW";
    let input = |source: &mut Source| source.viewed(View::ChannelsLast).float([4, 3, 4, 4], F32);
    forward(last, |source| relu(inference_norm(input(source), source, F32)))
        .is("kernel", &[REASON]);
    training(last, |source| relu(training_norm(input(source), source, F32)))
        .is("training norm, norm gradient", &[REASON; 2]);
    // The naive solver skips padding, so a kernel follows it to write that NaN.
    forward(last, |source| {
        relu(inference_norm(CONV.of(source.viewed(View::ChannelsLast)), source, F32))
    })
    .is("convolution, kernel, kernel", &[crate::route::UNSUPPORTED]);
}

#[test]
fn a_norm_gradient_is_fused_only_on_the_planes_where_that_is_right() {
    let rectified = |[height, width]: [usize; 2]| {
        training(first, |source| {
            relu(training_norm(source.float([2, 2, height, width], F32), source, F32))
        })
    };
    for plane in [[23, 23], [24, 24], [23, 25], [28, 28]] {
        rectified(plane).is("plan, norm gradient", &["planes of 513 to 960"]);
    }
    for plane in [[22, 22], [31, 31], [32, 32]] {
        rectified(plane).is("plan, plan", &[]);
    }
}

#[test]
fn a_training_norm_on_large_odd_planes_is_a_kernel() {
    training(first, |source| relu(training_norm(source.float([1, 2, 65, 65], F32), source, F32)))
        .is("", &["ragged-plane"; 4]);
}

#[test]
fn a_norm_gradient_on_smaller_odd_planes_is_a_kernel_for_many_samples_or_a_half_type() {
    for (shape, dtype) in [([32, 2, 23, 23], F32), ([2, 2, 13, 13], F16)] {
        training(first, |source| training_norm(source.float(shape, dtype), source, dtype))
            .is("training norm", &["ragged-plane"]);
    }
}

#[test]
fn strided_operands_are_packed_for_miopen_or_left_to_a_kernel() {
    for view in [View::Stepped, View::Flipped, View::Broadcast, View::ChannelsLast] {
        let input = |source: &mut Source| {
            let x = source.viewed(view).float([4, 3, 4, 4], F32);
            source.viewed(View::Packed);
            x
        };
        training(first, |source| training_norm(input(source), source, F32))
            .is("training norm, norm gradient", &[]);
        forward(first, |source| inference_norm(input(source), source, F32))
            .is("kernel", &["batch norm inference: the input is not packed"]);
        let activation = forward(first, |source| relu(input(source)));
        match view {
            View::ChannelsLast => activation.is("activation", &[]),
            _ => activation.is("kernel", &["activation: the operands are not packed alike"]),
        }
    }
}

#[test]
fn a_training_norm_stays_accurate_far_from_zero() {
    for mean in [100.0, 1e3, 1e4] {
        // The deviation is 2.
        let normalized = |source: &mut Source| {
            let x = source.float_with([4, 3, 4, 4], F32, |unit| mean + 7.0 * (unit - 0.5));
            let [scale, shift] = [(); 2].map(|()| source.float([3], F32));
            batch_norm_train(x, scale, shift, EPSILON).output
        };
        forward(first, normalized).is("training norm, kernel", &[]);
        forward(first, |source| relu(normalized(source))).is("plan, kernel", &[]);
    }
}

#[test]
fn a_clipped_relu_keeps_nan_since_miopen_is_not_asked_for_it() {
    let special = |source: &mut Source| source.special([2, 3, 4, 4], F32);
    forward(first, |source| special(source).clamp(0.0, 6.0)).is("kernel", &[]);
    forward(first, |source| inference_norm(special(source), source, F32).clamp(0.0, 6.0))
        .is("kernel", &[]);
}

#[test]
fn miopens_relu_clears_minus_infinity_fused_or_not() {
    let run = |fusion| {
        let device = private(|settings| {
            first(settings);
            settings.fusion = fusion;
        });
        let x = Tensor::<4>::from_floats([[[[f32::NEG_INFINITY, -1.0], [0.0, 1.0]]]], &device);
        let [one, zero] = [1.0, 0.0].map(|it| Tensor::<1>::from_floats([it], &device));
        let y = relu(batch_norm(x, one.clone(), zero.clone(), zero, one, EPSILON));
        (numbers(&y.into_data())[0], stats(&device))
    };
    let ((fused, with), (unfused, without)) = (run(true), run(false));
    assert_eq!((unfused, without.vendor_calls.activation_forward), (0.0, 1), "{without}");
    assert_eq!((fused, with.fusion_plans), (0.0, 1), "{with}");
}
