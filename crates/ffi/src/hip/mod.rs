//! The HIP runtime: devices, streams, memory and kernels.

mod device;
mod graph;
mod memory;
mod module;
mod span;
mod stream;

use std::path::Path;
use std::sync::Arc;

pub use device::{Device, Properties};
pub use graph::Graph;
pub use memory::{Buffer, Pinned};
pub use module::Kernel;
pub use span::{Span, SpanMut};
pub use stream::{Event, Stream};

use crate::bindings::hip as sys;
use crate::loader::{Rejection, Soname};
use crate::{Error, Result, SearchPath};

pub(crate) const SONAME: Soname = Soname { stem: "libamdhip64", versions: &[7, 6, 8, 9] };

/// The loaded HIP runtime.
#[derive(Clone)]
pub struct Runtime(Arc<sys::Api>);

impl Runtime {
    /// Loads `libamdhip64`.
    pub fn load(search: &SearchPath) -> Result<Self> {
        search.open(&SONAME, |library| {
            // SAFETY: the bindings give each symbol the type that the header declares.
            Ok(Self(Arc::new(unsafe { sys::Api::from_library(library) }?)))
        })
    }

    /// The file that was loaded.
    pub fn file(&self) -> Option<std::path::PathBuf> {
        crate::loader::file_of(self.api().hipMalloc as *const _)
    }

    /// The runtime's version, such as `6.4.43483`.
    pub fn version(&self) -> Result<String> {
        Ok(self.numbers()?.map(|part| part.to_string()).join("."))
    }

    /// The release that it belongs to, such as `[7, 2, 4]`. HIP reports a build number that patch
    /// releases share, so the last part comes from the name of AMD's file, and is 0 for any other.
    pub fn release(&self) -> Result<[usize; 3]> {
        let [major, minor, _] = self.numbers()?;
        let patch = self.file().and_then(|file| patch_in_name(&file, [major, minor]));
        Ok([major, minor, patch.unwrap_or(0)])
    }

    /// The major and minor version, and the build number.
    pub(crate) fn numbers(&self) -> Result<[usize; 3]> {
        let mut packed = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, hipRuntimeGetVersion(&mut packed)) }?;
        let packed = packed.max(0) as usize;
        Ok([packed / 10_000_000, packed / 100_000 % 100, packed % 100_000])
    }

    /// How many GPUs the runtime sees, which may be none.
    pub fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        match unsafe { call!(self, hipGetDeviceCount(&mut count)) } {
            Err(Error::Call { status: sys::hipErrorNoDevice, .. }) => Ok(0),
            result => result.map(|()| count.max(0) as usize),
        }
    }

    /// Rejects a library that is linked to another copy of HIP, which would not know our streams.
    pub(crate) fn require_linked(&self, library: &libloading::Library) -> Result<(), Rejection> {
        // SAFETY: the address is only compared.
        let theirs = unsafe { library.get::<*const std::ffi::c_void>(c"hipMalloc") };
        match theirs {
            Ok(theirs) if *theirs != self.0.hipMalloc as *const _ => {
                let file = |function| crate::loader::file_of(function).unwrap_or_default();
                Err(Rejection(format!(
                    "it uses the HIP runtime {}, but {} is loaded",
                    file(*theirs).display(),
                    file(self.0.hipMalloc as *const _).display(),
                )))
            }
            _ => Ok(()),
        }
    }

    /// HIP keeps a thread's last failure, from 7.0 on even across calls that succeed. The next
    /// library to launch a kernel would take it for its own.
    pub(super) fn clear_error(&self) {
        // SAFETY: it takes nothing.
        unsafe { (self.0.hipGetLastError)() };
    }

    fn api(&self) -> &sys::Api {
        &self.0
    }

    fn check(&self, function: &'static str, status: sys::hipError_t) -> Result<()> {
        if status != sys::hipSuccess {
            self.clear_error();
        }
        // SAFETY: `hipGetErrorString` returns a static string.
        unsafe { crate::error::check(function, status, self.0.hipGetErrorString) }
    }
}

/// AMD's packages of ROCm 7.2.4 have `libamdhip64.so.7.2.70204`.
fn patch_in_name(file: &Path, [major, minor]: [usize; 2]) -> Option<usize> {
    let number: usize = file.extension()?.to_str()?.parse().ok()?;
    (number / 100 == major * 100 + minor).then_some(number % 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_amds_file_name_gives_the_patch_release() {
        let patch = |name| patch_in_name(Path::new(name), [7, 2]);
        assert_eq!(patch("/opt/rocm-7.2.4/lib/libamdhip64.so.7.2.70204"), Some(4));
        for name in ["libamdhip64.so.7.2.53211", "libamdhip64.so.7", "libamdhip64.so"] {
            assert_eq!(patch(name), None, "{name}");
        }
    }
}
