//! The operations that the passes understand.

use std::sync::Arc;

use burn_miopen_core::hal::Geometry;
use burn_miopen_core::hal::{Direction, MatmulEpilogue, Real};
use burn_miopen_core::ops::index::{Indexing, Update};
use burn_miopen_core::ops::reduce::Reduction;
use burn_miopen_core::{AxisRange, DType, Function, Layout, Program};

use super::External;

/// One for each leading axis.
pub(crate) type Ranges = Arc<[AxisRange]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// A computed tensor, which keeps this many bytes alive.
    Input(usize),
    /// An elementwise function of the inputs, which broadcast, and then of the scalars.
    Map(Function),
    /// The elements that an index picks.
    View(Arc<Layout>),
    /// A view in memory of its own.
    Copy(Arc<Layout>),
    /// Along these axes.
    Reduce(Reduction, Arc<[usize]>),
    Matmul,
    /// Its further inputs and its scalars are those of the epilogue's steps. With a bias's gradient,
    /// that is its second part.
    FusedMatmul(MatmulEpilogue),
    /// Of a row, two matrices and further rows. The program takes the two products and those rows.
    GatedMatmul(Arc<Program>),
    Convolution(Arc<Geometry>, Direction),
    /// Of an input, a scale and a shift. Its parts are the output and then the moments.
    TrainingNorm {
        epsilon: Real,
        rectifies: bool,
    },
    Composite(Arc<Composite>),
    /// Along this axis.
    Concat(usize),
    /// The same for inputs of one shape that are in memory. It may be a view, or a copy that `is_kept`
    /// until one of them is written.
    Join {
        axis: usize,
        is_kept: bool,
    },
    /// The first input, with the second in these ranges.
    Assign(Ranges),
    /// The first input, with the second added in these ranges.
    Accumulate(Ranges),
    /// The same, for a stack of windows.
    AccumulateWindows(Arc<Windows>),
    /// Of a source and indices.
    Gather(Indexing),
    /// Of a target, indices and values.
    Scatter(Indexing, Update),
    /// One of its input's several results.
    Part(usize),
    External(Arc<External>),
}

/// Each lies `step` further along `axis`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Windows {
    pub(crate) first: Ranges,
    pub(crate) axis: usize,
    pub(crate) step: usize,
}

/// Steps that a vendor may run as one plan. The inputs and scalars are theirs, in this order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Composite {
    pub(crate) convolution: Option<Arc<Geometry>>,
    pub(crate) has_bias: bool,
    pub(crate) has_norm: bool,
    pub(crate) has_residual: bool,
    pub(crate) activation: Option<Function>,
}

impl Composite {
    /// The names of the operations that it stands for.
    pub(crate) fn decomposition(&self) -> impl Iterator<Item = &'static str> {
        let maps = [
            self.has_bias.then_some(Function::Add),
            self.has_norm.then_some(Function::Normalize),
            self.has_residual.then_some(Function::Add),
            self.activation,
        ];
        let convolution = self.convolution.as_ref().map(|_| "convolution");
        convolution.into_iter().chain(maps.into_iter().flatten().map(Function::name))
    }
}

impl Op {
    /// Whether a kernel can compute any one of its elements on the spot.
    pub(crate) fn is_inlinable(&self) -> bool {
        matches!(self, Self::Map(_) | Self::View(_))
    }

    pub(crate) fn is_map(&self, function: Function) -> bool {
        *self == Self::Map(function)
    }

    /// Whether it writes into its first input, if nothing else sees that.
    pub(crate) fn updates_in_place(&self) -> bool {
        matches!(self, Self::Assign(_) | Self::Accumulate(_) | Self::AccumulateWindows(_))
    }

    /// Whether it could meet bad data, with a result of this type.
    pub(crate) fn may_fault(&self, dtype: DType) -> bool {
        match self {
            Self::Map(function) => function.can_fault(dtype),
            Self::External(external) => external.may_fault(),
            other => matches!(other, Self::Gather(_) | Self::Scatter(..)),
        }
    }

    /// Whether its call hands its scalars to a kernel, and chooses nothing by them.
    pub(crate) fn has_opaque_scalars(&self) -> bool {
        matches!(self, Self::GatedMatmul(_))
            || matches!(self, Self::External(it) if matches!(**it, External::User(_)))
    }

    /// Whether only its [`Self::Part`]s have values.
    pub(crate) fn has_parts(&self) -> bool {
        match self {
            Self::TrainingNorm { .. } => true,
            Self::FusedMatmul(epilogue) => epilogue.bias_gradient,
            Self::External(external) => external.has_parts(),
            _ => false,
        }
    }
}

impl From<External> for Op {
    fn from(external: External) -> Self {
        Self::External(Arc::new(external))
    }
}
