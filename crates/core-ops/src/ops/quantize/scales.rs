//! Rounding scales to what their storage format can hold.

use crate::codegen::{Source, source};
use crate::hal::Real;
use crate::runtime::Launch;
use crate::{Context, DType, Number, Result, Tensor};

const ROUND_SCALES: Source = source!("round_scales");

/// The positive values of a float format no wider than `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScaleFormat {
    /// The low bits of a normal `f32` that it lacks.
    pub spare_bits: u32,
    /// Below this, its values are evenly spaced.
    pub least_normal: Real,
    /// That spacing.
    pub subnormal_step: Real,
    /// What anything lower rounds to.
    pub least: Real,
    /// What anything greater rounds to.
    pub greatest: Real,
}

/// Packed `f32` scales, rounded up so that no value clips. One that is not positive becomes the
/// format's nearest to the least normal `f32`, and an infinite one NaN.
pub fn round_scales(
    cx: &mut Context,
    given: &Tensor,
    format: ScaleFormat,
    shape: &[usize],
) -> Result<Tensor> {
    let scales = cx.empty(shape, DType::F32)?;
    let mut launch = Launch::new(ROUND_SCALES);
    launch.walked_input("given", given).output("scales", &scales);
    launch.size("len", scales.len());
    for (name, value) in [
        ("least_normal", format.least_normal),
        ("subnormal_step", format.subnormal_step),
        ("least", format.least),
        ("greatest", format.greatest),
    ] {
        launch.number(name, Number::float(value.get(), DType::F32));
    }
    launch.number("spare_bits", Number::integer(format.spare_bits.into(), DType::U32));
    launch.run_each(cx, scales.len())?;
    Ok(scales)
}
