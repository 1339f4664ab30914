//! The gradient of `unfold` arrives as `assign(sum, slice(sum) + window)`, once for each window.

use std::sync::Arc;

use burn_backend::TensorMetadata;
use burn_miopen_core::ops::copy::sliced;
use burn_miopen_core::{AxisRange, Function, Layout};

use crate::MiopenTensor;
use crate::exec::defer;
use crate::ir::{Op, Ranges, Windows};

/// That assignment, as one operation with all the pending ones that it continues.
pub(crate) fn accumulate(
    sum: &MiopenTensor,
    ranges: &Ranges,
    update: &MiopenTensor,
) -> Option<MiopenTensor> {
    let (Op::Map(Function::Add), addends) = update.pending()? else { return None };
    let [current, window] = &addends[..] else { return None };
    let (Op::View(index), base) = current.pending()? else { return None };
    let is_slice = Arc::ptr_eq(&base[0].node, &sum.node)
        && *index == sliced(&Layout::contiguous(sum.dims()), ranges);
    // A graph may count on the address of `sum`, which only a plain assignment keeps.
    if !is_slice
        || sum.executor().has_graphs()
        || window.dims() != current.dims()
        || window.dtype() != sum.dtype()
    {
        return None;
    }
    let alone = || (Op::Accumulate(ranges.clone()), [sum.clone(), window.clone()]);
    let (op, inputs) = continued(sum, ranges, window).unwrap_or_else(alone);
    let result = defer("slice_assign", op, inputs, sum.shape(), sum.dtype());
    result.node.is_update_target.store(true, std::sync::atomic::Ordering::Relaxed);
    Some(result)
}

fn continued(
    sum: &MiopenTensor,
    ranges: &Ranges,
    window: &MiopenTensor,
) -> Option<(Op, [MiopenTensor; 2])> {
    let (op, inputs) = sum.pending()?;
    let (first, count, known) = match op {
        Op::Accumulate(first) => (first, 1, None),
        Op::AccumulateWindows(it) => {
            (it.first.clone(), inputs[1].dims()[0], Some((it.axis, it.step)))
        }
        _ => return None,
    };
    let axis = first.iter().zip(ranges.iter()).position(|(one, other)| one != other)?;
    let step = ranges[axis].first.checked_sub(first[axis].first)? / count;
    let mut expected = first.to_vec();
    expected[axis] =
        AxisRange { first: first[axis].first + count * step, len: first[axis].len, step: 1 };
    if step == 0
        || first[axis].step != 1
        || expected != **ranges
        || known.is_some_and(|it| it != (axis, step))
    {
        return None;
    }
    let Some((earlier, next)) = inputs[1].node.ready().zip(window.node.ready()) else {
        // Once the tensor that they are views of is in memory, the next windows show where they lie.
        let [one, other] = [&inputs[1], window].map(viewed);
        if Arc::ptr_eq(&one.node, &other.node) && one.node.ready().is_none() {
            one.executor().launch(&one.node);
        }
        return None;
    };
    let [start, end] = [&earlier, &next].map(|it| it.layout().offset());
    let stride = (end as isize - start as isize) / count as isize;
    let slid = |count| next.layout().clone().starting_at(start).slid(count, stride);
    let stacked = if count == 1 {
        earlier.layout().clone().slid(1, stride)
    } else {
        earlier.layout().clone()
    };
    let is_next = earlier.shares_memory_with(&next)
        && start as isize + stride * count as isize == end as isize
        && stacked.shape() == slid(count).shape()
        && stacked.same_steps(&slid(count));
    is_next.then(|| {
        let windows = window.viewed_as(next.view(|_| slid(count + 1)), window.dtype());
        (
            Op::AccumulateWindows(Arc::new(Windows { first, axis, step })),
            [inputs[0].clone(), windows],
        )
    })
}

/// The tensor under any pending views.
fn viewed(tensor: &MiopenTensor) -> MiopenTensor {
    let base = |it: &MiopenTensor| {
        it.pending().filter(|it| matches!(it.0, Op::View(_))).map(|it| it.1[0].clone())
    };
    std::iter::successors(Some(tensor.clone()), base).last().expect("it starts with one")
}
