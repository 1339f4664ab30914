//! Inputs on which users of MIOpen, cuDNN or Burn have met faults.

use burn::tensor::activation::relu;
use burn::tensor::module::{
    batch_norm_train, conv_transpose1d, conv2d, conv2d_weight_backward, conv3d,
};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use burn::tensor::{DType, Device, Tensor, TensorData};
use burn_miopen::{Search, stats};
use burn_miopen_backend::core::hal::Format;

use burn_miopen_backend::core::Winner;

use crate::harness::*;
use crate::read;

const F32: DType = DType::F32;

/// The vendor's library ran each direction this often, and refused nothing.
#[track_caller]
fn assert_convolutions(device: &Device, expected: [u64; 3]) {
    let stats = stats(device);
    let calls = &stats.vendor_calls;
    let actual = [
        calls.convolution_forward,
        calls.convolution_backward_data,
        calls.convolution_backward_weight,
    ];
    if platform() == Platform::Host {
        return assert_eq!(actual, [0; 3], "{stats}");
    }
    // A layout that the test has set may have no solvers on this card.
    let is_direct = stats.fallbacks.iter().all(|it| it.reason.contains("in this layout"));
    assert!(actual == expected && is_direct, "expected {expected:?}\n{stats}");
}

#[test]
fn a_grouped_strided_bf16_layer_equals_its_unfused_result() {
    let layer = |source: &mut Source| {
        let [x, weight] = [[4, 8, 20, 20], [16, 2, 3, 3]].map(|it| source.float(it, DType::BF16));
        let bias = Some(source.float([16], DType::BF16));
        read![relu(conv2d(x, weight, bias, ConvOptions::new([2; 2], [1; 2], [1; 2], 4)))]
    };
    let [fused, unfused] = [true, false].map(|on| {
        private(|settings| {
            untuned(settings);
            settings.fusion = on;
        })
    });
    let [actual, expected] = [&fused, &unfused].map(|it| layer(&mut Source::new(it.clone())));
    assert_agrees(&actual[0], &expected[0], "against the unfused result");

    let stats = stats(&fused);
    let on_vendor = stats.fusion_plans + stats.vendor_calls.convolution_forward;
    assert_eq!(on_vendor, u64::from(platform() != Platform::Host), "{stats}");
    if platform() == Platform::Hip {
        assert!(stats.fallbacks[0].reason.contains("fused-groups"), "{stats}");
    }
    agree_with_f64(&fused, layer);
}

/// The output and the three gradients.
fn train_norm(source: &mut Source, input: impl Fn(&mut Source) -> Tensor<4>) -> Vec<TensorData> {
    with_gradients(source, |source| {
        let x = input(source);
        let [scale, shift] = [(); 2].map(|()| source.variable([x.dims()[1]], F32));
        batch_norm_train(source.track(x), scale, shift, 1e-5).output
    })
}

#[test]
fn a_constant_channel_of_single_pixels_has_a_finite_output_and_finite_gradients() {
    let device = private(untuned);
    agree_with_f64(&device, |source| {
        let results = train_norm(source, |source| {
            let constant = source.float_with([64, 1, 1, 1], F32, |_| 0.7);
            Tensor::cat(vec![source.float([64, 511, 1, 1], F32), constant], 1)
        });
        assert!(results.iter().flat_map(numbers).all(f64::is_finite));
        results
    });
    let (calls, expected) = (stats(&device).vendor_calls, u64::from(platform() != Platform::Host));
    assert_eq!((calls.batch_norm_training, calls.batch_norm_backward), (expected, expected));
}

#[test]
fn the_scale_gradient_over_odd_planes_matches_f64() {
    let device = private(untuned);
    agree_with_f64(&device, |source| train_norm(source, |it| it.float([16, 6, 35, 35], F32)));
    let stats = stats(&device);
    let calls = (stats.vendor_calls.batch_norm_training, stats.vendor_calls.batch_norm_backward);
    match platform() {
        Platform::Cuda => assert_eq!(calls, (1, 1), "{stats}"),
        Platform::Hip => {
            assert!(calls == (1, 0) && stats.fallbacks[0].reason.contains("ragged"), "{stats}");
        }
        _ => assert_eq!(calls, (0, 0), "{stats}"),
    }
}

#[test]
fn a_pointwise_convolution_of_a_view_equals_that_of_its_packed_copy() {
    type MakeView = fn(&mut Source) -> Tensor<4>;
    let views: [MakeView; 4] = [
        |source| source.float([2, 14, 14, 64], F32).permute([0, 3, 1, 2]),
        |source| source.float([2, 64, 14, 14], F32).swap_dims(2, 3),
        |source| source.float([2, 80, 14, 14], F32).narrow(1, 8, 64),
        |source| source.float([2, 64, 14, 17], F32).narrow(3, 1, 14),
    ];
    for view in views {
        let device = private(|_| {});
        let run = |device: &Device, packs: bool| {
            with_gradients(&mut Source::new(device.clone()), |source| {
                let x = view(source);
                let x = if packs { Tensor::from_data(x.into_data(), &source.device) } else { x };
                let (x, weight) = (source.track(x), source.variable([8, 64, 1, 1], F32));
                conv2d(x, weight, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1))
            })
        };
        let actual = run(&device, false);
        for expected in [run(&device, true), run(&Device::flex(), true)] {
            actual.iter().zip(&expected).for_each(|(got, want)| assert_agrees(got, want, "view"));
        }
        assert_convolutions(&device, [2; 3]);
    }
}

