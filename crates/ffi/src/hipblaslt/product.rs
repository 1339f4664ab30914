//! One product's descriptors. The library is column-major, so it is asked for outputᵀ = rhsᵀ × lhsᵀ.

use std::ffi::c_void;
use std::ptr::{from_ref, null_mut};

use super::{Handle, sys};
use crate::hip::{Span, SpanMut};
use crate::rocblas::{GemmShape, Matrix};
use crate::{DataType, Error, Result, Support};

/// What a product does besides multiplying, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// Adds a value to each column.
    pub bias: bool,
    /// Adds a matrix that is laid out as the output.
    pub residual: bool,
    /// Applies the form of GELU that has `tanh` in it.
    pub gelu: bool,
    /// Also gives the sum of each column of `rhs`. That excludes the other three.
    pub bias_gradient: bool,
}

/// The memory of one run. The optional parts are those that the epilogue has.
#[expect(missing_docs, reason = "the shape and the epilogue name the fields")]
pub struct Operands<'a> {
    pub lhs: Span<'a>,
    pub rhs: Span<'a>,
    pub bias: Option<Span<'a>>,
    pub residual: Option<Span<'a>>,
    pub output: SpanMut<'a>,
    pub bias_gradient: Option<SpanMut<'a>>,
    pub workspace: Option<SpanMut<'a>>,
}

/// One of the library's kernels for a product.
#[derive(Clone, Copy)]
pub struct Algorithm(sys::hipblasLtMatmulHeuristicResult_t);

impl Algorithm {
    /// The bytes of workspace that it needs.
    pub fn workspace_bytes(&self) -> usize {
        self.0.workspaceSize
    }
}

/// A descriptor, which lives only in the host's memory.
struct Owned<T> {
    raw: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> sys::hipblasStatus_t,
}

