//! The work that a vendor library can be asked for. A problem is its own cache key.

pub use burn_miopen_ffi::hipblaslt::Epilogue as MatmulEpilogue;
use smallvec::SmallVec;

use super::{Convolution, DevicePtr, Direction, Format};
use crate::{DType, Dims};

/// Operands of a plan start at a multiple of this many bytes.
pub const OPERAND_ALIGNMENT: usize = 16;

/// An `f64` that can be part of a key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Real(u64);

impl Real {
    /// Wraps a value.
    pub const fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    /// The value.
    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl std::fmt::Debug for Real {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.get().fmt(f)
    }
}

/// Per-channel normalization of a packed tensor of rank 4 or 5. Per-channel operands are `f32`,
/// or `f64` with `f64` data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BatchNorm {
    /// The type of the data.
    pub dtype: DType,
    /// The data's order in memory.
    pub format: Format,
    /// `[batch, channels, spatial..]`.
    pub shape: Dims,
    /// Added to the variance.
    pub epsilon: Real,
}

/// What a batch norm computes. `InvStd` is 1/√(biased variance + ε).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NormMode {
    /// `Output` from `Input`, `Scale`, `Shift`, `Mean` and `Variance`.
    Inference,
    /// `Output`, `Mean` and `InvStd` from `Input`, `Scale` and `Shift`.
    Training,
    /// `InputGrad`, `ScaleGrad` and `ShiftGrad` from `Input`, `OutputGrad`, `Scale`, `Mean` and
    /// `InvStd`.
    Backward,
}

/// An activation that vendor libraries know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    /// max(x, 0).
    Relu,
    /// x, times this slope where it is negative.
    LeakyRelu(Real),
    /// 1 / (1 + e⁻ˣ).
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
}

/// An activation over a flat run of elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pointwise {
    /// The type of every operand.
    pub dtype: DType,
    /// Elements in each operand.
    pub len: usize,
    /// The function.
    pub activation: Activation,
}

/// A forward convolution and what follows it, in this order, as one launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FusedConvolution {
    /// The convolution.
    pub convolution: Convolution,
    /// Whether `Bias`, of the data's type, is added to each channel.
    pub bias: bool,
    /// The epsilon of an inference batch norm, if there is one.
    pub norm: Option<Real>,
    /// Whether `Residual`, which is laid out as the output, is added.
    pub residual: bool,
    /// The last step.
    pub activation: Option<Activation>,
}

/// How one side of a matrix product lies in memory, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixLayout {
    /// Whether elements of a column are adjacent, rather than those of a row.
    pub column_major: bool,
    /// The distance between rows (columns if column-major): at least their length.
    pub leading: usize,
    /// The distance between the matrices of a batch. Zero repeats one matrix.
    pub batch_stride: usize,
}

/// `Output[batch, m, n] = Input[batch, m, k] × Weight[batch, k, n]`, with a packed row-major
/// output and no zero extent. Half types accumulate in `f32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the formula names the fields")]
pub struct Matmul {
    pub dtype: DType,
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub lhs: MatrixLayout,
    pub rhs: MatrixLayout,
}

impl MatrixLayout {
    /// The distances from one row to the next, and from one column to the next.
    pub(crate) fn steps(&self) -> [usize; 2] {
        if self.column_major { [1, self.leading] } else { [self.leading, 1] }
    }

    /// Elements from the first of a batch to just past the last.
    fn span(&self, batch: usize, rows: usize, columns: usize) -> usize {
        let (lines, length) = if self.column_major { (columns, rows) } else { (rows, columns) };
        (batch - 1) * self.batch_stride + (lines - 1) * self.leading + length
    }
}

/// One call into a vendor library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Problem {
    /// A convolution or one of its gradients.
    Convolution(Convolution, Direction),
    /// A batch norm or its gradients.
    BatchNorm(BatchNorm, NormMode),
    /// `Output` from `Input`.
    Activation(Pointwise),
    /// `InputGrad` from `Output` and `OutputGrad`. For a relu, its input serves as `Output` too.
    ActivationBackward(Pointwise),
    /// A fusion plan that starts with a convolution.
    FusedConvolution(FusedConvolution),
    /// A fusion plan of a batch norm and then an activation, or of their gradients. `Training` also
    /// overwrites `RunningMean` and `RunningVariance`. `Backward` also reads `Shift`, and the
    /// activation's `Output`.
    FusedNorm(BatchNorm, NormMode, Activation),
    /// A batch of matrix products.
    Matmul(Matmul),
    /// One product with its `Bias` and `Residual`, or with a bias's gradient in `ShiftGrad`. All have
    /// the product's type.
    FusedMatmul(Matmul, MatmulEpilogue),
}

/// The part that a tensor plays in a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each problem says what its roles hold")]
pub enum Role {
    Input,
    Weight,
    Bias,
    Residual,
    Scale,
    Shift,
    Mean,
    Variance,
    InvStd,
    RunningMean,
    RunningVariance,
    Output,
    InputGrad,
    WeightGrad,
    ScaleGrad,
    ShiftGrad,
    OutputGrad,
}

