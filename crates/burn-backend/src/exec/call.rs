//! Running an operation on its own.

use burn_miopen_core::ops::{batch_norm, concat, convolution, copy, index, matmul, reduce};
use burn_miopen_core::{Context, Number, Result, Tensors};
use smallvec::smallvec;

use super::{external, vendor};
use crate::ir::{Op, Value};

/// The result, or the parts.
pub(super) fn run(
    cx: &mut Context,
    value: &Value,
    mut inputs: Tensors,
    scalars: &[Number],
) -> Result<Tensors> {
    let result = match &value.op {
        Op::View(index) => copy::view(cx, &inputs[0], index)?,
        Op::Copy(index) => {
            let view = copy::view(cx, &inputs[0], index)?;
            copy::writable(cx, view)?
        }
        Op::Reduce(reduction, axes) => {
            let reduced = reduce::reduce_as(cx, *reduction, &inputs[0], axes, value.dtype)?;
            reduced.reshaped(&value.shape).expect("only unit axes differ")
        }
        Op::Matmul => matmul::matmul(cx, &inputs[0], &inputs[1])?,
        Op::FusedMatmul(epilogue) => return vendor::run_product(cx, *epilogue, &inputs, scalars),
        Op::GatedMatmul(program) => {
            let sequel = matmul::Sequel { program, operands: &inputs[3..], scalars };
            matmul::with_sequel(cx, &inputs[0], &inputs[1..3], sequel)?
        }
        Op::Convolution(geometry, direction) => {
            convolution::convolve(cx, geometry, *direction, [&inputs[0], &inputs[1]])?
        }
        Op::TrainingNorm { epsilon, rectifies } => {
            let (output, moments) = batch_norm::train(
                cx,
                [&inputs[0], &inputs[1], &inputs[2]],
                epsilon.get(),
                *rectifies,
            )?;
            return Ok([output].into_iter().chain(moments.into_parts()).collect());
        }
        Op::Composite(composite) => vendor::run_composite(cx, composite, inputs, scalars)?,
        &Op::Join { axis, is_kept } => concat::join(cx, &inputs, axis, is_kept)?,
        Op::Assign(ranges) => copy::slice_assign(cx, inputs.remove(0), ranges, &inputs[0])?,
        Op::Accumulate(ranges) => copy::slice_add(cx, inputs.remove(0), ranges, &inputs[0])?,
        Op::AccumulateWindows(it) => {
            copy::windows_add(cx, inputs.remove(0), (&it.first, it.axis, it.step), &inputs[0])?
        }
        Op::Gather(indexing) => {
            let gathered = index::gather(cx, *indexing, &inputs[0], &inputs[1])?;
            gathered.inherit_unsigned_zeros(&inputs[0]);
            gathered
        }
        Op::Scatter(indexing, update) => {
            let values = copy::with_true_zeros(cx, &inputs[2])?;
            index::scatter(cx, (*indexing, *update), inputs.remove(0), &inputs[0], &values)?
        }
        Op::External(op) => {
            return external::run(cx, op, (&value.shape, value.dtype), &inputs, scalars);
        }
        Op::Input(_) | Op::Map(_) | Op::Concat(_) | Op::Part(_) => {
            unreachable!("{:?} is no call", value.op)
        }
    };
    Ok(smallvec![result])
}
