//! Pooling and unfolding.

use burn_backend::ops::{MaxPool2dBackward, MaxPool2dWithIndices, UnfoldOptions};
use burn_backend::{DType, IntDType, Shape, TensorMetadata};
use burn_miopen_core::ops::pool::{Averaging, Window};

use super::check_shape;
use crate::convert::storage;
use crate::exec::{Origin, defer, defer_parts};
use crate::ir::External;
use crate::{Miopen, MiopenTensor};

pub(crate) fn avg_pool2d(
    x: MiopenTensor,
    size: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    counts_padding: bool,
    ceil_mode: bool,
) -> MiopenTensor {
    let window = Window { size, stride, padding, dilation: [1, 1] };
    let shape = pooled_shape("avg_pool2d", &x, &window, ceil_mode);
    average("avg_pool2d", x, Averaging::Window { window, counts_padding }, shape.into())
}

pub(crate) fn avg_pool2d_backward(
    x: MiopenTensor,
    grad: MiopenTensor,
    size: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    counts_padding: bool,
    ceil_mode: bool,
) -> MiopenTensor {
    const OP: &str = "avg_pool2d_backward";
    let window = Window { size, stride, padding, dilation: [1, 1] };
    check_shape(OP, "gradient", &grad, &pooled_shape(OP, &x, &window, ceil_mode));
    average_backward(OP, x, grad, Averaging::Window { window, counts_padding })
}

pub(crate) fn adaptive_avg_pool<const N: usize>(x: MiopenTensor, size: [usize; N]) -> MiopenTensor {
    let shape = [&x.dims()[..2], &size].concat();
    average("adaptive_avg_pool", x, Averaging::Adaptive, shape.into())
}

pub(crate) fn adaptive_avg_pool_backward(x: MiopenTensor, grad: MiopenTensor) -> MiopenTensor {
    const OP: &str = "adaptive_avg_pool_backward";
    check_shape(OP, "gradient", &grad, &[&x.dims()[..2], &grad.dims()[2..]].concat());
    average_backward(OP, x, grad, Averaging::Adaptive)
}

fn average(op: &'static str, x: MiopenTensor, averaging: Averaging, shape: Shape) -> MiopenTensor {
    let dtype = x.dtype();
    defer(op, External::AveragePool(averaging), [x], shape, dtype)
}

fn average_backward(
    op: &'static str,
    x: MiopenTensor,
    grad: MiopenTensor,
    averaging: Averaging,
) -> MiopenTensor {
    let (shape, dtype) = (x.shape(), x.dtype());
    defer(op, External::AveragePoolGradient(averaging), [x, grad], shape, dtype)
}

pub(crate) fn max_pool2d(
    x: MiopenTensor,
    size: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    ceil_mode: bool,
) -> MiopenTensor {
    let window = Window { size, stride, padding, dilation };
    let (shape, dtype) = (pooled_shape("max_pool2d", &x, &window, ceil_mode), x.dtype());
    defer("max_pool2d", External::MaxPool(window, None), [x], shape, dtype)
}

pub(crate) fn max_pool2d_with_indices(
    x: MiopenTensor,
    size: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    ceil_mode: bool,
    dtype: IntDType,
) -> MaxPool2dWithIndices<Miopen> {
    const OP: &str = "max_pool2d_with_indices";
    let window = Window { size, stride, padding, dilation };
    let shape = pooled_shape(OP, &x, &window, ceil_mode);
    let (index, pixels) = (storage(dtype), x.dims()[2] * x.dims()[3]);
    // All bits set means that a window holds only padding.
    let positions = match index.is_signed_int() {
        true => 1_u128 << (8 * index.size() - 1),
        false => (1 << (8 * index.size())) - 1,
    };
    assert!(pixels as u128 <= positions, "{OP}: {index} indices cannot address {pixels} pixels");

    let origin = Origin::Winners(Box::new((window, [x.dims()[2], x.dims()[3]])));
    let results = [x.dtype(), DType::from(dtype)].map(|dtype| (Shape::from(shape), dtype));
    let mut next = defer_parts(OP, External::MaxPool(window, Some(index)), [x], results);
    let (output, indices) = (next(), next());
    indices.mark(origin);
    MaxPool2dWithIndices::new(output, indices)
}

#[expect(clippy::too_many_arguments, reason = "Burn's signature")]
pub(crate) fn max_pool2d_with_indices_backward(
    x: MiopenTensor,
    size: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    ceil_mode: bool,
    grad: MiopenTensor,
    indices: MiopenTensor,
) -> MaxPool2dBackward<Miopen> {
    const OP: &str = "max_pool2d_with_indices_backward";
    let window = Window { size, stride, padding, dilation };
    let pooled = pooled_shape(OP, &x, &window, ceil_mode);
    check_shape(OP, "gradient", &grad, &pooled);
    check_shape(OP, "indices", &indices, &pooled);
    let (shape, dtype) = (x.shape(), x.dtype());
    let is_checked = matches!(indices.origin(), Some(Origin::Winners(of)) if **of == (window, [x.dims()[2], x.dims()[3]]));
    MaxPool2dBackward::new(defer(
        OP,
        External::MaxPoolGradient { window, is_checked },
        [x, grad, indices],
        shape,
        dtype,
    ))
}

/// Burn's default convolves with a one-hot weight that grows with the square of the channels.
pub(crate) fn unfold4d(x: MiopenTensor, size: [usize; 2], options: UnfoldOptions) -> MiopenTensor {
    let UnfoldOptions { stride, padding, dilation } = options;
    let window = Window { size, stride, padding, dilation };
    let [batch, channels, rows, columns] = pooled_shape("unfold4d", &x, &window, false);
    let (shape, dtype) = ([batch, channels * size[0] * size[1], rows * columns], x.dtype());
    defer("unfold4d", External::Unfold(window, [rows, columns]), [x], shape, dtype)
}

/// The shape of `x` with one position for each window.
pub(super) fn pooled_shape(
    op: &str,
    x: &MiopenTensor,
    window: &Window,
    ceil_mode: bool,
) -> [usize; 4] {
    let [batch, channels, height, width] = x.shape().dims();
    let [rows, columns] =
        window.count([height, width], ceil_mode).unwrap_or_else(|cause| panic!("{op}: {cause}"));
    [batch, channels, rows, columns]
}