/// The addresses for one run of a plan.
#[derive(Clone, Debug, Default)]
pub struct Operands(pub(crate) [DevicePtr; Self::ROLES]);

impl Operands {
    pub(crate) const ROLES: usize = Role::OutputGrad as usize + 1;
}

impl std::ops::Index<Role> for Operands {
    type Output = DevicePtr;

    fn index(&self, role: Role) -> &DevicePtr {
        &self.0[role as usize]
    }
}

impl std::ops::IndexMut<Role> for Operands {
    fn index_mut(&mut self, role: Role) -> &mut DevicePtr {
        &mut self.0[role as usize]
    }
}

/// What a problem requires of one operand.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// Its part.
    pub role: Role,
    /// Its element type.
    pub dtype: DType,
    /// The elements that it spans.
    pub len: usize,
    /// Whether the plan writes it, rather than reads it.
    pub written: bool,
}

impl Operand {
    /// The bytes that it spans.
    pub fn bytes(&self) -> usize {
        self.len * self.dtype.size()
    }
}

impl Problem {
    pub(crate) fn is_fused(&self) -> bool {
        matches!(self, Self::FusedConvolution(_) | Self::FusedNorm(..) | Self::FusedMatmul(..))
    }

    pub(crate) fn product(&self) -> Option<(&Matmul, MatmulEpilogue)> {
        match self {
            Self::Matmul(product) => Some((product, MatmulEpilogue::default())),
            Self::FusedMatmul(product, epilogue) => Some((product, *epilogue)),
            _ => None,
        }
    }

    /// Every operand of the problem.
    pub fn operands(&self) -> SmallVec<[Operand; 8]> {
        use Role::*;
        let mut list = SmallVec::new();
        let mut add = |dtype, shape: &[usize], read: &[Role], written: &[Role]| {
            let len = shape.iter().product();
            for (roles, written) in [(read, false), (written, true)] {
                list.extend(roles.iter().map(|&role| Operand { role, dtype, len, written }));
            }
        };
        match self {
            Self::Convolution(conv, direction) => {
                let [first, second, result] = conv.sides(*direction);
                for (role, shape) in [first, second] {
                    add(conv.dtype, shape, &[role], &[]);
                }
                add(conv.dtype, result.1, &[], &[result.0]);
            }
            Self::BatchNorm(norm, mode) | Self::FusedNorm(norm, mode, _) => {
                let (statistic, channels) = (norm.dtype.compute(), &norm.shape[1..2]);
                let is_fused = matches!(self, Self::FusedNorm(..));
                match mode {
                    NormMode::Inference => {
                        add(norm.dtype, &norm.shape, &[Input], &[Output]);
                        add(statistic, channels, &[Scale, Shift, Mean, Variance], &[]);
                    }
                    NormMode::Training => {
                        add(norm.dtype, &norm.shape, &[Input], &[Output]);
                        add(statistic, channels, &[Scale, Shift], &[Mean, InvStd]);
                        if is_fused {
                            add(statistic, channels, &[], &[RunningMean, RunningVariance]);
                        }
                    }
                    NormMode::Backward => {
                        add(norm.dtype, &norm.shape, &[Input, OutputGrad], &[InputGrad]);
                        add(statistic, channels, &[Scale, Mean, InvStd], &[ScaleGrad, ShiftGrad]);
                        if is_fused {
                            add(norm.dtype, &norm.shape, &[Output], &[]);
                            add(statistic, channels, &[Shift], &[]);
                        }
                    }
                }
            }
            Self::Activation(flat) => add(flat.dtype, &[flat.len], &[Input], &[Output]),
            Self::ActivationBackward(flat) => {
                add(flat.dtype, &[flat.len], &[Output, OutputGrad], &[InputGrad]);
            }
            Self::FusedConvolution(fused) => {
                let FusedConvolution { convolution: conv, bias, norm, residual, .. } = fused;
                let channels = &conv.output[1..2];
                add(conv.dtype, &conv.input, &[Input], &[]);
                add(conv.dtype, &conv.weight, &[Weight], &[]);
                add(conv.dtype, &conv.output, &[], &[Output]);
                if *bias {
                    add(conv.dtype, channels, &[Bias], &[]);
                }
                if *residual {
                    add(conv.dtype, &conv.output, &[Residual], &[]);
                }
                if norm.is_some() {
                    add(conv.dtype.compute(), channels, &[Scale, Shift, Mean, Variance], &[]);
                }
            }
            Self::Matmul(_) | Self::FusedMatmul(..) => {
                let (&Matmul { dtype, batch, m, n, k, lhs, rhs }, epilogue) =
                    self.product().expect("it is one");
                add(dtype, &[lhs.span(batch, m, k)], &[Input], &[]);
                add(dtype, &[rhs.span(batch, k, n)], &[Weight], &[]);
                add(
                    dtype,
                    &[batch, m, n],
                    epilogue.residual.then_some(Residual).as_slice(),
                    &[Output],
                );
                add(
                    dtype,
                    &[n],
                    epilogue.bias.then_some(Bias).as_slice(),
                    epilogue.bias_gradient.then_some(ShiftGrad).as_slice(),
                );
            }
        }
        list
    }
}
