//! hipBLASLt, with two algorithms for any product. The second needs a workspace.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, MutexGuard};

use super::Out;
use super::rocblas::{XF32_MATH, faults};
use crate::device::{self, Handle, Handles, Ordinal, Work};
use crate::error::Error;
use crate::gemm::{Element, Epilogue, Gemm, Matrix, Scalar};
use crate::sabotage;

/// A `hipblasStatus_t`.
type Status = c_int;

const INVALID_VALUE: Status = 3;
const INTERNAL_ERROR: Status = 6;
const NOT_SUPPORTED: Status = 7;

const WORKSPACES: [usize; 2] = [0, 4096];
const COMPUTE_32F: u64 = 2;
const COMPUTE_TF32: u64 = 6;
const AS_IS: u64 = 111;
const TRANSPOSED: u64 = 112;

/// Whether the variable that turns on hipBLASLt's log is set.
static IS_TRACED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("HIPBLASLT_LOG_MASK").is_some());

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Library(Ordinal),
    Product { compute: u64 },
    Layout,
    Preference,
}

/// Its attributes, by their numbers in the header. Each has the size that it must be given in.
#[derive(Clone)]
struct Object(Kind, BTreeMap<u32, (usize, u64)>);

impl Object {
    fn get<const N: usize>(&self, attributes: [u32; N]) -> [u64; N] {
        attributes.map(|it| self.1[&it].1)
    }
}

fn objects() -> MutexGuard<'static, Handles<Object>> {
    static OBJECTS: Mutex<Handles<Object>> = Mutex::new(Handles::new());
    OBJECTS.lock().expect("a panic here aborts the process")
}

fn object(handle: Handle) -> Result<Object, Status> {
    objects().get(handle).cloned().map_err(|_| INVALID_VALUE)
}

