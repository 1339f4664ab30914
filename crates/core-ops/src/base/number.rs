//! Scalars on their way into a kernel.

use std::num::NonZeroU32;

use half::{bf16, f16};

use crate::DType;

/// A scalar of one element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Number {
    dtype: DType,
    /// The value in `dtype`'s compute type, in the low bytes.
    bits: u64,
    /// Counted from one. See [`Self::as_parameter`].
    parameter: Option<NonZeroU32>,
}

impl Number {
    /// The value of `dtype` that is nearest to `value`.
    pub fn float(value: f64, dtype: DType) -> Self {
        let single = |value: f32| u64::from(value.to_bits());
        let bits = match dtype {
            DType::F64 => value.to_bits(),
            DType::F32 => single(value as f32),
            DType::F16 => single(f16::from_f64(value).to_f32()),
            DType::BF16 => single(bf16::from_f64(value).to_f32()),
            DType::Bool => u64::from(value != 0.0),
            _ => value as i128 as u64,
        };
        Self { dtype, bits, parameter: None }
    }

    /// An integer as `dtype`, wrapped if it is out of range.
    pub fn integer(value: i128, dtype: DType) -> Self {
        if dtype.is_float() || dtype == DType::Bool {
            Self::float(value as f64, dtype)
        } else {
            Self { dtype, bits: value as u64, parameter: None }
        }
    }

    /// The same, as the parameter that a template's replay takes from this position. Only a kernel
    /// may read such a number, since a choice that the host made by it would not be made again.
    #[must_use]
    pub fn as_parameter(self, position: u32) -> Self {
        Self { parameter: NonZeroU32::new(position + 1), ..self }
    }

    /// Its type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// Its value, if it is a float.
    pub fn as_float(self) -> Option<f64> {
        match self.dtype.compute() {
            DType::F64 => Some(f64::from_bits(self.bits())),
            DType::F32 => Some(f32::from_bits(self.bits() as u32).into()),
            _ => None,
        }
    }

    /// Whether it is zero, and not negative zero.
    pub fn is_zero(self) -> bool {
        self.bits() == 0
    }

    pub(crate) fn bits(self) -> u64 {
        assert!(self.parameter.is_none(), "the host reads a kernel's parameter");
        self.bits
    }

    /// Its bits for a kernel, and the parameter that it is.
    pub(crate) fn as_argument(self) -> (u64, Option<u32>) {
        (self.bits, self.parameter.map(|it| it.get() - 1))
    }
}
