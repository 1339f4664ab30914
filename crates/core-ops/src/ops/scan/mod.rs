//! Running sums, products and extremes along an axis.
//!
//! Long lines are cut into parts: each part is reduced, those totals are scanned, and then each
//! part is scanned from the total before it.

use super::lines::{Lines, operand};
use super::reduce::{Reduction, fold};
use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, DType, Result, Tensor};

const SCAN: Source = source!("scan", "../lines/lines.hip", "../reduce/fold.hip");

/// What is made of the elements so far. Integers wrap, and a NaN stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scan {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The largest.
    Max,
    /// The smallest.
    Min,
}

/// The inclusive scan along `axis`, as `dtype`.
pub fn scan(cx: &mut Context, scan: Scan, x: &Tensor, axis: usize, dtype: DType) -> Result<Tensor> {
    let reduction = match scan {
        Scan::Sum => Reduction::Sum,
        Scan::Product => Reduction::Product,
        Scan::Max => Reduction::Max,
        Scan::Min => Reduction::Min,
    };
    let y = cx.empty_like(x, x.shape(), dtype)?;
    if y.is_empty() {
        return Ok(y);
    }
    let lines = Lines::new(cx, x, &[axis], &[y.layout()]).in_parts(cx);
    let totals = if lines.parts() == 1 {
        cx.empty(&[0, 0], dtype.compute())?
    } else {
        let totals = cx.empty(&[lines.parts(), x.len() / x.shape()[axis]], dtype.compute())?;
        fold(cx, reduction, (x, &lines), &totals, 1)?;
        // A thread reads its elements before it writes them, so this can be done in place.
        let lines = Lines::new(cx, &totals, &[0], &[totals.layout()]);
        run(cx, reduction, (&totals, &lines), &totals, &totals)?;
        totals
    };
    run(cx, reduction, (x, &lines), &totals, &y)?;
    Ok(y)
}

fn run(
    cx: &mut Context,
    reduction: Reduction,
    (x, lines): (&Tensor, &Lines),
    totals: &Tensor,
    y: &Tensor,
) -> Result<()> {
    let mut launch = Launch::new(SCAN);
    launch.define(reduction.fold(), "1").input("x", x).output("y", y);
    launch.input("totals", totals).size("results", totals.shape()[1]);
    lines.run(cx, &mut launch, &[operand!("x"), operand!("y")])
}