fn create(out: Out<Handle>, kind: Kind, attributes: &[(u32, (usize, u64))]) -> Status {
    let object = Object(kind, attributes.iter().copied().collect());
    out.map(|out| out.write(objects().insert(object))).map_or(INVALID_VALUE, |_| 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipblasLtCreate(out: Out<Handle>) -> Status {
    // The real one calls `hipMemset`, and exits if that fails.
    if device::current().streams.captures.forbid_synchronous_call().is_err() {
        std::process::exit(1);
    }
    create(out, Kind::Library(Ordinal::current()), &[])
}

#[unsafe(no_mangle)]
extern "C" fn hipblasLtMatmulDescCreate(
    out: Out<Handle>,
    compute: u32,
    _scale_type: u32,
) -> Status {
    let attributes = [(0, (4, AS_IS)), (1, (4, AS_IS)), (2, (4, 1)), (3, (8, 0)), (4, (4, 255))];
    create(out, Kind::Product { compute: compute.into() }, &attributes)
}

#[unsafe(no_mangle)]
extern "C" fn hipblasLtMatrixLayoutCreate(
    out: Out<Handle>,
    element: u32,
    rows: u64,
    columns: u64,
    leading: u64,
) -> Status {
    let attributes = [
        (0, (4, 1)),
        (1, (8, 0)),
        (2, (4, element.into())),
        (4, (8, rows)),
        (5, (8, columns)),
        (6, (8, leading)),
    ];
    create(out, Kind::Layout, &attributes)
}

#[unsafe(no_mangle)]
extern "C" fn hipblasLtMatmulPreferenceCreate(out: Out<Handle>) -> Status {
    create(out, Kind::Preference, &[(1, (8, 0))])
}

macro_rules! objects {
    ($($destroy:ident $(, $set:ident)?;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $destroy(handle: Handle) -> Status {
            objects().remove(handle).map_or(INVALID_VALUE, |_| 0)
        }

        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $set(handle: Handle, attribute: u32, value: *const u8, size: usize) -> Status {
            match objects().get(handle).ok().and_then(|it| it.1.get_mut(&attribute)) {
                Some((expected, slot)) if *expected == size && !value.is_null() => {
                    // SAFETY: the value has `size` bytes, which is at most the slot's.
                    unsafe { value.copy_to(std::ptr::from_mut(slot).cast(), size) };
                    0
                }
                _ => INVALID_VALUE,
            }
        })?
    )*};
}

objects! {
    hipblasLtDestroy;
    hipblasLtMatmulDescDestroy, hipblasLtMatmulDescSetAttribute;
    hipblasLtMatrixLayoutDestroy, hipblasLtMatrixLayoutSetAttribute;
    hipblasLtMatmulPreferenceDestroy, hipblasLtMatmulPreferenceSetAttribute;
}

/// A `hipblasLtMatmulHeuristicResult_t`. It starts with the algorithm.
#[repr(C)]
struct Found {
    algorithm: [usize; 3],
    workspace: usize,
    rest: [u32; 6],
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
unsafe extern "C" fn hipblasLtMatmulAlgoGetHeuristic(
    _library: Handle, product: Handle, a: Handle, b: Handle, c: Handle, d: Handle,
    preference: Handle, most: c_int, found: *mut Found, count: Out<c_int>,
) -> Status {
    let list = || {
        describe(product, [a, b, c, d].map(|layout| (0, layout)), [1.0, 0.0])?;
        let [limit] = object(preference)?.get([1]);
        let fitting = WORKSPACES.into_iter().filter(|&it| it as u64 <= limit).take(most as usize);
        let written = fitting.enumerate().map(|(index, workspace)| {
            // SAFETY: the caller has room for `most`.
            unsafe { found.add(index).write(Found { algorithm: [index + 1, 0, 0], workspace, rest: [0; 6] }) }
        });
        count.ok_or(INVALID_VALUE)?.write(written.count() as c_int);
        Ok(())
    };
    list().err().unwrap_or(0)
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn hipblasLtMatmul(
    library: Handle, product: Handle,
    alpha: &f32, a: usize, a_layout: Handle, b: usize, b_layout: Handle,
    beta: &f32, c: usize, c_layout: Handle, d: usize, d_layout: Handle,
    algorithm: &[usize; 3], workspace: usize, workspace_bytes: usize, stream: Handle,
) -> Status {
    let submit = || {
        let Object(Kind::Library(owner), _) = object(library)? else { return Err(INVALID_VALUE) };
        sabotage::check_call().inspect_err(|why| eprintln!("emulator: {why}")).map_err(|_| INTERNAL_ERROR)?;
        let mut gemm = describe(product, [(a, a_layout), (b, b_layout), (c, c_layout), (d, d_layout)], [*alpha, *beta])?;
        let needed = *WORKSPACES.get(algorithm[0].wrapping_sub(1)).filter(|&&it| it <= workspace_bytes).ok_or(INVALID_VALUE)?;
        if *IS_TRACED {
            eprintln!("hipblaslt_matmul,{},{},{},algorithm {}", gemm.d.rows, gemm.d.columns, gemm.depth, algorithm[0]);
        }
        let mut device = device::current();
        let has_workspace = needed == 0 || device.memory.check(workspace, needed).is_ok();
        gemm.check_memory(&device.memory).ok().filter(|()| has_workspace).ok_or(INVALID_VALUE)?;
        for user in [Ordinal::current(), device.streams.owner(stream).map_err(|_| INVALID_VALUE)?] {
            owner.require(user, "a hipBLASLt handle", Error::InvalidHandle).map_err(|_| INVALID_VALUE)?;
        }
        faults::drop_workgroups(&mut gemm);
        device.compute(stream, Work::Gemm(gemm.into())).map_err(|_| INVALID_VALUE)
    };
    submit().err().unwrap_or(0)
}

/// `operands` are A, B, C and D, each with its layout.
fn describe(
    product: Handle,
    operands: [(usize, Handle); 4],
    scalars: [f32; 2],
) -> Result<Gemm, Status> {
    let product = object(product)?;
    let Kind::Product { compute: compute @ (COMPUTE_32F | COMPUTE_TF32) } = product.0 else {
        return Err(NOT_SUPPORTED);
    };
    let [a_operation, b_operation, epilogue, vector, vector_type] = product.get([0, 1, 2, 3, 4]);
    let matrix = |index: usize, operation: u64| {
        let (address, layout) = (operands[index].0, object(operands[index].1)?);
        let [batches, batch_stride, kind, rows, columns, leading] =
            layout.get([0, 1, 2, 4, 5, 6]).map(|it| it as usize);
        let is_transposed =
            [AS_IS, TRANSPOSED].iter().position(|&it| it == operation).ok_or(INVALID_VALUE)? == 1;
        let (element, batch_stride) = (element(kind as u64)?, batch_stride as isize);
        let shape = if is_transposed { [columns, rows, batches] } else { [rows, columns, batches] };
        (leading >= rows)
            .then_some((
                Matrix { address, element, rows, columns, leading, batch_stride, is_transposed },
                shape,
            ))
            .ok_or(INVALID_VALUE)
    };
    let ((a, [m, depth, batches]), (b, b_shape)) =
        (matrix(0, a_operation)?, matrix(1, b_operation)?);
    let ((c, c_shape), (d, d_shape @ [_, n, _])) = (matrix(2, AS_IS)?, matrix(3, AS_IS)?);
    if [b_shape, c_shape, d_shape] != [[depth, n, batches], [m, n, batches], [m, n, batches]] {
        return Err(INVALID_VALUE);
    }
    let vector = Some(vector as usize);
    let epilogue = match epilogue {
        1 | 32 => Epilogue { gelu: epilogue == 32, ..Epilogue::default() },
        4 | 36 => Epilogue { bias: vector, gelu: epilogue == 36, ..Epilogue::default() },
        // RDNA seems to have no such kernels.
        256 if crate::config::Config::get().arch.starts_with("gfx9") => {
            Epilogue { bias_gradient: vector, ..Epilogue::default() }
        }
        _ => return Err(NOT_SUPPORTED),
    };
    if [b.element, c.element, d.element, element(vector_type).unwrap_or(a.element)]
        != [a.element; 4]
    {
        return Err(NOT_SUPPORTED);
    }
    let precision =
        faults::precision(a.element, if compute == COMPUTE_TF32 { XF32_MATH } else { 0 }, 0);
    let [alpha, beta] = scalars.map(|it| Scalar::Host(it.into()));
    Ok(Gemm { a, b, c, d, depth, batches, alpha, beta, compute: Element::F32, precision, epilogue })
}

fn element(datatype: u64) -> Result<Element, Status> {
    match datatype {
        0 => Ok(Element::F32),
        2 => Ok(Element::F16),
        14 => Ok(Element::Bf16),
        _ => Err(NOT_SUPPORTED),
    }
}
