//! Patterns on the vendor's library, and what runs where that refuses them.

use burn_miopen_core::hal::{Activation, Direction, MatmulEpilogue, Real};
use burn_miopen_core::ops::batch_norm::{self, Statistics};
use burn_miopen_core::ops::epilogue::Epilogue;
use burn_miopen_core::ops::fused::Job;
use burn_miopen_core::ops::{activation, convolution, elementwise, matmul};
use burn_miopen_core::{Context, Function, Number, Result, Tensor, Tensors};

use crate::ir::Composite;
use crate::passes::LoneActivation;

/// Offers the vendor the whole, and then what is left of it after its convolution has run.
pub(super) fn run_composite(
    cx: &mut Context,
    composite: &Composite,
    inputs: Tensors,
    scalars: &[Number],
) -> Result<Tensor> {
    let mut inputs = inputs.into_iter();
    let mut next = || inputs.next().expect("each step has its operands");
    let (mut x, weight) = (next(), composite.convolution.is_some().then(&mut next));
    let bias = composite.has_bias.then(&mut next);
    let statistics = composite.has_norm.then(|| [next(), next(), next(), next()]);
    let residual = composite.has_residual.then(next);
    let epilogue = Epilogue {
        bias: bias.as_ref(),
        norm: statistics
            .as_ref()
            .map(|it| Statistics { tensors: it.each_ref(), epsilon: float(scalars[0]) }),
        residual: residual.as_ref(),
        activation: composite.activation.map(|it| activation_of(it, scalars)),
    };
    if let (Some(geometry), Some(weight)) = (&composite.convolution, weight) {
        if let Some(result) = convolution::fused(cx, geometry, [&x, &weight], &epilogue)? {
            return Ok(result);
        }
        x = convolution::convolve(cx, geometry, Direction::Forward, [&x, &weight])?;
    }
    let rest = match epilogue {
        Epilogue { bias: Some(_), .. } | Epilogue { residual: Some(_), .. } => None,
        Epilogue { norm: Some(norm), activation, .. } => {
            batch_norm::inference_on_vendor(cx, &x, &norm, activation)?
        }
        Epilogue { activation, .. } => {
            activation.map(|it| activation::forward(cx, &x, it)).transpose()?.flatten()
        }
    };
    rest.map_or_else(|| epilogue.apply(cx, x), Ok)
}

pub(super) fn run_product(
    cx: &mut Context,
    epilogue: MatmulEpilogue,
    inputs: &[Tensor],
    scalars: &[Number],
) -> Result<Tensors> {
    let operands = [&inputs[0], &inputs[1]];
    if epilogue.bias_gradient {
        return matmul::with_column_sums(cx, operands);
    }
    let finish = matmul::Finish {
        bias: epilogue.bias.then(|| &inputs[2]),
        residual: inputs.last().filter(|_| epilogue.residual),
        gelu: epilogue.gelu.then(|| std::array::from_fn(|at| float(scalars[at]))),
    };
    Ok(Tensors::from_iter([matmul::with_finish(cx, operands, finish)?]))
}

/// The kernel's result, unless the kernel has to compute it.
pub(super) fn activate(
    cx: &mut Context,
    lone: LoneActivation,
    job: &Job,
) -> Result<Option<Tensor>> {
    let Job { space, inputs, scalars, .. } = job;
    match lone {
        _ if inputs.iter().any(|it| *it.shape() != space[..]) => Ok(None),
        LoneActivation::Forward(function) => {
            let result = activation::forward(cx, &inputs[0], activation_of(function, scalars))?;
            Ok(result.inspect(|it| it.inherit_unsigned_zeros(&inputs[0])))
        }
        LoneActivation::Backward(function) => {
            activation::backward(cx, [&inputs[0], &inputs[1]], activation_of(function, scalars))
        }
        // The vendor's sigmoid would reach zero sooner than ours, and an infinite gradient makes NaN of that.
        LoneActivation::SigmoidAgain
            if activation::takes_gradient(cx, [&inputs[0], &inputs[1]], Activation::Sigmoid)? =>
        {
            let output = elementwise::apply(
                cx,
                Function::Sigmoid,
                (space, inputs[0].dtype()),
                &[&inputs[0]],
                &[],
            )?;
            activation::backward(cx, [&output, &inputs[1]], Activation::Sigmoid)
        }
        LoneActivation::SigmoidAgain => Ok(None),
    }
}

/// A slope is the last of the scalars.
fn activation_of(function: Function, scalars: &[Number]) -> Activation {
    match function {
        Function::Relu => Activation::Relu,
        Function::LeakyRelu => Activation::LeakyRelu(Real::new(float(scalars[scalars.len() - 1]))),
        Function::Sigmoid => Activation::Sigmoid,
        Function::Tanh => Activation::Tanh,
        other => unreachable!("{other:?} is no activation"),
    }
}

fn float(number: Number) -> f64 {
    number.as_float().expect("the parameters of float arithmetic are floats")
}
