//! Our own kernels for a convolution in which each small filter reads one channel. It has so little
//! arithmetic that the bytes moved count most.

mod axis;
mod patch;
mod teams;
#[cfg(test)]
mod tests;

use axis::Axis;
use patch::Patch;
use teams::Teams;

use super::{allocate, pack};
use crate::codegen::{Source, source};
use crate::hal::{Convolution, Direction, Format};
use crate::ops::{copy, reduce};
use crate::runtime::Launch;
use crate::{Context, DType, Result, Tensor};

const DATA: Source =
    source!("depthwise", "direct.hip", "words.hip", "patch.hip", "strip.hip", "teams.hip");
const WEIGHT: Source =
    source!("depthwise_weight", "direct.hip", "words.hip", "patch.hip", "strip.hip", "teams.hip");
const DIRECT: Source = source!("depthwise_direct", "direct.hip");

/// A thread holds a filter in registers.
const MOST_TAPS: usize = 49;

pub(super) fn takes(problem: &Convolution) -> bool {
    matches!(*problem.weight, [_, 1, rows, columns] if rows * columns <= MOST_TAPS)
        && problem.groups > 1
        && matches!(problem.dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// As [`super::convolve`], for a problem that this [`takes`].
pub(super) fn convolve(
    cx: &mut Context,
    problem: &Convolution,
    direction: Direction,
    [first, second]: [&Tensor; 2],
) -> Result<Tensor> {
    let (source, weight, target) = match direction {
        Direction::Forward => (first, Some(second), allocate(cx.device, problem, &problem.output)?),
        Direction::BackwardData => {
            (second, Some(first), allocate(cx.device, problem, &problem.input)?)
        }
        Direction::BackwardWeight => (first, None, pack(cx, second, problem)?),
    };
    let source = pack(cx, source, problem)?;
    let axes = Axis::both(problem, direction);
    let has_patches = Patch::fits(problem, direction, axes);
    let mut launch = Launch::new(match direction {
        Direction::BackwardWeight => WEIGHT,
        _ if has_patches => DATA,
        _ => DIRECT,
    });
    bind(&mut launch, problem, direction, axes);
    launch.strided_input("source", &source);
    if let Some(weight) = weight {
        launch.input("weight", &copy::contiguous(cx, weight)?);
        launch.output("target", &target).axes("target", target.layout());
    }
    if !has_patches {
        return launch.size("elements", target.len()).run_each(cx, target.len()).map(|()| target);
    }

    let patches = Patch::choices(problem, direction, axes, launch.has_wide_indices(cx));
    let teams = Teams::best(cx, patches, target.shape());
    if teams.patch.marches() {
        // These come from the layer's weight, so a network compiles only a few.
        launch
            .constant("source_PITCH", source.shape()[1])
            .constant("target_PITCH", target.shape()[1]);
    }
    if weight.is_some() {
        return teams.run(cx, &mut launch).map(|()| target);
    }
    // A strip ends with the source, unless some windows lie wholly below that.
    let [Axis { taps, padding, source_len, .. }, _] = axes;
    launch.size(
        "source_end",
        source_len + if padding < taps as isize { 0 } else { padding as usize },
    );
    let result = cx.empty(&problem.weight, problem.dtype)?;
    launch.strided_input("target", &target).output("result", &result);
    let partials = cx.empty(&[teams.parts, result.len()], problem.dtype.compute())?;
    teams.run(cx, launch.output("partials", &partials))?;
    if teams.parts > 1 {
        reduce::sum_rows_into(cx, &partials, &result)?;
    }
    Ok(result)
}

/// Declares what `direct.hip` needs, but for the tensors.
fn bind(launch: &mut Launch, problem: &Convolution, direction: Direction, [y, x]: [Axis; 2]) {
    let multiplier = problem.weight[0] / problem.groups;
    let is_f16 = problem.dtype == DType::F16;
    launch.define("ENCODE_PAIR", if is_f16 { "encode_f16_pair" } else { "encode_bf16_pair" });
    launch.constant("DATA_GRADIENT", direction == Direction::BackwardData);
    launch.constant("WEIGHT_GRADIENT", direction == Direction::BackwardWeight);
    launch.constant("CHANNELS_LAST", problem.format == Format::ChannelsLast);
    launch.constant("MULTIPLIED", multiplier > 1).size("multiplier", multiplier);
    launch.constant("Y_TAPS", y.taps).constant("X_TAPS", x.taps);
    launch.constant("Y_STEP", y.step).constant("X_STEP", x.step);
    launch.constant("Y_SPREAD", y.spread).constant("X_SPREAD", x.spread);
    launch.constant("Y_DILATED", y.dilation > 1).constant("X_DILATED", x.dilation > 1);
    launch.sizes("dilation", &[y.dilation, x.dilation]);
    launch.indices("source", "_padding", [y.padding, x.padding].into_iter());
}
