//! The route does not change which values are finite.

use burn::tensor::activation::{leaky_relu, relu, sigmoid, tanh};
use burn::tensor::module::{attention, batch_norm, batch_norm_train, conv2d};
use burn::tensor::ops::{AttentionModuleOptions, ConvOptions};
use burn::tensor::{DType, Device, Tensor, TensorData, f16};

use crate::harness::*;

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
