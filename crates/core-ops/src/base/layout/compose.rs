//! Views of views. An *index* is a layout whose positions count another tensor's elements in
//! row-major order, so a reshape leaves it as it is.

use smallvec::SmallVec;

use super::{Layout, coalesce};

/// Why strides cannot express an index over a layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    /// They may once this axis of the index is two, the second of extent `inner`.
    Split {
        /// The axis of the index.
        axis: usize,
        /// It divides the axis.
        inner: usize,
    },
    /// It would take a division for each element.
    Tangled,
}

impl Layout {
    /// Where the elements that this index picks lie in `target`'s buffer. Unit axes get stride 0.
    pub fn through(&self, target: &Self) -> Result<Self, Misfit> {
        let [merged] = coalesce([target]);
        self.along_axes_of(&merged)
    }

    /// Succeeds if [`Self::through`] does for every layout of this shape.
    pub fn check_against(&self, shape: &[usize]) -> Result<(), Misfit> {
        self.along_axes_of(&Self::contiguous(shape)).map(drop)
    }

    /// With an extent of 1 on each axis that repeats its elements.
    #[must_use]
    pub fn without_repeats(mut self) -> Self {
        let axes = self.shape.iter_mut().zip(&self.strides);
        axes.filter(|(_, stride)| **stride == 0).for_each(|(len, _)| *len = 1);
        self
    }

    /// The index that walks `shape` in row-major order.
    pub fn identity(shape: &[usize]) -> Self {
        Self::contiguous(shape).with_still_unit_axes()
    }

    /// The same index, with an axis split as a [`Misfit::Split`] asks.
    #[must_use]
    pub fn split(mut self, axis: usize, inner: usize) -> Self {
        self.shape.insert(axis + 1, inner);
        self.strides.insert(axis + 1, self.strides[axis]);
        self.shape[axis] /= inner;
        self.strides[axis] *= inner as isize;
        self
    }

    /// Whether it is an index that picks each of `len` elements once, and never runs backwards.
    pub fn is_permutation_of(&self, len: usize) -> bool {
        self.len() == len && self.is_dense()
    }

    fn with_still_unit_axes(mut self) -> Self {
        let axes = self.shape.iter().zip(&mut self.strides);
        axes.filter(|(len, _)| **len == 1).for_each(|(_, stride)| *stride = 0);
        self
    }

    fn along_axes_of(&self, target: &Self) -> Result<Self, Misfit> {
        let mut result = Self::repeating(&self.shape, target.offset);
        if self.is_empty() {
            return Ok(result);
        }
        let units = Self::contiguous(&target.shape).strides;
        // The lowest and the highest coordinate that the index reaches on each axis of the target.
        let mut ranges = SmallVec::<[[isize; 2]; 5]>::new();
        for ((len, stride), unit) in target.axes().zip(&units) {
            let first = self.offset as isize / unit % len as isize;
            result.offset = result.offset.wrapping_add_signed(first * stride);
            ranges.push([first; 2]);
        }
        for (axis, (len, stride)) in self.axes().enumerate() {
            if len == 1 || stride == 0 {
                continue;
            }
            let own = units.iter().position(|&unit| unit <= stride.abs()).ok_or(Misfit::Tangled)?;
            if stride % units[own] != 0 {
                return Err(Misfit::Tangled);
            }
            let step = stride / units[own];
            let inner = target.shape[own] / step.unsigned_abs();
            let divides = inner * step.unsigned_abs() == target.shape[own];
            if divides && 1 < inner && inner < len && len.is_multiple_of(inner) {
                return Err(Misfit::Split { axis, inner });
            }
            ranges[own][usize::from(step > 0)] += step * (len as isize - 1);
            result.strides[axis] = step * target.strides[own];
        }
        let mut axes = ranges.iter().zip(&target.shape);
        let is_inside = axes.all(|(&[low, high], &len)| low >= 0 && high < len as isize);
        if is_inside { Ok(result) } else { Err(Misfit::Tangled) }
    }
}
