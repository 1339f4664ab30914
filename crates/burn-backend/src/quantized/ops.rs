//! Burn's trait, and the operations that move quantized values.

use burn_backend::ops::QTensorOps;
use burn_backend::quantization::{QuantScheme, QuantizationParametersPrimitive};
use burn_backend::{ExecutionError, FloatDType, Shape, Slice, TensorData, TensorMetadata};
use burn_miopen_core::Dims;
use burn_std::quantization::{global_scale_dtype, params_shape};

use super::blocks::{self, block_extents, has_whole_blocks, with_block};
use super::{QuantizedTensor, bytes, convert};
use crate::ops::{data, index, map, view};
use crate::{Miopen, MiopenDevice, MiopenTensor};

impl QuantizedTensor {
    /// Moves elements anywhere. That would break up blocks, so those are quantized anew, and made
    /// smaller along an axis that they no longer divide.
    fn move_elements(self, change: impl FnOnce(MiopenTensor) -> MiopenTensor) -> Self {
        let Some(block) = self.scheme.block_size() else {
            return Self { values: change(self.values), ..self };
        };
        let scheme = self.scheme;
        let moved = change(convert::dequantize(self, FloatDType::F32));
        let scheme = with_block(scheme, blocks::dividing(&block, moved.dims()));
        if moved.dims().contains(&0) {
            let ones = |shape| map::full(shape, 1.into(), moved.device(), FloatDType::F32);
            let scales = ones(params_shape(&moved.shape(), &scheme));
            let global = global_scale_dtype(&scheme).map(|_| ones([1].into()));
            return convert::quantize(moved, &scheme, scales, global);
        }
        Miopen::quantize_dynamic(moved, &scheme)
    }

    /// The extents of its blocks, if it has any and all are whole.
    fn whole_block(&self) -> Option<Dims> {
        let (scheme, shape) = (&self.scheme, self.values.dims());
        let is_whole = scheme.block_size().is_some() && has_whole_blocks(scheme, shape);
        is_whole.then(|| block_extents(scheme, shape))
    }

    /// Makes a change that moves blocks as it moves elements, and so loses nothing.
    fn move_blocks(self, change: impl Fn(MiopenTensor) -> MiopenTensor) -> Self {
        let has_blocks = self.scheme.block_size().is_some();
        let scales = if has_blocks { change(self.scales) } else { self.scales };
        Self { values: change(self.values), scales, ..self }
    }
}

impl QTensorOps<Self> for Miopen {
    fn q_from_data(data: TensorData, device: &MiopenDevice) -> QuantizedTensor {
        bytes::from_data(data, *device)
    }

    async fn q_into_data(tensor: QuantizedTensor) -> Result<TensorData, ExecutionError> {
        bytes::into_data(&tensor)
    }

    fn q_to_device(tensor: QuantizedTensor, device: &MiopenDevice) -> QuantizedTensor {
        let moved = |part| data::to_device(part, *device);
        QuantizedTensor {
            values: moved(tensor.values),
            scales: moved(tensor.scales),
            global: tensor.global.map(moved),
            scheme: tensor.scheme,
        }
    }

    fn quantize(
        tensor: MiopenTensor,
        scheme: &QuantScheme,
        parameters: QuantizationParametersPrimitive<Self>,
    ) -> QuantizedTensor {
        convert::quantize(tensor, scheme, parameters.scales, parameters.global)
    }

    fn dequantize(tensor: QuantizedTensor, dtype: FloatDType) -> MiopenTensor {
        convert::dequantize(tensor, dtype)
    }

    fn q_swap_dims(mut tensor: QuantizedTensor, first: usize, second: usize) -> QuantizedTensor {
        tensor.scheme.swap_block_dims(tensor.rank(), first, second);
        tensor.move_blocks(|part| view::swap_dims(part, first, second))
    }

    fn q_permute(tensor: QuantizedTensor, axes: &[usize]) -> QuantizedTensor {
        let mut tensor = tensor.move_blocks(|part| view::permute(part, axes));
        tensor.scheme.permute_block_dims(axes.len(), axes);
        tensor
    }

    fn q_flip(tensor: QuantizedTensor, axes: &[usize]) -> QuantizedTensor {
        if tensor.whole_block().is_none() {
            return tensor.move_elements(|part| view::flip(part, axes));
        }
        tensor.move_blocks(|part| view::flip(part, axes))
    }

    fn q_reshape(tensor: QuantizedTensor, shape: Shape) -> QuantizedTensor {
        if tensor.shape() == shape {
            return tensor;
        }
        let kept = |block: Dims| blocks::reshaped(&block, tensor.values.dims(), shape.as_slice());
        let Some(block) = tensor.whole_block().and_then(kept) else {
            return tensor.move_elements(|part| view::reshape(part, shape));
        };
        let scheme = with_block(tensor.scheme, block);
        let scales = view::reshape(tensor.scales, params_shape(&shape, &scheme));
        QuantizedTensor { values: view::reshape(tensor.values, shape), scales, scheme, ..tensor }
    }

    fn q_expand(tensor: QuantizedTensor, shape: Shape) -> QuantizedTensor {
        // An axis that grows had one position, so whole blocks have an extent of 1 there.
        if tensor.whole_block().is_none() {
            return tensor.move_elements(|part| view::expand(part, shape));
        }
        let scales = view::expand(tensor.scales, params_shape(&shape, &tensor.scheme));
        QuantizedTensor { values: view::expand(tensor.values, shape), scales, ..tensor }
    }

    fn q_slice(tensor: QuantizedTensor, slices: &[Slice]) -> QuantizedTensor {
        let kept = |block: Dims| blocks::sliced(&block, tensor.values.dims(), slices);
        let Some(of_grid) = tensor.whole_block().and_then(kept) else {
            return tensor.move_elements(|part| view::slice(part, slices));
        };
        let scales = view::slice(tensor.scales, &of_grid);
        QuantizedTensor { values: view::slice(tensor.values, slices), scales, ..tensor }
    }

    fn q_select(tensor: QuantizedTensor, axis: usize, indices: MiopenTensor) -> QuantizedTensor {
        let select = |part| index::select(part, axis, indices.clone());
        match tensor.whole_block() {
            Some(block) if block[axis] == 1 => tensor.move_blocks(select),
            _ => tensor.move_elements(select),
        }
    }

    fn q_gather(axis: usize, tensor: QuantizedTensor, indices: MiopenTensor) -> QuantizedTensor {
        tensor.move_elements(|part| index::gather(axis, part, indices))
    }
}
