//! Loads NVIDIA's libraries before cudarc does.
//!
//! cudarc asks only the system's loader, and panics over a missing library or symbol. A library
//! that is already in the process answers to its soname wherever it came from.

use std::cell::LazyCell;
use std::env;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use burn_miopen_ffi::{SearchPath, rccl};
use cudarc::{cublas, cublaslt, cudnn, driver, nvrtc};
use libloading::Library;

use super::status::Status;
use crate::{Error, Result};

/// The first driver with every entry point that cudarc is built to call.
const OLDEST_DRIVER: i32 = 12_080;

/// A library that the platform cannot work without.
struct Needed {
    name: &'static str,
    /// Its file names, best first.
    sonames: Vec<String>,
    /// How the names start of files beside it that it may fail to find by itself.
    companion: Option<&'static str>,
    /// The newest entry point in use.
    newest_symbol: &'static str,
    /// The copy that cudarc settles on.
    in_use: unsafe fn() -> &'static Library,
}

pub(super) fn has_driver() -> bool {
    keep_loaded(Path::new("libcuda.so.1")).is_ok()
}

pub(super) fn load_libraries() -> Result<()> {
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { driver::sys::cuDriverGetVersion(&mut version) }.check("cuDriverGetVersion")?;
    if version < OLDEST_DRIVER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(Error::Library(format!(
            "the NVIDIA driver supports CUDA {major}.{minor}, and 12.8 or later is needed"
        )));
    }
    let majors = [13, 12].into_iter().filter(|&major| major <= version / 1000);
    let sonames = |stem| majors.clone().map(|major| format!("lib{stem}.so.{major}")).collect();
    // cuDNN comes last, since it loads the others by name.
    let libraries = [
        Needed {
            name: "NVRTC",
            sonames: sonames("nvrtc"),
            companion: Some("libnvrtc-builtins.so."),
            newest_symbol: "nvrtcGetCUBIN",
            in_use: nvrtc::sys::culib,
        },
        Needed {
            name: "cuBLAS",
            sonames: sonames("cublas"),
            companion: Some("libcublasLt.so."),
            newest_symbol: "cublasSetWorkspace_v2",
            in_use: cublas::sys::culib,
        },
        Needed {
            name: "cuBLASLt",
            sonames: sonames("cublasLt"),
            companion: None,
            newest_symbol: "cublasLtMatmul",
            in_use: cublaslt::sys::culib,
        },
        Needed {
            name: "cuDNN 9",
            sonames: vec!["libcudnn.so.9".into()],
            companion: None,
            newest_symbol: "cudnnGetLastErrorString",
            in_use: cudnn::sys::culib,
        },
    ];
    let (usual, from_pip) = (usual_folders(), LazyCell::new(pip_folders));
    for library in libraries {
        // Python is started only for a library that is nowhere else.
        let last_resort = std::iter::once(()).flat_map(|()| from_pip.iter());
        library.load(usual.iter().chain(last_resort))?;
    }
    check_majors(version / 1000)
}

pub(in crate::hal) fn load_nccl() -> Result<rccl::Library> {
    let folders = usual_folders().into_iter().chain(pip_folders());
    Ok(rccl::Library::load_nccl(&SearchPath::only(folders))?)
}

/// From the system's path cudarc takes the newest copy, whatever the driver supports.
fn check_majors(supported: i32) -> Result<()> {
    let (mut compiler, mut minor, mut products) = (0, 0, 0);
    // SAFETY: the pointers are to live integers.
    unsafe {
        nvrtc::sys::nvrtcVersion(&mut compiler, &mut minor).check("nvrtcVersion")?;
        let major = cublas::sys::libraryPropertyType::MAJOR_VERSION;
        cublas::sys::cublasGetProperty(major, &mut products).check("cublasGetProperty")?;
    }
    match [("NVRTC", compiler), ("cuBLAS", products)].into_iter().find(|it| it.1 > supported) {
        Some((name, major)) => Err(Error::Library(format!(
            "the system's library path has {name} {major}, and the NVIDIA driver supports only \
             CUDA {supported}: update the driver, or take that copy off the path"
        ))),
        None => Ok(()),
    }
}

