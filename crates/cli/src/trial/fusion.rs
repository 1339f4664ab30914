//! A trial of a convolution with a bias, an inference norm and an activation after it.

use burn_miopen_core::hal::{Activation, Direction, Real};
use burn_miopen_core::ops::batch_norm::Statistics;
use burn_miopen_core::ops::convolution;
use burn_miopen_core::ops::copy;
use burn_miopen_core::ops::epilogue::Epilogue;
use burn_miopen_core::{Context, Function, Layout, Result, Tensor};
use serde::Serialize;

use super::chain::Chain;
use super::channels::Channels;
use super::compare::Expected;
use super::frozen::Frozen;
use super::values::Operand;
use super::{Bench, Curve, CurveMode, Layer, Order, direct};

const OP: &str = "fused convolution";

#[derive(Debug, Serialize)]
pub struct Fusion {
    #[serde(flatten)]
    pub layer: Layer,
    pub bias: bool,
    pub norm: bool,
    /// Whether each position in a sample has its own statistics, rather than each channel.
    pub per_activation: bool,
    pub epsilon: f64,
    pub activation: Curve,
}

struct Operands {
    x: Operand,
    weight: Operand,
    bias: Option<Operand>,
    norm: Option<Frozen>,
}

impl Fusion {
    pub fn run(&self, bench: &mut Bench) -> anyhow::Result<()> {
        let (layer, channels) = (&self.layer, Channels::of(&self.layer.output));
        let normalized = if self.per_activation { Channels::per_activation } else { Channels::of };
        // Sums of a size near one leave every later step its say in the result.
        let taps = layer.weight[1..].iter().product::<usize>() as f32;
        let operands = Operands {
            x: bench.data(&layer.input, layer.input_layout, 1.0)?,
            weight: bench.data(&layer.weight, layer.weight_layout, 3.0 / taps.sqrt())?,
            bias: self
                .bias
                .then(|| bench.data(&channels.shape, Order::ChannelsFirst, 1.0))
                .transpose()?,
            norm: (self.norm)
                .then(|| Frozen::seeded(bench, normalized(&layer.output), self.epsilon))
                .transpose()?,
        };
        let run = |cx: &mut Context| {
            let y = match self.fused(cx, &operands)? {
                Some(y) => y,
                None => self.unfused(cx, &operands)?,
            };
            Ok(vec![copy::in_format(cx, &y, layer.output_layout.format())?])
        };
        bench.pass("inference", run, || {
            let Operands { x, weight, bias, norm } = &operands;
            let mut y =
                direct::convolve(&layer.geometry(), Direction::Forward, [&x.host, &weight.host]);
            if let Some(bias) = bias {
                y = channels.map(&y, |y, channel| y + f64::from(bias.host[channel]));
            }
            if let Some(norm) = norm {
                y = norm.channels.map(&y, |y, channel| norm.at(y, channel));
            }
            vec![Expected::new("output", channels.map(&y, |y, _| self.activation.at(y).0), 0.25)]
        });
        Ok(())
    }

    fn fused(&self, cx: &mut Context, operands: &Operands) -> Result<Option<Tensor>> {
        if !cx.device().settings().fusion {
            return Ok(None);
        }
        if self.norm && self.per_activation {
            cx.count_fallback(OP, "the backend's plans have statistics per channel only");
            return Ok(None);
        }
        let activation = match self.activation.mode {
            // Every plan ends in an activation, and this one changes nothing.
            CurveMode::Identity => Some(Activation::LeakyRelu(Real::new(1.0))),
            _ => self.activation.planned_for(cx, OP),
        };
        let Some(activation) = activation else { return Ok(None) };
        let Operands { x, weight, bias, norm } = operands;
        let bias = bias.as_ref().map(|it| it.device.view(|_| Layout::contiguous(&[it.host.len()])));
        let vectors = norm.as_ref().map(Frozen::vectors);
        let norm =
            vectors.as_ref().map(|it| Statistics { tensors: it.each_ref(), epsilon: self.epsilon });
        let epilogue =
            Epilogue { bias: bias.as_ref(), norm, residual: None, activation: Some(activation) };
        convolution::fused(cx, &self.layer.geometry(), [&x.device, &weight.device], &epilogue)
    }

    fn unfused(&self, cx: &mut Context, operands: &Operands) -> Result<Tensor> {
        let given = [&operands.x.device, &operands.weight.device];
        let sums = convolution::convolve(cx, &self.layer.geometry(), Direction::Forward, given)?;
        let mut chain = Chain::default();
        let mut value = chain.input(&sums);
        if let Some(bias) = &operands.bias {
            let bias = chain.input(&bias.device);
            value = chain.apply(Function::Add, &[value, bias]);
        }
        if let Some(norm) = &operands.norm {
            value = norm.emit(&mut chain, value);
        }
        let (y, _) = self.activation.emit(&mut chain, value);
        chain.run(cx, y)
    }
}
