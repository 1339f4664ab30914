//! Nothing is narrowed in silence: no scalar, operand, statistic or gradient.

use burn::nn::BatchNormConfig;
use burn::tensor::DType::{self, BF16, F16, F32, F64, I8, I32, I64, U8, U32, U64};
use burn::tensor::module::{conv_transpose1d, conv1d};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use burn::tensor::{Int, Tensor, TensorData};

use crate::harness::*;

fn float<const D: usize>(value: f64, dtype: DType) -> Tensor<D> {
    Tensor::from_data(TensorData::new(vec![value], [1; D]), (&miopen(), dtype))
}

fn ints(values: &[i64], dtype: DType) -> Tensor<1, Int> {
    Tensor::from_data(values, (&miopen(), dtype))
}

#[test]
fn arithmetic_on_a_half_type_takes_its_scalar_in_f32() {
    let results = [
        (float::<1>(16384.0, F16) / 65536.0, 0.25),
        (float(0.125, F16) * 65536.0, 8192.0),
        (float(-65504.0, F16) + 65536.0, 32.0),
        (float(32768.0, F16) * 2_f32.powi(-30), 2_f64.powi(-15)),
        (float(256.0, BF16) - 257.0, -1.0),
        (float(-1.0, BF16).powf_scalar(257.0), -1.0),
    ];
    for (result, expected) in results {
        assert_eq!(numbers(&result.into_data()), [expected]);
    }
    assert_eq!(numbers(&float::<1>(0.1, F16).equal_elem(0.1).int().into_data()), [1.0]);
}

#[test]
fn integers_of_two_types_meet_in_one_that_holds_both() {
    let joined = Tensor::cat(vec![ints(&[1], U8), ints(&[300], I32)], 0);
    assert_eq!((joined.dtype(), numbers(&joined.into_data())), (I32, vec![1.0, 300.0]));
    let sum = ints(&[-1], I32) + ints(&[4_000_000_000], U32);
    assert_eq!((sum.dtype(), numbers(&sum.into_data())), (I64, vec![3_999_999_999.0]));
    let is_lower = ints(&[-1], I32).lower(ints(&[1], U32));
    let chosen = ints(&[-1], I8).mask_where(is_lower, ints(&[200], U8));
    assert_eq!(numbers(&chosen.into_data()), [200.0]);
    let product = ints(&[2], U8).reshape([1, 1]).matmul(ints(&[300], I32).reshape([1, 1]));
    assert_eq!(numbers(&product.into_data()), [600.0]);
    let assigned = ints(&[0], I32).slice_assign(0..1, ints(&[200], U8));
    assert_eq!(numbers(&assigned.into_data()), [200.0]);

    let text = panic_text(|| ints(&[-1], I64).lower(ints(&[1], U64)));
    assert!(text.contains("i64 and another u64"), "{text}");
    let text = panic_text(|| ints(&[0], U8).slice_assign(0..1, ints(&[300], I32)));
    assert!(text.contains("u8 and another i32"), "{text}");
}

#[test]
fn floats_of_two_types_are_refused_with_the_cast_to_write() {
    let operations: [fn(Tensor<3>, Tensor<3>) -> Tensor<3>; 8] = [
        |x, y| x * y,
        |x, y| x.lower(y).float(),
        |x, y| x.matmul(y),
        |x, y| Tensor::cat(vec![x, y], 0),
        |x, y| x.slice_assign(0..1, y),
        |x, y| x.clone().mask_where(x.is_nan(), y),
        |x, y| conv1d(x, y, None, ConvOptions::new([1], [0], [1], 1)),
        |x, y| conv_transpose1d(x, y, None, ConvTransposeOptions::new([1], [0], [0], [1], 1)),
    ];
    for operation in operations {
        for [first, second] in [[F16, F32], [F32, F16], [F64, F32]] {
            let text = panic_text(|| operation(float(1e-3, first), float(1e4, second)));
            assert!(text.contains(".cast(DType::F32)"), "{text}");
        }
    }
}

#[test]
fn with_that_cast_a_gradient_has_its_parameters_type() {
    let weight = Tensor::from_inner(float::<1>(2.0, F32)).require_grad();
    let gradients = (Tensor::from_inner(float(3.0, F16)) * weight.clone().cast(F16)).backward();
    assert_eq!(weight.grad(&gradients).unwrap().into_data(), TensorData::from([3_f32]));
}

#[test]
fn the_statistics_of_a_norm_keep_its_parameters_type() {
    let device = miopen().autodiff();
    let norm = BatchNormConfig::new(1).init(&device);
    let output = norm.forward(Tensor::<2>::from_data([[300.0], [-300.0]], (&device, F16)));
    let gradient = norm.gamma.val().grad(&output.clone().abs().sum().backward()).unwrap();
    assert_eq!((output.dtype(), numbers(&output.into_data())), (F16, vec![1.0, -1.0]));
    assert_agrees(&gradient.into_data(), &TensorData::from([2_f32]), "the gradient");
    let variance = norm.running_var.value_sync().into_data();
    assert_agrees(&variance, &TensorData::from([9000.9_f32]), "the running variance");
}

#[test]
fn the_mean_of_integers_is_summed_in_64_bits() {
    for (value, dtype) in [(200, U8), (-100, I8), (2_000_000_000, I32)] {
        for len in [2, 100_000] {
            let mean = ints(&vec![value; len], dtype).mean();
            assert_eq!((mean.dtype(), numbers(&mean.into_data())), (dtype, vec![value as f64]));
        }
    }
}
