//! Keeping what a mask selects. The size of the result depends on the data, so the caller reads the
//! last of the [`running_counts`] and passes it on as `count`.

use super::copy::reshape;
use super::scan::{Scan, scan};
use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, DType, Dims, Result, Tensor};

const MASK_SELECT: Source = source!("mask_select");
const ARGWHERE: Source = source!("argwhere");

/// How many elements of `mask` are set up to and with each, in row-major order along one axis.
pub fn running_counts(cx: &mut Context, mask: &Tensor, dtype: DType) -> Result<Tensor> {
    let flat = reshape(cx, mask, &[mask.len()])?;
    scan(cx, Scan::Sum, &flat, 0, dtype)
}

/// The `count` elements of `x` that a mask of its shape selects.
pub fn mask_select(cx: &mut Context, x: &Tensor, counts: &Tensor, count: usize) -> Result<Tensor> {
    let y = cx.empty(&[count], x.dtype())?;
    if !y.is_empty() {
        Launch::new(MASK_SELECT)
            .walked_input("x", &x.as_bits())
            .input("counts", counts)
            .output("y", &y.as_bits())
            .size("len", counts.len())
            .run_each(cx, counts.len())?;
    }
    Ok(y)
}

/// One row of coordinates for each of the `count` elements that are set in a mask of `shape`.
pub fn argwhere(
    cx: &mut Context,
    shape: &[usize],
    counts: &Tensor,
    count: usize,
    dtype: DType,
) -> Result<Tensor> {
    let y = cx.empty(&[count, shape.len()], dtype)?;
    if !y.is_empty() {
        // Ranks share a kernel in fours.
        let mut extent: Dims = shape.iter().rev().copied().collect();
        extent.resize(shape.len().next_multiple_of(4), 1);
        Launch::new(ARGWHERE)
            .constant("RANK", extent.len())
            .input("counts", counts)
            .output("y", &y.as_bits())
            .sizes("extent", &extent)
            .size("rank", shape.len())
            .size("len", counts.len())
            .run_each(cx, counts.len())?;
    }
    Ok(y)
}
