//! The host's only library: matrix products through the `gemm` crate.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::hal::Choice;
use crate::hal::{
    Candidate, DevicePtr, Library, Matmul, MatrixLayout, Operands, Plan, PlanOptions, Problem,
    Role, Support, Traits,
};
use crate::{DType, Result};

pub(super) struct Gemm;

const NO_LIBRARY: &str = "the host platform has no vendor library";

impl Library for Gemm {
    fn candidates(
        &mut self,
        problem: &Problem,
        _: &PlanOptions,
    ) -> Result<Support<Vec<Candidate>>> {
        Ok(match problem {
            Problem::Matmul(_) => Candidate::only(),
            _ => Support::No(NO_LIBRARY.to_owned()),
        })
    }

    fn build(
        &mut self,
        problem: &Problem,
        _: &PlanOptions,
        _: Option<&Choice>,
        _: Option<&[u8]>,
    ) -> Result<Support<Box<dyn Plan>>> {
        Ok(match problem {
            Problem::Matmul(matmul) if matmul.dtype.is_float() => {
                Support::Yes(Box::new(Product(matmul.clone())))
            }
            Problem::Matmul(matmul) => {
                Support::No(format!("gemm is not used for {}", matmul.dtype))
            }
            _ => Support::No(NO_LIBRARY.to_owned()),
        })
    }
}

struct Product(Matmul);

impl Plan for Product {
    fn workspace_bytes(&self) -> usize {
        0
    }

    fn traits(&self) -> Traits {
        Traits { is_trusted: true, ..Traits::default() }
    }

    unsafe fn run(&mut self, operands: &Operands, _: DevicePtr) -> Result<()> {
        let matrices = [Role::Input, Role::Weight, Role::Output].map(|role| operands[role]);
        // SAFETY: the caller vouches for the operands, whose type is the problem's.
        unsafe {
            match self.0.dtype {
                DType::F16 => multiply_widened::<f16>(&self.0, matrices),
                DType::BF16 => multiply_widened::<bf16>(&self.0, matrices),
                DType::F32 => multiply::<f32>(&self.0, matrices),
                _ => multiply::<f64>(&self.0, matrices),
            }
        }
        Ok(())
    }
}

/// Multiplies in `f32`, one pair of matrices at a time, and rounds once.
///
/// # Safety
/// As for [`multiply`].
unsafe fn multiply_widened<T>(problem: &Matmul, [left, right, output]: [DevicePtr; 3])
where
    [T]: HalfFloatSliceExt,
{
    let &Matmul { batch, m, n, k, lhs, rhs, .. } = problem;
    let packed = |layout: MatrixLayout, rows, columns| MatrixLayout {
        leading: if layout.column_major { rows } else { columns },
        ..layout
    };
    let wide = Matmul { batch: 1, lhs: packed(lhs, m, k), rhs: packed(rhs, k, n), ..*problem };
    let mut buffers = [m * k, k * n, m * n].map(|len| vec![0.0_f32; len]);
    for index in 0..batch {
        let inputs = [(left, lhs, wide.lhs.leading), (right, rhs, wide.rhs.leading)];
        for (buffer, (address, layout, len)) in buffers.iter_mut().zip(inputs) {
            for (line, target) in buffer.chunks_mut(len).enumerate() {
                let start = index * layout.batch_stride + line * layout.leading;
                // SAFETY: each line of each matrix lies inside its operand.
                unsafe { std::slice::from_raw_parts((address as *const T).add(start), len) }
                    .convert_to_f32_slice(target);
            }
        }
        // SAFETY: the buffers are the packed matrices of `wide`, and the output is packed too.
        unsafe {
            multiply::<f32>(&wide, buffers.each_mut().map(|it| it.as_mut_ptr() as DevicePtr));
            std::slice::from_raw_parts_mut((output as *mut T).add(index * m * n), m * n)
                .convert_from_f32_slice(&buffers[2]);
        }
    }
}

/// # Safety
/// As for [`Plan::run`], with elements of type `T`.
unsafe fn multiply<T: From<f32> + 'static>(
    problem: &Matmul,
    [left, right, output]: [DevicePtr; 3],
) {
    let &Matmul { batch, m, n, k, lhs, rhs, .. } = problem;
    let steps = |layout: MatrixLayout| {
        let leading = layout.leading as isize;
        if layout.column_major { (leading, 1) } else { (1, leading) }
    };
    let ((lhs_column, lhs_row), (rhs_column, rhs_row)) = (steps(lhs), steps(rhs));
    let parallelism = if super::may_use_thread_pool() {
        gemm::Parallelism::Rayon(0)
    } else {
        gemm::Parallelism::None
    };
    for index in 0..batch {
        // SAFETY: each matrix lies inside its operand, and the output overlaps neither input.
        unsafe {
            gemm::gemm(
                m,
                n,
                k,
                (output as *mut T).add(index * m * n),
                1,
                n as isize,
                false,
                (left as *const T).add(index * lhs.batch_stride),
                lhs_column,
                lhs_row,
                (right as *const T).add(index * rhs.batch_stride),
                rhs_column,
                rhs_row,
                T::from(0.0),
                T::from(1.0),
                false,
                false,
                false,
                parallelism,
            );
        }
    }
}
