//! When a device's result counts as right.

use burn_miopen_core::DType;

use super::values::rounded;

/// One result, as the CPU computes it in `f64`.
pub struct Expected {
    name: &'static str,
    values: Vec<f32>,
    /// The size of an element whose terms do not cancel.
    typical: f64,
}

impl Expected {
    /// The typical size is the root mean square, but at least `floor`: a few sums can all be small.
    pub fn new(name: &'static str, values: Vec<f32>, floor: f64) -> Self {
        let finite = values.iter().filter(|value| value.is_finite());
        let squares: f64 = finite.map(|&value| f64::from(value).powi(2)).sum();
        let typical = (squares / values.len() as f64).sqrt().max(floor);
        Self { name, values, typical }
    }

    /// The largest error, or what is wrong.
    pub fn compare(&self, actual: &[f32], dtype: DType, tolerance: f64) -> Result<f64, String> {
        let (name, len) = (self.name, self.values.len());
        if actual.len() != len {
            return Err(format!("the {name} has {} elements, and should have {len}", actual.len()));
        }
        let errors = actual.iter().zip(&self.values).map(|(&got, &want)| {
            if got == want || got.is_infinite() && got == rounded(want, dtype) {
                return 0.0;
            }
            let (got, want) = (f64::from(got), f64::from(want));
            (got - want).abs() / (want.abs() + self.typical)
        });
        let mut wrong =
            errors.clone().enumerate().filter(|(_, error)| error.is_nan() || *error > tolerance);
        match wrong.next() {
            None => Ok(errors.fold(0.0, f64::max)),
            Some((at, _)) => Err(format!(
                "wrong values in the {name}, {} of {len}: element {at} is {}, and should be {}",
                wrong.count() + 1,
                actual[at],
                self.values[at]
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_or_missing_element_is_found() {
        let expected = Expected::new("output", vec![1.0, -1.0, 1.0], 0.0);
        let compare = |actual: &[f32]| expected.compare(actual, DType::F32, 1e-3);
        assert_eq!(compare(&[1.0, -1.0, 1.0]), Ok(0.0));
        assert_eq!(compare(&[1.0, -1.0, 1.0 + 1.0 / 1024.0]), Ok(1.0 / 2048.0));
        for wrong in [-1.01, 1.0, f32::NAN, f32::NEG_INFINITY] {
            assert!(compare(&[1.0, wrong, 1.0]).unwrap_err().contains("1 of 3: element 1 is"));
        }
        assert!(compare(&[1.0, -1.0]).unwrap_err().contains("has 2 elements"));
    }

    #[test]
    fn infinity_is_right_only_where_the_type_overflows() {
        let compare =
            |dtype| Expected::new("it", vec![1e6], 0.0).compare(&[f32::INFINITY], dtype, 0.1);
        assert_eq!(compare(DType::F16), Ok(0.0));
        assert!(compare(DType::BF16).is_err());
    }
}
