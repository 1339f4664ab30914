//! Batched matrix products: the vendor's GEMM for most of those of floats, kernels for the rest.

mod fused;
mod own;
mod row;
mod tiles;

pub(crate) use fused::step_by_step;
pub use fused::{Finish, with_column_sums, with_finish, with_sequel};
pub(crate) use own::OwnKernel;
pub use row::Sequel;

use super::copy;
use crate::base::layout::coalesce;
use crate::codegen::{Source, source};
use crate::hal::{Matmul, MatrixLayout, Problem, Role};
use crate::runtime::Launch;
use crate::runtime::prepacked::Recipe;
use crate::{Context, Dims, Layout, Result, Tensor, broadcast};

const MATMUL: Source = source!("matmul");

/// A GEMM takes one batch axis. Up to this many calls are cheaper than regrouping the others.
const MOST_CALLS: usize = 16;
/// The aligned copy of a larger operand is not kept, since it would live as long as its tensor.
const MOST_KEPT_ELEMENTS: usize = 1 << 16;

/// The shape of `lhs × rhs`, if they fit each other. Axes before the last two broadcast.
pub fn output_shape(lhs: &[usize], rhs: &[usize]) -> Option<Dims> {
    let (left_batch, &[m, k]) = lhs.split_last_chunk()?;
    let (right_batch, &[other_k, n]) = rhs.split_last_chunk()?;
    let mut shape = broadcast(left_batch, right_batch).filter(|_| k == other_k)?;
    shape.extend([m, n]);
    Some(shape)
}

/// `lhs × rhs`, in the type of `lhs`.
pub fn matmul(cx: &mut Context, lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
    let shape = output_shape(lhs.shape(), rhs.shape()).expect("the caller checked the shapes");
    if lhs.is_empty() || rhs.is_empty() {
        return copy::zeros(cx, &shape, lhs.dtype());
    }
    let rhs = copy::cast(cx, rhs, lhs.dtype())?;
    let output = cx.empty(&shape, lhs.dtype())?;
    if !lhs.dtype().is_float() {
        return in_a_kernel(cx, [lhs, &rhs], output);
    }
    let [lhs, rhs] = [as_matrices(cx, lhs, &shape)?, as_matrices(cx, &rhs, &shape)?];
    let Some(calls) = calls([&lhs, &rhs, &output]) else {
        drop(output);
        return regrouped(cx, [&lhs, &rhs], &shape);
    };
    let product = problem(&calls[0]);
    let problem = Problem::Matmul(product.clone());
    let ours = OwnKernel::in_use(cx, &product)?;
    if let Some(kernel) = ours {
        cx.trace_reason(|| kernel.reason());
    } else if cx.device.capabilities().has_product_epilogues {
        cx.winner(&problem)?;
    }
    let plan = if ours.is_some() { None } else { cx.plan(&problem)? };
    if plan.is_none() && ours.is_none() && !tiles::gains(&product) {
        return in_a_kernel(cx, [&lhs, &rhs], output);
    }
    for [lhs, rhs, output] in &calls {
        cx.metered(&problem, |cx| match &plan {
            Some(plan) => {
                plan.run(cx, &[(Role::Input, lhs), (Role::Weight, rhs), (Role::Output, output)])
            }
            None => ours.unwrap_or(OwnKernel::Tiles).run(cx, &product, [lhs, rhs, output]),
        })?;
    }
    Ok(output)
}

fn in_a_kernel(cx: &mut Context, operands: [&Tensor; 2], output: Tensor) -> Result<Tensor> {
    let mut launch = Launch::new(MATMUL);
    for (name, operand) in ["lhs", "rhs"].into_iter().zip(operands) {
        let operand = over_batch(operand, output.shape());
        let (batch, matrix) = split_batch(operand.layout());
        launch.input(name, &operand).walk(name, &batch).axes(name, &matrix);
    }
    launch.output("out", &output).size("count", output.len()).run_each(cx, output.len())?;
    Ok(output)
}

/// An operand whose matrices a GEMM can read, with the batch axes of the output.
fn as_matrices(cx: &mut Context, operand: &Tensor, output: &[usize]) -> Result<Tensor> {
    let fits = operand.is_aligned()
        && matrix_layout(operand.layout()).is_some()
        && operand.layout().strides().iter().all(|&stride| stride >= 0);
    if fits {
        return Ok(over_batch(operand, output));
    }
    let repeats = |axis: &usize| operand.layout().strides()[*axis] == 0;
    let distinct = operand.view(|it| {
        (0..operand.rank() - 2).filter(repeats).fold(it.clone(), |it, axis| it.narrow(axis, 0, 1))
    });
    if distinct.is_aligned() || distinct.len() > MOST_KEPT_ELEMENTS {
        return Ok(over_batch(&copy::contiguous(cx, &distinct)?, output));
    }
    // A slice such as a time step, which the products of several gates may read.
    let make =
        |cx: &mut Context, _, from: &[Tensor], to: &[Tensor]| copy::copy_into(cx, &from[0], &to[0]);
    let target = [(Layout::contiguous(distinct.shape()), distinct.dtype())];
    let aligned = cx.prepacked(Recipe::new("aligning", 0.0, make), &[&distinct], &target)?;
    Ok(over_batch(&aligned[0], output))
}

