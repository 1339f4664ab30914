//! Burn's byte format: the values, then the scales, then the global scale.

use burn_backend::{DType, ExecutionError, Shape, TensorData, TensorMetadata};
use burn_std::quantization::{
    QuantScheme, QuantStore, QuantizedBytes, global_scale_size, params_shape, scale_size,
};

use super::{QuantizedTensor, Values, held_as};
use crate::ops::data;
use crate::{MiopenDevice, MiopenTensor};

pub(super) fn from_data(data: TensorData, device: MiopenDevice) -> QuantizedTensor {
    let DType::QFloat(stored) = data.dtype() else {
        panic!("q_from_data: expected quantized data, got {}", data.dtype().name())
    };
    let (scheme, shape) = (held_as("q_from_data", &stored), data.shape().clone());
    let grid = params_shape(&shape, &scheme);
    let scale_bytes =
        grid.num_elements() * scale_size(scheme.scale_dtype()) + global_scale_size(&scheme);
    let len = data.as_bytes().len();
    let misfit = || -> ! { panic!("q_from_data: {len} bytes are not {shape:?} as {stored:?}") };
    if len < scale_bytes {
        misfit();
    }
    // Told that the store is native, Burn decodes the scales and leaves the values' bytes alone.
    let (packed, scales) =
        QuantizedBytes { shape: shape.clone(), bytes: data.into_bytes(), scheme }.into_vec_i8();
    let values = unpack(packed, &shape, &stored).unwrap_or_else(|| misfit());
    let upload = |data: TensorData| data::from_data(&data, device);
    QuantizedTensor {
        values: Values::upload(&values, shape, scheme.size_bits_value(), device),
        scales: upload(TensorData::new(scales.block, grid)),
        global: scales.global.map(|global| upload(TensorData::from([global]))),
        scheme,
    }
}

pub(super) fn into_data(tensor: &QuantizedTensor) -> Result<TensorData, ExecutionError> {
    let floats = |tensor: &MiopenTensor| -> Result<Vec<f32>, ExecutionError> {
        Ok(data::into_data(tensor)?.iter().collect())
    };
    let values = data::into_data(&tensor.values.unpack())?;
    let values: Vec<i8> = values.as_bytes().iter().map(|byte| byte.cast_signed()).collect();
    let global = tensor.global.as_ref().map(floats).transpose()?.map(|global| global[0]);
    Ok(TensorData::quantized(
        values,
        tensor.shape(),
        tensor.scheme,
        &floats(&tensor.scales)?,
        global,
    ))
}

/// One `i8` for each element, if the number of bytes fits a way in which Burn stores them.
fn unpack(bytes: Vec<i8>, shape: &Shape, scheme: &QuantScheme) -> Option<Vec<i8>> {
    let len = shape.num_elements();
    if let QuantStore::PackedU32(from_last) = scheme.store
        && len > 0
    {
        let (bits, per_word) = (scheme.size_bits_value(), scheme.num_quants());
        let field = |word: usize, place: usize| {
            let first_bit = place * bits;
            (bytes[4 * word + first_bit / 8] << (8 - bits - first_bit % 8)) >> (8 - bits)
        };
        // Lines along the packed axis are padded to whole words, or else only the whole tensor is.
        let axis = shape.num_dims().checked_sub(from_last)?.checked_sub(1)?;
        let lines = (shape[axis], shape.as_slice()[axis + 1..].iter().product());
        for (line, inner) in [lines].into_iter().chain((from_last == 0).then_some((len, 1))) {
            let words = line.div_ceil(per_word);
            if bytes.len() == 4 * words * (len / line) {
                let value = |at: usize| {
                    let (outer, along) = (at / inner / line, at / inner % line);
                    field((outer * words + along / per_word) * inner + at % inner, along % per_word)
                };
                return Some((0..len).map(value).collect());
            }
        }
    }
    // This is what `TensorData::quantized` writes, whatever the store.
    (bytes.len() == len).then_some(bytes)
}
