//! Evenly spaced integers.

use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, DType, Number, Result, Tensor};

const ARANGE: Source = source!("arange");

/// `len` integers from `first` on, `step` apart, wrapped into `dtype`.
pub fn arange(cx: &mut Context, first: i64, step: u64, len: usize, dtype: DType) -> Result<Tensor> {
    let result = cx.empty(&[len], dtype)?;
    Launch::new(ARANGE)
        .output("result", &result.as_bits())
        .number("first", Number::integer(first.into(), DType::U64))
        .number("step", Number::integer(step.into(), DType::U64))
        .size("len", len)
        .run_each(cx, len)?;
    Ok(result)
}
