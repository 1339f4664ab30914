//! hipBLASLt: matrix products with a choice of algorithms, and with an epilogue.

mod product;

use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;
pub use product::{Algorithm, Epilogue, Operands, Product};

use crate::bindings::hipblaslt as sys;
use crate::hip::{Runtime, Stream};
use crate::loader::{Soname, file_of};
use crate::rocblas::Errata;
use crate::{Error, Result, SearchPath, Support, tensile};

const SONAME: Soname = Soname { stem: "libhipblaslt", versions: &[1, 0, 2] };

/// The loaded hipBLASLt.
#[derive(Clone)]
pub struct Library(Arc<sys::Api>);

impl Library {
    /// Loads a `libhipblaslt` that works with `runtime`.
    pub fn load(search: &SearchPath, runtime: &Runtime) -> Result<Self> {
        search.open(&SONAME, |library| {
            runtime.require_linked(&library)?;
            // SAFETY: the bindings give each symbol the type that the header declares.
            Ok(Self(Arc::new(unsafe { sys::Api::from_library(library) }?)))
        })
    }

    fn api(&self) -> &sys::Api {
        &self.0
    }

    fn check(&self, function: &'static str, status: sys::hipblasStatus_t) -> Result<()> {
        match status {
            sys::HIPBLAS_STATUS_SUCCESS => Ok(()),
            _ => Err(Error::Call { function, status, text: "see `hipblasStatus_t`".into() }),
        }
    }
}

/// A hipBLASLt handle, used with one stream. Clones share it, and take turns.
#[derive(Clone)]
pub struct Handle(Arc<Inner>);

struct Inner {
    raw: Mutex<sys::hipblasLtHandle_t>,
    library: Library,
    stream: Stream,
    errata: Errata,
}

// SAFETY: a handle may move between threads, and the lock keeps its calls apart.
unsafe impl Send for Inner {}
// SAFETY: as above.
unsafe impl Sync for Inner {}

impl Handle {
    /// A handle whose work goes to `stream`, unless the library has no kernels for the GPU.
    pub fn new(library: &Library, stream: &Stream) -> Result<Support<Self>> {
        let properties = stream.device().properties()?;
        let file = file_of(library.0.hipblasLtCreate as *const _);
        if let Some(reason) =
            tensile::missing_kernels("hipBLASLt", file.as_deref(), properties.architecture())
        {
            return Ok(Support::No(reason));
        }
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local.
        stream.device().in_library(|| unsafe { call!(library, hipblasLtCreate(&mut raw)) })?;
        let (library, stream, errata) =
            (library.clone(), stream.clone(), Errata::of(properties.architecture()));
        Ok(Support::Yes(Self(Arc::new(Inner { raw: raw.into(), library, stream, errata }))))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let raw = *self.raw.get_mut();
        // SAFETY: this is the last owner, and the stream is idle.
        self.stream.release_when_idle(|_| unsafe { call!(self.library, hipblasLtDestroy(raw)) });
    }
}
