//! Matrix products through cuBLASLt, which is asked only for what hipBLASLt is.

use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{self, cublasComputeType_t, cublasLtEpilogue_t, cudaDataType};

use super::pointer;
use super::status::{Attempt, Failure, Status, narrow, warn_on_drop};
use super::stream::Stream;
use crate::hal::{
    Choice, DevicePtr, MOST_PRODUCT_CANDIDATES, Matmul, MatmulEpilogue, MatrixLayout,
    OPERAND_ALIGNMENT, Operands, Plan, PlanOptions, Problem, Role,
};
use crate::{DType, Result};

/// What NVIDIA recommends from Hopper on.
const MOST_WORKSPACE: usize = 32 << 20;
/// Parts of a sum are added in the compute type, and not in the output's.
const SUMS_IN_F32: u32 =
    sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;

/// One of the library's objects.
struct Owned<T> {
    raw: *mut T,
    destroy: unsafe fn(*mut T) -> sys::cublasStatus_t,
}

// SAFETY: none belongs to a thread, and the HAL says that calls never overlap.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this owns it, and queued work does not refer to it.
        warn_on_drop(unsafe { (self.destroy)(self.raw) }.check("cublasLtDestroy"));
    }
}

macro_rules! create {
    ($create:ident($($argument:expr),*), $destroy:ident) => {{
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local, and the rest are plain values.
        let status = unsafe { sys::$create(&mut raw, $($argument),*) };
        status.check(stringify!($create)).map(|()| Owned { raw, destroy: sys::$destroy })
    }};
}

macro_rules! set {
    ($function:ident, $owned:expr, $attribute:expr, $value:expr) => {{
        let value = $value;
        // SAFETY: the object is live, and the size is the value's.
        let status = unsafe {
            sys::$function($owned.raw, $attribute, from_ref(&value).cast(), size_of_val(&value))
        };
        status.check(stringify!($function))
    }};
}

pub(super) struct CublasLt {
    handle: Owned<sys::cublasLtContext>,
    stream: Stream,
}

impl CublasLt {
    pub fn new(stream: &Stream) -> Result<Self> {
        stream.bind()?;
        Ok(Self { handle: create!(cublasLtCreate(), cublasLtDestroy)?, stream: stream.clone() })
    }
}

/// The library is column-major, so a row-major product runs as Outputᵀ = Weightᵀ × Inputᵀ.
pub(super) struct Product {
    library: Arc<CublasLt>,
    epilogue: MatmulEpilogue,
    description: Owned<sys::cublasLtMatmulDescOpaque_t>,
    /// Of the weight, the input and the output.
    layouts: [Owned<sys::cublasLtMatrixLayoutOpaque_t>; 3],
    algorithms: Vec<sys::cublasLtMatmulHeuristicResult_t>,
    chosen: usize,
}

