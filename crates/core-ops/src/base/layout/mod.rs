//! Stride arithmetic. A view changes only a [`Layout`], never memory.

mod compose;
mod format;

pub use compose::Misfit;
use smallvec::{SmallVec, smallvec};

use crate::Dims;
pub use format::Format;

/// The step of each axis, in elements. Zero repeats an element, and a negative step runs backwards.
pub type Strides = SmallVec<[isize; 5]>;

/// Where a tensor's elements lie in its buffer.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: Dims,
    strides: Strides,
    offset: usize,
}

impl Clone for Layout {
    /// A `SmallVec` clones one element at a time, and a training step clones thousands of these.
    fn clone(&self) -> Self {
        let (shape, strides) = (Dims::from_slice(&self.shape), Strides::from_slice(&self.strides));
        Self { shape, strides, offset: self.offset }
    }
}

/// The positions that a slice keeps of one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AxisRange {
    /// The first position.
    pub first: usize,
    /// How many positions.
    pub len: usize,
    /// From each position to the next.
    pub step: isize,
}

impl Layout {
    /// Packed, in row-major order.
    pub fn contiguous(shape: &[usize]) -> Self {
        Self::nested(shape, 0..shape.len())
    }

    /// Packed, in a vendor's format.
    pub fn in_format(shape: &[usize], format: Format) -> Self {
        Self::nested(shape, format.axes(shape.len()))
    }

    /// Packed, with `order` listing the axes from the outermost in memory to the innermost.
    pub fn ordered(shape: &[usize], order: &[usize]) -> Self {
        Self::nested(shape, order.iter().copied())
    }

    fn nested(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut layout = Self::repeating(shape, 0);
        let (strides, mut step) = (layout.strides.as_mut_slice(), 1_isize);
        for axis in order.rev() {
            strides[axis] = step;
            step = step.saturating_mul(shape[axis] as isize);
        }
        layout
    }

    /// One element, everywhere.
    fn repeating(shape: &[usize], offset: usize) -> Self {
        Self { shape: Dims::from_slice(shape), strides: smallvec![0; shape.len()], offset }
    }

    /// The same steps from another first element.
    pub fn starting_at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step of each axis.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The position in the buffer of the element whose indices are all zero.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The axes from the outermost in memory to the innermost.
    pub fn axis_order(&self) -> Dims {
        let mut order: Dims = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        order
    }

    /// Whether the elements are adjacent, with the axes nested as in `order`.
    fn is_nested(&self, order: impl DoubleEndedIterator<Item = usize>) -> bool {
        let (shape, strides, mut step) = (self.shape(), self.strides(), 1_isize);
        let is_packed = order.rev().filter(|&axis| shape[axis] != 1).all(|axis| {
            let fits = strides[axis] == step;
            step = step.wrapping_mul(shape[axis] as isize);
            fits
        });
        is_packed || self.is_empty()
    }

