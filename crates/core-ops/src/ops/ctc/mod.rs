//! The connectionist temporal classification loss, and its gradient.
//!
//! A sample's states are its labels with a blank before, between and after them. One block sweeps
//! a sample's frames. Log-probabilities are added up in `f64`: in `f32` a loss of 1,000 would leave
//! the gradient four digits.

use crate::codegen::{Source, source};
use crate::ops::copy::fill;
use crate::runtime::Launch;
use crate::{Context, DType, Number, Result, Tensor};

const SWEEP: Source = source!("ctc_sweep", "sample.hip");
const LINK: Source = source!("ctc_link", "sample.hip");
const GRADIENT: Source = source!("ctc_gradient", "sample.hip");

/// A batch of sequences and their transcripts. Lengths and labels are checked on the device.
#[derive(Clone, Copy)]
pub struct Ctc<'a> {
    /// `[frames, batch, classes]`.
    pub log_probs: &'a Tensor,
    /// `[batch, labels]`.
    pub targets: &'a Tensor,
    /// The frames of each sample.
    pub input_lengths: &'a Tensor,
    /// The labels of each sample.
    pub target_lengths: &'a Tensor,
    /// The class that stands for no label.
    pub blank: usize,
}

impl Ctc<'_> {
    /// Each sample's negative log-likelihood, which is infinite if no alignment exists.
    pub fn loss(&self, cx: &mut Context) -> Result<Tensor> {
        Ok(self.sweep(cx, 1, 2, self.log_probs.dtype())?.1)
    }

    /// The gradient of `log_probs`, given that of the loss. It is zero past a sample's end, and
    /// where the loss is infinite.
    pub fn gradient(&self, cx: &mut Context, loss_gradient: &Tensor) -> Result<Tensor> {
        let (shape, dtype) = (self.log_probs.shape(), self.log_probs.dtype());
        let result = cx.empty_like(self.log_probs, shape, dtype)?;
        fill(cx, &result, Number::integer(0, dtype))?;
        let (paths, loss) = self.sweep(cx, 2, shape[0], DType::F64)?;

        let links = cx.empty(&[shape[1], self.states(), 2], DType::I64)?;
        self.launch(LINK).output("links", &links).run_each(cx, links.len() / 2)?;

        let mut launch = self.launch(GRADIENT);
        launch.input("paths", &paths).input("loss", &loss).input("links", &links);
        launch.strided_input("loss_gradient", loss_gradient);
        launch.output("result", &result).axes("result", result.layout());
        launch.run_each(cx, paths.len() / 2)?;
        Ok(result)
    }

    /// The log-probability of all paths up to each state, `[directions, batch, rows, states]`, and
    /// the loss. Frames take turns in the rows. A second direction runs from the end.
    fn sweep(
        &self,
        cx: &mut Context,
        directions: usize,
        rows: usize,
        dtype: DType,
    ) -> Result<(Tensor, Tensor)> {
        let batch = self.log_probs.shape()[1];
        let paths = cx.empty(&[directions, batch, rows, self.states()], DType::F64)?;
        let loss = cx.empty(&[batch], dtype)?;
        let mut launch = self.launch(SWEEP);
        launch.output("paths", &paths).output("loss", &loss);
        launch.size("sweeps", directions * batch).size("rows", rows);
        launch.run_blocks(cx, directions * batch)?;
        Ok((paths, loss))
    }

    fn states(&self) -> usize {
        2 * self.targets.shape()[1] + 1
    }

    /// A launch with the arguments that `sample.hip` reads.
    fn launch(&self, source: Source) -> Launch {
        let mut launch = Launch::new(source);
        launch.strided_input("log_probs", self.log_probs).strided_input("targets", self.targets);
        launch.strided_input("input_lengths", self.input_lengths);
        launch.strided_input("target_lengths", self.target_lengths);
        launch.size("blank", self.blank).size("most_states", self.states()).reports_faults();
        launch
    }
}
