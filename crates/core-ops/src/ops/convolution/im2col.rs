//! A convolution as one batched matrix product over unfolded windows.
//!
//! The columns of as many samples as fit form a `[groups, channels per group × taps, samples ×
//! positions]` matrix. A half type is widened first, unless matrix cores multiply it.

use super::repair::after_partial_sums;
use crate::codegen::{Source, source};
use crate::hal::{Convolution, Direction, Geometry};
use crate::ops::{copy, elementwise, matmul::matmul};
use crate::runtime::Launch;
use crate::{Context, DType, Device, Dims, Function, Layout, Result, Tensor};

const UNFOLD: Source = source!("unfold_columns");
const FOLD: Source = source!("fold_columns");

/// On a CPU the columns should stay in its cache.
const CPU_COLUMN_BYTES: usize = 4 << 20;
/// On a GPU they should fill the machine.
const GPU_COLUMN_BYTES: usize = 256 << 20;

/// Whether the columns of one sample are within the workspace limit.
pub(crate) fn unfolds_within_limit(device: &Device, problem: &Convolution) -> bool {
    sample_bytes(device, problem) <= device.options.workspace_limit
}

fn sample_bytes(device: &Device, problem: &Convolution) -> usize {
    matrix_shape(problem, 1)
        .into_iter()
        .fold(factor_type(device, problem).size(), usize::saturating_mul)
}

fn factor_type(device: &Device, problem: &Convolution) -> DType {
    if device.uses_matrix_cores(problem.dtype) { problem.dtype } else { problem.dtype.compute() }
}

/// As [`super::convolve`], for tensors that have the problem's shapes.
pub(super) fn convolve(
    cx: &mut Context,
    problem: &Convolution,
    direction: Direction,
    [first, second]: [&Tensor; 2],
) -> Result<Tensor> {
    let (batch, compute) = (problem.input[0], problem.dtype.compute());
    let budget =
        if cx.device.capabilities().is_cpu() { CPU_COLUMN_BYTES } else { GPU_COLUMN_BYTES };
    let samples =
        (budget.min(cx.device.options.workspace_limit) / sample_bytes(cx.device, problem)).max(1);
    let pieces = (0..batch).step_by(samples).map(|start| {
        move |tensor: &Tensor| tensor.view(|it| it.narrow(0, start, samples.min(batch - start)))
    });
    let result = match direction {
        Direction::Forward => {
            let weight = weight_matrix(cx, problem, second)?;
            let output = cx
                .device
                .allocate(Layout::in_format(&problem.output, problem.format), problem.dtype)?;
            for piece in pieces {
                let columns = unfold(cx, problem, &piece(first))?;
                let target = piece(&output).view(|it| it.swap(0, 1));
                let product = matmul(cx, &weight, &columns)?;
                copy::copy_into(
                    cx,
                    &product.view(|_| Layout::contiguous(target.shape())),
                    &target,
                )?;
            }
            output
        }
        Direction::BackwardData => {
            let weight = weight_matrix(cx, problem, first)?.view(|it| it.swap(1, 2));
            let input_grad = cx.empty(&problem.input, compute)?;
            for piece in pieces {
                let output_grad = output_matrix(cx, problem, &piece(second))?;
                let (columns, target) = (matmul(cx, &weight, &output_grad)?, piece(&input_grad));
                fold_into(cx, problem, &columns, &target)?;
            }
            input_grad
        }
        Direction::BackwardWeight => {
            let mut sum: Option<Tensor> = None;
            for piece in pieces {
                let columns = unfold(cx, problem, &piece(first))?.view(|it| it.swap(1, 2));
                let output_grad = output_matrix(cx, problem, &piece(second))?;
                let part = matmul(cx, &output_grad, &columns)?;
                match &sum {
                    Some(sum) => {
                        elementwise::apply_into(cx, Function::Add, &[sum.clone(), part], &[], sum)?
                    }
                    None if samples >= batch => sum = Some(part),
                    None => sum = Some(copy::cast(cx, &part, compute)?),
                }
            }
            sum.expect("the batch is not empty").view(|_| Layout::contiguous(&problem.weight))
        }
    };
    let result = copy::cast(cx, &result, problem.dtype)?;
    if direction == Direction::BackwardData
        || direction == Direction::BackwardWeight && samples < batch
    {
        let parts = factor_type(cx.device, problem);
        after_partial_sums(cx, (problem, direction), parts, [first, second, &result])?;
    }
    Ok(result)
}

