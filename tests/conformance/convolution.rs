use burn::tensor::module::{
    conv_transpose1d, conv_transpose2d, conv_transpose3d, conv1d, conv2d, conv3d,
};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use burn::tensor::{DType, Device, Tensor};
use burn_miopen_backend::core::hal::Format;
use proptest::prelude::*;

use crate::harness::*;

/// The output and every gradient agree, and each direction ran on the vendor's library if any.
#[track_caller]
fn agree_on_vendor<const D: usize>(case: impl Fn(&mut Source) -> Tensor<D>) {
    let device = private(on_vendor);
    agree_on(&device, |source| with_gradients(source, &case));
    assert_eq!(
        directions(&device),
        [u64::from(platform() != Platform::Host); 3],
        "{}",
        burn_miopen::stats(&device)
    );
}

fn directions(device: &Device) -> [u64; 3] {
    let calls = burn_miopen::stats(device).vendor_calls;
    [calls.convolution_forward, calls.convolution_backward_data, calls.convolution_backward_weight]
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn planar_convolutions_agree(
        [batch, groups, inputs, outputs] in [1..3_usize, 1..3_usize, 1..4_usize, 1..4_usize],
        [height, width] in [5..10_usize, 5..10_usize],
        kernel in [1..4_usize, 1..4_usize],
        stride in [1..4_usize, 1..3_usize],
        dilation in [1..3_usize, 1..3_usize],
        padding in [(0..3_usize, 0..3_usize), (0..2_usize, 0..2_usize)],
        view in views(),
    ) {
        agree_on_vendor(|source| {
            let x = source.viewed(view).variable([batch, groups * inputs, height, width], DType::F32);
            let weight = source.variable([groups * outputs, inputs, kernel[0], kernel[1]], DType::F32);
            let bias = source.variable([groups * outputs], DType::F32);
            conv2d(x, weight, Some(bias), ConvOptions::new_with_padding(stride, padding, dilation, groups))
        });
    }
}

#[test]
fn every_float_type_runs_on_the_vendor_in_both_layouts() {
    let formats = [Format::ChannelsFirst, Format::ChannelsLast];
    for (dtype, format) in
        FLOATS.into_iter().flat_map(|dtype| formats.map(|format| (dtype, format)))
    {
        let device = private(|settings| settings.format = Some(format));
        agree_with_f64(&device, |source| {
            with_gradients(source, |source| {
                let (x, weight) =
                    (source.variable([2, 4, 7, 6], dtype), source.variable([6, 4, 3, 3], dtype));
                conv2d(x, weight, None, ConvOptions::new([1, 1], [1, 1], [1, 1], 1))
            })
        });
        let is_refused =
            platform() == Platform::Host || (platform() == Platform::Hip && dtype == DType::F64);
        assert_eq!(directions(&device), [u64::from(!is_refused); 3], "{dtype:?} {format:?}");
    }
}

#[test]
fn a_half_precision_overflow_is_infinite() {
    let device = miopen();
    for (dtype, large) in [(DType::F16, 2_f64.powi(15)), (DType::BF16, 2_f64.powi(127))] {
        // Each output sums the inputs that its window covers: one at the ends, two elsewhere.
        let row = [large, large, -large, -large, 0.0, f64::INFINITY];
        let expected = [large, f64::INFINITY, 0.0, f64::NEG_INFINITY, -large]
            .into_iter()
            .chain([f64::INFINITY; 2])
            .collect::<Vec<_>>();
        let x = Tensor::<1>::from_data(row, (&device, dtype));
        let weight = Tensor::<1>::ones([2], (&device, dtype));
        let line = conv_transpose1d(
            x.clone().reshape([1, 1, 6]),
            weight.clone().reshape([1, 1, 2]),
            None,
            ConvTransposeOptions::new([1], [0], [0], [1], 1),
        );
        assert_eq!(numbers(&line.into_data()), expected, "{dtype:?}");
        let volume = conv_transpose3d(
            x.reshape([1, 1, 1, 1, 6]),
            weight.reshape([1, 1, 1, 1, 2]),
            None,
            ConvTransposeOptions::new([1; 3], [0; 3], [0; 3], [1; 3], 1),
        );
        assert_eq!(numbers(&volume.into_data()), expected, "{dtype:?}");
    }
}