    /// Whether the elements are adjacent, in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.is_nested(0..self.shape.len())
    }

    /// Whether the elements are adjacent, in a vendor's format.
    pub fn is_in_format(&self, format: Format) -> bool {
        self.is_nested(format.axes(self.shape.len()))
    }

    /// Whether the elements are adjacent, in any order of the axes.
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.is_nested(self.axis_order().into_iter())
    }

    /// Whether some axis repeats its elements.
    pub fn is_broadcast(&self) -> bool {
        self.axes().any(|(len, stride)| len > 1 && stride == 0)
    }

    /// Whether its strides show that no two elements share an address.
    pub(crate) fn is_injective(&self) -> bool {
        let mut reach = 0;
        self.axis_order().iter().rev().filter(|&&axis| self.shape[axis] > 1).all(|&axis| {
            let stride = self.strides[axis].unsigned_abs();
            let is_beyond = stride > reach;
            reach += stride * (self.shape[axis] - 1);
            is_beyond
        })
    }

    /// Whether both put every element at the same distance from the first.
    pub fn same_steps(&self, other: &Self) -> bool {
        self.shape == other.shape
            && self.axes().zip(other.axes()).all(|(ours, theirs)| ours.0 == 1 || ours == theirs)
    }

    /// Whether every element lies in a buffer of `len` elements.
    pub fn fits(&self, len: usize) -> bool {
        let (mut low, mut high) = (self.offset as i128, self.offset as i128);
        for (extent, stride) in self.axes() {
            let reach = (extent as i128 - 1) * stride as i128;
            *(if reach < 0 { &mut low } else { &mut high }) += reach;
        }
        self.is_empty() || (low >= 0 && high < len as i128)
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// These axes in this order. An axis that is left out stays at its first position.
    pub fn permute(&self, axes: &[usize]) -> Self {
        Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// Exchanges two axes.
    pub fn swap(&self, first: usize, second: usize) -> Self {
        let mut layout = self.clone();
        layout.shape.swap(first, second);
        layout.strides.swap(first, second);
        layout
    }

    /// Keeps a range of one axis.
    pub fn slice(&self, axis: usize, range: AxisRange) -> Self {
        let mut layout = self.clone();
        if range.len > 0 && !self.is_empty() {
            layout.offset =
                self.offset.strict_add_signed(range.first as isize * self.strides[axis]);
        }
        layout.shape[axis] = range.len;
        // The step of a single position may be anything, and must not overflow.
        layout.strides[axis] *= if range.len > 1 { range.step } else { 1 };
        layout
    }

    /// Keeps `len` adjacent positions of one axis.
    pub fn narrow(&self, axis: usize, first: usize, len: usize) -> Self {
        self.slice(axis, AxisRange { first, len, step: 1 })
    }

    /// Reverses one axis.
    pub fn flip(&self, axis: usize) -> Self {
        let len = self.shape[axis];
        self.slice(axis, AxisRange { first: len.saturating_sub(1), len, step: -1 })
    }

    /// Repeats axes of extent 1, and new leading axes, to fill `shape`.
    pub fn expand(&self, shape: &[usize]) -> Self {
        let mut layout = Self::repeating(shape, self.offset);
        let strides = layout.strides.iter_mut().enumerate();
        strides.for_each(|(axis, target)| *target = self.stride_over(shape, axis));
        layout
    }

    /// [`Self::expand`] and then [`Self::permute`], given the `permuted` shape as well.
    pub(crate) fn expand_in_order(
        &self,
        [shape, permuted]: [&[usize]; 2],
        order: &[usize],
    ) -> Self {
        let mut layout = Self::repeating(permuted, self.offset);
        let strides = layout.strides.iter_mut().zip(order);
        strides.for_each(|(target, &axis)| *target = self.stride_over(shape, axis));
        layout
    }

    /// The step along an axis of `shape`, to which it broadcasts.
    fn stride_over(&self, shape: &[usize], axis: usize) -> isize {
        let Some(own) = axis.checked_sub(shape.len().strict_sub(self.shape.len())) else {
            return 0;
        };
        if self.shape[own] == shape[axis] {
            return self.strides[own];
        }
        assert_eq!(self.shape[own], 1, "cannot broadcast {:?} to {shape:?}", self.shape);
        0
    }

    /// With a new first axis, along which it moves by `stride`.
    pub fn slid(mut self, count: usize, stride: isize) -> Self {
        self.shape.insert(0, count);
        self.strides.insert(0, stride);
        self
    }

    /// Turns an axis into `windows` windows `step` apart, whose `size` elements form a new last axis.
    pub fn unfold(&self, axis: usize, windows: usize, size: usize, step: usize) -> Self {
        let mut layout =
            self.slice(axis, AxisRange { first: 0, len: windows, step: step as isize });
        layout.shape.push(size);
        layout.strides.push(self.strides[axis]);
        layout
    }

    /// The same elements in the same row-major order under another shape, if strides can say that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut layout = Self::contiguous(shape).starting_at(self.offset);
        assert_eq!(layout.len(), self.len(), "cannot reshape {:?} to {shape:?}", self.shape);
        if self.is_contiguous() {
            return Some(layout);
        }
        // Each run of evenly spaced elements must be made up of whole new axes.
        let [runs] = coalesce([self]);
        let mut runs = runs.axes().rev();
        let (mut left, mut stride) = (1, 1);
        for (axis, &len) in shape.iter().enumerate().rev() {
            if left == 1 && len != 1 {
                (left, stride) = runs.next()?;
            }
            if left % len != 0 {
                return None;
            }
            layout.strides[axis] = stride;
            (left, stride) = (left / len, stride * len as isize);
        }
        Some(layout)
    }
}

/// Rewrites layouts of one shape with as few axes as keep all their row-major orders, at least one.
pub fn coalesce<const N: usize>(layouts: [&Layout; N]) -> [Layout; N] {
    let mut layouts = layouts.map(Layout::clone);
    coalesce_all(&mut layouts);
    layouts
}

/// [`coalesce`], in place.
pub fn coalesce_all(layouts: &mut [Layout]) {
    let shape = layouts[0].shape.clone();
    let mut kept = 0;
    for (axis, &len) in shape.iter().enumerate().filter(|&(_, &len)| len != 1) {
        let joins = kept > 0
            && layouts.iter().all(|it| it.strides[kept - 1] == it.strides[axis] * len as isize);
        kept += usize::from(!joins);
        for layout in layouts.iter_mut() {
            layout.shape[kept - 1] = if joins { layout.shape[kept - 1] * len } else { len };
            layout.strides[kept - 1] = layout.strides[axis];
        }
    }
    for layout in layouts {
        layout.shape.truncate(kept);
        layout.strides.truncate(kept);
        if kept == 0 {
            layout.shape.push(1);
            layout.strides.push(1);
        }
    }
}

