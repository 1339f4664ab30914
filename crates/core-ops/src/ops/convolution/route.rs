//! Runs a convolution by the route that has been chosen for it.

use super::{allocate, depthwise, im2col, pack, pack_weight, repair, runs_in_pieces, splitting};
use crate::hal::{Convolution, Direction, Problem};
use crate::ops::copy;
use crate::runtime::plans::{Detour, Entry};
use crate::{Context, Device, Layout, Result, Tensor, Winner};

/// Whether our own depthwise kernels take the problem.
pub(crate) fn is_depthwise(problem: &Convolution) -> bool {
    depthwise::takes(problem)
}

/// Our depthwise kernels come first: by AMD's own timings, MIOpen mostly has only its naive solver
/// for such a layer, or one that loops over the samples. A user's engine comes before either.
pub(super) fn first_guess(device: &Device, problem: &Convolution) -> Winner {
    let settings = device.settings();
    let is_ours = is_depthwise(problem)
        && settings.engines.is_empty()
        && settings.default_winner != Some(Winner::Vendor);
    if is_ours { Winner::Kernel } else { Winner::Vendor }
}

/// [`super::convolve`], for tensors that have the problem's shapes and are not too large for one call. The
/// result goes to `target` if there is one.
pub(super) fn solve(
    cx: &mut Context,
    problem: &Convolution,
    direction: Direction,
    given: [&Tensor; 2],
    target: Option<Tensor>,
) -> Result<Tensor> {
    let key = Problem::Convolution(problem.clone(), direction);
    // An imported record may name any winner.
    let winner = cx.winner(&key)?.filter(|&it| it != Winner::Kernel || is_depthwise(problem));
    let is_engines = winner.is_some()
        && !cx.device.settings().engines.is_empty()
        && cx.is_left_to_engine(&key)?;
    let route = winner.filter(|_| !is_engines).unwrap_or_else(|| first_guess(cx.device, problem));
    let result = cx.metered(&key, |cx| match route {
        Winner::Vendor => on_vendor(cx, &key, given, target.as_ref()),
        _ => by_route(cx, problem, direction, given, route),
    })?;
    match target {
        Some(target) if !target.shares_memory_with(&result) => {
            copy::copy_into(cx, &result, &target).map(|()| target)
        }
        _ => Ok(result),
    }
}

/// As [`solve`], by this route.
pub(crate) fn by_route(
    cx: &mut Context,
    problem: &Convolution,
    direction: Direction,
    given: [&Tensor; 2],
    route: Winner,
) -> Result<Tensor> {
    match route {
        Winner::Vendor => {
            on_vendor(cx, &Problem::Convolution(problem.clone(), direction), given, None)
        }
        Winner::Kernel => depthwise::convolve(cx, problem, direction, given),
        Winner::Unfolded => im2col::convolve(cx, problem, direction, given),
    }
}

/// A plan writes straight to `target` if it can.
fn on_vendor(
    cx: &mut Context,
    key: &Problem,
    given @ [first, second]: [&Tensor; 2],
    target: Option<&Tensor>,
) -> Result<Tensor> {
    let &Problem::Convolution(ref problem, direction) = key else {
        unreachable!("{key} is another")
    };
    let plan = match cx.entry(key)? {
        Entry::Planned(plan) => plan,
        Entry::Detour(Detour::Split(split)) => {
            return splitting::convolve(cx, problem, direction, given, split);
        }
        Entry::Detour(Detour::OtherLayout) => {
            let other = Convolution { format: problem.format.other(), ..problem.clone() };
            let result = solve(cx, &other, direction, given, None)?;
            return copy::in_format(cx, &result, problem.format);
        }
        Entry::Refused => return im2col::convolve(cx, problem, direction, given),
    };
    let first = pack(cx, first, problem)?;
    let second = match direction {
        Direction::Forward => pack_weight(cx, second, problem)?,
        _ => pack(cx, second, problem)?,
    };
    if runs_in_pieces(&plan) {
        return splitting::long_half_sum(cx, problem, [&first, &second]);
    }
    let [(first_role, _), (second_role, _), (role, shape)] = problem.sides(direction);
    let result =
        match target.filter(|it| it.is_arranged_as(&Layout::in_format(shape, problem.format))) {
            Some(target) => target.clone(),
            None => allocate(cx.device, problem, shape)?,
        };
    plan.run(cx, &[(first_role, &first), (second_role, &second), (role, &result)])?;
    repair::repair(cx, (problem, direction), &plan.traits, [&first, &second, &result])?;
    Ok(result)
}
