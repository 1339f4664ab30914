//! Batched matrix products, described in row-major terms.

use std::ffi::c_void;

use super::{Handle, State, sys};
use crate::error::int;
use crate::hip::{Span, SpanMut};
use crate::{DataType, Error, Result, Support};

/// How one side of a product lies in memory, in elements.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// Whether elements of a column are adjacent, rather than those of a row.
    pub column_major: bool,
    /// The distance between rows (columns if column-major): at least their length.
    pub leading: usize,
    /// The distance between the matrices of a batch. Zero repeats one matrix.
    pub batch_stride: usize,
}

/// `output[batch, m, n] = lhs[batch, m, k] × rhs[batch, k, n]`, with a packed row-major output.
/// Half types accumulate in `f32`.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the formula names the fields")]
pub struct GemmShape {
    pub dtype: DataType,
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub lhs: Matrix,
    pub rhs: Matrix,
    /// Forbids kernels that add with atomics.
    pub deterministic: bool,
    /// Lets an `f32` product round its operands to TF32, on the GPUs where rocBLAS can.
    pub tf32: bool,
}

/// A product that has been checked. An operand's span ends with its last element.
pub struct Gemm {
    handle: Handle,
    shape: GemmShape,
    storage: sys::rocblas_datatype,
    lens: [usize; 3],
}

impl Matrix {
    fn span(self, batch: usize, rows: usize, columns: usize) -> Option<usize> {
        let (lines, length) = if self.column_major { (columns, rows) } else { (rows, columns) };
        let one = lines.checked_sub(1)? * self.leading + length;
        let all = batch.checked_sub(1)?.checked_mul(self.batch_stride)?.checked_add(one)?;
        ((1..=self.leading).contains(&length) && i64::try_from(all).is_ok()).then_some(all)
    }

    fn operation(self) -> sys::rocblas_operation {
        if self.column_major {
            sys::rocblas_operation_transpose
        } else {
            sys::rocblas_operation_none
        }
    }
}

impl GemmShape {
    pub(crate) fn output(&self) -> Matrix {
        Matrix { column_major: false, leading: self.n, batch_stride: self.m * self.n }
    }

    /// Elements that `lhs`, `rhs` and the output span.
    pub(crate) fn lens(&self) -> Result<[usize; 3]> {
        let Self { batch, m, n, k, lhs, rhs, .. } = *self;
        match [lhs.span(batch, m, k), rhs.span(batch, k, n), self.output().span(batch, m, n)] {
            [Some(lhs), Some(rhs), Some(output)] => Ok([lhs, rhs, output]),
            _ => {
                Err(Error::Invalid(format!("an empty, overlapping or oversized matrix: {self:?}")))
            }
        }
    }
}

impl Gemm {
    /// Checks a product against rocBLAS's limits.
    pub fn new(handle: &Handle, shape: GemmShape) -> Result<Support<Self>> {
        let GemmShape { dtype, batch, m, n, k, lhs, rhs, .. } = shape;
        if let Some(reason) = handle.missing_kernels() {
            return Ok(Support::No(reason.into()));
        }
        let storage = match dtype {
            DataType::F16 => sys::rocblas_datatype_f16_r,
            DataType::BF16 => sys::rocblas_datatype_bf16_r,
            DataType::F32 => sys::rocblas_datatype_f32_r,
            DataType::F64 => sys::rocblas_datatype_f64_r,
            DataType::U8 => return Ok(Support::No("rocBLAS multiplies no bytes".into())),
        };
        for extent in [batch, m, n, k, lhs.leading, rhs.leading] {
            if let Err(error) = int("an extent of a rocBLAS product", extent) {
                return Ok(Support::No(error.to_string()));
            }
        }
        Ok(Support::Yes(Self { handle: handle.clone(), shape, storage, lens: shape.lens()? }))
    }

