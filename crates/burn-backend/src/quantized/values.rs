//! The integers of a quantized tensor, packed.

use burn_backend::{DType, Shape, TensorData, TensorMetadata};
use burn_miopen_core::ops::quantize::Packing;

use crate::exec::defer;
use crate::ir::External;
use crate::ops::data;
use crate::{MiopenDevice, MiopenTensor};

#[derive(Clone, Debug)]
pub(super) struct Values {
    pub(super) bytes: MiopenTensor,
    pub(super) packing: Packing,
    pub(super) shape: Shape,
}

impl Values {
    /// From one `i8` for each.
    pub(super) fn pack(values: MiopenTensor, bits: usize) -> Self {
        let (shape, packing) = (values.shape(), Packing { bits, axis: values.rank() - 1 });
        let packed = |values| {
            defer(
                "quantize",
                External::Pack(packing),
                [values],
                packing.of_bytes(&shape).as_slice(),
                DType::I8,
            )
        };
        Self { bytes: if bits == 8 { values } else { packed(values) }, packing, shape }
    }

    /// They are packed on the host, so that the device never holds them otherwise.
    pub(super) fn upload(values: &[i8], shape: Shape, bits: usize, device: MiopenDevice) -> Self {
        let packing = Packing { bits, axis: shape.num_dims() - 1 };
        let byte = |values: &[i8]| {
            values.iter().rfold(0_u32, |byte, &it| byte << bits | it as u32 & ((1 << bits) - 1))
                as i8
        };
        let lines = values.chunks(shape[packing.axis].max(1));
        let bytes: Vec<_> =
            lines.flat_map(|line| line.chunks(packing.per_byte()).map(byte)).collect();
        let bytes =
            data::from_data(&TensorData::new(bytes, packing.of_bytes(&shape).as_slice()), device);
        Self { bytes, packing, shape }
    }

    pub(super) fn unpack(&self) -> MiopenTensor {
        match self.packing.bits {
            8 => self.bytes.clone(),
            _ => defer(
                "dequantize",
                External::Unpack(self.packing),
                [self.bytes.clone()],
                self.shape.clone(),
                DType::I8,
            ),
        }
    }

    /// Moves values anywhere.
    pub(super) fn rearrange(self, change: impl FnOnce(MiopenTensor) -> MiopenTensor) -> Self {
        Self::pack(change(self.unpack()), self.packing.bits)
    }

    /// Moves whole lines along the packed axis, which then is `axis`.
    pub(super) fn move_lines(
        self,
        axis: usize,
        change: impl FnOnce(MiopenTensor) -> MiopenTensor,
    ) -> Self {
        let (len, bytes) = (self.shape[self.packing.axis], change(self.bytes));
        let mut shape = bytes.shape();
        shape[axis] = len;
        Self { bytes, packing: Packing { axis, ..self.packing }, shape }
    }

    /// Makes a change that keeps the number of axes, and touches only those that it says.
    pub(super) fn change(
        self,
        touches: impl Fn(usize) -> bool,
        change: impl FnOnce(MiopenTensor) -> MiopenTensor,
    ) -> Self {
        let axis = self.packing.axis;
        if touches(axis) { self.rearrange(change) } else { self.move_lines(axis, change) }
    }

    /// Reshapes or expands. Lines stay as they are if the axes from theirs on do.
    pub(super) fn resize(
        self,
        shape: Shape,
        change: fn(MiopenTensor, Shape) -> MiopenTensor,
    ) -> Self {
        let inner = &self.shape.as_slice()[self.packing.axis..];
        if !shape.as_slice().ends_with(inner) {
            return self.rearrange(|it| change(it, shape));
        }
        let packing = Packing { axis: shape.num_dims() - inner.len(), ..self.packing };
        self.move_lines(packing.axis, |it| change(it, packing.of_bytes(&shape).as_slice().into()))
    }
}
