//! NVIDIA GPUs: the CUDA driver and NVRTC, with cuDNN and cuBLAS as the vendor's libraries.

mod capture;
mod cublas;
mod cublaslt;
mod cudnn;
mod kernel;
mod library;
mod loader;
mod peer;
mod runtime;
mod status;
mod stream;
mod transfer;

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::driver::sys::CUresult;
use cudarc::driver::{DriverError, result};

use self::library::CudaLibrary;
pub(super) use self::loader::load_nccl;
use self::runtime::CudaRuntime;
use self::status::Status;
use self::stream::Stream;
use super::{DevicePtr, Platform, Presence, RawStream};
use crate::{DType, Error, Result};

/// Counts the NVIDIA GPUs. It loads nothing but the driver.
pub fn probe() -> Result<Presence> {
    if !loader::has_driver() {
        return Ok(Presence::Absent("the NVIDIA driver (libcuda.so.1) is not installed".into()));
    }
    let count = match result::init() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY)) => 0,
        status => {
            status.check("cuInit")?;
            result::device::get_count().check("cuDeviceGetCount")?
        }
    };
    Ok(match count {
        0 => Presence::Absent("the NVIDIA driver reports no GPU".into()),
        count => Presence::Devices(count as usize),
    })
}

/// Opens the GPU with this index, and loads NVRTC, cuBLAS and cuDNN.
pub fn open(index: usize, stream: Option<RawStream>) -> Result<Platform> {
    let missing = |reason| Error::NoDevice(format!("there is no cuda device {index}: {reason}"));
    match probe()? {
        Presence::Absent(reason) => return Err(missing(reason)),
        Presence::Devices(count) if index >= count => {
            return Err(missing(format!("the NVIDIA driver reports {count}")));
        }
        Presence::Devices(_) => {}
    }
    loader::load_libraries()?;
    let stream = Stream::new(index, stream)?;
    let library = CudaLibrary::new(&stream)?;
    let runtime = CudaRuntime::new(stream, library.versions()?)?;
    Ok(Platform { runtime: Arc::new(runtime), library: Box::new(library) })
}

/// A device address as the libraries take it.
fn pointer(address: DevicePtr) -> *mut c_void {
    std::ptr::without_provenance_mut(address as usize)
}

/// Spells a version that is packed as major × 10000 + minor × 100 + patch.
fn dotted(version: usize) -> String {
    format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100)
}

/// The blending factors of a library call, which are `f64` for `f64` data and otherwise `f32`.
#[derive(Clone, Copy)]
struct Scalars {
    double: bool,
}

impl Scalars {
    fn of(dtype: DType) -> Self {
        Self { double: dtype == DType::F64 }
    }

    fn one(self) -> *const c_void {
        static ONE: (f32, f64) = (1.0, 1.0);
        if self.double { (&raw const ONE.1).cast() } else { (&raw const ONE.0).cast() }
    }

    fn zero(self) -> *const c_void {
        static ZERO_IN_BOTH_WIDTHS: f64 = 0.0;
        (&raw const ZERO_IN_BOTH_WIDTHS).cast()
    }
}
