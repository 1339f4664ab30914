//! What a mask selects. The shape of the result depends on the data, so these wait for its size.

use burn_backend::{DType, IntDType, TensorMetadata};

use super::{data, view};
use crate::MiopenTensor;
use crate::exec::defer;
use crate::ir::External;

pub(crate) fn mask_select(x: MiopenTensor, mask: MiopenTensor) -> MiopenTensor {
    assert!(
        x.dims() == mask.dims(),
        "mask_select: the mask has shape {:?}, and the tensor {:?}",
        mask.dims(),
        x.dims()
    );
    let (counts, count) = count("mask_select", mask);
    let dtype = x.dtype();
    defer("mask_select", External::MaskSelect, [x, counts], [count], dtype)
}

pub(crate) fn argwhere(mask: MiopenTensor, dtype: IntDType) -> MiopenTensor {
    let shape = mask.shape();
    let (counts, count) = count("argwhere", mask);
    defer(
        "argwhere",
        External::Argwhere(shape.as_slice().into()),
        [counts],
        [count, shape.len()],
        dtype,
    )
}

/// The running counts of a mask, and the last of them.
fn count(name: &'static str, mask: MiopenTensor) -> (MiopenTensor, usize) {
    let len = mask.shape().num_elements();
    let dtype = if u32::try_from(len).is_ok() { DType::U32 } else { DType::U64 };
    let counts = defer(name, External::RunningCounts, [mask], [len], dtype);
    if len == 0 {
        return (counts, 0);
    }
    let last = data::into_data(&view::narrow(counts.clone(), 0, len - 1, 1))
        .unwrap_or_else(|error| panic!("{name}: the mask could not be counted: {error}"));
    let count = last.iter::<u64>().next().expect("one count was read");
    (counts, count as usize)
}
