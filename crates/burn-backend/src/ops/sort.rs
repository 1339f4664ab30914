//! Sorting, and the largest elements.

use burn_backend::{IntDType, Shape, TensorMetadata};
use burn_miopen_core::ops::sort::Order;

use super::reduce::{INT_POSITIONS, check_axis};
use crate::MiopenTensor;
use crate::convert::storage;
use crate::exec::{defer, defer_parts};
use crate::ir::External;

type Pair = (MiopenTensor, MiopenTensor);

pub(crate) fn sort(x: MiopenTensor, axis: usize, descending: bool) -> MiopenTensor {
    Request::new("sort", x, axis, descending, None).values()
}

pub(crate) fn argsort(
    x: MiopenTensor,
    axis: usize,
    descending: bool,
    dtype: IntDType,
) -> MiopenTensor {
    Request::new("argsort", x, axis, descending, None).with_positions(dtype).1
}

pub(crate) fn sort_with_indices(
    x: MiopenTensor,
    axis: usize,
    descending: bool,
    dtype: IntDType,
) -> Pair {
    Request::new("sort_with_indices", x, axis, descending, None).with_positions(dtype)
}

pub(crate) fn topk(x: MiopenTensor, axis: usize, k: usize) -> MiopenTensor {
    Request::new("topk", x, axis, true, Some(k)).values()
}

pub(crate) fn argtopk(x: MiopenTensor, axis: usize, k: usize, dtype: IntDType) -> MiopenTensor {
    Request::new("argtopk", x, axis, true, Some(k)).with_positions(dtype).1
}

pub(crate) fn topk_with_indices(x: MiopenTensor, axis: usize, k: usize, dtype: IntDType) -> Pair {
    Request::new("topk_with_indices", x, axis, true, Some(k)).with_positions(dtype)
}

pub(crate) fn int_argsort(x: MiopenTensor, axis: usize, descending: bool) -> MiopenTensor {
    argsort(x, axis, descending, INT_POSITIONS)
}

pub(crate) fn int_sort_with_indices(x: MiopenTensor, axis: usize, descending: bool) -> Pair {
    sort_with_indices(x, axis, descending, INT_POSITIONS)
}

pub(crate) fn int_argtopk(x: MiopenTensor, axis: usize, k: usize) -> MiopenTensor {
    argtopk(x, axis, k, INT_POSITIONS)
}

pub(crate) fn int_topk_with_indices(x: MiopenTensor, axis: usize, k: usize) -> Pair {
    topk_with_indices(x, axis, k, INT_POSITIONS)
}

/// A sort whose operands have been checked.
struct Request {
    name: &'static str,
    x: MiopenTensor,
    order: Order,
    shape: Shape,
}

impl Request {
    fn new(
        name: &'static str,
        x: MiopenTensor,
        axis: usize,
        descending: bool,
        k: Option<usize>,
    ) -> Self {
        check_axis(name, &x, axis);
        let mut shape = x.shape();
        let count = k.unwrap_or(shape[axis]);
        assert!(
            count <= shape[axis],
            "{name}: axis {axis} of {:?} has no {count} elements",
            x.dims()
        );
        shape[axis] = count;
        Self { name, x, order: Order { axis, descending, count }, shape }
    }

    fn values(self) -> MiopenTensor {
        let Self { name, x, order, shape } = self;
        let dtype = x.dtype();
        defer(name, External::Sort(order, None), [x], shape, dtype)
    }

    fn with_positions(self, dtype: IntDType) -> Pair {
        let Self { name, x, order, shape } = self;
        let results = [(shape.clone(), x.dtype()), (shape, dtype.into())];
        let mut next = defer_parts(name, External::Sort(order, Some(storage(dtype))), [x], results);
        (next(), next())
    }
}
