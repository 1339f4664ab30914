//! The route does not change which values are finite.

use burn::tensor::activation::{leaky_relu, relu, sigmoid, tanh};
use burn::tensor::module::{attention, batch_norm, batch_norm_train, conv_transpose2d, conv2d};
use burn::tensor::ops::{AttentionModuleOptions, ConvOptions, ConvTransposeOptions};
use burn::tensor::{DType, Device, Tensor, TensorData, f16};
use burn_miopen_backend::core::Winner;

use crate::harness::*;
use crate::read;

#[test]
fn a_nan_query_gives_nan_and_spares_the_other_queries() {
    let device = miopen();
    let query = Tensor::<4>::from_floats([[[[f32::NAN], [1.0]]]], &device);
    let ones = Tensor::<4>::ones([1, 1, 3, 1], &device);
    let output =
        attention(query, ones.clone(), ones, None, None, AttentionModuleOptions::default());
    assert_agrees(&output.into_data(), &TensorData::from([[[[f32::NAN], [1.0]]]]), "the output");
}

#[test]
fn a_negative_variance_gives_nan_with_and_without_an_activation() {
    let device = private(on_vendor);
    for dtype in [DType::F32, DType::F16] {
        for activation in [|it| it, relu] as [fn(Tensor<4>) -> Tensor<4>; 2] {
            let vector = |values: [f32; 2]| Tensor::<1>::from_data(values, (&device, dtype));
            let [x, scale, zeros] = [[3.0; 2], [1.0; 2], [0.0; 2]].map(vector);
            let x = x.reshape([1, 2, 1, 1]);
            let y = batch_norm(x, scale, zeros.clone(), zeros, vector([-1.0, 1.0]), 1e-5);
            let expected = TensorData::from([[[[f32::NAN]], [[3.0]]]]).convert_dtype(dtype);
            assert_agrees(&activation(y).into_data(), &expected, "the output");
        }
    }
}

#[test]
fn a_fused_relu_clears_minus_infinity_and_keeps_nan_and_infinity() {
    let device = private(on_vendor);
    let offsets = [f32::NEG_INFINITY, f32::NAN, f32::INFINITY, -1.0, 1.0, 0.0, 0.0, 0.0];
    agree_on(&device, |source| {
        let (x, weight) =
            (source.float([2, 8, 9, 9], DType::F32), source.float([8, 8, 3, 3], DType::F32));
        let [offsets, ones] =
            [offsets, [1.0; 8]].map(|it| Tensor::<1>::from_floats(it, &source.device));
        let options = ConvOptions::new([1; 2], [1; 2], [1; 2], 1);
        let convolved = conv2d(x.clone(), weight, Some(offsets.clone()), options);
        let trained = batch_norm_train(x.clone(), ones.clone(), offsets.clone(), 1e-5).output;
        let frozen = batch_norm(x, ones.clone(), offsets, ones.clone(), ones, 1e-5);
        [convolved, trained, frozen].map(relu).map(Tensor::into_data).into()
    });
    if burn_miopen::info(&device).architecture == "gfx1030" {
        assert_eq!(burn_miopen::stats(&device).fusion_plans, 3);
    }
}

#[test]
fn a_norm_whose_gain_would_overflow_an_f16_weight_gives_a_finite_result() {
    let device = private(on_vendor);
    let full = |value| Tensor::<1>::full([1], value, (&device, DType::F16));
    let x = Tensor::<4>::from_data([[[[0.001, 0.0]]]], (&device, DType::F16));
    let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    let convolved = conv2d(x, full(8.0).reshape([1; 4]), None, options);
    let y = relu(batch_norm(convolved, full(30.0), full(0.0), full(0.0), full(0.0), 1e-5));
    let expected = TensorData::from([[[[75.9, 0.0]]]]).convert_dtype(DType::F16);
    assert_agrees(&y.into_data(), &expected, "the output");
}