/// As one call. A batch axis along which one operand repeats joins the other's rows or columns, so
/// that no repeat is ever copied.
fn regrouped(cx: &mut Context, [lhs, rhs]: [&Tensor; 2], shape: &[usize]) -> Result<Tensor> {
    let [rows, columns] = [shape.len() - 2, shape.len() - 1];
    let moving = |wanted: [bool; 2]| -> Dims {
        (0..rows)
            .filter(|&axis| [lhs, rhs].map(|it| it.layout().strides()[axis] != 0) == wanted)
            .collect()
    };
    let [both, left, right, neither] =
        [[true, true], [true, false], [false, true], [false, false]].map(moving);
    let mut stack = |operand: &Tensor, lines: &[usize], across: &[usize]| {
        let len = |axes: &[usize]| axes.iter().map(|&axis| operand.shape()[axis]).product();
        let ordered = operand.view(|it| it.permute(&[&both, lines, across].concat()));
        let stack = copy::reshape(cx, &ordered, &[len(&both), len(lines), len(across)])?;
        as_matrices(cx, &stack, stack.shape())
    };
    let (tall, wide) = ([&left[..], &[rows]].concat(), [&right[..], &[columns]].concat());
    let [lhs, rhs] = [stack(lhs, &tall, &[columns])?, stack(rhs, &[rows], &wide)?];
    let mut distinct = Dims::from(shape);
    neither.iter().for_each(|&axis| distinct[axis] = 1);
    let order = [&neither[..], &both, &tall, &wide].concat();
    Ok(matmul(cx, &lhs, &rhs)?.view(|_| Layout::ordered(&distinct, &order).expand(shape)))
}

/// The operands as few aligned sets of `[batch, rows, columns]` views, if that takes no copy.
fn calls(operands: [&Tensor; 3]) -> Option<Vec<[Tensor; 3]>> {
    let batch = coalesce(operands.map(|operand| split_batch(operand.layout()).0).each_ref());
    let &[ref outer @ .., inner] = batch[0].shape() else { return None };
    let count = match outer {
        [] => 1,
        &[count] if count <= MOST_CALLS => count,
        _ => return None,
    };
    let stacks = operands.map(|operand| {
        let matrix = &operand.shape()[operand.rank() - 2..];
        operand.reshaped(&[count, inner, matrix[0], matrix[1]]).expect("these axes merge")
    });
    let call = |index| {
        stacks.each_ref().map(|it| it.view(|it| it.narrow(0, index, 1).permute(&[1, 2, 3])))
    };
    let calls: Vec<_> = (0..count).map(call).collect();
    calls.iter().flatten().all(Tensor::is_aligned).then_some(calls)
}

fn problem([lhs, rhs, _]: &[Tensor; 3]) -> Matmul {
    let (batch, m, k, n) = (lhs.shape()[0], lhs.shape()[1], lhs.shape()[2], rhs.shape()[2]);
    let [left, right] = [lhs, rhs].map(|operand| MatrixLayout {
        batch_stride: if batch == 1 { 0 } else { operand.layout().strides()[0] as usize },
        ..matrix_layout(operand.layout()).expect("the operand is made of matrices")
    });
    let mut problem = Matmul { dtype: lhs.dtype(), batch, m, n, k, lhs: left, rhs: right };
    // Stacked rows against one shared matrix are one tall product.
    if right.batch_stride == 0 && !left.column_major && left.batch_stride == m * left.leading {
        (problem.batch, problem.m, problem.lhs.batch_stride) = (1, batch * m, 0);
    }
    problem
}

/// How a GEMM can read the last two axes, if it can.
fn matrix_layout(layout: &Layout) -> Option<MatrixLayout> {
    let (&[rows, columns], &[row_step, column_step]) =
        (layout.shape().last_chunk()?, layout.strides().last_chunk()?);
    let lines = |column_major, (count, step): (usize, isize), (len, inner_step): (usize, isize)| {
        let leading = if count == 1 { len } else { usize::try_from(step).ok()? };
        let fits = (len == 1 || inner_step == 1) && leading >= len;
        fits.then_some(MatrixLayout { column_major, leading, batch_stride: 0 })
    };
    lines(false, (rows, row_step), (columns, column_step))
        .or_else(|| lines(true, (columns, column_step), (rows, row_step)))
}

/// An operand with the batch axes of the output.
fn over_batch(operand: &Tensor, output: &[usize]) -> Tensor {
    let mut shape = Dims::from(&output[..output.len() - 2]);
    shape.extend_from_slice(&operand.shape()[operand.rank() - 2..]);
    operand.view(|layout| layout.expand(&shape))
}

/// The batch axes, and the last two.
fn split_batch(layout: &Layout) -> (Layout, Layout) {
    let axes: Dims = (0..layout.shape().len()).collect();
    let (batch, matrix) = axes.split_at(axes.len() - 2);
    (layout.permute(batch), layout.permute(matrix))
}
