//! A trial of a plain or transposed convolution, and of its gradients.

use anyhow::Result;
use burn_miopen_core::hal::Direction;
use burn_miopen_core::hal::Geometry;
use burn_miopen_core::ops::convolution::{self};
use burn_miopen_core::ops::reduce::{self, Reduction};
use burn_miopen_core::ops::{copy, elementwise};
use burn_miopen_core::{Context, Function};
use serde::Serialize;

use super::channels::Channels;
use super::compare::Expected;

use super::values::Operand;
use super::{Bench, Order, direct};

/// The size of one product of two operands.
const TERM: f64 = 1.0 / 3.0;

/// Shapes are `[batch, channels, spatial..]`, whatever the layout.
#[derive(Debug, Serialize)]
pub struct Layer {
    pub input: Vec<usize>,
    pub weight: Vec<usize>,
    pub output: Vec<usize>,
    pub stride: Vec<usize>,
    pub padding: Vec<usize>,
    pub dilation: Vec<usize>,
    pub groups: usize,
    pub transposed: bool,
    pub input_layout: Order,
    pub weight_layout: Order,
    pub output_layout: Order,
}

impl Layer {
    /// A transposed convolution is the data gradient of the plain one that runs the other way.
    pub(super) fn geometry(&self) -> Geometry {
        let (input, output) =
            if self.transposed { (&self.output, &self.input) } else { (&self.input, &self.output) };
        let [input, weight, output, stride, padding, dilation] =
            [input, &self.weight, output, &self.stride, &self.padding, &self.dilation]
                .map(|dims| dims.as_slice().into());
        Geometry { input, weight, output, stride, padding, dilation, groups: self.groups }
    }
}

#[derive(Debug, Serialize)]
pub struct Convolution {
    #[serde(flatten)]
    pub layer: Layer,
    pub bias: bool,
    pub passes: Vec<Pass>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    Forward,
    BackwardData,
    BackwardWeight,
    BackwardBias,
}

impl Convolution {
    pub fn run(&self, bench: &mut Bench) -> Result<()> {
        self.passes.iter().try_for_each(|&pass| self.run_pass(bench, pass))
    }

    fn run_pass(&self, bench: &mut Bench, pass: Pass) -> Result<()> {
        use Direction::*;
        let layer = &self.layer;
        let x = (&layer.input, layer.input_layout);
        let w = (&layer.weight, layer.weight_layout);
        let y = (&layer.output, layer.output_layout);
        let (name, result_name, (_, order)) = match pass {
            Pass::Forward => ("forward", "output", y),
            Pass::BackwardData => ("backward data", "input gradient", x),
            Pass::BackwardWeight => ("backward weight", "weight gradient", w),
            Pass::BackwardBias => return self.bias_gradient(bench),
        };
        let (direction, given) = match (pass, layer.transposed) {
            (Pass::Forward, false) => (Forward, [x, w]),
            (Pass::Forward, true) => (BackwardData, [w, x]),
            (Pass::BackwardData, false) => (BackwardData, [w, y]),
            (Pass::BackwardData, true) => (Forward, [y, w]),
            (_, false) => (BackwardWeight, [x, y]),
            (_, true) => (BackwardWeight, [y, x]),
        };
        let [first, second] = given.map(|(shape, order)| bench.data(shape, order, 1.0));
        let (first, second, geometry) = (first?, second?, layer.geometry());
        let channels = Channels::of(&layer.output);
        let bias: Option<Operand> = (self.bias && pass == Pass::Forward)
            .then(|| bench.data(&channels.shape, Order::ChannelsFirst, 1.0))
            .transpose()?;

        let run = |cx: &mut Context| {
            let mut result =
                convolution::convolve(cx, &geometry, direction, [&first.device, &second.device])?;
            if let Some(bias) = &bias {
                let terms = [result.clone(), bias.device.clone()];
                elementwise::apply_into(cx, Function::Add, &terms, &[], &result)?;
            }
            result = copy::in_format(cx, &result, order.format())?;
            Ok(vec![result])
        };
        bench.pass(name, run, || {
            let mut values = direct::convolve(&geometry, direction, [&first.host, &second.host]);
            if let Some(bias) = &bias {
                values =
                    channels.map(&values, |value, channel| value + f64::from(bias.host[channel]));
            }
            vec![Expected::new(result_name, values, TERM)]
        });
        Ok(())
    }

    fn bias_gradient(&self, bench: &mut Bench) -> Result<()> {
        let shape = &self.layer.output;
        let y_grad = bench.data(shape, self.layer.output_layout, 1.0)?;
        let axes: Vec<_> = (0..shape.len()).filter(|&axis| axis != 1).collect();
        let run =
            |cx: &mut Context| Ok(vec![reduce::reduce(cx, Reduction::Sum, &y_grad.device, &axes)?]);
        bench.pass("backward bias", run, || {
            let channels = Channels::of(shape);
            let sums = channels.sum(|at, _| y_grad.host[at].into());
            vec![channels.expect_sums("bias gradient", &sums)]
        });
        Ok(())
    }
}