    /// Queues the product.
    pub fn run(&self, lhs: Span, rhs: Span, output: SpanMut) -> Result<()> {
        let super::Inner { state, stream, errata, .. } = &*self.handle.0;
        let Self { shape, lens, .. } = *self;
        let lhs = lhs.operand("lhs", stream, shape.dtype, lens[0])?;
        let rhs = rhs.operand("rhs", stream, shape.dtype, lens[1])?;
        let output = output.into_span().operand("the output", stream, shape.dtype, lens[2])?;

        let at =
            |base: *mut c_void, index: usize| base.wrapping_byte_add(index * shape.dtype.size());
        let row_step = if shape.lhs.column_major { 1 } else { shape.lhs.leading };
        let pieces = |all: usize, most: usize| {
            (0..all).step_by(most).map(move |first| (first, most.min(all - first)))
        };
        let [most_matrices, most_rows] = errata.pieces(&shape);
        let mut state = state.lock();
        stream.device().in_library(|| {
            self.set_modes(&mut state)?;
            for (matrix, matrices) in pieces(shape.batch, most_matrices) {
                for (row, rows) in pieces(shape.m, most_rows) {
                    let operands = [
                        at(lhs, matrix * shape.lhs.batch_stride + row * row_step),
                        at(rhs, matrix * shape.rhs.batch_stride),
                        at(output, (matrix * shape.m + row) * shape.n),
                    ];
                    // SAFETY: the piece is part of the product, which the checked operands cover.
                    unsafe { self.queue(&state, operands, matrices, rows) }?;
                }
            }
            Ok(())
        })
    }

    fn set_modes(&self, state: &mut State) -> Result<()> {
        let (library, shape) = (&self.handle.0.library, &self.shape);
        let atomics = match shape.deterministic {
            true => sys::rocblas_atomics_not_allowed,
            false => sys::rocblas_atomics_allowed,
        };
        let math = match shape.tf32 {
            true => sys::rocblas_xf32_xdl_math_op,
            false => sys::rocblas_default_math,
        };
        // SAFETY: the handle is live and locked.
        unsafe {
            call!(library, rocblas_set_atomics_mode(state.raw, atomics))?;
            if shape.dtype == DataType::F32 && state.math != math {
                // A GPU without TF32 ignores the request.
                call!(library, rocblas_set_math_mode(state.raw, math))?;
                state.math = math;
            }
        }
        Ok(())
    }

    /// Queues `rows` rows of `matrices` matrices.
    ///
    /// # Safety
    /// The pointers are to the first elements of such a piece of this product's operands.
    unsafe fn queue(
        &self,
        state: &State,
        [lhs, rhs, output]: [*mut c_void; 3],
        matrices: usize,
        rows: usize,
    ) -> Result<()> {
        let super::Inner { library, errata, .. } = &*self.handle.0;
        let Self { shape, storage, .. } = *self;
        // One has the compute type, and a zero of eight bytes serves for both.
        let (compute, one): (_, *const c_void) = match shape.dtype {
            DataType::F64 => (storage, std::ptr::from_ref(&1_f64).cast()),
            _ => (sys::rocblas_datatype_f32_r, std::ptr::from_ref(&1_f32).cast()),
        };
        let zero = std::ptr::from_ref(&0_f64).cast();
        let flags = if shape.dtype == DataType::F16 { errata.f16_flags } else { 0 };
        // `new` has checked that all of these fit.
        let [batch, m, n, k] = [matrices, rows, shape.n, shape.k].map(|extent| extent as i32);
        let steps = |side: Matrix| {
            (side.leading as i32, if batch == 1 { 0 } else { side.batch_stride as i64 })
        };
        let ((lhs_leading, lhs_stride), (rhs_leading, rhs_stride)) =
            (steps(shape.lhs), steps(shape.rhs));
        let output_stride = (shape.m * shape.n) as i64;

        // rocBLAS is column-major, so it is asked for outputᵀ = rhsᵀ × lhsᵀ.
        // SAFETY: the handle is locked, and the caller vouches for what these strides reach.
        #[rustfmt::skip]
        unsafe {
            call!(library, rocblas_gemm_strided_batched_ex(
                state.raw, shape.rhs.operation(), shape.lhs.operation(), n, m, k,
                one,
                rhs, storage, rhs_leading, rhs_stride,
                lhs, storage, lhs_leading, lhs_stride,
                zero,
                output, storage, n, output_stride,
                output, storage, n, output_stride,
                batch, compute, sys::rocblas_gemm_algo_standard, 0, flags,
            ))?;
        };
        Ok(())
    }
}
