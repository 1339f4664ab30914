//! Deformable convolution: a kernel samples the image into columns, which meet the weights in a
//! matrix product. Half types are widened first.

use crate::codegen::{Source, source};
use crate::hal::Format;
use crate::ops::copy::{arrange, cast, contiguous, fill, reshape};
use crate::ops::elementwise::apply_into;
use crate::ops::image::{Places, format_of};
use crate::ops::matmul::matmul;
use crate::ops::pool::Window;
use crate::runtime::Launch;
use crate::{Context, DType, Function, Layout, Number, Result, Tensor, Tensors};

const COLUMNS: Source = source!("deform_columns", "../image/image.hip", "tap.hip");
const INPUT_GRADIENT: Source = source!("deform_input_gradient", "../image/image.hip", "tap.hip");
const OFFSET_GRADIENT: Source = source!("deform_offset_gradient", "../image/image.hip", "tap.hip");

/// Channels before samples: the order of a matrix with a column for each output position.
const BY_CHANNEL: [usize; 4] = [1, 0, 2, 3];

/// The operands of a deformable convolution.
#[derive(Clone, Copy)]
pub struct Deformable<'a> {
    /// `[batch, channels, height, width]`.
    pub input: &'a Tensor,
    /// How far each tap moves down, then right: `[batch, offset_groups * taps * 2, rows, columns]`.
    pub offset: &'a Tensor,
    /// `[filters, channels / weight_groups, window height, window width]`.
    pub weight: &'a Tensor,
    /// A factor for each tap: `[batch, offset_groups * taps, rows, columns]`.
    pub mask: Option<&'a Tensor>,
    /// `[filters]`.
    pub bias: Option<&'a Tensor>,
    /// Where the taps lie before they move.
    pub window: Window,
    /// Runs of channels with filters of their own.
    pub weight_groups: usize,
    /// Runs of channels with offsets of their own.
    pub offset_groups: usize,
}

