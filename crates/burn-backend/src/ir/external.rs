//! Operations with kernels of their own, into which no pass looks.

use burn_miopen_core::hal::Geometry;
use burn_miopen_core::hal::Real;
use burn_miopen_core::ops::attention::Scoring;
use burn_miopen_core::ops::pool::{Averaging, Window};
use burn_miopen_core::ops::quantize::{Packing, ScaleFormat};
use burn_miopen_core::ops::random::Distribution;
use burn_miopen_core::ops::reduce::Extreme;
use burn_miopen_core::ops::resample::{Resizing, Sampling};
use burn_miopen_core::ops::scan::Scan;
use burn_miopen_core::ops::sort::Order;
use burn_miopen_core::ops::user::UserKernel;
use burn_miopen_core::{DType, Dims};

/// An `axis` or a lone `usize` is an axis, and a `DType` that of positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum External {
    /// Its scalars are the generator's position.
    Random(Distribution),
    Arange {
        first: i64,
        step: u64,
    },
    User(UserKernel),
    Locate(Extreme, usize, DType),
    Scan(Scan, usize),
    Sort(Order, Option<DType>),
    Softmax(usize),
    LogSoftmax(usize),
    LayerNorm {
        epsilon: Real,
    },
    NormMoments {
        epsilon: Real,
    },
    NormGradient {
        epsilon: Real,
    },
    AveragePool(Averaging),
    AveragePoolGradient(Averaging),
    MaxPool(Window, Option<DType>),
    MaxPoolGradient {
        window: Window,
        is_checked: bool,
    },
    /// With the rows and columns of its windows.
    Unfold(Window, [usize; 2]),
    /// The inverse, by the convolution whose data gradient it is.
    Fold(Box<Geometry>),
    Resize(Resizing),
    ResizeGradient(Resizing),
    SampleGrid(Sampling),
    Deform(Deformation),
    DeformGradient(Deformation),
    /// Of queries, keys, values, masks and a bias. With dropout, its scalars are the generator's position.
    Attention(Scoring),
    /// The same, with a second part for its gradient.
    SavingAttention(Scoring),
    /// Of those operands, those two parts, and the output's gradient.
    AttentionGradient(Scoring),
    Ctc {
        blank: usize,
    },
    CtcGradient {
        blank: usize,
    },
    RunningCounts,
    MaskSelect,
    /// Of a mask of this shape.
    Argwhere(Dims),
    Quantize {
        block: Dims,
        range: [Real; 2],
    },
    /// Of packed values, a grid of scales and perhaps a global one.
    Dequantize(Blocks),
    /// Of a matrix of floats, and those operands for another.
    PackedMatmul(Blocks),
    Pack(Packing),
    Unpack(Packing),
    RoundScales(ScaleFormat),
}

impl External {
    pub(super) fn may_fault(&self) -> bool {
        matches!(self, Self::MaxPoolGradient { .. } | Self::Ctc { .. } | Self::CtcGradient { .. })
    }

    pub(super) fn has_parts(&self) -> bool {
        use External::*;
        matches!(
            self,
            User(_)
                | Locate(..)
                | Sort(_, Some(_))
                | MaxPool(_, Some(_))
                | NormMoments { .. }
                | NormGradient { .. }
                | DeformGradient(_)
                | SavingAttention(_)
                | AttentionGradient(_)
        )
    }
}

/// How a quantized tensor is held.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Blocks {
    pub(crate) packing: Packing,
    /// Along each axis, of the elements that share a scale.
    pub(crate) extents: Dims,
}

/// A deformable convolution, without its tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Deformation {
    pub(crate) window: Window,
    pub(crate) weight_groups: usize,
    pub(crate) offset_groups: usize,
    pub(crate) is_masked: bool,
    pub(crate) is_biased: bool,
}

impl Deformation {
    /// Picks the optional ones out of a list in the order of the operands.
    pub(crate) fn mask_and_bias<'a, T>(&self, list: &'a [T]) -> (Option<&'a T>, Option<&'a T>) {
        (
            self.is_masked.then(|| &list[3]),
            self.is_biased.then(|| &list[3 + usize::from(self.is_masked)]),
        )
    }
}
