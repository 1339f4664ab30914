//! MIOpen's activation functions, and a trial of one on its own.

use burn_miopen_core::hal::{Activation, Real};
use burn_miopen_core::ops::activation;
use burn_miopen_core::{Context, Function, Result, Tensor, Value};
use rayon::prelude::*;
use serde::Serialize;

use super::chain::Chain;
use super::compare::Expected;
use super::{Bench, Order};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Identity,
    Sigmoid,
    Tanh,
    Relu,
    Softplus,
    Abs,
    Power,
    ClippedRelu,
    LeakyRelu,
    Elu,
    Clamp,
}

impl Mode {
    /// In the order of `miopenActivationMode_t`.
    pub const ALL: [Self; 11] = [
        Self::Identity,
        Self::Sigmoid,
        Self::Tanh,
        Self::Relu,
        Self::Softplus,
        Self::Abs,
        Self::Power,
        Self::ClippedRelu,
        Self::LeakyRelu,
        Self::Elu,
        Self::Clamp,
    ];
}

/// An activation function with its parameters.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Curve {
    pub mode: Mode,
    pub alpha: f32,
    pub beta: f32,
    pub gamma: f32,
}

/// A power is zero where its base is no larger.
const LEAST_BASE: f64 = f32::EPSILON as f64;

impl Curve {
    /// The function as the backend's plans know it.
    pub(super) fn planned(self) -> Option<Activation> {
        match self.mode {
            Mode::Relu => Some(Activation::Relu),
            Mode::LeakyRelu => Some(Activation::LeakyRelu(Real::new(self.alpha.into()))),
            Mode::Sigmoid => Some(Activation::Sigmoid),
            Mode::Tanh if (self.alpha, self.beta) == (1.0, 1.0) => Some(Activation::Tanh),
            _ => None,
        }
    }

    /// [`Self::planned`], with the reason counted if there is no such plan.
    pub(super) fn planned_for(self, cx: &mut Context, op: &'static str) -> Option<Activation> {
        if self.planned().is_none() {
            let known = "the backend plans only relu, leaky relu, sigmoid and an unscaled tanh";
            cx.count_fallback(op, known);
        }
        self.planned()
    }

    fn parameters(self) -> [f64; 3] {
        [self.alpha, self.beta, self.gamma].map(f64::from)
    }

    /// The value and the slope at `x`, on the CPU.
    pub(super) fn at(self, x: f64) -> (f64, f64) {
        let [alpha, beta, gamma] = self.parameters();
        let sigmoid = || 1.0 / (1.0 + (-x).exp());
        let clamped =
            |low: f64, high: f64| (x.max(low).min(high), f64::from(u8::from(low < x && x < high)));
        match self.mode {
            Mode::Identity => (x, 1.0),
            Mode::Sigmoid => (sigmoid(), sigmoid() * (1.0 - sigmoid())),
            Mode::Tanh => (beta * (alpha * x).tanh(), alpha * beta / (alpha * x).cosh().powi(2)),
            Mode::Relu => clamped(0.0, f64::INFINITY),
            Mode::Softplus => (x.max(0.0) + (-x.abs()).exp().ln_1p(), sigmoid()),
            Mode::Abs => (x.abs(), if x > 0.0 { 1.0 } else { -1.0 }),
            // In `f32`, so that both sides agree on which bases are too small.
            Mode::Power => match f64::from(self.beta * x as f32 + self.alpha) {
                ..=LEAST_BASE => (0.0, 0.0),
                base => (base.powf(gamma), gamma * beta * base.powf(gamma - 1.0)),
            },
            Mode::ClippedRelu => clamped(0.0, alpha),
            Mode::LeakyRelu | Mode::Elu if x > 0.0 => (x, 1.0),
            Mode::LeakyRelu => (alpha * x, alpha),
            Mode::Elu => (alpha * x.exp_m1(), alpha * x.exp()),
            Mode::Clamp => clamped(alpha, beta),
        }
    }

    /// The value and the slope at `x`, in a kernel. Its compiler drops the one that is not used.
    pub(super) fn emit(self, chain: &mut Chain, x: Value) -> (Value, Value) {
        use Function::*;
        let [alpha, beta, gamma] = self.parameters();
        let (zero, one) = (chain.scalar(0.0), chain.scalar(1.0));
        let clamped = |chain: &mut Chain, low, high| {
            let raised = chain.with(AtLeast, x, low);
            let above = chain.choose((x, Greater, low), one, zero);
            (chain.with(AtMost, raised, high), chain.choose((x, Lower, high), above, zero))
        };
        let below_zero = |chain: &mut Chain, value, slope| {
            (chain.choose((x, Greater, 0.0), x, value), chain.choose((x, Greater, 0.0), one, slope))
        };
        match self.mode {
            Mode::Identity => (x, one),
            Mode::Sigmoid => {
                let y = chain.apply(Sigmoid, &[x]);
                (y, chain.apply(SigmoidBackward, &[y, one]))
            }
            Mode::Tanh => {
                let scaled = chain.with(Mul, x, alpha);
                let unit = chain.apply(Tanh, &[scaled]);
                let square = chain.apply(Mul, &[unit, unit]);
                let slope = chain.apply(Sub, &[one, square]);
                (chain.with(Mul, unit, beta), chain.with(Mul, slope, alpha * beta))
            }
            Mode::Relu => clamped(chain, 0.0, f64::INFINITY),
            Mode::Softplus => {
                let negated = chain.apply(Neg, &[x]);
                let logarithm = chain.apply(LogSigmoid, &[negated]);
                (chain.apply(Neg, &[logarithm]), chain.apply(Sigmoid, &[x]))
            }
            Mode::Abs => {
                let (value, slope) = (chain.apply(Neg, &[x]), chain.scalar(-1.0));
                below_zero(chain, value, slope)
            }
            Mode::Power => {
                let scaled = chain.with(Mul, x, beta);
                let base = chain.with(Add, scaled, alpha);
                let (value, lower) =
                    (chain.with(Pow, base, gamma), chain.with(Pow, base, gamma - 1.0));
                let slope = chain.with(Mul, lower, gamma * beta);
                [value, slope].map(|it| chain.choose((base, Greater, LEAST_BASE), it, zero)).into()
            }
            Mode::ClippedRelu => clamped(chain, 0.0, alpha),
            Mode::LeakyRelu => {
                let (value, slope) = (chain.with(Mul, x, alpha), chain.scalar(alpha));
                below_zero(chain, value, slope)
            }
            Mode::Elu => {
                let exponential = chain.apply(Exp, &[x]);
                let slope = chain.with(Mul, exponential, alpha);
                let value = chain.with(Sub, slope, alpha);
                below_zero(chain, value, slope)
            }
            Mode::Clamp => clamped(chain, alpha, beta),
        }
    }

