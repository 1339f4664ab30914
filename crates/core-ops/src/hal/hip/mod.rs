//! AMD GPUs: the HIP runtime, hiprtc, MIOpen, rocBLAS and hipBLASLt.

mod call;
mod capabilities;
mod convolution;
mod driver;
mod errata;
mod fused;
mod library;
mod matmul;
mod norm;
mod pointwise;
mod runtime;
mod shape_budget;
mod workarounds;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use burn_miopen_ffi::{self as ffi, SearchPath, hip, hiprtc, miopen, rocblas};
use parking_lot::Mutex;

use self::driver::Driver;
use super::{Platform, Presence, RawStream};
use crate::{Error, Result};

const WSL_NEEDS: &str = "Under WSL an AMD GPU needs AMD's Windows driver, ROCm with librocdxg, and \
    before ROCm 7.13 HSA_ENABLE_DXG_DETECTION=1";

/// The variables that hide GPUs from HIP.
pub(super) const VISIBILITY: [&str; 3] =
    ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];

static SEARCH_HINTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds a folder that may hold ROCm's libraries. It is searched after those that the environment
/// names, and before the usual places.
pub fn add_search_hint(folder: PathBuf) {
    let mut hints = SEARCH_HINTS.lock();
    if !hints.contains(&folder) {
        hints.push(folder);
    }
}

/// Looks for AMD GPUs. One that is present but cannot be used is an error.
pub fn probe() -> Result<Presence> {
    Ok(match find(&search_path(), &Driver::inspect(Path::new("/")))? {
        Found::Devices(count, _) => Presence::Devices(count),
        Found::Absent(reason) => Presence::Absent(reason),
    })
}

/// Whether the kernel's driver shows a GPU, whatever the runtime is allowed to see.
pub(super) fn has_gpu() -> bool {
    Driver::inspect(Path::new("/")) == Driver::Ready
}

/// Each of ROCm's libraries as [`open`] would find it, also where there is no GPU.
pub fn inventory() -> [ffi::inventory::Entry; 4] {
    ffi::inventory::take(&search_path())
}

/// Opens a device, on the given stream or one of its own.
pub fn open(index: usize, stream: Option<RawStream>) -> Result<Platform> {
    let missing = |reason| Error::NoDevice(format!("there is no hip device {index}: {reason}"));
    let stack = match find(&search_path(), &Driver::inspect(Path::new("/")))? {
        Found::Devices(count, stack) if index < count => stack,
        Found::Devices(count, _) => return Err(missing(format!("the HIP runtime sees {count}"))),
        Found::Absent(reason) => return Err(missing(reason)),
    };
    let device = hip::Device::new(&stack.hip, index)?;
    let stream = match stream {
        // SAFETY: whoever made the `RawStream` vouched for it.
        Some(stream) => unsafe { hip::Stream::borrowed(&device, stream.as_ptr()) },
        None => hip::Stream::new(&device)?,
    };
    let library = library::HipLibrary::new(&stack, &stream)?;
    let runtime = runtime::HipRuntime::new(&stack, &stream, library.hipblaslt.is_some())?;
    Ok(Platform { runtime: Arc::new(runtime), library: Box::new(library) })
}

pub(super) fn load_rccl() -> Result<ffi::rccl::Library> {
    let search = search_path();
    Ok(ffi::rccl::Library::load(&search, &hip::Runtime::load(&search)?)?)
}

/// The four libraries that are needed.
struct Stack {
    hip: hip::Runtime,
    hiprtc: hiprtc::Compiler,
    rocblas: rocblas::Library,
    miopen: miopen::Library,
}

enum Found {
    Devices(usize, Stack),
    Absent(String),
}

fn search_path() -> SearchPath {
    SearchPath::from_environment(&SEARCH_HINTS.lock())
}

