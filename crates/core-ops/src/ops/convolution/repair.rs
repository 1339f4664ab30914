//! Puts right a solver's non-finite values: an overflow that it clamped or that only a partial sum
//! had, NaN that it spread, and its own way with padding.
//!
//! As on Flex, padding is zeros that are multiplied, so a non-finite weight or output gradient that
//! meets it gives NaN. The data gradient has a term only where a tap lands.

use super::Terms;
use crate::codegen::{Source, source};
use crate::hal::{Convolution, Direction, Geometry, Traits};
use crate::ops::elementwise::vector_lanes;
use crate::runtime::Launch;
use crate::{Context, DType, Number, Result, Tensor};

const REPAIR: Source = source!("convolution_repair", "terms.hip", "suspects.hip");
const PADDING_NAN: Source = source!("padding_nan", "terms.hip", "suspects.hip");
const GAP_REPAIR: Source = source!("gap_repair", "terms.hip");

/// So many read an element each in about the time of an empty launch.
const GAP_THREADS: usize = 1 << 15;

/// Follows a route that adds up partial sums which were rounded to `parts`. The result is packed.
pub(super) fn after_partial_sums(
    cx: &mut Context,
    task: (&Convolution, Direction),
    parts: DType,
    tensors: [&Tensor; 3],
) -> Result<()> {
    sum_again(cx, task, Suspects { overflows: parts == DType::F16, ..Suspects::default() }, tensors)
}

/// Follows a plan with these traits, on the same tensors.
pub(super) fn repair(
    cx: &mut Context,
    task @ (problem, direction): (&Convolution, Direction),
    traits: &Traits,
    tensors @ [_, second, result]: [&Tensor; 3],
) -> Result<()> {
    let is_data_gradient = direction == Direction::BackwardData;
    let may_fill_gaps = is_data_gradient && !traits.has_exact_edges && problem.has_gaps();
    let spreads = traits.spreads_non_finite
        || may_fill_gaps && (problem.has_uneven_phases() || !problem.lands_every_tap());
    let greatest = match problem.dtype {
        DType::F16 if traits.clamps_overflow => Some(half::f16::MAX.to_f64()),
        DType::BF16 if traits.clamps_overflow => Some(half::bf16::MAX.to_f64()),
        _ => None,
    };
    // The solver that clamps a data gradient adds up columns of the result's type.
    let has_parts = traits.rounds_after_each_sample && problem.input[0] > 1
        || traits.clamps_overflow && is_data_gradient;
    let overflows = has_parts && problem.dtype == DType::F16;
    sum_again(cx, task, Suspects { spreads, greatest, overflows }, tensors)?;
    if may_fill_gaps && !spreads {
        let (channels, taps) = (problem.input[1], problem.weight[2..].iter().product::<usize>());
        let channel_len = result.len() / channels;
        let sharers = (GAP_THREADS / (channels * taps)).clamp(1, channel_len);
        let (mut launch, threads) = (launch(GAP_REPAIR, task, tensors), channels * taps * sharers);
        launch.size("channel_len", channel_len).size("sharers", sharers);
        launch.size("threads", threads).run_each(cx, threads)?;
    }
    if !is_data_gradient && !traits.has_exact_edges && problem.is_padded() {
        let (mut launch, terms) = (launch(PADDING_NAN, task, tensors), terms(task, tensors));
        terms.sides[if direction == Direction::Forward { 1 } else { 2 }]
            .bind(&mut launch, "factor");
        launch.input("factor", second);
        read_whole(cx, launch, second)?;
    }
    Ok(())
}

/// See `convolution_repair.hip`.
#[derive(Default)]
struct Suspects {
    spreads: bool,
    greatest: Option<f64>,
    overflows: bool,
}

fn sum_again(
    cx: &mut Context,
    task: (&Convolution, Direction),
    Suspects { spreads, greatest, overflows }: Suspects,
    tensors: [&Tensor; 3],
) -> Result<()> {
    if !(spreads || greatest.is_some() || overflows) {
        return Ok(());
    }
    let mut launch = launch(REPAIR, task, tensors);
    launch.constant("SPREADS", spreads).constant("CLAMPS", greatest.is_some());
    launch.constant("OVERFLOWS", overflows);
    launch.number("greatest", Number::float(greatest.unwrap_or_default(), DType::F32));
    read_whole(cx, launch, tensors[2])
}

