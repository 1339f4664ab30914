//! Matrix products through cuBLAS.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cublas::sys::{self, cublasComputeType_t, cublasOperation_t, cudaDataType};

use super::status::{Attempt, Failure, Status, narrow, warn_on_drop};
use super::stream::Stream;
use super::{Scalars, pointer};
use crate::hal::{DevicePtr, Matmul, MatrixLayout, Operands, Plan, PlanOptions, Role};
use crate::{DType, Error, Result};

/// What NVIDIA recommends from Hopper on. With a workspace of its own, cuBLAS never allocates.
const WORKSPACE_BYTES: usize = 32 << 20;

/// A cuBLAS handle, bound to a stream.
pub(super) struct Cublas {
    stream: Stream,
    raw: sys::cublasHandle_t,
    workspace: Option<DevicePtr>,
}

// SAFETY: a handle may move between threads, and the HAL says that calls to it never overlap.
unsafe impl Send for Cublas {}
// SAFETY: as above.
unsafe impl Sync for Cublas {}

impl Cublas {
    pub fn new(stream: &Stream) -> Result<Self> {
        let raw_stream = stream.bind()?;
        let mut raw = null_mut();
        // SAFETY: the context is current.
        unsafe { sys::cublasCreate_v2(&mut raw) }.check("cublasCreate")?;
        let mut this = Self { stream: stream.clone(), raw, workspace: None };
        let workspace = stream
            .allocate(WORKSPACE_BYTES)?
            .ok_or_else(|| Error::Call("the device has no room for cuBLAS's workspace".into()))?;
        this.workspace = Some(workspace);
        let sums_in_f32 = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        let no_atomics = sys::cublasAtomicsMode_t::CUBLAS_ATOMICS_NOT_ALLOWED;
        // SAFETY: the stream and the workspace outlive the handle. Setting the stream resets the
        // workspace, so it comes first.
        unsafe {
            sys::cublasSetStream_v2(raw, raw_stream.cast()).check("cublasSetStream")?;
            sys::cublasSetWorkspace_v2(raw, pointer(workspace), WORKSPACE_BYTES)
                .check("cublasSetWorkspace")?;
            sys::cublasSetMathMode(raw, sums_in_f32).check("cublasSetMathMode")?;
            sys::cublasSetAtomicsMode(raw, no_atomics).check("cublasSetAtomicsMode")?;
        }
        Ok(this)
    }

    pub fn version(&self) -> Result<String> {
        let mut number = 0;
        // SAFETY: the handle is live.
        unsafe { sys::cublasGetVersion_v2(self.raw, &mut number) }.check("cublasGetVersion")?;
        Ok(format!("cuBLAS {}", super::dotted(number as usize)))
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        warn_on_drop(self.stream.synchronize().and_then(|()| {
            // SAFETY: this owns the handle and the workspace, and their work is done.
            unsafe {
                sys::cublasDestroy_v2(self.raw).check("cublasDestroy")?;
                self.workspace.map_or(Ok(()), |workspace| self.stream.free(workspace))
            }
        }));
    }
}

/// One side of a product, as cuBLAS reads its transpose.
#[derive(Clone, Copy)]
struct Side {
    operation: cublasOperation_t,
    leading: i32,
    batch_stride: i64,
}

impl Side {
    fn new(layout: MatrixLayout) -> Attempt<Self> {
        Ok(Self {
            operation: match layout.column_major {
                true => cublasOperation_t::CUBLAS_OP_T,
                false => cublasOperation_t::CUBLAS_OP_N,
            },
            leading: narrow(layout.leading, "cuBLAS")?,
            batch_stride: layout.batch_stride as i64,
        })
    }
}

/// cuBLAS is column-major, so a row-major product runs as Outputᵀ = Weightᵀ × Inputᵀ.
pub(super) struct MatmulPlan {
    handle: Arc<Cublas>,
    scalars: Scalars,
    element: cudaDataType,
    compute: cublasComputeType_t,
    batch_m_n_k: [i32; 4],
    lhs: Side,
    rhs: Side,
}

impl MatmulPlan {
    pub fn new(handle: &Arc<Cublas>, matmul: &Matmul, options: &PlanOptions) -> Attempt<Self> {
        use cublasComputeType_t::*;
        let (element, compute) = match matmul.dtype {
            DType::F16 => (cudaDataType::CUDA_R_16F, CUBLAS_COMPUTE_32F),
            DType::BF16 => (cudaDataType::CUDA_R_16BF, CUBLAS_COMPUTE_32F),
            DType::F32 if options.tf32 => (cudaDataType::CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32),
            DType::F32 => (cudaDataType::CUDA_R_32F, CUBLAS_COMPUTE_32F),
            DType::F64 => (cudaDataType::CUDA_R_64F, CUBLAS_COMPUTE_64F),
            other => return Err(Failure::Refused(format!("cuBLAS does not multiply {other}"))),
        };
        let [batch, m, n, k] =
            [matmul.batch, matmul.m, matmul.n, matmul.k].map(|size| narrow(size, "cuBLAS"));
        Ok(Self {
            handle: handle.clone(),
            scalars: Scalars::of(matmul.dtype),
            element,
            compute,
            batch_m_n_k: [batch?, m?, n?, k?],
            lhs: Side::new(matmul.lhs)?,
            rhs: Side::new(matmul.rhs)?,
        })
    }
}

impl Plan for MatmulPlan {
    fn workspace_bytes(&self) -> usize {
        0
    }

    unsafe fn run(&mut self, operands: &Operands, _workspace: DevicePtr) -> Result<()> {
        self.handle.stream.bind()?;
        let Self { element, compute, batch_m_n_k: [batch, m, n, k], lhs, rhs, scalars, .. } = *self;
        let [input, weight, output]: [*mut c_void; 3] =
            [Role::Input, Role::Weight, Role::Output].map(|role| pointer(operands[role]));
        // SAFETY: the caller vouches for operands of the sizes that these arguments describe.
        unsafe {
            sys::cublasGemmStridedBatchedEx(
                self.handle.raw,
                rhs.operation,
                lhs.operation,
                n,
                m,
                k,
                scalars.one(),
                weight,
                element,
                rhs.leading,
                rhs.batch_stride,
                input,
                element,
                lhs.leading,
                lhs.batch_stride,
                scalars.zero(),
                output,
                element,
                n,
                i64::from(m) * i64::from(n),
                batch,
                compute,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .check("cublasGemmStridedBatchedEx")
    }
}
