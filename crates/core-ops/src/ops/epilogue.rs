//! The elementwise steps that a vendor's plan can end in.

use smallvec::{SmallVec, smallvec};

use super::batch_norm::{Statistics, per_channel};
use super::elementwise;
use crate::hal::Activation;
use crate::{Context, Function, Number, Program, Result, Tensor, Tensors};

/// Steps in this order.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value per channel, to add.
    pub bias: Option<&'a Tensor>,
    /// An inference batch norm.
    pub norm: Option<Statistics<'a>>,
    /// A tensor of the result's shape, to add.
    pub residual: Option<&'a Tensor>,
    /// The last step.
    pub activation: Option<Activation>,
}

impl Epilogue<'_> {
    /// The steps as one generated kernel.
    pub fn apply(&self, cx: &mut Context, x: Tensor) -> Result<Tensor> {
        let (shape, dtype) = (crate::Dims::from(x.shape()), x.dtype());
        let mut program = Program::default();
        let mut value = program.input(dtype);
        let (mut inputs, mut scalars): (Tensors, Vec<Number>) = (smallvec![x], Vec::new());
        let spread = |tensor: &Tensor| match tensor.rank() {
            1 => tensor.reshaped(&per_channel(&shape)).expect("one axis reshapes"),
            _ => tensor.clone(),
        };
        let mut step = |function, tensors: &[&Tensor], scalar: Option<f64>| {
            let mut operands: SmallVec<[_; 8]> = smallvec![value];
            operands.extend(tensors.iter().map(|it| program.input(it.dtype())));
            operands.extend(scalar.map(|_| program.scalar(dtype.compute())));
            inputs.extend(tensors.iter().map(|&it| spread(it)));
            scalars.extend(scalar.map(|it| Number::float(it, dtype.compute())));
            value = program.apply(function, &operands, dtype);
        };
        if let Some(bias) = self.bias {
            step(Function::Add, &[bias], None);
        }
        if let Some(norm) = self.norm {
            step(Function::Normalize, &norm.tensors, Some(norm.epsilon));
        }
        if let Some(residual) = self.residual {
            step(Function::Add, &[residual], None);
        }
        match self.activation {
            Some(Activation::Relu) => step(Function::Relu, &[], None),
            Some(Activation::LeakyRelu(slope)) => step(Function::LeakyRelu, &[], Some(slope.get())),
            Some(Activation::Sigmoid) => step(Function::Sigmoid, &[], None),
            Some(Activation::Tanh) => step(Function::Tanh, &[], None),
            None => {}
        }
        program.output(value);
        Ok(elementwise::run(cx, &program, &shape, inputs, &scalars)?.remove(0))
    }
}

impl From<Activation> for Epilogue<'_> {
    fn from(activation: Activation) -> Self {
        Self { activation: Some(activation), ..Self::default() }
    }
}