fn terms<'t>(
    (problem, direction): (&Convolution, Direction),
    [first, second, result]: [&'t Tensor; 3],
) -> Terms<'t> {
    let sides = match direction {
        Direction::Forward => [first, second, result],
        Direction::BackwardData => [result, first, second],
        Direction::BackwardWeight => [first, result, second],
    };
    Terms::of(problem, direction, sides)
}

fn launch(source: Source, task: (&Convolution, Direction), tensors: [&Tensor; 3]) -> Launch {
    let mut launch = Launch::new(source);
    terms(task, tensors).bind(&mut launch);
    launch.output("result", tensors[2]);
    launch
}

/// Runs a kernel of `suspects.hip`.
fn read_whole(cx: &mut Context, mut launch: Launch, tensor: &Tensor) -> Result<()> {
    let lanes = vector_lanes([tensor].into_iter());
    launch.size("count", tensor.len()).constant("LANES", lanes);
    launch.run_each(cx, tensor.len().div_ceil(lanes))
}

impl Geometry {
    /// Whether some tap misses some element of the input.
    fn has_gaps(&self) -> bool {
        self.weight[2..].iter().chain(&self.stride).any(|&it| it > 1)
    }

    /// Whether a stride gives some elements of the input fewer taps than their neighbours. A solver may
    /// make up for those with zero weights, which turn a non-finite gradient into NaN.
    fn has_uneven_phases(&self) -> bool {
        let mut axes = self.stride.iter().zip(&self.dilation).zip(&self.weight[2..]);
        axes.any(|((&stride, &dilation), taps)| {
            stride > 1 && (dilation > 1 || !taps.is_multiple_of(stride))
        })
    }