/// Adds up `[batch, channels × taps, positions..]` into the geometry's input.
pub fn fold(cx: &mut Context, geometry: &Geometry, columns: &Tensor) -> Result<Tensor> {
    let image = cx.empty(&geometry.input, columns.dtype().compute())?;
    let columns = copy::contiguous(cx, &columns.view(|it| it.swap(0, 1)))?;
    fold_into(cx, geometry, &columns, &image)?;
    copy::cast(cx, &image, columns.dtype())
}

fn fold_into(
    cx: &mut Context,
    geometry: &Geometry,
    columns: &Tensor,
    image: &Tensor,
) -> Result<()> {
    let mut launch = windows(FOLD, geometry, image);
    launch.input("columns", columns).output("image", image);
    run_along_rows(cx, &mut launch, image.len(), image.shape()[image.rank() - 1])
}

fn matrix_shape(problem: &Convolution, samples: usize) -> [usize; 3] {
    let positions: usize = problem.output[2..].iter().product();
    [problem.groups, problem.weight[1..].iter().product(), samples * positions]
}

/// `[groups, output channels per group, channels per group × taps]`.
fn weight_matrix(cx: &mut Context, problem: &Convolution, weight: &Tensor) -> Result<Tensor> {
    by_group(cx, problem, weight)
}

/// `[groups, output channels per group, samples × positions]`.
fn output_matrix(cx: &mut Context, problem: &Convolution, output: &Tensor) -> Result<Tensor> {
    by_group(cx, problem, &output.view(|it| it.swap(0, 1)))
}

fn by_group(cx: &mut Context, problem: &Convolution, tensor: &Tensor) -> Result<Tensor> {
    let channels = tensor.shape()[0];
    let packed = copy::packed_as(cx, tensor, factor_type(cx.device, problem))?;
    copy::reshape(
        cx,
        &packed,
        &[problem.groups, channels / problem.groups, tensor.len() / channels],
    )
}

fn unfold(cx: &mut Context, problem: &Convolution, image: &Tensor) -> Result<Tensor> {
    let columns =
        cx.empty(&matrix_shape(problem, image.shape()[0]), factor_type(cx.device, problem))?;
    let mut launch = windows(UNFOLD, problem, image);
    launch.input("image", image).output("columns", &columns);
    run_along_rows(cx, &mut launch, columns.len(), problem.output[problem.output.len() - 1])?;
    Ok(columns)
}

/// Has `sharers` threads write each row: one on a CPU, and on a GPU enough for wide accesses.
fn run_along_rows(
    cx: &mut Context,
    launch: &mut Launch,
    elements: usize,
    width: usize,
) -> Result<()> {
    let sharers = if cx.device.capabilities().is_cpu() { 1 } else { width.div_ceil(4) };
    let threads = elements / width * sharers;
    launch.size("sharers", sharers).size("threads", threads).run_each(cx, threads)
}

/// A launch that knows the windows over `image`, always as three spatial axes.
fn windows(source: Source, problem: &Geometry, image: &Tensor) -> Launch {
    let three = |sizes: &[usize], filler: usize| -> Dims {
        std::iter::repeat_n(filler, 3 - sizes.len()).chain(sizes.iter().copied()).collect()
    };
    let shape = [&image.shape()[..2], &three(&image.shape()[2..], 1)].concat();
    let mut launch = Launch::new(source);
    launch
        .axes("image", &image.layout().reshape(&shape).expect("a unit axis needs no copy"))
        .sizes("taps", &three(&problem.weight[2..], 1))
        .sizes("positions", &three(&problem.output[2..], 1))
        .sizes("step", &three(&problem.stride, 1))
        .sizes("padding", &three(&problem.padding, 0))
        .sizes("dilation", &three(&problem.dilation, 1));
    launch
}
