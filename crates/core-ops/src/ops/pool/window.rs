//! The geometry of a sliding window.

use crate::ops::copy::{pad, reshape};
use crate::runtime::Launch;
use crate::{AxisRange, Context, Number, Result, Tensor};

/// A window that slides over an image's height and width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// Taps along each axis.
    pub size: [usize; 2],
    /// From one window to the next.
    pub stride: [usize; 2],
    /// Positions before and after the image.
    pub padding: [usize; 2],
    /// From one tap to the next.
    pub dilation: [usize; 2],
}

impl Window {
    /// How many windows an image has along each axis, or why that has no answer. With `ceil_mode`,
    /// a last window may overhang the padding if it starts before the image ends.
    pub fn count(&self, image: [usize; 2], ceil_mode: bool) -> Result<[usize; 2], String> {
        if [self.size, self.stride, self.dilation].as_flattened().contains(&0) {
            return Err(format!("kernel size, stride and dilation must be positive in {self:?}"));
        }
        let along = |axis: usize| {
            let (stride, padding) = (self.stride[axis], self.padding[axis]);
            let span = self.dilation[axis].checked_mul(self.size[axis] - 1)?.checked_add(1)?;
            let padded = padding.checked_mul(2)?.checked_add(image[axis])?;
            // Kernels add these up in signed indices.
            isize::try_from(padded.checked_add(span)?.checked_add(stride)?).ok()?;
            Some(match padded.checked_sub(span) {
                None => usize::from(ceil_mode),
                Some(room) if ceil_mode => {
                    let steps = room.div_ceil(stride);
                    steps + usize::from(steps * stride < image[axis] + padding)
                }
                Some(room) => room / stride + 1,
            })
        };
        along(0).zip(along(1)).map(Into::into).ok_or_else(|| format!("{self:?} is too large"))
    }

    /// The positions from the first tap to the last, both included.
    fn span(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.dilation[axis] * (self.size[axis] - 1) + 1)
    }

    /// How many taps a window has along either axis, as `UNROLLED` in `window.hip`.
    pub(super) fn unrolled_taps(&self, lanes: usize) -> usize {
        self.unrolled(lanes, self.size)
    }

    /// How many windows can cover a position along either axis, likewise.
    pub(super) fn unrolled_windows(&self, lanes: usize) -> usize {
        self.unrolled(lanes, [0, 1].map(|axis| self.size[axis].div_ceil(self.stride[axis])))
    }

    /// For a small window of stride two, how many cover an even position or the next along either axis.
    pub(super) fn windows_over_a_square(&self) -> Option<usize> {
        // A window's start has the parity of the padding, and lies from `size - 1` before to one after.
        let along = |axis: usize| (self.size[axis] + self.padding[axis] % 2).div_ceil(2);
        let windows = along(0).max(along(1));
        (self.stride == [2, 2] && self.dilation == [1, 1] && windows <= 2).then_some(windows)
    }

    fn unrolled(&self, lanes: usize, [rows, columns]: [usize; 2]) -> usize {
        let visits = rows.max(columns);
        if lanes > 1 && self.dilation == [1, 1] && visits <= 3 { visits } else { 0 }
    }

    /// Passes the arguments that `window.hip` reads.
    pub(crate) fn bind(&self, launch: &mut Launch, image: &[usize]) {
        let span = self.span();
        launch.sizes("size", &self.size).sizes("span", &span).sizes("stride", &self.stride);
        launch.sizes("padding", &self.padding).sizes("dilation", &self.dilation);
        // No kernel reads this: it selects indices that are wide enough for the sum.
        let reach = [0, 1]
            .map(|axis| image[2 + axis] + 2 * self.padding[axis] + span[axis] + self.stride[axis]);
        launch.sizes("reach", &reach);
    }
}

/// Every window as a column: `[batch, channels * taps, windows]`.
pub fn unfold(
    cx: &mut Context,
    input: &Tensor,
    window: &Window,
    windows: [usize; 2],
) -> Result<Tensor> {
    let [batch, channels] = [input.shape()[0], input.shape()[1]];
    let shape = [batch, channels * window.size[0] * window.size[1], windows[0] * windows[1]];
    if shape.contains(&0) {
        return cx.empty(&shape, input.dtype());
    }
    let padded = match window.padding {
        [0, 0] => input.clone(),
        [rows, columns] => {
            let padding = [(0, 0), (0, 0), (rows, rows), (columns, columns)];
            pad(cx, input, &padding, Number::integer(0, input.dtype()))?
        }
    };
    let taps = padded.view(|layout| {
        let unfolded = (0..2).fold(layout.clone(), |layout, axis| {
            let step = window.dilation[axis] as isize;
            layout
                .unfold(2 + axis, windows[axis], window.span()[axis], window.stride[axis])
                .slice(4 + axis, AxisRange { first: 0, len: window.size[axis], step })
        });
        unfolded.permute(&[0, 1, 4, 5, 2, 3])
    });
    reshape(cx, &taps, &shape)
}