#[test]
fn uneven_padding_keeps_an_infinity_from_the_taps_that_never_read_it() {
    let device = miopen().autodiff();
    let x = Tensor::<4>::from_floats([[[[1.0, 2.0], [3.0, f32::INFINITY]]]], &device);
    let weight = Tensor::<4>::ones([1, 1, 2, 2], &device).require_grad();
    let options = ConvOptions::new_with_padding([1; 2], [(1, 0); 2], [1; 2], 1);
    let gradients = conv2d(x, weight.clone(), None, options).sum().backward();
    let gradient = weight.grad(&gradients).unwrap().into_data();
    assert_eq!(numbers(&gradient), [1.0, 3.0, 4.0, f64::INFINITY]);
}

#[test]
fn a_lone_activation_is_within_a_step_of_f64_at_every_f16() {
    let all: Vec<_> = (0..=u16::MAX).map(f16::from_bits).collect();
    let (all, device) = (TensorData::new(all, [1 << 16]), private(on_vendor));
    let activations: [fn(Tensor<1>) -> Tensor<1>; 4] =
        [relu, |x| leaky_relu(x, 0.01), sigmoid, tanh];
    for (number, activation) in activations.into_iter().enumerate() {
        let of =
            |device, dtype| activation(Tensor::from_data(all.clone(), (device, dtype))).into_data();
        let (actual, exact) = (of(&device, DType::F16), of(&Device::flex(), DType::F64));
        let exact = exact.convert_dtype(DType::F16);
        for ((x, got), want) in all.iter::<f16>().zip(actual.iter::<f16>()).zip(exact.iter::<f16>())
        {
            let is_next =
                got.is_finite() && want.is_finite() && got.to_bits().abs_diff(want.to_bits()) == 1;
            let is_right = if x.is_nan() { got.is_nan() } else { got == want || is_next };
            assert!(is_right, "activation {number} of {x:e} is {got:e}, expected {want:e}");
        }
    }
}

/// A device for each route of a training norm or a depthwise convolution.
fn routes() -> [Device; 2] {
    [Winner::Vendor, Winner::Kernel].map(|winner| {
        private(|settings| {
            untuned(settings);
            settings.default_winner = Some(winner);
        })
    })
}

/// Seeded values, with `value` at one place.
fn with_one<const D: usize>(tensor: Tensor<D>, place: [usize; D], value: f32) -> Tensor<D> {
    tensor.slice_fill(place.map(|at| at..at + 1), value)
}

#[test]
fn the_gradient_of_a_rectified_norm_has_the_unfused_values() {
    const SHAPE: [usize; 4] = [4, 3, 6, 6];
    // Channel 1 has an active element and an inactive one at these places. The others stay sound.
    let [active, inactive] = [[0, 1, 0, 0], [3, 1, 5, 2]];
    let [vendor, kernels] = routes();
    let mut runs = 0;
    for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for spoiled in ["input", "scale", "shift", "active gradient", "inactive gradient"] {
            let case = |source: &mut Source| {
                source.device = source.device.clone().autodiff();
                let [mut x, mut grad] = [(); 2].map(|()| source.float(SHAPE, DType::F32));
                let [mut scale, mut shift] =
                    [[0.5, 1.0, 1.5], [0.1; 3]].map(|it| Tensor::from_floats(it, &source.device));
                x = with_one(with_one(x, active, 1.0), inactive, -1.0);
                match spoiled {
                    "input" => x = with_one(x, active, value),
                    "scale" => scale = with_one(scale, [1], value),
                    "shift" => shift = with_one(shift, [1], value),
                    "active gradient" => grad = with_one(grad, active, value),
                    _ => grad = with_one(grad, inactive, value),
                }
                let x = x.detach().require_grad();
                let [scale, shift] = [scale, shift].map(|it| it.detach().require_grad());
                let y =
                    relu(batch_norm_train(x.clone(), scale.clone(), shift.clone(), 1e-5).output);
                let gradients = (y.clone() * grad).sum().backward();
                let [scale, shift] = [scale, shift].map(|it| it.grad(&gradients).unwrap());
                read![y, x.grad(&gradients).unwrap(), scale, shift]
            };
            println!("{value} in the {spoiled}");
            [&vendor, &kernels].into_iter().for_each(|device| agree_on(device, case));
            runs += 1;
        }
    }
    let plans = if platform() == Platform::Hip { 2 * runs } else { 0 };
    assert_eq!(burn_miopen::stats(&vendor).fusion_plans, plans);
}

