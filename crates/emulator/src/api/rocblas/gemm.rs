//! Matrix products, with rocBLAS's argument checks and the emulator's own on memory.

use std::ffi::c_int;
use std::sync::{LazyLock, Once};
use std::{env, fs, process};

use super::{
    ATOMICS_ALLOWED, INTERNAL_ERROR, INVALID_HANDLE, INVALID_POINTER, INVALID_SIZE, INVALID_VALUE,
    NOT_IMPLEMENTED, POINTER_MODE_HOST, SUCCESS, Status, faults, handles,
};
use crate::config::Config;
use crate::device::{self, Handle, Ordinal, Work};
use crate::error::Error;
use crate::gemm::{Element, Gemm, Matrix, Scalar};
use crate::sabotage;

const AS_IS: c_int = 111;
const TRANSPOSED: c_int = 112;
const CONJUGATED: c_int = 113;

/// Whether the variable that turns on rocBLAS's trace does so.
static IS_TRACED: LazyLock<bool> =
    LazyLock::new(|| env::var("ROCBLAS_LAYER").is_ok_and(|layers| layers == "1"));

/// rocBLAS ends the process at its first product if its kernel folder has nothing for the GPU.
fn load_kernels() {
    static LOADED: Once = Once::new();
    LOADED.call_once(|| {
        let Some(folder) = env::var_os("ROCBLAS_TENSILE_LIBPATH") else { return };
        let (arch, mut files) =
            (&Config::get().arch, fs::read_dir(&folder).into_iter().flatten().flatten());
        if !files.any(|file| file.file_name().to_string_lossy().contains(&**arch)) {
            eprintln!("rocBLAS error: no kernels for {arch} in {}", folder.display());
            process::abort();
        }
    });
}

/// A matrix argument: its address, type, leading dimension and batch stride.
struct Operand(usize, c_int, c_int, i64);

impl Operand {
    /// `rows` and `columns` describe the matrix after `operation`.
    fn matrix(self, operation: c_int, rows: usize, columns: usize) -> Result<Matrix, Status> {
        let Self(address, datatype, leading, batch_stride) = self;
        let (rows, columns, is_transposed) = match operation {
            AS_IS => (rows, columns, false),
            TRANSPOSED | CONJUGATED => (columns, rows, true),
            _ => return Err(INVALID_VALUE),
        };
        let leading = size(leading)?;
        if leading < rows {
            return Err(INVALID_SIZE);
        }
        let (element, batch_stride) = (element(datatype)?, batch_stride as isize);
        Ok(Matrix { address, element, rows, columns, leading, batch_stride, is_transposed })
    }
}

fn size(value: c_int) -> Result<usize, Status> {
    usize::try_from(value).map_err(|_| INVALID_SIZE)
}

fn element(datatype: c_int) -> Result<Element, Status> {
    match datatype {
        150 => Ok(Element::F16),
        151 => Ok(Element::F32),
        152 => Ok(Element::F64),
        168 => Ok(Element::Bf16),
        _ => Err(NOT_IMPLEMENTED),
    }
}

fn check_types(gemm: &Gemm) -> Result<(), Status> {
    let (input, output) = (gemm.a.element, gemm.d.element);
    let accumulator = if input == Element::F64 { Element::F64 } else { Element::F32 };
    let is_uniform = gemm.b.element == input && gemm.c.element == output;
    let is_known = gemm.compute == accumulator && (output == input || output == accumulator);
    if is_uniform && is_known { Ok(()) } else { Err(NOT_IMPLEMENTED) }
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_gemm_strided_batched_ex(
    handle: Handle, a_operation: c_int, b_operation: c_int, m: c_int, n: c_int, k: c_int,
    alpha: usize,
    a: usize, a_type: c_int, a_leading: c_int, a_stride: i64,
    b: usize, b_type: c_int, b_leading: c_int, b_stride: i64,
    beta: usize,
    c: usize, c_type: c_int, c_leading: c_int, c_stride: i64,
    d: usize, d_type: c_int, d_leading: c_int, d_stride: i64,
    batches: c_int, compute_type: c_int, _algorithm: c_int, _solution: i32, flags: u32,
) -> Status {
    let submit = || {
        let settings = *handles().get(handle).map_err(|_| INVALID_HANDLE)?;
        load_kernels();
        sabotage::check_call().inspect_err(|why| eprintln!("emulator: {why}")).map_err(|_| INTERNAL_ERROR)?;
        let (m, n, depth, batches) = (size(m)?, size(n)?, size(k)?, size(batches)?);
        if *IS_TRACED {
            let mode = if settings.atomics_mode == ATOMICS_ALLOWED { "" } else { "not_" };
            eprintln!("rocblas_gemm,{m},{n},{depth},{batches},atomics_{mode}allowed");
        }
        let a = Operand(a, a_type, a_leading, a_stride).matrix(a_operation, m, depth)?;
        let b = Operand(b, b_type, b_leading, b_stride).matrix(b_operation, depth, n)?;
        let c = Operand(c, c_type, c_leading, c_stride).matrix(AS_IS, m, n)?;
        let d = Operand(d, d_type, d_leading, d_stride).matrix(AS_IS, m, n)?;
        if m == 0 || n == 0 || batches == 0 {
            return Ok(());
        }
        if c.address == d.address && (c_leading, c_stride) != (d_leading, d_stride) {
            return Err(INVALID_SIZE);
        }
        let compute = element(compute_type)?;
        let scalar = |address| match settings.pointer_mode {
            _ if address == 0 => Err(INVALID_POINTER),
            // SAFETY: in this mode the caller passes host values of the compute type.
            POINTER_MODE_HOST => Ok(Scalar::Host(unsafe { compute.read(address) })),
            _ => Ok(Scalar::Device(address)),
        };
        let (alpha, beta) = (scalar(alpha)?, scalar(beta)?);
        let precision = faults::precision(a.element, settings.math_mode, flags);
        let mut gemm = Box::new(Gemm { a, b, c, d, depth, batches, alpha, beta, compute, precision, epilogue: Default::default() });
        check_types(&gemm)?;
        let mut device = device::current();
        gemm.check_memory(&device.memory).map_err(|_| INVALID_POINTER)?;
        for user in [Ordinal::current(), device.streams.owner(settings.stream).map_err(|_| INVALID_VALUE)?] {
            settings.owner.require(user, "a rocBLAS handle", Error::InvalidHandle).map_err(|_| INVALID_HANDLE)?;
        }
        faults::drop_workgroups(&mut gemm);
        device.compute(settings.stream, Work::Gemm(gemm)).map_err(|_| INVALID_VALUE)
    };
    submit().err().unwrap_or(SUCCESS)
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_gemm_ex(
    handle: Handle, a_operation: c_int, b_operation: c_int, m: c_int, n: c_int, k: c_int,
    alpha: usize,
    a: usize, a_type: c_int, a_leading: c_int,
    b: usize, b_type: c_int, b_leading: c_int,
    beta: usize,
    c: usize, c_type: c_int, c_leading: c_int,
    d: usize, d_type: c_int, d_leading: c_int,
    compute_type: c_int, algorithm: c_int, solution: i32, flags: u32,
) -> Status {
    // SAFETY: the caller's contract, for a batch of one.
    unsafe {
        rocblas_gemm_strided_batched_ex(
            handle, a_operation, b_operation, m, n, k,
            alpha, a, a_type, a_leading, 0, b, b_type, b_leading, 0,
            beta, c, c_type, c_leading, 0, d, d_type, d_leading, 0,
            1, compute_type, algorithm, solution, flags,
        )
    }
}
