//! Alike operands side by side, so that one product can stand for several.

use std::sync::atomic::Ordering::Relaxed;

use super::place;
use crate::runtime::prepacked::Recipe;
use crate::{Context, Dims, Layout, Result, Tensor};

/// Parts of one shape along `axis`, to be read only. It is a view if they lie so in memory already.
/// A copy that `is_kept` serves until a part is written.
pub fn join(cx: &mut Context, parts: &[Tensor], axis: usize, is_kept: bool) -> Result<Tensor> {
    let (first, len) = (&parts[0], parts[0].shape()[axis]);
    let whole = first.layout().narrow(axis, 0, len * parts.len());
    let is_in_place = |(at, part): (usize, &Tensor)| {
        let place = whole.narrow(axis, at * len, len);
        part.shares_memory_with(first)
            && part.layout().same_steps(&place)
            && part.layout().offset() == place.offset()
    };
    if whole.fits(first.buffer_len()) && parts.iter().enumerate().all(is_in_place) {
        return Ok(first.view(|_| whole));
    }
    let layout = Layout::ordered(whole.shape(), &first.layout().axis_order());
    if is_kept {
        let make = |cx: &mut Context, axis, parts: &[Tensor], joined: &[Tensor]| {
            parts.iter().for_each(|it| it.buffer().history.is_joined_weight.store(true, Relaxed));
            fill(cx, parts, axis as usize, &joined[0])
        };
        let recipe = Recipe::new("joining", axis as f64, make);
        let (parts, target) = (Vec::from_iter(parts), [(layout, first.dtype())]);
        return Ok(cx.prepacked(recipe, &parts, &target)?.remove(0));
    }
    let joined = cx.device.allocate(layout, first.dtype())?;
    fill(cx, parts, axis, &joined).map(|()| joined)
}

/// In the order of memory, so that transposed parts share their launch too.
fn fill(cx: &mut Context, parts: &[Tensor], axis: usize, joined: &Tensor) -> Result<()> {
    let order: Dims = joined.layout().axis_order();
    let packed = |tensor: &Tensor| tensor.view(|it| it.permute(&order));
    let placed = |(at, part): (usize, &Tensor)| (at * part.shape()[axis], packed(part));
    let parts: Vec<_> = parts.iter().enumerate().map(placed).collect();
    let axis = order.iter().position(|&it| it == axis).expect("an order has every axis");
    place(cx, &parts, axis, &packed(joined))
}