    /// The function of `x`, as a generated kernel.
    pub(super) fn apply(self, cx: &mut Context, x: &Tensor) -> Result<Tensor> {
        let mut chain = Chain::default();
        let x = chain.input(x);
        let (y, _) = self.emit(&mut chain, x);
        chain.run(cx, y)
    }

    /// The gradient of `x`, as a generated kernel.
    pub(super) fn gradient(self, cx: &mut Context, x: &Tensor, y_grad: &Tensor) -> Result<Tensor> {
        let mut chain = Chain::default();
        let (x, y_grad) = (chain.input(x), chain.input(y_grad));
        let (_, slope) = self.emit(&mut chain, x);
        let x_grad = chain.apply(Function::Mul, &[slope, y_grad]);
        chain.run(cx, x_grad)
    }
}

/// An activation on its own.
#[derive(Debug, Serialize)]
pub struct Pointwise {
    pub input: Vec<usize>,
    pub output: Vec<usize>,
    pub activation: Curve,
    pub passes: Vec<Pass>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    Forward,
    Backward,
}

impl Pointwise {
    pub fn run(&self, bench: &mut Bench) -> anyhow::Result<()> {
        let (curve, order) = (self.activation, Order::ChannelsFirst);
        let x = bench.data(&self.input, order, 2.0)?;
        let outputs = || x.host.par_iter().map(|&x| curve.at(x.into()).0 as f32).collect();
        if self.passes.contains(&Pass::Forward) {
            let run = |cx: &mut Context| {
                if let Some(planned) = curve.planned_for(cx, "activation")
                    && let Some(y) = activation::forward(cx, &x.device, planned)?
                {
                    return Ok(vec![y]);
                }
                Ok(vec![curve.apply(cx, &x.device)?])
            };
            bench.pass("forward", run, || vec![Expected::new("output", outputs(), 0.0)]);
        }
        if self.passes.contains(&Pass::Backward) {
            let y_grad = bench.data(&self.input, order, 1.0)?;
            // A relu's gradient needs only the input's sign, which a negative slope would hide.
            let kept = match curve.mode {
                Mode::Sigmoid | Mode::Tanh => {
                    bench.upload(outputs(), &self.input, (bench.dtype, order))?.device
                }
                _ => x.device.clone(),
            };
            let run = |cx: &mut Context| {
                if let Some(planned) = curve.planned_for(cx, "activation backward")
                    && let Some(x_grad) =
                        activation::backward(cx, [&kept, &y_grad.device], planned)?
                {
                    return Ok(vec![x_grad]);
                }
                Ok(vec![curve.gradient(cx, &x.device, &y_grad.device)?])
            };
            bench.pass("backward", run, || {
                let pairs = x.host.par_iter().zip(&y_grad.host);
                let x_grad = pairs.map(|(&x, &grad)| curve.at(x.into()).1 as f32 * grad);
                vec![Expected::new("input gradient", x_grad.collect(), 0.0)]
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_has_miopens_values_and_their_slopes() {
        let (e, tanh) = (std::f64::consts::E, 0.5_f64.tanh());
        // At -1 and at 1, by the formulas in miopen.h.
        let values = [
            [-1.0, 1.0],
            [1.0 / (1.0 + e), e / (1.0 + e)],
            [-2.0 * tanh, 2.0 * tanh],
            [0.0, 1.0],
            [(1.0 + 1.0 / e).ln(), (1.0 + e).ln()],
            [1.0, 1.0],
            [0.0, 15.625],
            [0.0, 0.5],
            [-0.5, 1.0],
            [0.5 * (1.0 / e - 1.0), 1.0],
            [0.5, 1.0],
        ];
        for (mode, values) in Mode::ALL.into_iter().zip(values) {
            let curve = Curve { mode, alpha: 0.5, beta: 2.0, gamma: 3.0 };
            for (x, value) in [-1.0, 1.0].into_iter().zip(values) {
                let step = 1.0 / 1024.0;
                let slope = (curve.at(x + step).0 - curve.at(x - step).0) / (2.0 * step);
                assert!((curve.at(x).0 - value).abs() < 1e-12, "{mode:?} at {x}");
                assert!((curve.at(x).1 - slope).abs() < 1e-4, "the slope of {mode:?} at {x}");
            }
        }
    }
}
