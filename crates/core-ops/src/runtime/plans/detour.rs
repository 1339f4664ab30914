//! A convolution that reaches the vendor as other convolutions.

use std::fmt;

use crate::hal::Convolution;

#[derive(Clone, Copy)]
pub(crate) enum Detour {
    Split(Split),
    OtherLayout,
}

/// Pieces of the output, along the batch or a spatial axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Split {
    pub(crate) axis: usize,
    /// Of each piece but the last.
    pub(crate) extent: usize,
}

impl Split {
    /// The convolution that gives `extent` of the output's axis. Its input has the padding in it.
    pub(crate) fn piece(self, whole: &Convolution) -> Convolution {
        let (Self { axis, extent }, mut piece) = (self, whole.clone());
        piece.output[axis] = extent;
        piece.input[axis] = match axis.checked_sub(2) {
            None => extent,
            Some(spatial) => {
                piece.padding[spatial] = 0;
                let window = whole.dilation[spatial] * (whole.weight[axis] - 1) + 1;
                (extent - 1) * whole.stride[spatial] + window
            }
        };
        piece
    }
}

impl Detour {
    /// Why each of its runs counts as a fallback. A split runs at the pace of its pieces.
    pub(crate) fn drawback(self) -> Option<&'static str> {
        matches!(self, Self::OtherLayout).then_some(
            "the vendor has no real solver in this layout, so the operands are transposed",
        )
    }
}

impl fmt::Display for Detour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Split(Split { axis, extent }) => {
                write!(f, "it fits the workspace limit in pieces of {extent} along axis {axis}")
            }
            Self::OtherLayout => f.write_str("only the other layout has a real solver"),
        }
    }
}
