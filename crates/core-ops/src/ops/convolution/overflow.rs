//! Undoes a solver's clamping of a half-precision data gradient, so that an overflow shows.

use crate::codegen::{Source, source};
use crate::hal::Convolution;
use crate::runtime::Launch;
use crate::{Context, DType, Dims, Layout, Number, Result, Tensor};

const RESTORE: Source = source!("restore_overflow");

/// Follows a plan that [clamps](crate::hal::Traits::clamps_overflow), on the same tensors.
pub(super) fn restore(
    cx: &mut Context,
    problem: &Convolution,
    [weight, output]: [&Tensor; 2],
    result: &Tensor,
) -> Result<()> {
    let greatest = match problem.dtype {
        DType::F16 => half::f16::MAX.to_f64(),
        DType::BF16 => half::bf16::MAX.to_f64(),
        _ => return Ok(()),
    };
    // An image is a volume of depth 1.
    let deep = |sizes: &[usize], at: usize, depth: usize| {
        let mut sizes = Dims::from_slice(sizes);
        sizes.insert_many(at, (problem.stride.len() == 2).then_some(depth));
        sizes
    };
    let layout = |shape: &[usize]| Layout::in_format(&deep(shape, 2, 1), problem.format);
    let mut launch = Launch::new(RESTORE);
    launch.input("weight", weight).axes("weight", &layout(&problem.weight));
    launch.input("output", output).axes("output", &layout(&problem.output));
    launch.output("result", result).axes("result", &layout(&problem.input));
    launch.sizes("step", &deep(&problem.stride, 0, 1));
    launch.sizes("padding", &deep(&problem.padding, 0, 0));
    launch.sizes("dilation", &deep(&problem.dilation, 0, 1));
    launch.size("filters", problem.weight[0] / problem.groups);
    launch.number("greatest", Number::float(greatest, DType::F32));
    launch.size("count", result.len()).run_each(cx, result.len())
}