impl Needed {
    /// An empty path among `folders` stands for the system's search path.
    fn load<'a>(&self, folders: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        let mut tried = String::new();
        for folder in folders {
            let is_system = folder.as_os_str().is_empty();
            let mut outcome = "not found".to_owned();
            for path in self.sonames.iter().map(|soname| folder.join(soname)) {
                if is_system || path.exists() {
                    self.load_companions(folder);
                    match keep_loaded(&path) {
                        Ok(found) => return self.check_in_use(&found, &path, is_system),
                        Err(reason) => outcome = reason,
                    }
                }
            }
            let place = if is_system { Path::new("the system's library path") } else { folder };
            tried += &format!("\n  {}: {outcome}", place.display());
        }
        Err(Error::Library(format!(
            "an NVIDIA GPU is present, but {} ({}) did not load. Install it, or add its folder to \
             BURN_MIOPEN_LIBRARY_PATH. Tried:{tried}",
            self.name,
            self.sonames.join(" or "),
        )))
    }

    fn load_companions(&self, folder: &Path) {
        let Some(start) = self.companion else { return };
        for path in entries(folder) {
            if path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
                && let Err(reason) = keep_loaded(&path)
            {
                log::debug!("{reason}");
            }
        }
    }

    /// cudarc tries the unversioned name first, which development files on the system's path
    /// answer to. That copy must be new enough, and must not displace one from a named folder.
    fn check_in_use(&self, found: &Library, path: &Path, is_system: bool) -> Result<()> {
        let entry_point = |library: &Library| {
            // SAFETY: the symbol is only compared, and never called.
            let symbol = unsafe { library.get::<*const ()>(self.newest_symbol) };
            symbol.map(|symbol| *symbol).map_err(|error| {
                Error::Library(format!("{} is needed: {}", self.name, describe(&error)))
            })
        };
        // SAFETY: a library with one of cudarc's names is loaded, so this finds one.
        let in_use = entry_point(unsafe { (self.in_use)() })?;
        if is_system || in_use == entry_point(found)? {
            return Ok(());
        }
        Err(Error::Library(format!(
            "{path} is hidden by another {} on the system's library path. To use it, put a link \
             to it, named without the version, in a folder of LD_LIBRARY_PATH",
            self.name,
            path = path.display(),
        )))
    }
}

/// Loads a library for the life of the process.
fn keep_loaded(path: &Path) -> Result<ManuallyDrop<Library>, String> {
    // SAFETY: NVIDIA's libraries ask nothing of the process that loads them.
    unsafe { Library::new(path) }.map(ManuallyDrop::new).map_err(|error| describe(&error))
}

fn describe(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn usual_folders() -> Vec<PathBuf> {
    let chosen = env::var_os("BURN_MIOPEN_LIBRARY_PATH").unwrap_or_default();
    let mut folders: Vec<_> =
        env::split_paths(&chosen).filter(|folder| !folder.as_os_str().is_empty()).collect();
    folders.push(PathBuf::new());
    let roots = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    for root in roots.map(PathBuf::from).chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from))
    {
        folders.extend([root.join("lib64"), root.join("lib")]);
    }
    folders
}

/// `nvidia/*/lib` under each folder that the active Python imports from.
fn pip_folders() -> Vec<PathBuf> {
    // The first entry is the working directory, which is no place to load code from.
    let script = "import sys; print(*sys.path[1:], sep='\\n')";
    let output = Command::new("python3").args(["-c", script]).stdin(Stdio::null()).output();
    String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default())
        .lines()
        .flat_map(|site| entries(&Path::new(site).join("nvidia")))
        .map(|package| package.join("lib"))
        .filter(|folder| folder.is_dir())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_does_not_load_is_an_error_that_names_each_place() {
        let (empty, damaged) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(damaged.path().join("libabsent.so.9"), "no library").unwrap();
        let library = Needed {
            name: "Absent",
            sonames: vec!["libabsent.so.9".into()],
            companion: None,
            newest_symbol: "absent",
            in_use: cudnn::sys::culib,
        };
        let folders = [empty.path().into(), PathBuf::new(), damaged.path().into()];
        let Err(Error::Library(text)) = library.load(folders.iter()) else {
            panic!("expected a library error")
        };
        assert!(text.contains("Absent (libabsent.so.9)"), "{text}");
        assert!(text.contains(&format!("{}: not found", empty.path().display())), "{text}");
        assert!(text.contains("the system's library path: "), "{text}");
        assert!(text.contains(&format!("{0}: {0}/libabsent", damaged.path().display())), "{text}");
    }

    #[test]
    fn a_named_folder_is_obeyed_or_fails() {
        static IN_USE: std::sync::OnceLock<Library> = std::sync::OnceLock::new();
        let [settled, other] = [(); 2].map(|()| {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("twin.c"), "void newest(void) {}").unwrap();
            let flags = ["-shared", "-fPIC", "twin.c", "-o", "libtwin.so.1"];
            assert!(
                Command::new("cc").current_dir(&folder).args(flags).status().unwrap().success()
            );
            folder
        });
        let loaded = keep_loaded(&settled.path().join("libtwin.so.1")).unwrap();
        IN_USE.set(ManuallyDrop::into_inner(loaded)).unwrap();
        let load = |folder: &Path, newest_symbol| {
            let sonames = vec!["libtwin.so.1".into()];
            let in_use = || IN_USE.get().unwrap();
            let library = Needed { name: "Twin", sonames, companion: None, newest_symbol, in_use };
            library.load([folder.into()].iter()).map_err(|error| error.to_string())
        };
        assert_eq!(load(settled.path(), "newest"), Ok(()));
        assert!(load(other.path(), "newest").unwrap_err().contains("hidden by another Twin"));
        assert!(load(settled.path(), "newer_still").unwrap_err().contains("newer_still"));
    }
}
