//! A problem with seeded operands, which each of its routes can run for a timing.

use super::verify::Seeded;
use crate::hal::{Direction, NormMode, Problem, Role};
use crate::ops::activation;
use crate::ops::batch_norm::{self, Statistics};
use crate::ops::epilogue::Epilogue;
use crate::ops::{convolution, matmul};
use crate::{Context, Layout, Result, Tensor, Winner};

pub(crate) struct Trial<'p> {
    pub(crate) problem: &'p Problem,
    operands: Seeded,
}

impl<'p> Trial<'p> {
    pub(crate) fn new(cx: &mut Context, problem: &'p Problem) -> Result<Self> {
        Ok(Self { problem, operands: Seeded::inputs(cx, problem)? })
    }

    /// The vendor's route is the one that the context has for the problem.
    pub(crate) fn run(&self, cx: &mut Context, route: Winner) -> Result<()> {
        let shaped = |role, shape: &[usize], format| -> Tensor {
            self.operands[role].view(|_| Layout::in_format(shape, format))
        };
        match (self.problem, route) {
            (Problem::Convolution(conv, direction), _) => {
                let [first, second, _] = conv.sides(*direction);
                let given = [first, second].map(|(role, shape)| shaped(role, shape, conv.format));
                convolution::by_route(cx, conv, *direction, given.each_ref(), route).map(drop)
            }
            (Problem::BatchNorm(norm, NormMode::Training), _) => {
                let x = shaped(Role::Input, &norm.shape, norm.format);
                let inputs = [&x, &self.operands[Role::Scale], &self.operands[Role::Shift]];
                batch_norm::there_and_back(cx, inputs, norm.epsilon.get(), route)
            }
            (Problem::ActivationBackward(flat), _) => {
                let operands = [Role::Output, Role::OutputGrad].map(|role| &self.operands[role]);
                match cx.plan(self.problem)?.filter(|_| route == Winner::Vendor) {
                    Some(plan) => {
                        activation::backward_on_vendor(cx, &plan, operands, flat.activation)
                    }
                    None => activation::backward_in_a_kernel(cx, operands, flat.activation),
                }
                .map(drop)
            }
            (_, Winner::Vendor) => {
                let plan = cx.plan(self.problem)?.expect("the vendor competes only with a plan");
                let operands = self.operands.with_outputs(cx, self.problem)?;
                plan.run(cx, &operands.by_role())
            }
            (Problem::FusedConvolution(fused), _) => {
                let conv = &fused.convolution;
                let [input, weight, _] = conv.sides(Direction::Forward);
                let given = [input, weight].map(|(role, shape)| shaped(role, shape, conv.format));
                let residual =
                    fused.residual.then(|| shaped(Role::Residual, &conv.output, conv.format));
                let epilogue = Epilogue {
                    bias: fused.bias.then(|| &self.operands[Role::Bias]),
                    norm: fused.norm.map(|epsilon| self.statistics(epsilon.get())),
                    residual: residual.as_ref(),
                    activation: fused.activation,
                };
                let geometry = conv.geometry.clone();
                let convolved =
                    convolution::convolve(cx, &geometry, Direction::Forward, given.each_ref())?;
                epilogue.apply(cx, convolved).map(drop)
            }
            (Problem::BatchNorm(norm, _) | Problem::FusedNorm(norm, ..), _) => {
                let activation = if let Problem::FusedNorm(_, _, last) = self.problem {
                    Some(*last)
                } else {
                    None
                };
                let norm_step = Some(self.statistics(norm.epsilon.get()));
                let epilogue = Epilogue { norm: norm_step, activation, ..Epilogue::default() };
                epilogue.apply(cx, shaped(Role::Input, &norm.shape, norm.format)).map(drop)
            }
            (Problem::Activation(flat), _) => Epilogue::from(flat.activation)
                .apply(cx, self.operands[Role::Input].clone())
                .map(drop),
            (Problem::FusedMatmul(product, epilogue), _) => {
                matmul::step_by_step(cx, product, *epilogue, |role| &self.operands[role]).map(drop)
            }
            (Problem::Matmul(product), _) => {
                let operands = self.operands.with_outputs(cx, self.problem)?;
                let roles = [Role::Input, Role::Weight, Role::Output];
                let kernel = matmul::OwnKernel::first_guess(cx.device, product);
                kernel.expect("no other competes").run(
                    cx,
                    product,
                    roles.map(|role| &operands[role]),
                )
            }
        }
    }

    fn statistics(&self, epsilon: f64) -> Statistics<'_> {
        let roles = [Role::Scale, Role::Shift, Role::Mean, Role::Variance];
        Statistics { tensors: roles.map(|role| &self.operands[role]), epsilon }
    }
}
