//! Reductions over any set of axes. The result of one is the same in every run.

use super::lines::{Lines, axis_order, operand};
use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, DType, Dims, Layout, Result, Tensor};

const REDUCE: Source = source!("reduce", "../lines/lines.hip", "fold.hip");
const LOCATE: Source = source!("locate", "../lines/lines.hip", "fold.hip");

/// What is made of the elements of a line. Integers wrap, and a NaN comes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their sum over their number. Integers are summed in 64 bits, and there must be one.
    Mean,
    /// Their product.
    Product,
    /// The largest.
    Max,
    /// The smallest.
    Min,
    /// The largest magnitude.
    MaxAbs,
    /// Whether one is not zero.
    Any,
    /// Whether none is zero.
    All,
}

impl Reduction {
    /// The type of the result, for elements of type `dtype`.
    pub fn dtype(self, dtype: DType) -> DType {
        if matches!(self, Self::Any | Self::All) { DType::Bool } else { dtype }
    }

    /// What picks it in `fold.hip`.
    pub(super) fn fold(self) -> &'static str {
        match self {
            Self::Sum | Self::Mean => "FOLD_SUM",
            Self::Product => "FOLD_PRODUCT",
            Self::Max => "FOLD_MAX",
            Self::Min => "FOLD_MIN",
            Self::MaxAbs => "FOLD_MAX_ABS",
            Self::Any => "FOLD_ANY",
            Self::All => "FOLD_ALL",
        }
    }
}

/// One end of the order of numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extreme {
    /// The largest.
    Max,
    /// The smallest.
    Min,
}

/// Reduces `axes`, and keeps each with an extent of 1.
pub fn reduce(
    cx: &mut Context,
    reduction: Reduction,
    x: &Tensor,
    axes: &[usize],
) -> Result<Tensor> {
    reduce_as(cx, reduction, x, axes, reduction.dtype(x.dtype()))
}

/// [`reduce`], for a sum that may be wider than its terms.
pub fn reduce_as(
    cx: &mut Context,
    reduction: Reduction,
    x: &Tensor,
    axes: &[usize],
    dtype: DType,
) -> Result<Tensor> {
    let y = cx.device.allocate(reduced_layout(cx, x, axes), dtype)?;
    if y.is_empty() {
        return Ok(y);
    }
    let divisor = if reduction == Reduction::Mean { x.len() / y.len() } else { 1 };
    let lines = Lines::new(cx, x, axes, &[]).packed(x).in_parts(cx);
    if lines.parts() == 1 {
        fold(cx, reduction, (x, &lines), &y, divisor)?;
    } else {
        let dtype = match y.dtype() {
            whole if reduction == Reduction::Mean && whole.is_signed_int() => DType::I64,
            whole if reduction == Reduction::Mean && !whole.is_float() => DType::U64,
            other => other.compute(),
        };
        let parts = cx.empty(&[lines.parts(), y.len()], dtype)?;
        fold(cx, reduction, (x, &lines), &parts, 1)?;
        let lines = Lines::new(cx, &parts, &[0], &[]).packed(&parts);
        fold(cx, reduction, (&parts, &lines), &y, divisor)?;
    }
    Ok(y)
}

/// Adds up the rows of a matrix into a packed tensor of any float type.
pub(super) fn sum_rows_into(cx: &mut Context, rows: &Tensor, sums: &Tensor) -> Result<()> {
    let lines = Lines::new(cx, rows, &[0], &[]).packed(rows);
    fold(cx, Reduction::Sum, (rows, &lines), sums, 1)
}

/// The extreme elements along an axis that is not empty, and their positions as `index_dtype`.
/// A NaN counts as extreme, and the first of equals wins.
pub fn locate(
    cx: &mut Context,
    extreme: Extreme,
    x: &Tensor,
    axis: usize,
    index_dtype: DType,
) -> Result<(Tensor, Tensor)> {
    let pair = |cx: &Context, layout: Layout| -> Result<_> {
        Ok((
            cx.device.allocate(layout.clone(), x.dtype())?,
            cx.device.allocate(layout, index_dtype)?,
        ))
    };
    let found = pair(cx, reduced_layout(cx, x, &[axis]))?;
    if found.0.is_empty() {
        return Ok(found);
    }
    let lines = Lines::new(cx, x, &[axis], &[]).in_parts(cx);
    if lines.parts() == 1 {
        search(cx, extreme, (x, &lines), None, &found)?;
    } else {
        let parts = pair(cx, Layout::contiguous(&[lines.parts(), found.0.len()]))?;
        search(cx, extreme, (x, &lines), None, &parts)?;
        let lines = Lines::new(cx, &parts.0, &[0], &[]);
        search(cx, extreme, (&parts.0, &lines), Some(&parts.1), &found)?;
    }
    Ok(found)
}

/// Holds one element per line, in the order in which [`Lines`] numbers them.
fn reduced_layout(cx: &Context, x: &Tensor, axes: &[usize]) -> Layout {
    let mut shape = Dims::from(x.shape());
    axes.iter().for_each(|&axis| shape[axis] = 1);
    Layout::ordered(&shape, &axis_order(cx, x))
}

/// Folds each part of each line into `y`, part after part, and divides sums by `divisor`.
pub(super) fn fold(
    cx: &mut Context,
    reduction: Reduction,
    (x, lines): (&Tensor, &Lines),
    y: &Tensor,
    divisor: usize,
) -> Result<()> {
    let mut launch = Launch::new(REDUCE);
    launch.define(reduction.fold(), "1").input("x", x).output("y", y);
    launch.size("results", y.len() / lines.parts()).size("divisor", divisor);
    lines.run(cx, &mut launch, &[operand!("x")])
}

fn search(
    cx: &mut Context,
    extreme: Extreme,
    (x, lines): (&Tensor, &Lines),
    earlier: Option<&Tensor>,
    (y, positions): &(Tensor, Tensor),
) -> Result<()> {
    let reduction = match extreme {
        Extreme::Max => Reduction::Max,
        Extreme::Min => Reduction::Min,
    };
    let mut launch = Launch::new(LOCATE);
    launch.define(reduction.fold(), "1").input("x", x).output("y", y);
    launch.output("positions", positions).size("results", y.len() / lines.parts());
    launch.input("earlier", earlier.unwrap_or(positions)).size("resumes", earlier.is_some().into());
    lines.run(cx, &mut launch, &[operand!("x")])
}
