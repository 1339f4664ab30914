//! When two results count as the same.

use burn::tensor::{DType, TensorData};

use super::numbers;

/// The error allowed in an element, relative to its size plus the size of a typical element. The
/// second term covers sums whose terms cancel. Integers and booleans must be equal.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        // Sums of up to a few thousand terms in another order, and a few units in the last place
        // from each side's math library.
        DType::F64 => 1e-12,
        DType::F32 => 2e-5,
        // Both sides compute in f32, but round intermediate results to the half type at different
        // points. This is eight roundings of 2⁻¹¹ and of 2⁻⁸.
        DType::F16 if !has_coarse_f16() => 4e-3,
        DType::F16 | DType::BF16 => 3.2e-2,
        other => panic!("{other:?} has no tolerance"),
    }
}

/// Whether this is a card whose products of f16 keep only the digits of bf16.
fn has_coarse_f16() -> bool {
    burn_miopen_backend::MiopenDevice::open(0).unwrap().properties().capabilities.has_coarse_f16
}

/// The same shape, type and values. NaN and the infinities must be in the same places.
#[track_caller]
pub fn assert_agrees(actual: &TensorData, expected: &TensorData, what: &str) {
    assert_eq!((actual.shape(), actual.dtype()), (expected.shape(), expected.dtype()), "{what}");
    if !expected.dtype().is_float() {
        assert!(
            actual.as_bytes() == expected.as_bytes(),
            "{what}: got {actual}, expected {expected}"
        );
        return;
    }
    let (dtype, shape) = (expected.dtype(), expected.shape());
    let (actual, expected) = (numbers(actual), numbers(expected));
    let typical = median_magnitude(&expected);
    for (at, (&got, &want)) in actual.iter().zip(&expected).enumerate() {
        let is_close =
            want.is_finite() && (got - want).abs() <= tolerance(dtype) * (want.abs() + typical);
        assert!(
            is_close || got == want || (got.is_nan() && want.is_nan()),
            "{what}, {dtype:?} {shape:?}: element {at} is {got:e}, expected {want:e}"
        );
    }
}

fn median_magnitude(values: &[f64]) -> f64 {
    let mut magnitudes: Vec<_> =
        values.iter().filter(|it| it.is_normal()).map(|it| it.abs()).collect();
    magnitudes.sort_by(f64::total_cmp);
    magnitudes.get(magnitudes.len() / 2).copied().unwrap_or(0.0)
}

#[test]
fn a_wrong_element_is_noticed() {
    let expected = TensorData::from([1.0_f32, f32::INFINITY, 2.0]);
    for wrong in [[1.001, f32::INFINITY, 2.0], [f32::NAN, f32::INFINITY, 2.0], [1.0, f32::MAX, 2.0]]
    {
        let text = super::panic_text(|| assert_agrees(&TensorData::from(wrong), &expected, "case"));
        assert!(text.contains("element"), "{text}");
    }
}
