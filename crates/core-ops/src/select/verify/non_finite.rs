//! Where a check puts NaN and the infinities among its seeded data.
//!
//! They get runs of their own, after one on finite data, since they hide whatever else is wrong
//! with the elements that they reach.

use crate::hal::{Direction, NormMode, Problem, Role};
use crate::ops::copy;
use crate::runtime::plans::Planned;
use crate::{Context, Number, Result, Tensor};

const VALUES: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

/// The non-finite values of one run, each with the operand that holds it.
#[derive(Default)]
pub(super) struct Planted {
    values: Vec<(Role, f64)>,
    /// Whether each fills its operand, since the check sees only a sample of the result.
    fills: bool,
}

impl Planted {
    pub(super) fn runs(planned: &Planned) -> impl Iterator<Item = Self> {
        Self::in_data(&planned.problem).into_iter().chain(Self::against_padding(planned))
    }

    /// A run for a plan that no repair follows, whose infinite factor must make NaN of padding.
    fn against_padding(planned: &Planned) -> Option<Self> {
        let is_exact = planned.traits.has_exact_edges;
        let (conv, factor) = match &planned.problem {
            Problem::FusedConvolution(fused) => (&fused.convolution, Role::Weight),
            Problem::Convolution(conv, Direction::Forward) if is_exact => (conv, Role::Weight),
            Problem::Convolution(conv, Direction::BackwardWeight) if is_exact => {
                (conv, Role::OutputGrad)
            }
            _ => return None,
        };
        let values = vec![(Role::Input, 1.0), (factor, f64::NEG_INFINITY)];
        conv.is_padded().then_some(Self { values, fills: true })
    }

    /// Each value has a channel or an element to itself, so a small problem takes several runs. A
    /// convolution's gradient, a product or a norm on its own takes none.
    fn in_data(problem: &Problem) -> Vec<Self> {
        use Role::*;
        let (roles, room): (&[Role], _) = match problem {
            Problem::Activation(flat) => (&[Input], flat.len),
            Problem::ActivationBackward(flat) => (&[Output, OutputGrad], flat.len),
            Problem::FusedNorm(norm, NormMode::Inference, _) => (&[Input], norm.shape[1]),
            // In the input, each would reach the activation as NaN.
            Problem::FusedNorm(norm, NormMode::Training, _) => (&[Shift], norm.shape[1]),
            Problem::FusedNorm(norm, NormMode::Backward, _) => {
                (&[OutputGrad, Shift], norm.shape[1])
            }
            // After the sums if possible, so that one run has room for all.
            Problem::FusedConvolution(fused) => match &fused.convolution {
                conv if fused.bias => (&[Bias], conv.output[1]),
                conv if fused.norm.is_some() => (&[Shift], conv.output[1]),
                _ => (&[Input], 1),
            },
            Problem::FusedMatmul(product, epilogue) if epilogue.bias => (&[Bias], product.n),
            Problem::FusedMatmul(..) => (&[Weight], 1),
            // A kernel that also serves a fused relu may clear -∞, and so hide an overflow.
            Problem::Convolution(_, Direction::Forward) => {
                let values = vec![(Input, f64::NEG_INFINITY), (Weight, 1.0)];
                return vec![Self { values, fills: true }];
            }
            Problem::Convolution(..) | Problem::BatchNorm(..) | Problem::Matmul(_) => (&[], 1),
        };
        let all: Vec<_> = roles.iter().flat_map(|&role| VALUES.map(|it| (role, it))).collect();
        // No kernel could repair what a fused convolution spreads from its input.
        let spreads = matches!(problem, Problem::FusedConvolution(_)) && roles != [Input];
        let in_input = spreads.then_some(&[(Input, f64::INFINITY)][..]);
        let runs = all.chunks(room).chain(in_input);
        runs.map(|run| Self { values: run.to_vec(), fills: false }).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Writes the values of this operand. The run's values lie evenly along the diagonal.
    pub(super) fn write(&self, cx: &mut Context, role: Role, tensor: &Tensor) -> Result<()> {
        for (index, &(_, value)) in self.values.iter().enumerate().filter(|(_, it)| it.0 == role) {
            let place = |axis: usize| tensor.shape()[axis] * (index + 1) / (self.values.len() + 1);
            let element = tensor.view(|layout| {
                (0..tensor.rank()).fold(layout.clone(), |it, axis| it.narrow(axis, place(axis), 1))
            });
            let target = if self.fills { tensor } else { &element };
            copy::fill(cx, target, Number::float(value, tensor.dtype()))?;
        }
        Ok(())
    }
}
