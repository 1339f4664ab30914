//! Quantized tensors. On the device values are packed into bytes and each scale is one `f32`, whatever
//! the scheme's store. Arithmetic is Burn's default, on dequantized values, which the passes simplify.

mod blocks;
mod bytes;
mod convert;
mod ops;
mod values;

use burn_backend::{DType, DTypeUsage, DTypeUsageSet, Shape, TensorMetadata};
use burn_std::QuantConfig;
use burn_std::quantization::{QuantMode, QuantScheme, QuantStore, QuantValue, quantizable};

use self::values::Values;
use crate::{MiopenDevice, MiopenTensor};

/// Small integers, and the scales that they are multiplied by.
#[derive(Clone, Debug)]
pub struct QuantizedTensor {
    values: Values,
    /// One for each block, in the shape of the grid of blocks, or one in all.
    scales: MiopenTensor,
    /// What multiplies every scale, in a scheme of two levels.
    global: Option<MiopenTensor>,
    /// Its store is always `Native`.
    scheme: QuantScheme,
}

impl TensorMetadata for QuantizedTensor {
    type Device = MiopenDevice;

    fn dtype(&self) -> DType {
        DType::QFloat(self.scheme)
    }

    fn shape(&self) -> Shape {
        self.values.shape.clone()
    }

    fn rank(&self) -> usize {
        self.values.bytes.rank()
    }

    fn device(&self) -> MiopenDevice {
        self.values.bytes.device()
    }

    fn can_mut(&self) -> bool {
        self.values.bytes.can_mut()
    }
}

pub(crate) fn default_config() -> QuantConfig {
    QuantConfig::new(QuantScheme::default().with_store(QuantStore::Native), Default::default())
}

pub(crate) fn usage(scheme: &QuantScheme) -> DTypeUsageSet {
    refusal(scheme).map_or(DTypeUsage::Storage.into(), |_| DTypeUsageSet::empty())
}

/// Why tensors cannot be held in this scheme, if they cannot.
fn refusal(scheme: &QuantScheme) -> Option<&'static str> {
    if matches!(scheme.value, QuantValue::E4M3 | QuantValue::E5M2 | QuantValue::E2M1) {
        Some("its values are not integers")
    } else if scheme.mode != QuantMode::Symmetric {
        Some("its values are not multiples of a scale")
    } else if scheme.block_size().is_some_and(|block| block.contains(&0)) {
        Some("its blocks are empty")
    } else if !quantizable(scheme) {
        Some("two levels need an F32 scale for the tensor, and F16 or UE4M3 scales for the blocks")
    } else {
        None
    }
}

/// The scheme as the device holds it. Panics if it cannot.
fn held_as(op: &str, scheme: &QuantScheme) -> QuantScheme {
    if let Some(reason) = refusal(scheme) {
        panic!("{op}: {scheme:?} is not supported: {reason}");
    }
    scheme.with_store(QuantStore::Native)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_schemes_that_can_be_held_are_usable_and_only_as_storage() {
        let scheme = QuantScheme::default();
        assert_eq!(usage(&scheme), DTypeUsageSet::from(DTypeUsage::Storage));
        assert!(usage(&scheme.with_value(QuantValue::E2M1)).is_empty());
    }
}