    /// Whether no tap meets only padding.
    fn lands_every_tap(&self) -> bool {
        (0..self.stride.len()).all(|axis| {
            let (stride, padding) = (self.stride[axis], self.padding[axis]);
            (0..self.weight[axis + 2]).map(|tap| tap * self.dilation[axis]).all(|reach| {
                let position = padding.saturating_sub(reach).div_ceil(stride);
                position < self.output[axis + 2]
                    && position * stride + reach < padding + self.input[axis + 2]
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::hal::Direction::*;
    use crate::hal::Format;
    use crate::ops::convolution::{Reference, pack};
    use crate::ops::copy;
    use crate::{Device, Settings};

    const FORMATS: [Format; 2] = [Format::ChannelsFirst, Format::ChannelsLast];

    fn geometry(input: &[usize]) -> Geometry {
        Geometry::new(input, &[6, 2, 3, 2], [&[1, 2], &[1, 1], &[1, 2]])
    }

    /// Two operands of small multiples of 1/4, whose sums are exact. One has `odd` among them.
    fn operands(
        problem: &Convolution,
        direction: Direction,
        (side, odd): (usize, f32),
    ) -> [Vec<f32>; 2] {
        let value = |at: usize| [0.25, -0.5, 1.0, 0.75, -1.25, 0.5, 2.0][at * at % 11 % 7];
        let mut given = [0, 1].map(|at| -> Vec<_> {
            (0..problem.sides(direction)[at].1.iter().product()).map(value).collect()
        });
        given[side][16] = odd;
        given
    }

    fn sums(problem: &Convolution, direction: Direction, given: &[Vec<f32>; 2]) -> Vec<f32> {
        let sums = Reference::new(problem, direction, [&given[0], &given[1]]).values();
        sums.into_iter().map(|it| it as f32).collect()
    }

    #[track_caller]
    fn assert_repairs(
        (problem, direction): (&Convolution, Direction),
        traits: Traits,
        [first, second, solved, wanted]: [&[f32]; 4],
    ) {
        assert_ne!(format!("{solved:?}"), format!("{wanted:?}"), "there is nothing to repair");
        let device = Device::open(0, Settings::from_env().unwrap()).unwrap();
        let cx = &mut device.context(Arc::default());
        let tensors = [0, 1, 2].map(|at| {
            let bytes = bytemuck::cast_slice([first, second, solved][at]);
            let tensor = device.upload(bytes, problem.sides(direction)[at].1, DType::F32).unwrap();
            pack(cx, &tensor, problem).unwrap()
        });
        repair(cx, (problem, direction), &traits, tensors.each_ref()).unwrap();
        let (result, mut got) = (copy::contiguous(cx, &tensors[2]).unwrap(), solved.to_vec());
        device.download(&result, bytemuck::cast_slice_mut(&mut got)).unwrap();
        for (at, (got, &want)) in got.into_iter().zip(wanted).enumerate() {
            let is_same = got == want || (got.is_nan() && want.is_nan());
            assert!(is_same, "{got} and not {want} at {at} in {direction:?} of {problem:?}");
        }
    }

    #[test]
    fn every_nan_that_a_solver_spread_is_summed_again_and_nothing_else() {
        let traits =
            Traits { spreads_non_finite: true, has_exact_edges: true, ..Traits::default() };
        for problem in FORMATS.map(|it| geometry(&[2, 4, 5, 7]).of(DType::F32, it)) {
            for direction in [Forward, BackwardData, BackwardWeight] {
                for side in 0..2 {
                    let given = operands(&problem, direction, (side, f32::INFINITY));
                    let mut wanted = sums(&problem, direction, &given);
                    let mut spread = vec![f32::NAN; wanted.len()];
                    for at in (1..wanted.len()).step_by(3) {
                        (wanted[at], spread[at]) = (99.0, 99.0);
                    }
                    let values = [&given[0][..], &given[1], &spread, &wanted];
                    assert_repairs((&problem, direction), traits, values);
                }
            }
        }
    }

    #[test]
    fn a_solver_that_skips_padding_gets_its_nan() {
        for problem in FORMATS.map(|it| geometry(&[2, 4, 5, 7]).of(DType::F32, it)) {
            for direction in [Forward, BackwardWeight] {
                let given = operands(&problem, direction, (1, f32::INFINITY));
                let wanted = sums(&problem, direction, &given);
                let skipped: Vec<_> =
                    wanted.iter().map(|&it| if it.is_nan() { 1.0 } else { it }).collect();
                let values = [&given[0][..], &given[1], &skipped, &wanted];
                assert_repairs((&problem, direction), Traits::default(), values);
            }
        }
    }

    /// In the flat input, the weight's tap meets only padding.
    #[test]
    fn a_data_gradient_loses_the_nan_of_taps_that_land_nowhere() {
        for input in [[2, 4, 5, 7], [2, 4, 1, 7]] {
            let even = Geometry::new(&input, &[6, 2, 3, 2], [&[1, 2], &[1, 1], &[1, 1]]);
            for problem in FORMATS.map(|it| even.clone().of(DType::F32, it)) {
                let given = operands(&problem, BackwardData, (0, f32::INFINITY));
                let (wanted, plane) = (sums(&problem, BackwardData, &given), input[2] * input[3]);
                let is_filled =
                    |at: usize| (at / plane).is_multiple_of(4) && wanted[at].is_finite();
                let filled: Vec<_> = (0..wanted.len())
                    .map(|at| if is_filled(at) { f32::NAN } else { wanted[at] })
                    .collect();
                let values = [&given[0][..], &given[1], &filled, &wanted];
                assert_repairs((&problem, BackwardData), Traits::default(), values);
            }
        }
    }

    #[test]
    fn a_strided_data_gradient_loses_the_nan_beside_a_non_finite_gradient() {
        let strided = Geometry::new(&[2, 4, 6, 6], &[6, 4, 1, 1], [&[2, 2], &[0, 0], &[1, 1]]);
        for problem in FORMATS.map(|it| strided.clone().of(DType::F32, it)) {
            let given = operands(&problem, BackwardData, (1, f32::INFINITY));
            let wanted = sums(&problem, BackwardData, &given);
            let follows_one = |at: usize| at > 0 && wanted[at - 1].is_infinite();
            let filled: Vec<_> = (0..wanted.len())
                .map(|at| if follows_one(at) { f32::NAN } else { wanted[at] })
                .collect();
            let values = [&given[0][..], &given[1], &filled, &wanted];
            assert_repairs((&problem, BackwardData), Traits::default(), values);
        }
    }
}
