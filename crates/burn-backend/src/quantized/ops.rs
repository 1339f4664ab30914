//! Burn's trait, and the operations that move quantized values.

use burn_backend::ops::QTensorOps;
use burn_backend::quantization::{QuantScheme, QuantizationParametersPrimitive};
use burn_backend::{ExecutionError, FloatDType, Shape, Slice, TensorData, TensorMetadata};
use burn_miopen_core::Dims;
use burn_std::quantization::{global_scale_dtype, params_shape};

use super::blocks::{self, block_extents, has_whole_blocks, with_block};
use super::{QuantizedTensor, Values, bytes, convert};
use crate::ops::{data, index, map, view};
use crate::{Miopen, MiopenDevice, MiopenTensor};

impl QuantizedTensor {
    /// Moves elements anywhere. That would break up blocks, so those are quantized anew, and made
    /// smaller along an axis that they no longer divide.
    fn move_elements(self, change: impl FnOnce(MiopenTensor) -> MiopenTensor) -> Self {
        let Some(block) = self.scheme.block_size() else {
            return Self { values: self.values.rearrange(change), ..self };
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

    /// The extents of its blocks, if all are whole. Those of a tensor with one scale are all 1, since
    /// any of its elements can move anywhere.
    fn whole_block(&self) -> Option<Dims> {
        let (scheme, shape) = (&self.scheme, self.values.shape.as_slice());
        match scheme.block_size() {
            Some(_) => has_whole_blocks(scheme, shape).then(|| block_extents(scheme, shape)),
            None => Some(Dims::from_elem(1, shape.len())),
        }
    }

    /// Moves blocks as it moves elements, and so loses nothing.
    fn move_blocks(
        self,
        of_values: impl FnOnce(Values) -> Values,
        of_scales: impl FnOnce(MiopenTensor) -> MiopenTensor,
    ) -> Self {
        let has_blocks = self.scheme.block_size().is_some();
        let scales = if has_blocks { of_scales(self.scales) } else { self.scales };
        Self { values: of_values(self.values), scales, ..self }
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
            values: Values { bytes: moved(tensor.values.bytes), ..tensor.values },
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

    fn q_swap_dims(tensor: QuantizedTensor, first: usize, second: usize) -> QuantizedTensor {
        let mut axes: Dims = (0..tensor.rank()).collect();
        axes.swap(first, second);
        Self::q_permute(tensor, &axes)
    }

    fn q_permute(tensor: QuantizedTensor, axes: &[usize]) -> QuantizedTensor {
        let (permute, packed) = (|part| view::permute(part, axes), tensor.values.packing.axis);
        let axis = axes.iter().position(|&it| it == packed).unwrap_or(packed);
        let mut tensor = tensor.move_blocks(|it| it.move_lines(axis, permute), permute);
        tensor.scheme.permute_block_dims(axes.len(), axes);
        tensor
    }

    fn q_flip(tensor: QuantizedTensor, axes: &[usize]) -> QuantizedTensor {
        let flip = |part| view::flip(part, axes);
        if tensor.whole_block().is_none() {
            return tensor.move_elements(flip);
        }
        tensor.move_blocks(|it| it.change(|axis| axes.contains(&axis), flip), flip)
    }

    fn q_reshape(tensor: QuantizedTensor, shape: Shape) -> QuantizedTensor {
        if tensor.shape() == shape {
            return tensor;
        }
        let kept = |block: Dims| blocks::reshaped(&block, &tensor.values.shape, &shape);
        let scheme = match (tensor.scheme.block_size(), tensor.whole_block().and_then(kept)) {
            (None, _) => tensor.scheme,
            (_, Some(block)) => with_block(tensor.scheme, block),
            (_, None) => return tensor.move_elements(|part| view::reshape(part, shape)),
        };
        let grid = params_shape(&shape, &scheme);
        QuantizedTensor { scheme, ..tensor }
            .move_blocks(|it| it.resize(shape, view::reshape), |it| view::reshape(it, grid))
    }

    fn q_expand(tensor: QuantizedTensor, shape: Shape) -> QuantizedTensor {
        // An axis that grows had one position, so whole blocks have an extent of 1 there.
        if tensor.whole_block().is_none() {
            return tensor.move_elements(|part| view::expand(part, shape));
        }
        let grid = params_shape(&shape, &tensor.scheme);
        tensor.move_blocks(|it| it.resize(shape, view::expand), |it| view::expand(it, grid))
    }

    fn q_slice(tensor: QuantizedTensor, slices: &[Slice]) -> QuantizedTensor {
        let shape = tensor.shape();
        let Some(of_grid) =
            tensor.whole_block().and_then(|block| blocks::sliced(&block, &shape, slices))
        else {
            return tensor.move_elements(|part| view::slice(part, slices));
        };
        let touches = |axis: usize| {
            slices
                .get(axis)
                .is_some_and(|it| it.step() != 1 || it.to_range(shape[axis]).len() < shape[axis])
        };
        // A whole line has fewer bytes than values.
        let whole_lines: Vec<_> = slices
            .iter()
            .enumerate()
            .map(|(axis, it)| if touches(axis) { *it } else { Slice::full() })
            .collect();
        tensor.move_blocks(
            |it| it.change(touches, |part| view::slice(part, &whole_lines)),
            |it| view::slice(it, &of_grid),
        )
    }

    fn q_select(tensor: QuantizedTensor, axis: usize, indices: MiopenTensor) -> QuantizedTensor {
        let select = |part| index::select(part, axis, indices.clone());
        match tensor.whole_block() {
            Some(block) if block[axis] == 1 => {
                tensor.move_blocks(|it| it.change(|it| it == axis, select), select)
            }
            _ => tensor.move_elements(select),
        }
    }

    fn q_gather(axis: usize, tensor: QuantizedTensor, indices: MiopenTensor) -> QuantizedTensor {
        tensor.move_elements(|part| index::gather(axis, part, indices))
    }
}