#[test]
fn an_infinite_scale_gives_a_training_norm_infinities() {
    for device in routes() {
        for dtype in [DType::F32, DType::F16] {
            agree_with_f64(&device, |source| {
                with_gradients(source, |source| {
                    let x = source.variable([4, 3, 6, 6], dtype);
                    let scale = with_one(source.float([3], dtype), [0], f32::INFINITY);
                    let scale = source.track(with_one(scale, [2], f32::NEG_INFINITY));
                    batch_norm_train(x, scale, source.variable([3], dtype), 1e-5).output
                })
            });
        }
    }
}

#[test]
fn an_infinite_tap_of_a_depthwise_transposed_convolution_reaches_only_its_outputs() {
    // Stride, padding, padding of the output, dilation, and output channels to each input one.
    let layers = [
        [1, 0, 0, 1, 1],
        [1, 1, 0, 1, 2],
        [2, 1, 1, 1, 1],
        [3, 0, 2, 1, 1],
        [1, 0, 1, 2, 1],
        [2, 1, 2, 3, 1],
    ];
    for device in routes() {
        for [stride, padding, padding_out, dilation, multiplier] in layers {
            for tap in [0, 2] {
                println!("{:?}, tap {tap}", [stride, padding, padding_out, dilation, multiplier]);
                agree_on(&device, |source| {
                    let x = source.float([2, 4, 5, 6], DType::F32);
                    let weight = source.float([4, multiplier, 3, 3], DType::F32);
                    let weight = with_one(weight, [1, 0, tap, tap], f32::INFINITY);
                    let [stride, padding, padding_out, dilation] =
                        [stride, padding, padding_out, dilation].map(|it| [it; 2]);
                    let options =
                        ConvTransposeOptions::new(stride, padding, padding_out, dilation, 4);
                    read![conv_transpose2d(x, weight, None, options)]
                });
            }
        }
    }
}

#[test]
fn an_infinity_reaches_only_the_results_that_sum_it_with_any_number_of_channels() {
    let device = private(untuned);
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        for (channels, side) in [(3, 6), (4, 4), (16, 6)] {
            println!("{dtype:?}, {channels} channels");
            agree_with_f64(&device, |source| {
                let x = source.float([4, channels, side, side], dtype);
                let x = with_one(x, [1, 2, 3, 2], f32::INFINITY);
                let signed = |unit: f64| unit - if unit < 0.5 { 0.6 } else { 0.4 };
                let weight = source.float_with([channels, channels, 3, 3], dtype, signed);
                let plain = ConvOptions::new([1; 2], [1; 2], [1; 2], 1);
                let transposed = ConvTransposeOptions::new([1; 2], [1; 2], [0; 2], [1; 2], 1);
                let bias = Some(source.float([channels], dtype));
                read![
                    conv2d(x.clone(), weight.clone(), None, plain.clone()),
                    relu(conv2d(x.clone(), weight.clone(), bias, plain)),
                    conv_transpose2d(x, weight, None, transposed),
                ]
            });
        }
    }
}

#[test]
fn uneven_padding_keeps_an_infinite_tap_from_the_inputs_that_it_never_read() {
    let device = miopen().autodiff();
    let x = Tensor::<4>::ones([1, 1, 2, 2], &device).require_grad();
    let weight = Tensor::<4>::from_floats([[[[f32::INFINITY, 2.0], [3.0, 4.0]]]], &device);
    let options = ConvOptions::new_with_padding([1; 2], [(1, 0); 2], [1; 2], 1);
    let gradients = conv2d(x.clone(), weight, None, options).sum().backward();
    assert_eq!(numbers(&x.grad(&gradients).unwrap().into_data()), [f64::INFINITY, 6.0, 7.0, 4.0]);
}

#[test]
fn an_infinite_gradient_of_output_padding_reaches_no_tap() {
    let device = miopen().autodiff();
    let x = Tensor::<4>::from_floats([[[[1.0, 2.0]]]], &device);
    let weight = Tensor::<4>::ones([1, 1, 1, 2], &device).require_grad();
    let options = ConvTransposeOptions::new([1; 2], [0; 2], [0, 1], [1, 2], 1);
    let grad = Tensor::<4>::from_floats([[[[1.0, 2.0, 3.0, 4.0, f32::INFINITY]]]], &device);
    let gradients = (conv_transpose2d(x, weight.clone(), None, options) * grad).sum().backward();
    assert_eq!(numbers(&weight.grad(&gradients).unwrap().into_data()), [5.0, 11.0]);
}

