//! Reductions, and the positions of extremes.

use burn::tensor::{Bool, DType, Int, Tensor, TensorData};
use proptest::prelude::*;

use crate::harness::*;
use crate::read;

/// Short and ragged axes, and some longer than a wave or a run of lanes.
pub fn shapes() -> impl Strategy<Value = [usize; 3]> {
    let len = || prop::sample::select(vec![1, 2, 3, 4, 7]);
    let long = prop::sample::select(vec![1, 5, 8, 33, 70, 261]);
    (len(), len(), long, 0..3_usize).prop_map(|(first, second, long, turn)| {
        let mut shape = [first, second, long];
        shape.rotate_left(turn);
        shape
    })
}

/// Lines that are cut into parts on every platform: one row, a few rows, and columns.
pub const LONG_LINES: [([usize; 2], usize); 3] =
    [([1, 270_001], 1), ([2, 40_003], 1), ([8_200, 5], 0)];

/// Eighths from -1 to 1. They tie often, and their sums are exact in any order.
pub fn eighths(unit: f64) -> f64 {
    (unit * 17.0).floor() / 8.0 - 1.0
}

proptest! {
    #![proptest_config(cases(40))]

    #[test]
    fn floats_reduce_along_any_axis(shape in shapes(), view in views(), axis in 0..3_usize) {
        agree(|source| {
            let x = source.viewed(view).float_with(shape, DType::F32, eighths);
            let factors = source.float_with(shape, DType::F32, |unit| if unit < 0.3 { -1.0 } else { 0.9 + unit / 8.0 });
            let (max, argmax) = x.clone().max_dim_with_indices(axis);
            read![
                x.clone().sum_dim(axis), x.clone().mean_dim(axis), x.clone().sum(), x.clone().mean(),
                x.clone().max_dim(axis), x.clone().min_dim(axis), x.clone().max_abs_dim(axis),
                x.clone().any_dim(axis), x.clone().all_dim(axis), x.clone().min(),
                max, argmax, x.argmin(axis), factors.prod_dim(axis),
            ]
        });
    }

    #[test]
    fn any_set_of_axes_sums(
        shape in prop::array::uniform5(1..6_usize),
        view in views(),
        axes in prop::sample::subsequence(vec![0, 1, 2, 3, 4], 1..=5).prop_shuffle(),
    ) {
        agree(|source| read![source.viewed(view).float_with(shape, DType::F32, eighths).sum_dims(&axes)]);
    }

    #[test]
    fn special_values_come_through(shape in shapes(), view in views(), axis in 0..3_usize) {
        agree(|source| {
            let x = source.viewed(view).special(shape, DType::F32);
            read![
                x.clone().sum_dim(axis).is_nan(), x.clone().max_dim(axis), x.clone().min_dim(axis),
                x.clone().max_abs_dim(axis), x.clone().argmax(axis), x.clone().argmin(axis),
                x.clone().all_dim(axis), x.max(),
            ]
        });
    }
}

#[test]
fn long_lines_reduce_in_parts() {
    for (shape, axis) in LONG_LINES {
        agree(|source| {
            let tied = source.float_with(shape, DType::F32, eighths);
            let (min, argmin) = source.float(shape, DType::F32).min_dim_with_indices(axis);
            read![tied.clone().mean_dim(axis), tied.argmax(axis), min, argmin]
        });
    }
}

#[test]
fn channels_sum_in_both_formats() {
    for view in [View::Packed, View::ChannelsLast] {
        agree(|source| {
            let x = source.viewed(view).float_with([40, 3, 15, 15], DType::F32, eighths);
            read![x.sum_dims(&[0, 2, 3])]
        });
    }
}

#[test]
fn other_floats_reduce() {
    for dtype in [DType::F16, DType::BF16, DType::F64] {
        agree(|source| {
            let x = source.float_with([19, 21], dtype, eighths);
            read![x.clone().sum_dim(0), x.clone().mean_dim(1), x.argmax(1)]
        });
    }
}

