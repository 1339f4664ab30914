//! Attention that the flash kernels do not take: two matrix products around one kernel that turns
//! scores into weights. Half types are widened first, since a score can overflow `f16`.

use super::Attention;
use crate::codegen::{Source, source};
use crate::hal::Real;
use crate::ops::copy::{cast, contiguous, copy_into, reshape};
use crate::ops::matmul::matmul;
use crate::runtime::Launch;
use crate::{Context, Number, Result, Tensor};

const WEIGHTS: Source = source!("attention_weights");

/// Queries go through in runs of about this many scores, so that memory grows with the length of
/// the sequences and not with its square. On `host` a run fits the cache.
const SCORES_PER_RUN: usize = 1 << 26;
const HOST_SCORES_PER_RUN: usize = 1 << 18;
/// With fewer queries a matrix product only waits for memory.
const FEWEST_QUERIES_PER_RUN: usize = 64;
const KEYS_PER_THREAD: usize = 8;

impl Attention<'_> {
    pub(super) fn by_products(&self, cx: &mut Context) -> Result<Tensor> {
        let [batch, heads, queries, depth] = [0, 1, 2, 3].map(|axis| self.query.shape()[axis]);
        let [key_heads, keys, width] = [1, 2, 3].map(|axis| self.value.shape()[axis]);
        let (shape, dtype) = ([batch, heads, queries, width], self.query.dtype());
        let query = cast(cx, self.query, dtype.compute())?;
        let key = cast(cx, self.key, dtype.compute())?.view(|layout| layout.swap(2, 3));
        let value = cast(cx, self.value, dtype.compute())?;
        let attend = |cx: &mut Context, first: usize, len: usize| {
            // The heads that share keys become rows of one matrix.
            let rows = query.view(|layout| layout.narrow(2, first, len));
            let rows = reshape(cx, &rows, &[batch, key_heads, heads / key_heads * len, depth])?;
            let scores = matmul(cx, &rows, &key)?;
            let scores = contiguous(cx, &scores)?;
            self.weigh(cx, &scores, first, len)?;
            let means = matmul(cx, &scores, &value)?;
            reshape(cx, &means, &[batch, heads, len, width])
        };

        let on_host = cx.device.capabilities().is_cpu();
        let scores = if on_host { HOST_SCORES_PER_RUN } else { SCORES_PER_RUN };
        let run = (scores / (batch * heads * keys)).max(FEWEST_QUERIES_PER_RUN);
        if run >= queries {
            let output = attend(cx, 0, queries)?;
            return cast(cx, &output, dtype);
        }
        let output = cx.empty(&shape, dtype)?;
        for first in (0..queries).step_by(run) {
            let len = run.min(queries - first);
            let part = attend(cx, first, len)?;
            copy_into(cx, &part, &output.view(|layout| layout.narrow(2, first, len)))?;
        }
        Ok(output)
    }

    /// Overwrites the packed scores of `len` queries with their weights.
    fn weigh(&self, cx: &mut Context, scores: &Tensor, first: usize, len: usize) -> Result<()> {
        let [batch, heads, queries] = [0, 1, 2].map(|axis| self.query.shape()[axis]);
        let (keys, rows) = (self.key.shape()[2], batch * heads * len);
        let threads = cx.threads_per_block();
        let team = keys.div_ceil(KEYS_PER_THREAD).next_power_of_two().min(threads);
        let mut launch = Launch::new(WEIGHTS);
        launch.output("scores", scores).size("rows", rows).size("keys", keys).size("team", team);
        launch.size("heads", heads).size("queries", len).size("first_query", first);
        let lead =
            if self.scoring.is_causal { keys as isize - queries as isize } else { keys as isize };
        launch
            .offset("lead", lead)
            .number("scale", Number::float(self.scoring.scale.get(), scores.dtype()));
        launch.number(
            "softcap",
            Number::float(self.scoring.softcap.map_or(0.0, Real::get), scores.dtype()),
        );
        for (name, flag, tensor) in
            [("mask", "MASKED", self.masks.first()), ("bias", "BIASED", self.bias)]
        {
            launch.constant(flag, tensor.is_some());
            if let Some(tensor) = tensor {
                let whole = tensor.view(|layout| layout.expand(&[batch, heads, queries, keys]));
                launch.strided_input(name, &whole);
            }
        }
        launch.run_blocks(cx, rows.div_ceil(threads / team))
    }
}