#[test]
fn an_f16_gradient_is_finite_where_only_a_part_of_its_sum_would_overflow() {
    for (workspace_limit, batch) in [(1 << 30, 2), (1 << 30, 40), (400, 2)] {
        let device = private(|settings| {
            untuned(settings);
            settings.plans.workspace_limit = workspace_limit;
        });
        // Terms of ±65,536 cancel between the halves of the batch, and between taps.
        let signs = |shape: [usize; 4], axis: usize, device: &Device| {
            let mut line = [1; 4];
            line[axis] = shape[axis];
            let signs =
                (0..shape[axis]).map(|at| if 2 * at < shape[axis] { 256.0 } else { -256.0 });
            let signs = TensorData::new(signs.collect::<Vec<f32>>(), line);
            Tensor::<4>::from_data(signs, (device, DType::F16)).expand(shape)
        };
        let (training, options) = (device.autodiff(), ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
        let x = signs([batch, 2, 21, 4], 0, &training).require_grad();
        let weight = signs([3, 2, 2, 2], 2, &training).require_grad();
        let gradients = (conv2d(x.clone(), weight.clone(), None, options) * 256.0).sum().backward();
        let inner_rows = x.grad(&gradients).unwrap().narrow(2, 1, 19);
        for gradient in [weight.grad(&gradients).unwrap(), inner_rows] {
            let values = numbers(&gradient.into_data());
            assert!(values.iter().all(|&it| it == 0.0), "{workspace_limit}, {batch}: {values:?}");
        }
    }
}

/// Padding is multiplied in a convolution and in its weight's gradient, and has no part in the data's.
#[test]
fn an_infinite_weight_or_gradient_meets_padding_alike_on_every_route() {
    // Channels, groups, side, taps, stride and padding. In the last, only one tap lands.
    let layers = [
        [16, 1, 6, 3, 1, 1],
        [16, 1, 7, 3, 2, 1],
        [16, 1, 6, 1, 2, 0],
        [8, 8, 6, 3, 1, 1],
        [8, 8, 9, 5, 2, 2],
        [16, 1, 1, 3, 1, 1],
    ];
    let [vendor, kernels] = routes();
    for [channels, groups, side, taps, stride, padding] in layers {
        let devices = if groups > 1 { &[&vendor, &kernels][..] } else { &[&vendor] };
        for (dtype, in_weight) in
            [(DType::F32, true), (DType::F32, false), (DType::BF16, true), (DType::BF16, false)]
        {
            println!(
                "{:?}, {dtype:?}, {in_weight}",
                [channels, groups, side, taps, stride, padding]
            );
            let case = |source: &mut Source| {
                source.device = source.device.clone().autodiff();
                let options = ConvOptions::new([stride; 2], [padding; 2], [1; 2], groups);
                let positions = (side + 2 * padding - taps) / stride + 1;
                let x = source.float([2, channels, side, side], dtype).require_grad();
                let mut weight = source.float([channels, channels / groups, taps, taps], dtype);
                let mut grad = source.float([2, channels, positions, positions], dtype);
                match in_weight {
                    true => weight = with_one(weight, [3, 0, 0, taps - 1], f32::INFINITY),
                    false => grad = with_one(grad, [1, 3, positions - 1, 0], f32::NEG_INFINITY),
                }
                let (weight, bias) =
                    (weight.detach().require_grad(), source.float([channels], dtype));
                let fused = relu(conv2d(
                    x.clone().detach(),
                    weight.clone().detach(),
                    Some(bias),
                    options.clone(),
                ));
                let y = conv2d(x.clone(), weight.clone(), None, options);
                let gradients = (y.clone() * grad).sum().backward();
                read![fused, y, x.grad(&gradients).unwrap(), weight.grad(&gradients).unwrap()]
            };
            devices.iter().for_each(|device| agree_with_f64(device, case));
        }
    }
}