#[test]
fn a_mean_of_halves_survives_a_sum_that_they_cannot_hold() {
    let x = Tensor::<1>::from_data([1000.0], (&miopen(), DType::F16)).expand([270_000]);
    assert_eq!(numbers(&x.mean().into_data()), [1000.0]);
}

#[test]
fn integer_sums_wrap_and_means_round_toward_zero() {
    for dtype in INTS {
        let low = if dtype.is_uint() { 0 } else { -120 };
        agree(|source| {
            let x = source.int([9, 37], dtype, low..120);
            // Flex lets the sum of a mean wrap too.
            let mean = match source.device == miopen() {
                true => x.clone().mean_dim(0),
                false => x.clone().cast(DType::I64).mean_dim(0).cast(dtype),
            };
            read![x.clone().sum_dim(1), mean, x.sum()]
        });
    }
}

#[test]
fn integers_have_products_and_extremes() {
    agree(|source| {
        let signed = source.int([9, 37], DType::I8, -128..128);
        let unsigned = source.int([9, 37], DType::U64, 0..5);
        let (min, argmin) = unsigned.clone().min_dim_with_indices(0);
        let odd = signed.clone().bitwise_or_scalar(1);
        read![
            odd.prod_dim(1),
            signed.clone().max_abs_dim(0),
            signed.argmax(1),
            min,
            argmin,
            unsigned.all_dim(0)
        ]
    });
}

#[test]
fn a_position_may_exceed_the_type_of_the_elements() {
    let values: Vec<i8> = (0..300).map(|at| i8::from(at == 290)).collect();
    let x = Tensor::<1, Int>::from_data(TensorData::new(values, [300]), (&miopen(), DType::I8));
    assert_eq!(numbers(&x.argmax(0).into_data()), [290.0]);
}

#[test]
fn masks_reduce() {
    agree(|source| {
        let mask = source.viewed(View::Flipped).mask([2, 45]);
        read![mask.clone().any_dim(0), mask.clone().all_dim(0), mask.clone().any(), mask.all()]
    });
}

#[test]
fn an_empty_axis_gives_the_neutral_element() {
    let x = Tensor::<2>::zeros([2, 0], &miopen());
    assert_eq!(numbers(&x.clone().sum_dim(1).into_data()), [0.0; 2]);
    assert_eq!(numbers(&x.clone().prod().into_data()), [1.0]);
    assert!(x.clone().mean().into_scalar::<f32>().is_nan());
    assert_eq!(x.clone().max_dim(0).into_data().shape().as_slice(), [1, 0]);
    assert_eq!(x.argmax(0).into_data().shape().as_slice(), [1, 0]);
    let mask = Tensor::<2, Bool>::empty([0, 3], &miopen());
    assert!(mask.clone().all().into_scalar::<bool>() && !mask.any().into_scalar::<bool>());
}

#[test]
fn an_empty_axis_has_no_extreme() {
    let x = Tensor::<2>::zeros([2, 0], &miopen());
    assert_eq!(panic_text(|| x.clone().max()), "max: axis 1 of [2, 0] is empty");
    assert_eq!(panic_text(|| x.argmin(1)), "argmin: axis 1 of [2, 0] is empty");
}

#[test]
fn gradients_agree() {
    agree_with_gradients(|source| {
        let x = source.variable([3, 5, 6], DType::F32);
        x.clone().mean_dim(1) + x.clone().max_dim(2) + x.clone().prod_dim(0) + x.sum_dims(&[0, 2])
    });
}

#[test]
fn many_lines_share_each_block() {
    agree(|source| {
        let x = source.float_with([1_500, 2, 131], DType::F32, eighths);
        read![x.clone().sum_dim(2), x.clone().argmax(1), x.clone().cumsum(2), x.cumsum(1)]
    });
}

#[test]
fn wide_indices_give_the_same_results() {
    agree_on(&private(|settings| settings.wide_indices = true), |source| {
        let x = source.viewed(View::Flipped).float_with([2, 2_100], DType::F32, eighths);
        read![x.clone().sum_dim(1), x.clone().argmin(1), x.clone().cumsum(0), x.sort(1)]
    });
}