#[test]
fn a_batch_that_is_too_large_for_one_call_is_split() {
    // Samples of 75 and 27 elements leave the second and third piece unaligned; 128 and 108 do not.
    for (input, format) in
        [([7, 3, 5, 5], Format::ChannelsLast), ([7, 2, 8, 8], Format::ChannelsFirst)]
    {
        let device = private(|settings| {
            settings.largest_convolution = 3 * input[1..].iter().product::<usize>();
            settings.format = Some(format);
        });
        agree_on(&device, |source| {
            with_gradients(source, |source| {
                let [x, weight] = [input, [3, input[1], 3, 3]].map(|it| source.variable(it, F32));
                conv2d(x, weight, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1))
            })
        });
        assert_convolutions(&device, [3; 3]);
    }
}

#[test]
fn a_half_weight_gradient_does_not_stall_over_many_samples() {
    for (dtype, batch, kernel) in
        [(DType::BF16, 600, 3), (DType::BF16, 600, 1), (DType::F16, 2100, 3)]
    {
        let device = private(|_| {});
        agree_with_f64(&device, |source| {
            let side = 5 - kernel;
            let [x, weight, y_grad] =
                [[batch, 2, 4, 4], [2, 2, kernel, kernel], [batch, 2, side, side]]
                    .map(|shape| source.float_with(shape, dtype, |unit| unit));
            let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
            read![conv2d_weight_backward(x, weight, y_grad, options)]
        });
        let stats = stats(&device);
        let on_vendor =
            stats.vendor_calls.convolution_backward_weight > 0 && stats.fallbacks.is_empty();
        assert_eq!(on_vendor, platform() != Platform::Host, "{stats}");
    }
}

#[test]
fn a_half_weight_gradient_keeps_its_samples_and_groups_apart_for_any_batch() {
    for format in [Format::ChannelsFirst, Format::ChannelsLast] {
        let device = private(|settings| settings.format = Some(format));
        for (batch, groups, kernel, stride) in
            [(17, 1, 3, 1), (35, 2, 3, 2), (64, 2, 1, 1), (131, 1, 1, 2)]
        {
            agree_with_f64(&device, |source| {
                let side = (5 - kernel) / stride + 1;
                let [x, weight, y_grad] =
                    [[batch, 4, 5, 5], [6, 4 / groups, kernel, kernel], [batch, 6, side, side]]
                        .map(|shape| source.float(shape, DType::F16));
                let options = ConvOptions::new([stride; 2], [0; 2], [1; 2], groups);
                read![conv2d_weight_backward(x, weight, y_grad, options)]
            });
        }
    }
}

#[test]
fn a_dilated_volume_of_one_channel_agrees_with_and_without_a_search() {
    for search in [Search::Immediate, Search::Find] {
        let device = private(|settings| {
            (settings.plans.search, settings.clock) = (search, Some(favouring(Winner::Vendor)));
        });
        agree_on(&device, |source| {
            with_gradients(source, |source| {
                let [x, weight] =
                    [[1, 1, 10, 11, 12], [1, 1, 1, 2, 5]].map(|it| source.variable(it, F32));
                conv3d(x, weight, None, ConvOptions::new([1; 3], [0, 1, 4], [2; 3], 1))
            })
        });
        assert_convolutions(&device, [1; 3]);
    }
}

#[test]
fn output_padding_as_long_as_the_stride_gives_gradients_of_the_inputs_shape() {
    for padding in [0, 1] {
        let device = private(|_| {});
        agree_on(&device, |source| {
            let is_ours = source.device == device;
            with_gradients(source, |source| {
                let [x, weight] = [[2, 4, 5], [4, 3, 3]].map(|it| source.variable(it, F32));
                let options = |padding, padding_out| {
                    ConvTransposeOptions::new([1], [padding], [padding_out], [1], 1)
                };
                if is_ours {
                    return conv_transpose1d(x, weight, None, options(padding, 1));
                }
                // The definition, which does not depend on how Flex treats output padding.
                let whole = conv_transpose1d(x, weight, None, options(0, 0));
                let longer = Tensor::cat(vec![whole, Tensor::zeros([2, 3, 1], &source.device)], 2);
                longer.narrow(2, padding, 8 - 2 * padding)
            })
        });
        assert_convolutions(&device, [1; 3]);
    }
}
