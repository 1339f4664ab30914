//! Symmetric quantization to small integers, with one scale for each block of a tensor.
//!
//! A block is a rectangle with an extent along every axis, and may be the whole tensor. With each
//! axis split into blocks and positions inside them, scales broadcast like any other operand.

mod packing;
mod product;
mod scales;

pub use packing::Packing;
pub use product::PackedMatrix;
pub use scales::{ScaleFormat, round_scales};

use crate::ops::copy::{pad, reshape};
use crate::ops::elementwise::run_into;
use crate::{Context, DType, Dims, Function, Number, Program, Result, Tensor, Tensors, Value};

/// What the integers of a tensor stand for.
#[derive(Clone, Copy)]
pub struct Scaling<'a> {
    /// The extent of a block along each axis.
    pub block: &'a [usize],
    /// One `f32` for each block, in row-major order.
    pub scales: &'a Tensor,
    /// One `f32` that multiplies every scale.
    pub global: Option<&'a Tensor>,
}

/// The nearest `i8` in `range` to each element over its scale, with ties away from zero.
/// The tensor is a whole number of blocks.
pub fn quantize(
    cx: &mut Context,
    x: &Tensor,
    scaling: &Scaling,
    (lowest, highest): (f32, f32),
) -> Result<Tensor> {
    let (mut program, value, scale) = scaling.program(x.dtype());
    let bounds = [lowest, highest].map(|bound| Number::float(bound.into(), DType::F32));
    let [lowest, highest] = bounds.map(|_| program.scalar(DType::F32));
    let mut apply = |function, operands: &[Value]| program.apply(function, operands, DType::F32);
    let inverse = apply(Function::Recip, &[scale]);
    let scaled = apply(Function::Mul, &[value, inverse]);
    let scaled = apply(Function::AtLeast, &[scaled, lowest]);
    let scaled = apply(Function::AtMost, &[scaled, highest]);
    // Adding one half would round the float just below it upwards. These steps are exact.
    let whole = apply(Function::Trunc, &[scaled]);
    let fraction = apply(Function::Sub, &[scaled, whole]);
    let doubled = apply(Function::Add, &[fraction, fraction]);
    let carry = apply(Function::Trunc, &[doubled]);
    let rounded = apply(Function::Add, &[whole, carry]);
    scaling.run(cx, program, rounded, x, &bounds, DType::I8)
}

/// Each integer times its scale, as `dtype`. The last blocks may be partial.
pub fn dequantize(
    cx: &mut Context,
    values: &Tensor,
    scaling: &Scaling,
    dtype: DType,
) -> Result<Tensor> {
    if values.is_empty() {
        return cx.empty(values.shape(), dtype);
    }
    let (mut program, value, scale) = scaling.program(values.dtype());
    let product = program.apply(Function::Mul, &[scale, value], DType::F32);
    let extents = values.shape().iter().zip(scaling.block);
    let padding: Vec<_> = extents.map(|(&len, &by)| (0, len.next_multiple_of(by) - len)).collect();
    if padding.iter().all(|&(_, after)| after == 0) {
        return scaling.run(cx, program, product, values, &[], dtype);
    }
    let padded = pad(cx, values, &padding, Number::integer(0, values.dtype()))?;
    let floats = scaling.run(cx, program, product, &padded, &[], dtype)?;
    let axes = values.shape().iter().enumerate();
    Ok(axes.fold(floats, |view, (axis, &len)| view.view(|it| it.narrow(axis, 0, len))))
}

impl Scaling<'_> {
    /// The start of a program, with an element and its whole scale as `f32`.
    fn program(&self, dtype: DType) -> (Program, Value, Value) {
        let mut program = Program::default();
        let (value, mut scale) = (program.input(dtype), program.input(DType::F32));
        if self.global.is_some() {
            let global = program.input(DType::F32);
            scale = program.apply(Function::Mul, &[global, scale], DType::F32);
        }
        let value = program.apply(Function::Cast, &[value], DType::F32);
        (program, value, scale)
    }

    fn run(
        &self,
        cx: &mut Context,
        mut program: Program,
        result: Value,
        x: &Tensor,
        scalars: &[Number],
        dtype: DType,
    ) -> Result<Tensor> {
        let y = cx.empty_like(x, x.shape(), dtype)?;
        if y.is_empty() {
            return Ok(y);
        }
        let result = program.apply(Function::Cast, &[result], dtype);
        program.output(result);
        let x = tiled(x, self.block);
        let counts: Dims = x.shape().chunks(2).flat_map(|axis| [axis[0], 1]).collect();
        let mut inputs = Tensors::from_iter([x, reshape(cx, self.scales, &counts)?]);
        inputs.extend(self.global.cloned());
        run_into(cx, &program, &inputs, scalars, &[tiled(&y, self.block)])?;
        Ok(y)
    }
}

/// The view of a tensor that is not empty in which each axis is two: the block, and the position
/// inside it.
fn tiled(tensor: &Tensor, block: &[usize]) -> Tensor {
    let extents = tensor.shape().iter().zip(block);
    let shape: Dims = extents.flat_map(|(len, &by)| [len / by, by]).collect();
    tensor.reshaped(&shape).expect("splitting an axis never needs a copy")
}
