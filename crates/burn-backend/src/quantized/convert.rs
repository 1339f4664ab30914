//! Between floats and quantized values, on the device.

use burn_backend::{BoolStore, DType, FloatDType, Shape, TensorMetadata};
use burn_miopen_core::hal::Real;
use burn_miopen_core::ops::quantize::ScaleFormat;
use burn_miopen_core::{Dims, Function};
use burn_std::quantization::{QuantScheme, ScaleDtype, global_scale_dtype, params_shape};

use super::blocks::{block_extents, has_whole_blocks};
use super::{QuantizedTensor, Values, held_as};
use crate::MiopenTensor;
use crate::exec::defer;
use crate::ir::{Blocks, External};
use crate::ops::reduce::{self, Reduction};
use crate::ops::{map, view};

/// Below this, f16 rounds a scale by more than half a step of an 8-bit value.
const LEAST_FINE_SCALE: f32 = 1.0 / (1 << 17) as f32;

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
    let is_recoverable = x.dtype() == DType::F16 && !x.dims().contains(&0);
    let (scales, global) =
        if is_recoverable { recover(scales, global, &x, &scheme) } else { (scales, global) };
    let scales = round_scales(scales, scheme.scale_dtype(), grid);
    let global = global.map(|global| round_scales(global, ScaleDtype::F32, [1].into()));
    let inputs: Vec<_> = [x, scales.clone()].into_iter().chain(global.clone()).collect();
    let range = <[f32; 2]>::from(scheme.value.range()).map(real);
    let values = defer("quantize", External::Quantize { block, range }, inputs, shape, DType::I8);
    QuantizedTensor {
        values: Values::pack(values, scheme.size_bits_value()),
        scales,
        global,
        scheme,
    }
}

/// Burn calibrates in the tensor's own type, and in f16 a scale can overflow, vanish or lose its
/// digits on the way. Such a one is found again in f32.
fn recover(
    scales: MiopenTensor,
    global: Option<MiopenTensor>,
    x: &MiopenTensor,
    scheme: &QuantScheme,
) -> (MiopenTensor, Option<MiopenTensor>) {
    let flat = |it: MiopenTensor| {
        let count = it.shape().num_elements();
        map::cast(view::reshape(it, [count]), DType::F32)
    };
    let (given, found) = (flat(scales), flat(calibrate(x, scheme)));
    let Some(global) = global.map(flat) else {
        return (map::mask_where(given.clone(), is_lost(&given, &found), found), None);
    };
    // Burn makes the largest scale the greatest that the blocks' format holds.
    let greatest = scheme.scale_dtype().max_representable().into();
    let largest = reduce::whole(found.clone(), Reduction::MaxAbs);
    let lost = is_lost(&map::with_scalar(Function::Mul, global.clone(), greatest), &largest);
    let recovered = map::with_scalar(Function::Div, largest, greatest);
    let recovered = map::with_scalar(Function::AtLeast, recovered, f32::MIN_POSITIVE.into());
    let recovered = map::mask_where(global.clone(), lost, recovered);

    let lost = is_lost(&map::binary(Function::Mul, given.clone(), global), &found);
    let found = map::binary(Function::Div, found, recovered.clone());
    (map::mask_where(given, lost, found), Some(recovered))
}

/// The scale of each block by its largest magnitude, in f32.
fn calibrate(x: &MiopenTensor, scheme: &QuantScheme) -> MiopenTensor {
    let block = block_extents(scheme, x.dims());
    let tiled: Dims = x.dims().iter().zip(block).flat_map(|(len, by)| [len / by, by]).collect();
    let within: Dims = (1..tiled.len()).step_by(2).collect();
    let peaks =
        reduce::over(view::reshape(x.clone(), tiled.as_slice()), &within, Reduction::MaxAbs);
    let (lowest, highest) = scheme.value.range();
    map::with_scalar(Function::Div, map::cast(peaks, DType::F32), ((highest - lowest) / 2.0).into())
}

/// Where `given` is no usable scale, or is only f16's coarse rounding of `found`. A small scale that
/// the user chose is neither.
fn is_lost(given: &MiopenTensor, found: &MiopenTensor) -> MiopenTensor {
    let is = |tensor: &MiopenTensor, function, limit: f32| {
        let truth = DType::Bool(BoolStore::Native);
        map::compare_with_scalar(function, tensor.clone(), limit.into(), truth)
    };
    let both = |first, second| map::binary(Function::And, first, second);
    let is_usable =
        both(is(given, Function::Greater, 0.0), is(given, Function::Lower, f32::INFINITY));
    let rounded = map::cast(map::cast(found.clone(), DType::F16), DType::F32);
    let gap = map::unary(Function::Abs, map::binary(Function::Sub, given.clone(), rounded));
    // With two levels, Burn rounds to f16 once more.
    let is_rounded = is(&gap, Function::LowerEqual, LEAST_FINE_SCALE / 1024.0);
    let is_coarse = both(is(found, Function::Lower, LEAST_FINE_SCALE), is_rounded);
    map::binary(Function::Or, map::unary(Function::Not, is_usable), is_coarse)
}

pub(super) fn dequantize(tensor: QuantizedTensor, dtype: FloatDType) -> MiopenTensor {
    let QuantizedTensor { values: Values { bytes, packing, shape }, scales, global, scheme } =
        tensor;
    let blocks = Blocks { packing, extents: block_extents(&scheme, &shape) };
    let inputs: Vec<_> = [bytes, scales].into_iter().chain(global).collect();
    defer("dequantize", External::Dequantize(blocks), inputs, shape, dtype)
}

fn round_scales(given: MiopenTensor, dtype: ScaleDtype, shape: Shape) -> MiopenTensor {
    defer("quantize", External::RoundScales(format(dtype)), [given], shape, DType::F32)
}

fn real(value: f32) -> Real {
    Real::new(value.into())
}

/// The values that [`ScaleDtype::round_up`] rounds to.
fn format(dtype: ScaleDtype) -> ScaleFormat {
    let grid = (dtype != ScaleDtype::F32).then(|| dtype.f32_grid());
    let subnormals = grid.and_then(|grid| grid.subnormals);
    ScaleFormat {
        spare_bits: grid.map_or(0, |grid| grid.round_up_bias()),
        least_normal: real(subnormals.map_or(0.0, |it| it.min_normal)),
        subnormal_step: real(subnormals.map_or(0.0, |it| it.spacing)),
        least: real(dtype.round_up(0.0)),
        greatest: real(dtype.round_up(f32::INFINITY)),
    }
}
