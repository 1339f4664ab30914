//! The blocks of elements that share a scale, and which changes of shape keep them whole.

use burn_backend::Slice;
use burn_miopen_core::Dims;
use burn_std::quantization::QuantScheme;

/// The most axes that a scheme can give a block.
const MOST_AXES: usize = 5;

/// The extent, along each axis of `shape`, of the elements that share a scale.
pub(super) fn block_extents(scheme: &QuantScheme, shape: &[usize]) -> Dims {
    match scheme.block_size() {
        Some(block) => block.to_dim_vec(shape.len()).into_iter().map(usize::from).collect(),
        None => shape.into(),
    }
}

pub(super) fn has_whole_blocks(scheme: &QuantScheme, shape: &[usize]) -> bool {
    shape.iter().zip(block_extents(scheme, shape)).all(|(len, block)| len.is_multiple_of(block))
}

/// The scheme with other blocks, which are no larger than its own.
pub(super) fn with_block(scheme: QuantScheme, extents: Dims) -> QuantScheme {
    let extents: Vec<_> = significant(&extents).iter().map(|&it| it as u8).collect();
    scheme.per_block(extents, scheme.scale_dtype())
}

/// Without the leading ones, which a scheme implies.
fn significant(extents: &[usize]) -> &[usize] {
    let first = extents.iter().position(|&it| it != 1);
    &extents[first.unwrap_or(extents.len() - 1)..]
}

/// The largest extents within `block` that divide `shape`.
pub(super) fn dividing(block: &[u8], shape: &[usize]) -> Dims {
    let largest = |(&most, len): (&u8, &usize)| {
        (1..=usize::from(most)).rfind(|&it| len.is_multiple_of(it)).expect("1 divides any length")
    };
    let mut extents: Dims = block.iter().rev().zip(shape.iter().rev()).map(largest).collect();
    extents.reverse();
    extents
}

/// The extents of the same blocks after a reshape, if they are runs in row-major order both times.
pub(super) fn reshaped(block: &[usize], from: &[usize], to: &[usize]) -> Option<Dims> {
    if significant(from) == significant(to) {
        let ones = std::iter::repeat_n(1, to.len() - significant(to).len());
        return Some(
            ones.chain(block[from.len() - significant(to).len()..].iter().copied()).collect(),
        );
    }
    let len = block.iter().product();
    let fits = |it: &Dims| significant(it).len() <= MOST_AXES && it.iter().all(|&it| it < 256);
    run(len, from).filter(|it| it[..] == *block).and(run(len, to)).filter(fits)
}

/// The block that is a run of `len` elements, if such blocks tile `shape`.
fn run(mut len: usize, shape: &[usize]) -> Option<Dims> {
    let mut extents = Dims::from_elem(1, shape.len());
    for (extent, &size) in extents.iter_mut().zip(shape).rev() {
        *extent = len.min(size);
        if size == 0 || !len.max(size).is_multiple_of(*extent) {
            return None;
        }
        len /= *extent;
    }
    (len == 1).then_some(extents)
}

/// The slices of the grid of blocks, if `slices` cut no block.
pub(super) fn sliced(block: &[usize], shape: &[usize], slices: &[Slice]) -> Option<Vec<Slice>> {
    let of_grid = |((slice, &size), &by): ((&Slice, _), &usize)| {
        let range = slice.to_range(size);
        let [start, end] = [range.start, range.end].map(|it| (it / by) as isize);
        let is_aligned = range.start.is_multiple_of(by) && range.end.is_multiple_of(by);
        (is_aligned && (by == 1 || slice.step().abs() == 1))
            .then(|| Slice::new(start, Some(end), slice.step()))
    };
    slices.iter().zip(shape).zip(block).map(of_grid).collect()
}