/// The shape that both shapes broadcast to, with their last axes aligned.
pub fn broadcast(first: &[usize], second: &[usize]) -> Option<Dims> {
    let (long, short) = if first.len() >= second.len() { (first, second) } else { (second, first) };
    let mut shape = Dims::from_slice(long);
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *len == 1 {
            *len = other;
        } else if other != 1 && other != *len {
            return None;
        }
    }
    Some(shape)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn positions(layout: &Layout) -> Vec<isize> {
        layout.axes().fold(vec![layout.offset as isize], |outer, (len, stride)| {
            outer.iter().flat_map(|&at| (0..len as isize).map(move |i| at + i * stride)).collect()
        })
    }

    fn views() -> impl Strategy<Value = Layout> {
        let edits = prop::collection::vec((0..4_u8, 0..4_usize, 0..4_usize), 0..4);
        (prop::collection::vec(1..5_usize, 4), edits).prop_map(|(shape, edits)| {
            edits.into_iter().fold(Layout::contiguous(&shape), |layout, (edit, axis, other)| {
                let len = layout.shape[axis];
                match edit {
                    0 => layout.swap(axis, other),
                    1 => layout.flip(axis),
                    2 => layout.slice(axis, AxisRange { first: 0, len: len.div_ceil(2), step: 2 }),
                    _ => layout.narrow(axis, len - 1, 1).expand(layout.shape()),
                }
            })
        })
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(512))]

        #[test]
        fn coalescing_keeps_every_position(layout in views()) {
            let [merged] = coalesce([&layout]);
            prop_assert_eq!(positions(&merged), positions(&layout));
        }

        #[test]
        fn a_reshaped_view_keeps_every_position(layout in views(), cut in 0..5_usize) {
            let (outer, inner) = layout.shape().split_at(cut);
            let merged = [outer.iter().product(), 1, inner.iter().product()];
            if let Some(view) = layout.reshape(&merged) {
                prop_assert_eq!(positions(&view), positions(&layout));
            }
            let padded = [outer, &[1], inner].concat();
            let view = layout.reshape(&padded).expect("a unit axis never needs a copy");
            prop_assert_eq!(positions(&view), positions(&layout));
        }

        #[test]
        fn a_view_through_another_reaches_the_same_elements(target in views(), edits in views()) {
            let (elements, index) = (positions(&target), edits.fits(target.len()).then_some(edits));
            if let Some(index) = index && let Ok(composed) = index.through(&target) {
                let expected: Vec<_> = positions(&index).iter().map(|&at| elements[at as usize]).collect();
                prop_assert_eq!(positions(&composed), expected);
            }
            let whole = Layout::contiguous(target.shape()).flip(1).swap(0, 2);
            prop_assert_eq!(positions(&whole.through(&target).unwrap()), positions(&target.flip(1).swap(0, 2)));
        }

        #[test]
        fn expanding_in_order_is_expanding_and_then_permuting(
            layout in views(),
            order in Just(vec![0, 1, 2, 3, 4]).prop_shuffle(),
        ) {
            let wide = layout.shape().iter().map(|&len| if len == 1 { 3 } else { len });
            let shape: Dims = [2].into_iter().chain(wide).collect();
            let expected = layout.expand(&shape).permute(&order);
            prop_assert_eq!(layout.expand_in_order([&shape, expected.shape()], &order), expected);
        }

        #[test]
        fn fitting_means_every_position_is_inside(layout in views()) {
            let last = positions(&layout).into_iter().max().unwrap() as usize;
            prop_assert!(layout.fits(last + 1) && !layout.fits(last));
        }
    }

    #[test]
    fn a_flat_walk_over_a_transposed_matrix_asks_for_a_split() {
        let transposed = Layout::contiguous(&[2, 3]).swap(0, 1);
        let walk = |shape: &[usize]| Layout::contiguous(shape).through(&transposed);
        assert_eq!(walk(&[6]), Err(Misfit::Split { axis: 0, inner: 2 }));
        assert_eq!(walk(&[2, 3]), Err(Misfit::Tangled));
    }

    #[test]
    fn a_transposed_matrix_cannot_be_flattened_in_place() {
        assert_eq!(Layout::contiguous(&[2, 3]).swap(0, 1).reshape(&[6]), None);
    }
}
