//! Reading at indices.

use super::{HOST_RUN, Indexing, Lookup, bind_runs};
use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, Result, Tensor};

const GATHER: Source = source!("gather", "lookup.hip", "runs.hip");

/// The elements of `source` that `indices` point at.
pub fn gather(
    cx: &mut Context,
    indexing: Indexing,
    source: &Tensor,
    indices: &Tensor,
) -> Result<Tensor> {
    let lookup = Lookup::new(indexing, source.layout(), indices);
    let shape = lookup.base.shape();
    let result = match indexing {
        Indexing::Tuples => cx.empty(shape, source.dtype())?,
        _ => cx.empty_like(source, shape, source.dtype())?,
    };
    if result.is_empty() {
        return Ok(result);
    }
    let lanes = match source.dtype().size() {
        _ if cx.threads_per_block() == 1 => HOST_RUN,
        ..=2 => 8,
        _ => 4,
    };
    let mut launch = Launch::new(GATHER);
    launch.input("source", &source.as_bits()).output("result", &result.as_bits());
    lookup.bind(&mut launch).constant("LANES", lanes);
    let layouts = [result.layout(), &lookup.base, &lookup.first_index];
    let runs = bind_runs(&mut launch, layouts, &result.layout().axis_order(), lanes);
    launch.run_each(cx, runs)?;
    Ok(result)
}