impl Deformable<'_> {
    /// The convolution.
    pub fn forward(&self, cx: &mut Context) -> Result<Tensor> {
        let shape = self.shape_with(self.weight.shape()[0]);
        let (weights, columns) = (self.weight_matrices(cx)?, self.columns(cx)?);
        let product = matmul(cx, &weights, &columns)?;
        let product = contiguous(cx, &product)?.view(|_| Layout::ordered(&shape, &BY_CHANNEL));
        let output = Places::like(cx, self.input, &shape).allocate(cx, self.input.dtype())?;
        match self.bias {
            Some(bias) => {
                let bias = cast(cx, bias, self.compute())?;
                let bias = reshape(cx, &bias, &[shape[1], 1, 1])?;
                apply_into(cx, Function::Add, &[product, bias], &[], &output)?;
            }
            None => apply_into(cx, Function::Cast, &[product], &[], &output)?,
        }
        Ok(output)
    }

    /// The gradients of the input, the offset and the weight, then those of the mask and the bias
    /// if they exist. On a GPU the input's is added up atomically, in no fixed order.
    pub fn backward(&self, cx: &mut Context, gradient: &Tensor) -> Result<Tensors> {
        let (groups, filters, positions) =
            (self.weight_groups, self.weight.shape()[0], self.positions());
        let by_channel = Layout::ordered(gradient.shape(), &BY_CHANNEL);
        let gradient = arrange(cx, gradient, by_channel, self.compute())?
            .view(|_| Layout::contiguous(&[groups, filters / groups, positions]));
        let transposed = |matrices: Tensor| matrices.view(|layout| layout.swap(1, 2));

        let weight = {
            let columns = transposed(self.columns(cx)?);
            matmul(cx, &gradient, &columns)?
        };
        let weights = transposed(self.weight_matrices(cx)?);
        let columns = matmul(cx, &weights, &gradient)?;
        let columns = contiguous(cx, &columns)?;
        let input = self.input_gradient(cx, &columns)?;
        let (offset, mask) = self.offset_gradient(cx, &columns)?;

        let mut results = Tensors::from_iter([input, offset, shaped_as(cx, &weight, self.weight)?]);
        results.extend(mask);
        if let Some(bias) = self.bias {
            let ones = cx.empty(&[1, positions, 1], self.compute())?;
            fill(cx, &ones, Number::integer(1, self.compute()))?;
            let sums = matmul(cx, &gradient, &ones)?;
            results.push(shaped_as(cx, &sums, bias)?);
        }
        Ok(results)
    }

    /// `[weight_groups, channels of a group * taps, positions]`.
    fn columns(&self, cx: &mut Context) -> Result<Tensor> {
        let rows = self.weight.shape()[1] * self.taps();
        let columns = cx.empty(&[self.weight_groups, rows, self.positions()], self.compute())?;
        let shape = self.shape_with(self.input.shape()[1] * self.taps());
        self.launch(COLUMNS, &shape).output("columns", &columns).run_each(cx, columns.len())?;
        Ok(columns)
    }

    fn weight_matrices(&self, cx: &mut Context) -> Result<Tensor> {
        let (shape, groups) = (self.weight.shape(), self.weight_groups);
        let weight = cast(cx, self.weight, self.compute())?;
        reshape(cx, &weight, &[groups, shape[0] / groups, shape[1] * self.taps()])
    }

    fn input_gradient(&self, cx: &mut Context, columns: &Tensor) -> Result<Tensor> {
        let shape = self.input.shape();
        let sums = cx.empty(shape, self.compute())?;
        let mut launch = self.launch(INPUT_GRADIENT, &self.shape_with(shape[1]));
        // Atomic additions from several threads land in any order.
        let workers =
            if cx.device.settings().plans.deterministic { 1 } else { cx.threads_per_block() };
        launch.input("columns", columns).output("sums", &sums).size("workers", workers);
        launch.run_blocks(cx, shape[0] * shape[1])?;
        let layout = Layout::in_format(shape, format_of(cx, self.input));
        arrange(cx, &sums, layout, self.input.dtype())
    }

    /// The gradients of the offset and of the mask.
    fn offset_gradient(
        &self,
        cx: &mut Context,
        columns: &Tensor,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let shape = self.shape_with(self.offset_groups * self.taps());
        let offset = cx.empty_like(self.offset, self.offset.shape(), self.offset.dtype())?;
        let mask = self.mask.map(|mask| cx.empty_like(mask, &shape, mask.dtype())).transpose()?;
        let mut launch = self.launch(OFFSET_GRADIENT, &shape);
        launch.input("columns", columns);
        launch.output("offset_gradient", &offset).axes("offset_gradient", offset.layout());
        if let Some(mask) = &mask {
            launch.output("mask_gradient", mask).axes("mask_gradient", mask.layout());
        }
        launch.run_each(cx, shape.iter().product())?;
        Ok((offset, mask))
    }

    /// A launch over `shape` with the arguments that `tap.hip` reads.
    fn launch(&self, source: Source, shape: &[usize]) -> Launch {
        let mut launch = Places { shape, format: Format::ChannelsFirst, lanes: 1 }.launch(source);
        self.window.bind(&mut launch, self.input.shape());
        launch.strided_input("input", self.input).strided_input("offset", self.offset);
        launch.constant("MASKED", self.mask.is_some());
        if let Some(mask) = self.mask {
            launch.strided_input("mask", mask);
        }
        launch.size("taps", self.taps());
        launch.size("group_channels", self.input.shape()[1] / self.offset_groups);
        launch
    }

    /// The output's shape, with another number of channels.
    fn shape_with(&self, channels: usize) -> [usize; 4] {
        let offset = self.offset.shape();
        [offset[0], channels, offset[2], offset[3]]
    }

    /// Output positions in the whole batch.
    fn positions(&self) -> usize {
        self.shape_with(1).iter().product()
    }

    fn taps(&self) -> usize {
        self.window.size[0] * self.window.size[1]
    }

    fn compute(&self) -> DType {
        self.input.dtype().compute()
    }
}

/// A gradient with the shape and the type of its operand.
fn shaped_as(cx: &mut Context, gradient: &Tensor, operand: &Tensor) -> Result<Tensor> {
    let gradient = reshape(cx, gradient, operand.shape())?;
    cast(cx, &gradient, operand.dtype())
}
