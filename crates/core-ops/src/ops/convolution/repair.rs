//! Puts right a solver's non-finite values: an overflow that it clamped, or NaN that it spread.

use super::Terms;
use crate::codegen::{Source, source};
use crate::hal::{Convolution, Direction, Traits};
use crate::ops::elementwise::vector_lanes;
use crate::runtime::Launch;
use crate::{Context, DType, Number, Result, Tensor};

const REPAIR: Source = source!("convolution_repair", "terms.hip");

/// Follows a plan with these traits, on the same tensors.
pub(super) fn repair(
    cx: &mut Context,
    (problem, direction): (&Convolution, Direction),
    traits: &Traits,
    [first, second, result]: [&Tensor; 3],
) -> Result<()> {
    let greatest = match problem.dtype {
        DType::F16 if traits.clamps_overflow => Some(half::f16::MAX.to_f64()),
        DType::BF16 if traits.clamps_overflow => Some(half::bf16::MAX.to_f64()),
        _ => None,
    };
    if greatest.is_none() && !traits.spreads_non_finite {
        return Ok(());
    }
    let sides = match direction {
        Direction::Forward => [first, second, result],
        Direction::BackwardData => [result, first, second],
        Direction::BackwardWeight => [first, result, second],
    };
    let (mut launch, lanes) = (Launch::new(REPAIR), vector_lanes([result].into_iter()));
    Terms::of(problem, direction, sides).bind(&mut launch);
    launch.constant("SPREADS", traits.spreads_non_finite).constant("CLAMPS", greatest.is_some());
    launch.number("greatest", Number::float(greatest.unwrap_or_default(), DType::F32));
    launch.output("result", result).size("count", result.len()).constant("LANES", lanes);
    launch.run_each(cx, result.len().div_ceil(lanes))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::hal::{Format, Geometry};
    use crate::ops::convolution::{Reference, pack};
    use crate::ops::copy;
    use crate::{Device, Settings};

    /// Small multiples of 1/4, whose sums are exact, with one infinity if asked for.
    fn values(shape: &[usize], has_infinity: bool) -> Vec<f32> {
        let value = |at: usize| [0.25, -0.5, 1.0, 0.75, -1.25, 0.5, 2.0][at * at % 11 % 7];
        let mut values: Vec<_> = (0..shape.iter().product()).map(value).collect();
        values[16] = if has_infinity { f32::INFINITY } else { 1.0 };
        values
    }

    #[test]
    fn every_nan_that_a_solver_spread_is_summed_again_and_nothing_else() {
        use Direction::*;
        let device = Device::open(0, Settings::from_env().unwrap()).unwrap();
        let traits = Traits { spreads_non_finite: true, ..Traits::default() };
        let geometry = Geometry::new(&[2, 4, 5, 7], &[6, 2, 3, 2], [&[1, 2], &[1, 0], &[1, 2]]);
        for format in [Format::ChannelsFirst, Format::ChannelsLast] {
            for direction in [Forward, BackwardData, BackwardWeight] {
                let problem = geometry.clone().of(DType::F32, format);
                let shapes = problem.sides(direction).map(|it| it.1);
                let given =
                    [0, 1].map(|at| values(shapes[at], (at == 0) == (direction == Forward)));
                let sums = Reference::new(&geometry, direction, [&given[0], &given[1]]).values();
                assert!(sums.iter().any(|it| it.is_infinite()));
                let stays = |at: usize| at % 3 == 1;
                let spread = (0..sums.len()).map(|at| if stays(at) { 99.0 } else { f32::NAN });
                let spread: Vec<_> = spread.collect();

                let tensors = [0, 1, 2].map(|at| {
                    let bytes = bytemuck::cast_slice(given.get(at).unwrap_or(&spread));
                    let tensor = device.upload(bytes, shapes[at], DType::F32).unwrap();
                    pack(&mut device.context(Arc::default()), &tensor, &problem).unwrap()
                });
                let result = {
                    let cx = &mut device.context(Arc::default());
                    repair(cx, (&problem, direction), &traits, tensors.each_ref()).unwrap();
                    copy::contiguous(cx, &tensors[2]).unwrap()
                };
                let mut got = vec![0_f32; sums.len()];
                device.download(&result, bytemuck::cast_slice_mut(&mut got)).unwrap();
                for (at, (got, sum)) in got.into_iter().zip(sums).enumerate() {
                    let want = if stays(at) { 99.0 } else { sum };
                    assert_eq!(f64::from(got), want, "{format:?}, {direction:?}, at {at}");
                }
            }
        }
    }
}