// SAFETY: a descriptor belongs to no thread.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    fn new(
        destroy: unsafe extern "C" fn(*mut T) -> sys::hipblasStatus_t,
        create: impl FnOnce(&mut *mut T) -> Result<()>,
    ) -> Result<Self> {
        let mut raw = null_mut();
        create(&mut raw).map(|()| Self { raw, destroy })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this owns it, and queued work has copied what it needs.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// Sets an attribute of a descriptor to a value of the type that the header names for it.
macro_rules! set {
    ($library:expr, $function:ident, $owned:expr, $attribute:ident, $value:expr) => {{
        let value = $value;
        // SAFETY: the descriptor is live, and the size is the value's.
        unsafe {
            call!(
                $library,
                $function(
                    $owned.raw,
                    sys::$attribute,
                    from_ref(&value).cast(),
                    size_of_val(&value)
                )
            )
        }
    }};
}

/// A product that has been described to the library.
pub struct Product {
    handle: Handle,
    shape: GemmShape,
    epilogue: Epilogue,
    lens: [usize; 3],
    description: Owned<sys::hipblasLtMatmulDescOpaque_t>,
    /// Of `rhs`, `lhs` and the output.
    layouts: [Owned<sys::hipblasLtMatrixLayoutOpaque_t>; 3],
}

impl Product {
    /// Refuses what the library would get wrong.
    pub fn new(handle: &Handle, shape: GemmShape, epilogue: Epilogue) -> Result<Support<Self>> {
        let (super::Inner { library, errata, .. }, GemmShape { batch, m, n, k, lhs, rhs, .. }) =
            (&*handle.0, shape);
        let refuse = |reason: &str| Ok(Support::No(format!("hipBLASLt {reason}")));
        let storage = match shape.dtype {
            _ if shape.deterministic => return refuse("cannot be kept from adding with atomics"),
            _ if batch.max(m) > errata.piece.min(i32::MAX as usize)
                || n.max(k) > i32::MAX as usize =>
            {
                return refuse("is not given a product of this size");
            }
            DataType::F16 if errata.f16_flags != 0 => {
                return refuse("would flush f16's subnormals on this GPU");
            }
            DataType::BF16 if batch.saturating_mul(m * n) > errata.bf16_result => {
                return refuse("would lose the end of a bf16 result of 2 GiB on this GPU");
            }
            DataType::F16 => sys::HIP_R_16F,
            DataType::BF16 => sys::HIP_R_16BF,
            DataType::F32 => sys::HIP_R_32F,
            DataType::F64 | DataType::U8 => return refuse("is not given this type"),
        };
        let compute = match shape.tf32 && shape.dtype == DataType::F32 {
            true => sys::HIPBLAS_COMPUTE_32F_FAST_TF32,
            false => sys::HIPBLAS_COMPUTE_32F,
        };
        // SAFETY: the pointer is to a local.
        let create = |raw: &mut _| unsafe {
            call!(library, hipblasLtMatmulDescCreate(raw, compute, sys::HIP_R_32F))
        };
        let description = Owned::new(library.0.hipblasLtMatmulDescDestroy, create)?;
        let operation =
            |side: Matrix| if side.column_major { sys::HIPBLAS_OP_T } else { sys::HIPBLAS_OP_N };
        let last = match epilogue {
            Epilogue { bias_gradient: true, .. } => sys::HIPBLASLT_EPILOGUE_BGRADA,
            Epilogue { bias: true, gelu: true, .. } => sys::HIPBLASLT_EPILOGUE_GELU_BIAS,
            Epilogue { bias: true, .. } => sys::HIPBLASLT_EPILOGUE_BIAS,
            Epilogue { gelu: true, .. } => sys::HIPBLASLT_EPILOGUE_GELU,
            _ => sys::HIPBLASLT_EPILOGUE_DEFAULT,
        };
        set!(
            library,
            hipblasLtMatmulDescSetAttribute,
            description,
            HIPBLASLT_MATMUL_DESC_TRANSA,
            operation(rhs)
        )?;
        set!(
            library,
            hipblasLtMatmulDescSetAttribute,
            description,
            HIPBLASLT_MATMUL_DESC_TRANSB,
            operation(lhs)
        )?;
        set!(
            library,
            hipblasLtMatmulDescSetAttribute,
            description,
            HIPBLASLT_MATMUL_DESC_EPILOGUE,
            last
        )?;
        set!(
            library,
            hipblasLtMatmulDescSetAttribute,
            description,
            HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
            storage
        )?;

        let layout = |side: Matrix, rows: usize, columns: usize| {
            let (length, lines) = if side.column_major { (rows, columns) } else { (columns, rows) };
            // SAFETY: the pointer is to a local.
            let create = |raw: &mut _| unsafe {
                call!(
                    library,
                    hipblasLtMatrixLayoutCreate(
                        raw,
                        storage,
                        length as u64,
                        lines as u64,
                        side.leading as i64
                    )
                )
            };
            let layout = Owned::new(library.0.hipblasLtMatrixLayoutDestroy, create)?;
            set!(
                library,
                hipblasLtMatrixLayoutSetAttribute,
                layout,
                HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                batch as i32
            )?;
            set!(
                library,
                hipblasLtMatrixLayoutSetAttribute,
                layout,
                HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                side.batch_stride as i64
            )?;
            Ok::<_, Error>(layout)
        };
        let (lens, layouts) = (
            shape.lens()?,
            [layout(rhs, k, n)?, layout(lhs, m, k)?, layout(shape.output(), m, n)?],
        );
        Ok(Support::Yes(Self {
            handle: handle.clone(),
            shape,
            epilogue,
            lens,
            description,
            layouts,
        }))
    }

    /// Up to `most` that fit the workspace, the best guess first.
    pub fn algorithms(&self, most: usize, workspace_bytes: usize) -> Result<Vec<Algorithm>> {
        let super::Inner { raw, library, stream, .. } = &*self.handle.0;
        // SAFETY: the pointer is to a local.
        let create = |raw: &mut _| unsafe { call!(library, hipblasLtMatmulPreferenceCreate(raw)) };
        let preference = Owned::new(library.0.hipblasLtMatmulPreferenceDestroy, create)?;
        set!(
            library,
            hipblasLtMatmulPreferenceSetAttribute,
            preference,
            HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            workspace_bytes as u64
        )?;
        let (mut found, mut count) =
            (vec![sys::hipblasLtMatmulHeuristicResult_t::default(); most], 0);
        let [rhs, lhs, output] = self.layouts.each_ref().map(|it| it.raw);
        // SAFETY: the handle is locked, the descriptors are live, and `found` has room for `most`.
        #[rustfmt::skip]
        let status = stream.device().in_library(|| Ok(unsafe {
            (library.0.hipblasLtMatmulAlgoGetHeuristic)(
                *raw.lock(), self.description.raw, rhs, lhs, output, output, preference.raw,
                most as i32, found.as_mut_ptr(), &mut count,
            )
        }))?;
        // Releases differ in the status with which they say that they have none.
        found.truncate(if status == sys::HIPBLAS_STATUS_SUCCESS { count as usize } else { 0 });
        Ok(found
            .into_iter()
            .filter(|it| it.state == sys::HIPBLAS_STATUS_SUCCESS)
            .map(Algorithm)
            .collect())
    }

    /// Queues the product, with one of its own algorithms.
    pub fn run(&mut self, Algorithm(algorithm): &Algorithm, operands: Operands) -> Result<()> {
        let (super::Inner { raw, library, stream, .. }, Self { shape, epilogue, lens, .. }) =
            (&*self.handle.0, &*self);
        let address = |name: &str, span: Option<Span>, len| {
            span.ok_or_else(|| Error::Invalid(format!("{name} is missing")))?.operand(
                name,
                stream,
                shape.dtype,
                len,
            )
        };
        let (lhs, rhs) = (
            address("lhs", Some(operands.lhs), lens[0])?,
            address("rhs", Some(operands.rhs), lens[1])?,
        );
        let output = address("the output", Some(operands.output.into_span()), lens[2])?;
        let addend = if epilogue.residual {
            address("the residual", operands.residual, lens[2])?
        } else {
            output
        };
        let (workspace, bytes) =
            SpanMut::workspace(operands.workspace, stream, algorithm.workspaceSize)?;
        if epilogue.bias || epilogue.bias_gradient {
            let vector = if epilogue.bias_gradient {
                operands.bias_gradient.map(SpanMut::into_span)
            } else {
                operands.bias
            };
            let vector: *mut c_void = address("the bias", vector, shape.n)?;
            set!(
                library,
                hipblasLtMatmulDescSetAttribute,
                self.description,
                HIPBLASLT_MATMUL_DESC_BIAS_POINTER,
                vector
            )?;
        }
        let (alpha, beta) = (1_f32, f32::from(u8::from(epilogue.residual)));
        let [rhs_layout, lhs_layout, layout] = self.layouts.each_ref().map(|it| it.raw);
        // SAFETY: the handle is locked, and each operand was checked against its layout.
        #[rustfmt::skip]
        let queue = || unsafe {
            call!(library, hipblasLtMatmul(
                *raw.lock(), self.description.raw,
                from_ref(&alpha).cast(), rhs, rhs_layout, lhs, lhs_layout,
                from_ref(&beta).cast(), addend, layout, output, layout,
                &algorithm.algo, workspace, bytes, stream.as_raw().cast(),
            ))
        };
        stream.device().in_library(queue)
    }
}
