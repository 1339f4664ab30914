//! Joining tensors along an axis.

mod join;

use std::sync::atomic::Ordering::Relaxed;

pub use join::join;

use super::copy::copy_into;
use super::fused::Preference;
use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, DType, Dims, Layout, Result, Tensor};

const CONCAT: Source = source!("concat");

/// The most parts in a launch.
const MOST_PARTS: usize = 128;
/// The most elements of a part that shares a launch.
pub const SMALL_PART: usize = 1 << 16;
/// Fewer parts are copied one by one.
const LEAST_PARTS: usize = 3;
/// The elements that a block copies.
const TILE: usize = 1024;

/// A tensor grows if it is this many times as long as what is appended, and then gets this share more.
const GROWTH: usize = 4;

/// A result that starts with `first` already, if that is a tensor which keeps growing, such as a cache
/// of keys. It grows in place where nothing else sees its memory, and otherwise moves to more room.
pub fn grow(
    cx: &mut Context,
    first: &Tensor,
    axis: usize,
    shape: &[usize],
    preference: &Preference,
) -> Result<Option<Tensor>> {
    let is_growing = first.is_joined()
        && first.owners() == 1
        && !first.is_empty()
        && first.shape()[axis] >= GROWTH * (shape[axis] - first.shape()[axis])
        && matches!(preference, Preference::None | Preference::Matrices)
        && !cx.is_capturing();
    if !is_growing {
        return Ok(None);
    }
    let longer = first.layout().narrow(axis, 0, shape[axis]);
    if longer.is_injective() && longer.fits(first.buffer_len()) {
        return Ok(Some(first.view(|_| longer)));
    }
    let mut roomy = Dims::from(shape);
    // A multiple of 16 keeps the other axes aligned.
    roomy[axis] = (shape[axis] + shape[axis] / GROWTH).next_multiple_of(16);
    let room =
        cx.device.allocate(Layout::ordered(&roomy, &first.layout().axis_order()), first.dtype())?;
    room.buffer().is_joined.store(true, Relaxed);
    copy_into(cx, first, &room.view(|it| it.narrow(axis, 0, first.shape()[axis])))?;
    Ok(Some(room.view(|it| it.narrow(axis, 0, shape[axis]))))
}

/// An uninitialized result. Unless its readers prefer another layout, it has that of the parts.
pub fn allocate<'t>(
    cx: &Context,
    parts: impl Iterator<Item = &'t Tensor> + Clone,
    (shape, dtype): (&[usize], DType),
    preference: &Preference,
) -> Result<Tensor> {
    let inherited = cx.inherited_order(shape.len(), parts.take(1));
    let joined = cx.device.allocate(preference.layout(cx, (shape, dtype), &inherited), dtype)?;
    joined.buffer().is_joined.store(true, Relaxed);
    Ok(joined)
}

/// Copies each part into `joined`, from its position along `axis` on.
pub fn place(
    cx: &mut Context,
    parts: &[(usize, Tensor)],
    axis: usize,
    joined: &Tensor,
) -> Result<()> {
    let is_small = |(_, part): &&(usize, Tensor)| {
        (1..=SMALL_PART).contains(&part.len())
            && part.layout().is_contiguous()
            && !part.has_unsigned_zeros()
    };
    let shares =
        joined.layout().is_contiguous() && parts.iter().filter(is_small).count() >= LEAST_PARTS;
    let (small, large): (Vec<_>, Vec<_>) = parts.iter().partition(|it| shares && is_small(it));
    for (first, part) in large {
        copy_into(
            cx,
            part,
            &joined.view(|layout| layout.narrow(axis, *first, part.shape()[axis])),
        )?;
    }
    let (rows, inner) = (
        joined.shape()[..axis].iter().product(),
        joined.shape()[axis + 1..].iter().product::<usize>(),
    );
    for some in small.chunks(MOST_PARTS) {
        let (mut starts, mut runs) = ([0; MOST_PARTS], [0; MOST_PARTS]);
        for (at, (first, part)) in some.iter().enumerate() {
            (starts[at], runs[at]) = (first * inner, part.shape()[axis] * inner);
        }
        let tiles = some.iter().map(|(_, part)| part.len().div_ceil(TILE)).max().unwrap_or(0);
        let bits: Vec<_> = some.iter().map(|(_, part)| part.as_bits()).collect();
        let mut launch = Launch::new(CONCAT);
        launch.output("result", &joined.as_bits()).array("parts", bits.iter(), MOST_PARTS, false);
        launch
            .sizes("start", &starts)
            .sizes("run", &runs)
            .size("result_run", joined.shape()[axis] * inner);
        launch
            .constant("TILE", TILE)
            .size("rows", rows)
            .size("count", some.len())
            .size("tiles", tiles);
        launch.run_blocks(cx, some.len() * tiles)?;
    }
    Ok(())
}
