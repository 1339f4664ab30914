//! Between floats and quantized values, on the device.

use burn_backend::{BoolStore, DType, FloatDType, Shape, TensorMetadata};
use burn_miopen_core::ops::quantize::{self as kernel, ScaleFormat, Scaling};
use burn_miopen_core::{Dims, Function, Tensor};
use burn_std::quantization::{QuantScheme, ScaleDtype, global_scale_dtype, params_shape};

use super::blocks::{block_extents, has_whole_blocks};
use super::{QuantizedTensor, held_as};
use crate::MiopenTensor;
use crate::convert::storage;
use crate::graph::{defer, defer_list};
use crate::ops::reduce::{self, Reduction};
use crate::ops::{map, view};

/// With given scales, which are rounded up to their type.
pub(super) fn quantize(
    x: MiopenTensor,
    scheme: &QuantScheme,
    scales: MiopenTensor,
    global: Option<MiopenTensor>,
) -> QuantizedTensor {
    let scheme = held_as("quantize", scheme);
    let (shape, block) = (x.shape(), block_extents(&scheme, x.dims()));
    assert!(
        has_whole_blocks(&scheme, x.dims()),
        "quantize: the shape {:?} is not a whole number of {block:?} blocks",
        x.dims()
    );
    let grid = params_shape(&shape, &scheme);
    let count = |tensor: &MiopenTensor| tensor.shape().num_elements();
    let given = (count(&scales), global.as_ref().map_or(0, count));
    let expected = (grid.num_elements(), usize::from(global_scale_dtype(&scheme).is_some()));
    assert!(
        given == expected && global.is_some() == (expected.1 == 1),
        "quantize: {:?} as {scheme:?} takes {} scales and {} global ones, got {} and {}",
        x.dims(),
        expected.0,
        expected.1,
        given.0,
        given.1
    );
    let is_recoverable = x.dtype() == DType::F16 && global.is_none() && !x.dims().contains(&0);
    let scales = if is_recoverable { recover(scales, &x, &scheme) } else { scales };
    let scales = round_scales(scales, scheme.scale_dtype(), grid);
    let global = global.map(|global| round_scales(global, ScaleDtype::F32, [1].into()));
    let inputs: Vec<_> = [x, scales.clone()].into_iter().chain(global.clone()).collect();
    let values = defer_list("quantize", inputs, shape, DType::I8, move |cx, inputs| {
        kernel::quantize(cx, &inputs[0], &scaling(&block, &inputs), scheme.value.range())
    });
    QuantizedTensor { values, scales, global, scheme }
}

/// Burn calibrates in the tensor's own type, and in f16 a scale can overflow or vanish on the way.
/// Such a one is found again in f32.
fn recover(scales: MiopenTensor, x: &MiopenTensor, scheme: &QuantScheme) -> MiopenTensor {
    let block = block_extents(scheme, x.dims());
    let tiled: Dims = x.dims().iter().zip(block).flat_map(|(len, by)| [len / by, by]).collect();
    let within: Dims = (1..tiled.len()).step_by(2).collect();
    let peaks =
        reduce::over(view::reshape(x.clone(), tiled.as_slice()), &within, Reduction::MaxAbs);
    let peaks = map::cast(view::reshape(peaks, scales.shape()), DType::F32);
    let (lowest, highest) = scheme.value.range();
    let found = map::with_scalar(Function::Div, peaks, ((highest - lowest) / 2.0).into());
    let (given, truth) = (map::cast(scales, DType::F32), DType::Bool(BoolStore::Native));
    [0.0, f32::INFINITY].into_iter().fold(given.clone(), |scales, lost| {
        let is_lost = map::compare_with_scalar(Function::Equal, given.clone(), lost.into(), truth);
        map::mask_where(scales, is_lost, found.clone())
    })
}

pub(super) fn dequantize(tensor: QuantizedTensor, dtype: FloatDType) -> MiopenTensor {
    let QuantizedTensor { values, scales, global, scheme } = tensor;
    let (shape, block) = (values.shape(), block_extents(&scheme, values.dims()));
    let inputs: Vec<_> = [values, scales].into_iter().chain(global).collect();
    defer_list("dequantize", inputs, shape, dtype, move |cx, inputs| {
        kernel::dequantize(cx, &inputs[0], &scaling(&block, &inputs), storage(dtype))
    })
}

fn scaling<'a>(block: &'a [usize], inputs: &'a [Tensor]) -> Scaling<'a> {
    Scaling { block, scales: &inputs[1], global: inputs.get(2) }
}

fn round_scales(given: MiopenTensor, dtype: ScaleDtype, shape: Shape) -> MiopenTensor {
    defer("quantize", [given], shape.clone(), DType::F32, move |cx, [given]| {
        kernel::round_scales(cx, &given, format(dtype), shape.as_slice())
    })
}

/// The values that [`ScaleDtype::round_up`] rounds to.
fn format(dtype: ScaleDtype) -> ScaleFormat {
    let grid = (dtype != ScaleDtype::F32).then(|| dtype.f32_grid());
    let subnormals = grid.and_then(|grid| grid.subnormals);
    ScaleFormat {
        spare_bits: grid.map_or(0, |grid| grid.round_up_bias()),
        least_normal: subnormals.map_or(0.0, |it| it.min_normal),
        subnormal_step: subnormals.map_or(0.0, |it| it.spacing),
        least: dtype.round_up(0.0),
        greatest: dtype.round_up(f32::INFINITY),
    }
}
