use burn::tensor::activation;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use proptest::prelude::*;

use crate::harness::*;
use crate::read;

type Unary = fn(Tensor<2>) -> Tensor<2>;

#[test]
fn float_functions_agree_in_every_kernel_type() {
    #[rustfmt::skip]
    let functions: [Unary; 31] = [
        Tensor::neg, Tensor::abs, Tensor::sign, Tensor::recip, Tensor::exp, Tensor::log, Tensor::log1p,
        Tensor::sqrt, Tensor::erf, Tensor::sin, Tensor::cos, Tensor::tan, Tensor::sinh, Tensor::cosh,
        Tensor::tanh, Tensor::asin, Tensor::acos, Tensor::atan, Tensor::asinh, Tensor::acosh,
        Tensor::atanh, Tensor::round, Tensor::floor, Tensor::ceil, Tensor::trunc, activation::relu,
        activation::gelu, activation::sigmoid, activation::log_sigmoid,
        |x| activation::leaky_relu(x, 0.1), |x| activation::hard_sigmoid(x, 0.2, 0.5),
    ];
    for dtype in FLOATS {
        agree(|source| {
            let inputs = [source.float([3, 37], dtype) * 3.0, source.special([3, 37], dtype)];
            let results = inputs
                .iter()
                .flat_map(|x| functions.map(|function| function(x.clone()).into_data()));
            results.collect()
        });
    }
}

#[test]
fn gelu_and_its_slope_are_rounded_once_for_every_half_value() {
    let (ours, flex) = (miopen().autodiff(), Device::flex().autodiff());
    for (dtype, digits, least) in [(DType::BF16, 8, 1e-38), (DType::F16, 11, 2_f64.powi(-25))] {
        let bits = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        let all = TensorData::from_bytes_vec(bits, [1 << 16], dtype);
        let [got, want] = [(&ours, dtype), (&flex, DType::F64)].map(|(device, dtype)| {
            let x = Tensor::<1>::from_data(all.clone(), (device, dtype)).require_grad();
            let y = activation::gelu(x.clone());
            let slope = x.grad(&y.clone().sum().backward()).unwrap();
            [y.into_data(), slope.into_data()].map(|it| numbers(&it))
        });
        // The slope is a difference, which passes through zero.
        for ((got, want), slack) in got.iter().zip(&want).zip([least.max(1e-11), 1e-6]) {
            for ((x, got), want) in numbers(&all).iter().zip(got).zip(want) {
                let bound = want.abs() * (0.5_f64.powi(digits) + 2e-5) + slack;
                let is_same = got == want || got.is_nan() && want.is_nan();
                assert!(is_same || (got - want).abs() <= bound, "at {x}: {got}, not {want}");
            }
        }
    }
}

#[test]
fn binary_functions_agree_on_special_values() {
    for dtype in [DType::F32, DType::BF16] {
        agree(|source| {
            let (x, y) = (source.special([40, 1], dtype), source.special([1, 40], dtype));
            let (x, y) = (|| x.clone(), || y.clone());
            read![
                x() + y(),
                x() - y(),
                x() * y(),
                x() / y(),
                x() % y(),
                x().powf(y()),
                x().atan2(y()),
                x().hypot(y()),
                x().equal(y()),
                x().not_equal(y()),
                x().greater(y()),
                x().lower_equal(y()),
                x().clamp(-1.0, 0.75),
                x().is_nan(),
                x().is_inf(),
                x().powf_scalar(1.5),
                x().equal_elem(1e-3),
            ]
        });
    }
}

#[test]
fn integer_kernels_agree_in_every_type() {
    for dtype in INTS {
        agree(|source| {
            let low = if dtype.is_int() { -128 } else { 0 };
            let (x, y) = (source.int([5, 19], dtype, low..128), source.int([5, 19], dtype, 1..70));
            let (x, y) = (|| x.clone(), || y.clone());
            read![
                (x() + y()) * x() - y(),
                x() / y(),
                x() % y(),
                x().abs().clamp(3, 90),
                x().sign(),
                x().bitwise_and(y()).bitwise_xor(x().bitwise_not()).bitwise_or_scalar(5),
                x().bitwise_left_shift(y()),
                x().bitwise_right_shift(y()),
                x().powi_scalar(3),
                x().greater_equal(y()).bool_or(x().lower_elem(100).bool_not()),
            ]
        });
    }
}

#[test]
fn casts_saturate_and_round_as_flex_does() {
    agree(|source| {
        let x = source.special([64], DType::F32) * 700.0;
        let small = source.float([4096], DType::F32).powi_scalar(9) * 7e4;
        let wide = source.int([64], DType::I64, -70_000..70_000);
        read![
            x.clone().int(),
            x.clone().cast(DType::F16),
            x.cast(DType::BF16),
            small.cast(DType::F16),
            wide.clone().cast(DType::U8),
            wide.clone().cast(DType::I16),
            wide.float(),
            source.mask([9]).float(),
        ]
    });
}

#[test]
fn activation_gradients_agree() {
    let activations: [Unary; 5] = [
        activation::relu,
        activation::gelu,
        activation::sigmoid,
        activation::log_sigmoid,
        Tensor::tanh,
    ];
    for activation in activations {
        agree_with_gradients(|source| activation(source.variable([4, 9], DType::F32) * 2.0));
    }
}

#[test]
fn integer_division_by_zero_is_an_error_and_the_lowest_value_wraps() {
    let device = miopen();
    let divide = |divisor| {
        Tensor::<1, Int>::from_ints([i32::MIN, 7], &device)
            / Tensor::<1, Int>::from_ints([-1, divisor], &device)
    };
    let error = divide(0).try_into_data().unwrap_err().to_string();
    assert!(error.contains("Div: integer division by zero"), "{error}");
    assert_eq!(numbers(&divide(2).into_data()), [i32::MIN.into(), 3.0]);
}

#[test]
fn a_kernel_walks_high_ranks_and_many_blocks_with_either_index_width() {
    for wide in [false, true] {
        agree_on(&private(|settings| settings.wide_indices = wide), |source| {
            let x = source.viewed(View::Transposed).float([2, 3, 2, 2, 3, 2, 2, 2, 3], DType::F32);
            let y = source.viewed(View::Flipped).float([2, 1, 2, 2, 1, 2, 2, 1, 3], DType::F32);
            read![x * y, source.float([300, 1001], DType::F32) + source.float([300, 1], DType::F32)]
        });
    }
}

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn a_kernel_broadcasts_any_layouts(
        shape in [0..4_usize, 1..6_usize, 1..20_usize],
        keeps in any::<[bool; 3]>(),
        layouts in [views(), views(), views()],
        dtype in prop::sample::select(&FLOATS[..2]),
    ) {
        agree(|source| {
            let x = source.viewed(layouts[0]).float(shape, dtype);
            let y = source.viewed(layouts[1]).float([0, 1, 2].map(|it| if keeps[it] { shape[it] } else { 1 }), dtype);
            read![(x * y + 0.25).mask_fill(source.viewed(layouts[2]).mask(shape), 3.0)]
        });
    }
}