#[test]
fn only_a_sum_that_rounds_past_the_greatest_f16_overflows() {
    let device = private(on_vendor);
    // Every sum is a small multiple of 2047 × 16, and twice that is the greatest f16.
    let of = |device: &Device, dtype| {
        let mut source = Source::new(device.clone());
        let mut whole = |shape, unit: f64| {
            source.float_with(shape, dtype, move |it| if it < 0.4 { unit } else { 0.0 })
        };
        let (x, weight) = (whole([2, 4, 2, 4, 5], 2047.0), whole([4, 3, 2, 3, 2], 16.0));
        let plane = |it: &Tensor<5>| it.clone().narrow(2, 0, 1).squeeze_dim::<4>(2);
        let options = ConvTransposeOptions::new([2, 1], [1, 0], [1, 0], [1, 2], 2);
        let image = conv_transpose2d(plane(&x), plane(&weight), None, options);
        let options = ConvTransposeOptions::new([1, 2, 1], [0, 1, 0], [0; 3], [1, 1, 2], 1);
        [image.into_data(), conv_transpose3d(x, weight, None, options).into_data()]
    };
    for (actual, exact) in of(&device, DType::F16).iter().zip(of(&Device::flex(), DType::F64)) {
        let expected = exact.convert_dtype(DType::F16);
        let values = numbers(&expected);
        assert!(values.contains(&65504.0) && values.contains(&f64::INFINITY));
        assert_agrees(actual, &expected, "the output");
    }
}

#[test]
fn a_stride_that_leaves_input_unread_gives_it_a_zero_gradient() {
    agree_on_vendor(|source| {
        let (x, weight) =
            (source.variable([2, 3, 11], DType::F32), source.variable([4, 3, 4], DType::F32));
        conv1d(x, weight, None, ConvOptions::new([4], [0], [1], 1))
    });
}

#[test]
fn a_dilated_volume_agrees() {
    agree_on_vendor(|source| {
        let x = source.variable([1, 2, 10, 11, 12], DType::F32);
        conv3d(
            x,
            source.variable([2, 2, 1, 2, 5], DType::F32),
            None,
            ConvOptions::new([1; 3], [0, 1, 4], [2; 3], 1),
        )
    });
}

#[test]
fn transposed_convolutions_agree() {
    agree_on_vendor(|source| {
        let (x, weight) =
            (source.variable([2, 4, 5], DType::F32), source.variable([4, 3, 3], DType::F32));
        conv_transpose1d(x, weight, None, ConvTransposeOptions::new([1], [1], [1], [2], 2))
    });
    agree_on_vendor(|source| {
        let (x, weight) =
            (source.variable([2, 4, 5, 4], DType::F32), source.variable([4, 3, 3, 2], DType::F32));
        let options = ConvTransposeOptions::new([2, 3], [1, 0], [1, 2], [1, 1], 1);
        conv_transpose2d(x, weight, Some(source.variable([3], DType::F32)), options)
    });
    agree_on_vendor(|source| {
        let x = source.variable([1, 2, 3, 4, 3], DType::F32);
        let options = ConvTransposeOptions::new([2, 1, 2], [0, 1, 1], [1, 0, 0], [1; 3], 1);
        conv_transpose3d(x, source.variable([2, 3, 2, 3, 3], DType::F32), None, options)
    });
}

#[test]
fn the_fallback_kernels_agree_over_several_pieces() {
    // MIOpen has no f64, and `host` takes this route for every type.
    agree_with_gradients(|source| {
        let (x, weight) = (
            source.variable([5, 4, 48, 50], DType::F64),
            source.variable([2, 2, 5, 5], DType::F64),
        );
        conv2d(x, weight, None, ConvOptions::new([1, 1], [2, 2], [1, 1], 2))
    });
}

#[test]
fn an_empty_batch_gives_an_empty_output() {
    let device = miopen();
    let (x, weight) = (Tensor::ones([0, 2, 5, 5], &device), Tensor::ones([3, 2, 3, 3], &device));
    let output = conv2d(x, weight, None, ConvOptions::new([1, 1], [0, 0], [1, 1], 1));
    assert_eq!(output.into_data().shape().dims(), [0, 3, 3, 3]);
}

#[test]
fn a_bias_of_the_wrong_size_is_refused_when_recorded() {
    let device = miopen();
    let (x, weight) = (Tensor::ones([1, 2, 5, 5], &device), Tensor::ones([3, 2, 3, 3], &device));
    let options = ConvOptions::new([1, 1], [0, 0], [1, 1], 1);
    let text = panic_text(|| conv2d(x, weight, Some(Tensor::ones([4], &device)), options));
    assert!(text.contains("bias") && text.contains("[4]"), "{text}");
}
