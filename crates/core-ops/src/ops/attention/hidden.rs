//! The launch that follows the flash kernels, so that the tiles which they skip change no NaN.

use super::flash::steps_of;
use super::{Attention, extents};
use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, Result, Tensor};

const HIDDEN: Source = source!("attention_hidden", "lines.hip", "weights.hip");

/// The rows of a factor that one block looks at.
const RUN: usize = 128;

impl Attention<'_> {
    /// Follows the forward kernel.
    pub(super) fn spread_hidden(
        &self,
        cx: &mut Context,
        [output, statistics]: [&Tensor; 2],
    ) -> Result<()> {
        let [batch, heads, queries, _] = extents(self.query);
        if self.masks.is_empty() && !(self.scoring.is_causal && queries > 1) {
            return Ok(());
        }
        let (mut launch, items) = self.hidden_launch(1, self.key.shape()[2]);
        launch.operand("value", self.value).result("output", output);
        launch.output("statistics", statistics).constant("BIASED", self.bias.is_some());
        let Some(bias) = self.bias else { return launch.run_block_for_each(cx, items) };

        let (steps, scores) = (steps_of(bias), [batch, heads, queries, self.key.shape()[2]]);
        let extent: [_; 4] = std::array::from_fn(|it| if steps[it] == 0 { 1 } else { scores[it] });
        let biases: usize = extent.iter().product();
        launch.operand("bias", bias).sizes("bias_extent", &extent).size("biases", biases);
        launch.sizes("copies", &[0, 1, 2].map(|axis| scores[axis] / extent[axis]));
        launch.run_blocks(cx, items.max(biases.div_ceil(cx.threads_per_block())))
    }

    /// Follows the kernels of the gradients. They also leave it the lines whose weights are all NaN.
    pub(super) fn spread_hidden_in_gradients(
        &self,
        cx: &mut Context,
        [output_grad, statistics]: [&Tensor; 2],
        [query_grad, key_grad, value_grad]: &[Tensor; 3],
    ) -> Result<()> {
        let [_, lines, keys] = self.counts();
        let (mut launch, items) = self.hidden_launch(3, lines.max(keys));
        launch.operand("key", self.key).operand("output_grad", output_grad);
        launch.result("query_grad", query_grad).result("key_grad", key_grad);
        launch.result("value_grad", value_grad).input("statistics", statistics);
        launch.constant("BIASED", false).run_block_for_each(cx, items)
    }

    /// A launch for so many results, whose longest factor has `rows`, and its items.
    fn hidden_launch(&self, results: usize, rows: usize) -> (Launch, usize) {
        let (mut launch, runs) = (Launch::new(HIDDEN), rows.div_ceil(RUN));
        let items = self.counts()[0] * runs * results;
        self.bind_lines(&mut launch);
        self.bind_masks(&mut launch);
        self.bind_hiding(&mut launch);
        launch.operand("query", self.query).constant("RUN", RUN).constant("RESULTS", results);
        launch.size("runs", runs).size("items", items);
        (launch, items)
    }
}
