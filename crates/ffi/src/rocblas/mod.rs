//! rocBLAS: batched matrix products.

mod errata;
mod gemm;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

pub use gemm::{Gemm, GemmShape, Matrix};
use parking_lot::Mutex;

pub(crate) use self::errata::Errata;
use crate::bindings::rocblas as sys;
use crate::hip::{Runtime, Stream};
use crate::loader::{Soname, file_of};
use crate::{Result, SearchPath, tensile};

pub(crate) const SONAME: Soname = Soname { stem: "librocblas", versions: &[5, 4, 6, 7] };

/// The loaded rocBLAS.
#[derive(Clone)]
pub struct Library(Arc<sys::Api>);

impl Library {
    /// Loads a `librocblas` that works with `runtime`.
    pub fn load(search: &SearchPath, runtime: &Runtime) -> Result<Self> {
        search.open(&SONAME, |library| {
            runtime.require_linked(&library)?;
            // SAFETY: the bindings give each symbol the type that the header declares.
            Ok(Self(Arc::new(unsafe { sys::Api::from_library(library) }?)))
        })
    }

    /// The file that was loaded.
    pub fn file(&self) -> Option<std::path::PathBuf> {
        crate::loader::file_of(self.api().rocblas_create_handle as *const _)
    }

    /// Its version, such as `4.4.1`.
    pub fn version(&self) -> Result<String> {
        let mut buffer = [0; 256];
        // SAFETY: the length is the buffer's.
        unsafe { call!(self, rocblas_get_version_string(buffer.as_mut_ptr(), buffer.len())) }?;
        Ok(crate::error::text(&buffer).split('.').take(3).collect::<Vec<_>>().join("."))
    }

    fn api(&self) -> &sys::Api {
        &self.0
    }

    fn check(&self, function: &'static str, status: sys::rocblas_status) -> Result<()> {
        // SAFETY: `rocblas_status_to_string` returns a static string.
        unsafe { crate::error::check(function, status, self.0.rocblas_status_to_string) }
    }
}

/// A rocBLAS handle, bound for life to one stream. Clones share it, and take turns.
#[derive(Clone)]
pub struct Handle(Arc<Inner>);

struct Inner {
    state: Mutex<State>,
    library: Library,
    stream: Stream,
    missing_kernels: Option<String>,
    errata: Errata,
}

struct State {
    raw: sys::rocblas_handle,
    /// Remembered, since asking for TF32 makes rocBLAS query the device's properties.
    math: sys::rocblas_math_mode,
}

// SAFETY: a handle may move between threads, and the lock keeps its calls apart.
unsafe impl Send for Inner {}
// SAFETY: as above.
unsafe impl Sync for Inner {}

impl Handle {
    /// A handle whose work goes to `stream`.
    pub fn new(library: &Library, stream: &Stream) -> Result<Self> {
        let properties = stream.device().properties()?;
        let file = file_of(library.0.rocblas_create_handle as *const c_void);
        let missing_kernels =
            tensile::missing_kernels("rocBLAS", file.as_deref(), properties.architecture());

        stream.device().enter()?;
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(library, rocblas_create_handle(&mut raw)) }?;
        let (library, stream) = (library.clone(), stream.clone());
        let state = Mutex::new(State { raw, math: sys::rocblas_default_math });
        let errata = Errata::of(properties.architecture());
        let inner = Inner { state, library, stream, missing_kernels, errata };
        // SAFETY: the handle is live, and keeps the stream alive.
        unsafe { call!(inner.library, rocblas_set_stream(raw, inner.stream.as_raw().cast())) }?;
        Ok(Self(Arc::new(inner)))
    }

    /// Why rocBLAS cannot multiply on this GPU, if its kernel folder shows that. It would abort
    /// the process if asked, also on behalf of MIOpen's GEMM solvers.
    pub fn missing_kernels(&self) -> Option<&str> {
        self.0.missing_kernels.as_deref()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let raw = self.state.get_mut().raw;
        // SAFETY: this is the last owner, and the stream is idle.
        self.stream
            .release_when_idle(|_| unsafe { call!(self.library, rocblas_destroy_handle(raw)) });
    }
}
