//! Under autodiff, `grid_sample_2d` arrives as arithmetic in the grid's own type. A half type cannot
//! tell a position from its neighbours, so that arithmetic is recorded in f32.

use burn_backend::{DType, TensorMetadata};
use burn_miopen_core::{Function, Number};

use crate::MiopenTensor;
use crate::exec::Origin;
use crate::ops::map::{cast, map};

pub(crate) fn is_grid(tensor: &MiopenTensor) -> bool {
    matches!(tensor.dims(), [_, _, _, 2]) && matches!(tensor.dtype(), DType::F16 | DType::BF16)
}

/// Whether a reshape makes an image of a grid's column.
pub(crate) fn starts_coordinates(column: &MiopenTensor, shape: &[usize]) -> bool {
    matches!((column.origin(), column.dims()), (Some(Origin::GridColumn), &[batch, rows, columns, 1]) if shape == [batch, 1, rows, columns])
}

pub(crate) fn coordinates(column: MiopenTensor) -> MiopenTensor {
    let dtype = column.dtype();
    rounded(cast(column, DType::F32), dtype)
}

/// The function in f32, if its floats are all coordinates.
pub(crate) fn in_f32<const N: usize>(
    function: Function,
    inputs: &[MiopenTensor; N],
    scalars: &[Number],
    dtype: DType,
) -> Option<MiopenTensor> {
    fn exact(tensor: &MiopenTensor) -> Option<&MiopenTensor> {
        if let Some(Origin::Coordinate(exact)) = tensor.origin() { Some(exact) } else { None }
    }
    exact(&inputs[0])?;
    if inputs.iter().any(|it| it.dtype().is_float() && exact(it).is_none()) {
        return None;
    }
    let wide = inputs.each_ref().map(|it| exact(it).unwrap_or(it).clone());
    Some(match dtype == inputs[0].dtype() {
        true => rounded(map(function, wide, scalars, DType::F32), dtype),
        false => map(function, wide, scalars, dtype),
    })
}

fn rounded(exact: MiopenTensor, dtype: DType) -> MiopenTensor {
    let rounded = cast(exact.clone(), dtype);
    rounded.mark(Origin::Coordinate(exact));
    rounded
}
