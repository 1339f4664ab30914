//! Checking a distribution, and turning it into a kernel's parameters.

use half::{bf16, f16};

use crate::codegen::{Source, source};
use crate::{DType, Error, Number, Result};

const BERNOULLI: Source = source!("random_bernoulli", "philox.hip");
const INTEGER: Source = source!("random_integer", "philox.hip");
const NORMAL: Source = source!("random_normal", "philox.hip");
const UNIFORM: Source = source!("random_uniform", "philox.hip");

/// What to draw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// Floats from 0 up to, but without, 1. Integers from their whole range.
    Standard,
    /// 1 with this probability, otherwise 0.
    Bernoulli(f64),
    /// From the first bound up to, but without, the second. Integers drop the bounds' fractions.
    /// Where a float type has no value in the range, each sample is rounded to the nearest.
    Uniform(f64, f64),
    /// With this mean and standard deviation. Integers drop a sample's fraction, and saturate.
    Normal(f64, f64),
}

// A `Sampler` refuses NaN.
impl Eq for Distribution {}

impl std::hash::Hash for Distribution {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
    }
}

/// A distribution that is known to make sense for an element type.
pub struct Sampler {
    pub(super) source: Source,
    pub(super) parameters: Vec<(&'static str, Number)>,
    /// How many elements one counter gives.
    pub(super) lanes: usize,
    pub(super) drawn_as: DType,
    pub(super) dtype: DType,
}

impl Sampler {
    /// Fails if no value of `dtype` can be drawn from `distribution`.
    pub fn new(distribution: Distribution, dtype: DType) -> Result<Self> {
        match distribution {
            Distribution::Standard if dtype.is_float() => Self::uniform(0.0, 1.0, dtype),
            Distribution::Standard => Self::integer(0, 1 << (8 * dtype.size()), dtype),
            Distribution::Bernoulli(probability) => Self::bernoulli(probability, dtype),
            Distribution::Uniform(low, high) if dtype.is_float() => Self::uniform(low, high, dtype),
            Distribution::Uniform(low, high) => Self::bounded_integer(low, high, dtype),
            Distribution::Normal(mean, deviation) => Self::normal(mean, deviation, dtype),
        }
        .map_err(|cause| {
            Error::Invalid(format!("cannot draw {dtype} from {distribution:?}: {cause}"))
        })
    }

    fn bernoulli(probability: f64, dtype: DType) -> Result<Self, &'static str> {
        if !(0.0..=1.0).contains(&probability) {
            return Err("a probability lies between 0 and 1");
        }
        let parameters = vec![("threshold", threshold(probability))];
        Ok(Self { source: BERNOULLI, parameters, lanes: 4, drawn_as: dtype, dtype })
    }

    fn uniform(low: f64, high: f64, dtype: DType) -> Result<Self, &'static str> {
        let (near_low, near_high) = (nearest(low, dtype), nearest(high, dtype));
        if !nearest(near_high - near_low, dtype.compute()).is_finite() {
            return Err("the bounds and their distance must be finite in that type");
        }
        if low >= high {
            return Err("the range is empty");
        }
        // A value lies inside the bounds both as given and as the type rounds them.
        let least = if near_low < low { -next_down(-near_low, dtype) } else { near_low };
        let greatest = next_down(near_high, dtype).max(least);
        // A range between two neighbouring values of the type gives whichever is nearer.
        let (least, greatest) =
            if least < high { (least, greatest) } else { (near_low, near_high) };
        let parameters =
            [("low", low), ("span", high - low), ("least", least), ("greatest", greatest)];
        Ok(Self::of_floats(UNIFORM, &parameters, dtype, dtype))
    }

    fn normal(mean: f64, deviation: f64, dtype: DType) -> Result<Self, &'static str> {
        let drawn_as = if dtype.is_float() { dtype } else { DType::F64 };
        if !(nearest(mean, drawn_as).is_finite() && nearest(deviation, drawn_as).is_finite()) {
            return Err("the mean and the deviation must be finite in that type");
        }
        Ok(Self::of_floats(NORMAL, &[("mean", mean), ("deviation", deviation)], drawn_as, dtype))
    }

    fn of_floats(
        source: Source,
        parameters: &[(&'static str, f64)],
        drawn_as: DType,
        dtype: DType,
    ) -> Self {
        let compute = drawn_as.compute();
        let parameters =
            parameters.iter().map(|&(name, value)| (name, Number::float(value, compute))).collect();
        Self { source, parameters, lanes: 16 / compute.size(), drawn_as, dtype }
    }

    fn bounded_integer(low: f64, high: f64, dtype: DType) -> Result<Self, &'static str> {
        let values = 2_f64.powi(8 * dtype.size() as i32);
        let lowest = if dtype.is_signed_int() { -values / 2.0 } else { 0.0 };
        if ![low, high].iter().all(|bound| (lowest..=lowest + values).contains(&bound.trunc())) {
            return Err("a bound lies outside that type");
        }
        Self::integer(low as i128, high as i128, dtype)
    }

    fn integer(low: i128, high: i128, dtype: DType) -> Result<Self, &'static str> {
        if low >= high {
            return Err("the range is empty in that type");
        }
        let word = |value| Number::integer(value, DType::U64);
        let parameters = vec![("low", word(low)), ("span", word(high - low))];
        Ok(Self { source: INTEGER, parameters, lanes: 1, drawn_as: dtype, dtype })
    }
}

/// A random word is below this with that probability.
pub(crate) fn threshold(probability: f64) -> Number {
    Number::float((probability * 2_f64.powi(32)).round(), DType::U64)
}

fn nearest(value: f64, dtype: DType) -> f64 {
    Number::float(value, dtype).as_float().expect("the type is a float")
}

/// The value of `dtype` just below `value`, which is one itself.
fn next_down(value: f64, dtype: DType) -> f64 {
    const SIGN: u16 = 1 << 15;
    let below = |bits: u16| if value > 0.0 { bits - 1 } else { (bits | SIGN) + 1 };
    match dtype {
        DType::F16 => f16::from_bits(below(f16::from_f64(value).to_bits())).into(),
        DType::BF16 => bf16::from_bits(below(bf16::from_f64(value).to_bits())).into(),
        DType::F32 => (value as f32).next_down().into(),
        _ => value.next_down(),
    }
}