/// The runtime is asked even where the driver shows no GPU, since WSL has no `/dev/kfd`.
fn find(search: &SearchPath, driver: &Driver) -> Result<Found> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::Library(format!("an AMD GPU is present, but cannot be used: {cause}"))
    };
    let counted = hip::Runtime::load(search).and_then(|hip| Ok((hip.device_count()?, hip)));
    let absent = match (counted, driver) {
        (Ok((count @ 1.., hip)), _) => {
            // MIOpen comes last, so that it binds to the copies of the others that were chosen.
            let hiprtc = hiprtc::Compiler::load(search).map_err(|error| unusable(&error))?;
            let rocblas = rocblas::Library::load(search, &hip).map_err(|error| unusable(&error))?;
            let miopen = miopen::Library::load(search, &hip).map_err(|error| unusable(&error))?;
            return Ok(Found::Devices(count, Stack { hip, hiprtc, rocblas, miopen }));
        }
        (Ok(_), Driver::Forbidden(reason)) => return Err(unusable(reason)),
        (Err(error), Driver::Forbidden(reason)) => {
            return Err(unusable(&format_args!("{reason}; and {error}")));
        }
        (Err(error), Driver::Ready) => return Err(unusable(&error)),
        // Other packages pull in HIP, but whoever installs MIOpen in WSL means to use an AMD GPU.
        (Ok((_, hip)), Driver::Wsl)
            if !is_hiding_gpus() && miopen::Library::load(search, &hip).is_ok() =>
        {
            let cause = "ROCm is installed, but the HIP runtime sees no GPU";
            return Err(Error::Library(format!("{cause}. {WSL_NEEDS}")));
        }
        (Err(error), Driver::Wsl) => match error {
            ffi::Error::Load { .. } => format!("no usable libamdhip64. {WSL_NEEDS}"),
            _ => format!("{error}. {WSL_NEEDS}"),
        },
        (Ok(_), _) => "the HIP runtime sees no GPU".into(),
        (Err(ffi::Error::Load { .. }), Driver::NoGpu) => {
            "no AMD GPU behind /dev/kfd, and no usable libamdhip64".into()
        }
        (Err(error), Driver::NoGpu) => format!("no AMD GPU behind /dev/kfd, and {error}"),
    };
    Ok(Found::Absent(absent))
}

fn is_hiding_gpus() -> bool {
    VISIBILITY.iter().any(|name| std::env::var_os(name).is_some())
}

impl From<ffi::Error> for Error {
    fn from(error: ffi::Error) -> Self {
        match error {
            ffi::Error::Load { .. } => Self::Library(error.to_string()),
            ffi::Error::Invalid(message) => Self::Invalid(message),
            _ => Self::Call(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_wsl_a_whole_install_that_sees_no_gpu_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let names = include_str!("../../../../ffi/allowlist.txt").lines();
        let names = names.filter(|line| line.starts_with(char::is_alphabetic));
        let source: String = names.map(|name| format!("int {name}() {{ return 0; }}\n")).collect();
        std::fs::write(folder.path().join("all.c"), source).unwrap();
        let mut cc = std::process::Command::new("cc");
        cc.current_dir(&folder).args(["-shared", "-fPIC", "all.c", "-o", "libamdhip64.so"]);
        assert!(cc.status().unwrap().success());

        let search = SearchPath::only([folder.path().into()]);
        assert!(matches!(find(&search, &Driver::Wsl), Ok(Found::Absent(_))));
        std::os::unix::fs::symlink("libamdhip64.so", folder.path().join("libMIOpen.so")).unwrap();
        assert!(matches!(find(&search, &Driver::NoGpu), Ok(Found::Absent(_))));
        let found = find(&search, &Driver::Wsl);
        let is_error = matches!(found, Err(Error::Library(why)) if why.contains("Under WSL"));
        assert_eq!(is_error, !is_hiding_gpus());
    }

    #[test]
    fn missing_libraries_are_an_error_only_beside_a_gpu() {
        let empty = tempfile::tempdir().unwrap();
        let search = SearchPath::only([empty.path().into()]);
        assert!(matches!(find(&search, &Driver::NoGpu), Ok(Found::Absent(_))));
        let wsl = find(&search, &Driver::Wsl);
        assert!(matches!(wsl, Ok(Found::Absent(reason)) if reason.contains("Under WSL")));

        let message = |driver| match find(&search, &driver) {
            Err(Error::Library(message)) => message,
            _ => panic!("a GPU without libraries must be an error"),
        };
        let ready = message(Driver::Ready);
        assert!(ready.contains("libamdhip64.so.7"), "{ready}");
        assert!(ready.contains(empty.path().to_str().unwrap()), "{ready}");
        assert!(message(Driver::Forbidden("no access".into())).contains("no access"));
    }
}