impl Product {
    pub fn new(library: &Arc<CublasLt>, problem: &Problem, options: &PlanOptions) -> Attempt<Self> {
        use cublasLtEpilogue_t::*;
        let (&Matmul { dtype, batch, m, n, k, lhs, rhs }, epilogue) =
            problem.product().expect("it is one");
        let element = match dtype {
            _ if options.deterministic => {
                return Err(Failure::Refused("deterministic mode uses no cuBLASLt".into()));
            }
            DType::F16 => cudaDataType::CUDA_R_16F,
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            DType::F32 => cudaDataType::CUDA_R_32F,
            other => return Err(Failure::Refused(format!("cuBLASLt is not given {other}"))),
        };
        let compute = match options.tf32 && dtype == DType::F32 {
            true => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            false => cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        let last = match epilogue {
            MatmulEpilogue { bias_gradient: true, .. } => CUBLASLT_EPILOGUE_BGRADA,
            MatmulEpilogue { bias: true, gelu: true, .. } => CUBLASLT_EPILOGUE_GELU_BIAS,
            MatmulEpilogue { bias: true, .. } => CUBLASLT_EPILOGUE_BIAS,
            MatmulEpilogue { gelu: true, .. } => CUBLASLT_EPILOGUE_GELU,
            _ => CUBLASLT_EPILOGUE_DEFAULT,
        };
        let description = create!(
            cublasLtMatmulDescCreate(compute, cudaDataType::CUDA_R_32F),
            cublasLtMatmulDescDestroy
        )?;
        set!(
            cublasLtMatmulDescSetAttribute,
            description,
            CUBLASLT_MATMUL_DESC_TRANSA,
            i32::from(rhs.column_major)
        )?;
        set!(
            cublasLtMatmulDescSetAttribute,
            description,
            CUBLASLT_MATMUL_DESC_TRANSB,
            i32::from(lhs.column_major)
        )?;
        set!(cublasLtMatmulDescSetAttribute, description, CUBLASLT_MATMUL_DESC_EPILOGUE, last)?;
        // The heuristic looks only at this address's alignment.
        set!(
            cublasLtMatmulDescSetAttribute,
            description,
            CUBLASLT_MATMUL_DESC_BIAS_POINTER,
            OPERAND_ALIGNMENT
        )?;

        let layout = |side: MatrixLayout, rows: usize, columns: usize| {
            let (length, lines) = if side.column_major { (rows, columns) } else { (columns, rows) };
            let [length, lines, leading, batch] =
                [length, lines, side.leading, batch].map(|it| narrow(it, "cuBLASLt"));
            let (length, lines, leading) = (length? as u64, lines? as u64, leading?.into());
            let layout = create!(
                cublasLtMatrixLayoutCreate(element, length, lines, leading),
                cublasLtMatrixLayoutDestroy
            )?;
            set!(
                cublasLtMatrixLayoutSetAttribute,
                layout,
                CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                batch?
            )?;
            set!(
                cublasLtMatrixLayoutSetAttribute,
                layout,
                CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                side.batch_stride as i64
            )?;
            Ok::<_, Failure>(layout)
        };
        let output = MatrixLayout { column_major: false, leading: n, batch_stride: m * n };
        let layouts = [layout(rhs, k, n)?, layout(lhs, m, k)?, layout(output, m, n)?];
        let mut product = Self {
            library: library.clone(),
            epilogue,
            description,
            layouts,
            algorithms: Vec::new(),
            chosen: 0,
        };
        product.list(options.workspace_limit.min(MOST_WORKSPACE))?;
        Ok(product)
    }

    fn list(&mut self, workspace: usize) -> Attempt<()> {
        let preference =
            create!(cublasLtMatmulPreferenceCreate(), cublasLtMatmulPreferenceDestroy)?;
        set!(
            cublasLtMatmulPreferenceSetAttribute,
            preference,
            CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            workspace as u64
        )?;
        set!(
            cublasLtMatmulPreferenceSetAttribute,
            preference,
            CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
            SUMS_IN_F32
        )?;
        let alignments = [
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ];
        for alignment in alignments {
            set!(
                cublasLtMatmulPreferenceSetAttribute,
                preference,
                alignment,
                OPERAND_ALIGNMENT as u32
            )?;
        }
        let ([weight, input, output], mut count) = (self.layouts.each_ref().map(|it| it.raw), 0);
        self.algorithms.reserve(MOST_PRODUCT_CANDIDATES);
        // SAFETY: the objects are live, and the library fills `count` of the results that have room.
        #[rustfmt::skip]
        unsafe {
            let status = sys::cublasLtMatmulAlgoGetHeuristic(
                self.library.handle.raw, self.description.raw, weight, input, output, output, preference.raw,
                MOST_PRODUCT_CANDIDATES as i32, self.algorithms.as_mut_ptr(), &mut count,
            );
            status.check("cublasLtMatmulAlgoGetHeuristic").map_err(|it| Failure::from(it).into_refusal())?;
            self.algorithms.set_len(count as usize);
        };
        Ok(())
    }

    pub fn workspaces(&self) -> impl Iterator<Item = usize> {
        self.algorithms.iter().map(|it| it.workspaceSize)
    }

    pub fn choose(self, choice: Option<&Choice>) -> Attempt<Self> {
        let chosen = choice.map(|it| it.id as usize).filter(|&it| it < self.algorithms.len());
        Ok(Self {
            chosen: chosen
                .ok_or_else(|| Failure::Refused("cuBLASLt lists no such algorithm".into()))?,
            ..self
        })
    }
}

impl Plan for Product {
    fn workspace_bytes(&self) -> usize {
        self.algorithms[self.chosen].workspaceSize
    }

    fn choice(&self) -> Option<Choice> {
        Some(Choice {
            id: self.chosen as u32,
            workspace: self.workspace_bytes(),
            ..Choice::default()
        })
    }

    unsafe fn run(&mut self, operands: &Operands, workspace: DevicePtr) -> Result<()> {
        let (stream, at) = (self.library.stream.bind()?, |role| pointer(operands[role]));
        let vector = if self.epilogue.bias_gradient { Role::ShiftGrad } else { Role::Bias };
        set!(
            cublasLtMatmulDescSetAttribute,
            self.description,
            CUBLASLT_MATMUL_DESC_BIAS_POINTER,
            at(vector)
        )?;
        let (addend, beta) =
            if self.epilogue.residual { (Role::Residual, 1_f32) } else { (Role::Output, 0.0) };
        let [weight, input, output] = self.layouts.each_ref().map(|it| it.raw);
        // SAFETY: the caller vouches for operands of the sizes that the layouts describe.
        #[rustfmt::skip]
        let status = unsafe {
            sys::cublasLtMatmul(
                self.library.handle.raw, self.description.raw,
                from_ref(&1_f32).cast(), at(Role::Weight), weight, at(Role::Input), input,
                from_ref(&beta).cast(), at(addend), output, at(Role::Output), output,
                &self.algorithms[self.chosen].algo, pointer(workspace), self.workspace_bytes(), stream.cast(),
            )
        };
        status.check("cublasLtMatmul")
    }
}
