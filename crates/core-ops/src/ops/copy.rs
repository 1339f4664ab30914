//! Moving elements between layouts and types.

use super::elementwise::{apply, apply_into};
use crate::hal::Format;
use crate::{AxisRange, Context, DType, Function, Layout, Number, Result, Tensor};

/// Copies `source` into a view, broadcasting and converting it on the way.
pub fn copy_into(cx: &mut Context, source: &Tensor, target: &Tensor) -> Result<()> {
    if source.dtype() != target.dtype() || source.has_unsigned_zeros() {
        return apply_into(cx, Function::Cast, std::slice::from_ref(source), &[], target);
    }
    // As plain bits, all types of one size share a kernel, and a NaN keeps its payload.
    apply_into(cx, Function::Cast, &[source.as_bits()], &[], &target.as_bits())
}

/// Sets every element of a view.
pub fn fill(cx: &mut Context, target: &Tensor, value: Number) -> Result<()> {
    apply_into(cx, Function::Cast, &[], &[value], target)
}

/// A row-major tensor of zeros.
pub fn zeros(cx: &mut Context, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let tensor = cx.empty(shape, dtype)?;
    fill(cx, &tensor, Number::integer(0, dtype))?;
    Ok(tensor)
}

/// The tensor as `dtype`: itself if it has that type.
pub fn cast(cx: &mut Context, tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype {
        return Ok(tensor.clone());
    }
    apply(cx, Function::Cast, (tensor.shape(), dtype), &[tensor], &[])
}

/// The tensor as a vendor's library wants it: packed in `layout`, aligned, and of type `dtype`.
/// Copies only if it has to.
pub fn arrange(cx: &mut Context, tensor: &Tensor, layout: Layout, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype && tensor.is_arranged_as(&layout) {
        return Ok(tensor.clone());
    }
    count_transposition(cx, tensor, &layout);
    let arranged = cx.device.allocate(layout, dtype)?;
    copy_into(cx, tensor, &arranged)?;
    Ok(arranged)
}

pub(crate) fn count_transposition(cx: &mut Context, source: &Tensor, target: &Layout) {
    let moving = |axis: &usize| source.shape()[*axis] > 1 && source.layout().strides()[*axis] != 0;
    let [from, to] = [source.layout(), target].map(|it| it.axis_order().into_iter().filter(moving));
    cx.caches.stats.transpositions += u64::from(!from.eq(to));
}

/// The tensor packed in row-major order. Copies only if it has to.
pub fn contiguous(cx: &mut Context, tensor: &Tensor) -> Result<Tensor> {
    packed_as(cx, tensor, tensor.dtype())
}

/// The tensor packed in row-major order, as `dtype`. Copies only if it has to.
pub fn packed_as(cx: &mut Context, tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    arrange(cx, tensor, Layout::contiguous(tensor.shape()), dtype)
}

/// The tensor packed in a vendor's format. Copies only if it has to.
pub fn in_format(cx: &mut Context, tensor: &Tensor, format: Format) -> Result<Tensor> {
    arrange(cx, tensor, Layout::in_format(tensor.shape(), format), tensor.dtype())
}

/// The tensor under another shape. Copies only if it has to.
pub fn reshape(cx: &mut Context, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    match tensor.reshaped(shape) {
        Some(view) => Ok(view),
        None => Ok(contiguous(cx, tensor)?.view(|_| Layout::contiguous(shape))),
    }
}

/// The elements that `index` picks. Copies only if it has to.
pub fn view(cx: &mut Context, tensor: &Tensor, index: &Layout) -> Result<Tensor> {
    match index.through(tensor.layout()) {
        Ok(layout) => Ok(tensor.view(|_| layout)),
        Err(_) => {
            let packed = contiguous(cx, tensor)?;
            Ok(packed.view(|it| index.clone().starting_at(it.offset() + index.offset())))
        }
    }
}

/// The tensor with the bits that its zeros stand for, for a kernel that moves or compares bits.
pub fn with_true_zeros(cx: &mut Context, tensor: &Tensor) -> Result<Tensor> {
    if tensor.has_unsigned_zeros() { writable(cx, tensor.clone()) } else { Ok(tensor.clone()) }
}

/// A dense tensor with these values that may be overwritten: this one, if nothing else sees it.
pub fn writable(cx: &mut Context, tensor: Tensor) -> Result<Tensor> {
    if tensor.is_writable() {
        return Ok(tensor);
    }
    let copy = cx.empty_like(&tensor, tensor.shape(), tensor.dtype())?;
    copy_into(cx, &tensor, &copy)?;
    Ok(copy)
}

/// The layout of one range per leading axis.
pub fn sliced(layout: &Layout, ranges: &[AxisRange]) -> Layout {
    ranges.iter().enumerate().fold(layout.clone(), |view, (axis, &range)| view.slice(axis, range))
}

/// `tensor` with `value` in the given ranges.
pub fn slice_assign(
    cx: &mut Context,
    tensor: Tensor,
    ranges: &[AxisRange],
    value: &Tensor,
) -> Result<Tensor> {
    let original = (!tensor.is_writable()).then(|| tensor.clone());
    let tensor = writable(cx, tensor)?;
    original.inspect(|original| cx.note_succession(original, &tensor, copy_into));
    copy_into(cx, value, &tensor.view(|layout| sliced(layout, ranges)))?;
    Ok(tensor)
}

/// `tensor` with `value` added in the given ranges.
pub fn slice_add(
    cx: &mut Context,
    tensor: Tensor,
    ranges: &[AxisRange],
    value: &Tensor,
) -> Result<Tensor> {
    let tensor = writable(cx, tensor)?;
    let part = tensor.view(|layout| sliced(layout, ranges));
    apply_into(cx, Function::Add, &[part.clone(), value.clone()], &[], &part)?;
    Ok(tensor)
}

/// `tensor` with each of `windows` added: the first in `ranges`, and each next one `step` further
/// along `axis`. Those that do not overlap share a launch.
pub fn windows_add(
    cx: &mut Context,
    tensor: Tensor,
    (ranges, axis, step): (&[AxisRange], usize, usize),
    windows: &Tensor,
) -> Result<Tensor> {
    let tensor = writable(cx, tensor)?;
    let (count, apart, mut ranges) =
        (windows.shape()[0], ranges[axis].len.div_ceil(step), ranges.to_vec());
    let stride = tensor.layout().strides()[axis] * (apart * step) as isize;
    for first in 0..apart.min(count) {
        let len = (count - first).div_ceil(apart);
        let added = windows.view(|it| it.slice(0, AxisRange { first, len, step: apart as isize }));
        let parts = tensor.view(|it| sliced(it, &ranges).slid(len, stride));
        apply_into(cx, Function::Add, &[parts.clone(), added], &[], &parts)?;
        ranges[axis].first += step;
    }
    Ok(tensor)
}

/// The tensor with `value` before and after each axis.
pub fn pad(
    cx: &mut Context,
    tensor: &Tensor,
    padding: &[(usize, usize)],
    value: Number,
) -> Result<Tensor> {
    let axes = || tensor.shape().iter().zip(padding);
    let shape: crate::Dims = axes().map(|(len, (before, after))| before + len + after).collect();
    let padded = cx.empty_like(tensor, &shape, tensor.dtype())?;
    fill(cx, &padded, value)?;
    let inside: Vec<_> =
        axes().map(|(&len, &(first, _))| AxisRange { first, len, step: 1 }).collect();
    slice_assign(cx, padded, &inside, tensor)
}
