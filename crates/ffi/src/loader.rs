//! Finding and opening ROCm's shared libraries.

use std::cmp::Reverse;
use std::ffi::{CStr, OsString, c_void};
use std::path::{Path, PathBuf};

use libloading::Library;

use crate::{Error, Result};

/// The variable whose folders, separated like `PATH`, are searched before any other.
pub const LIBRARY_PATH_VARIABLE: &str = "BURN_MIOPEN_LIBRARY_PATH";

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    Folder(PathBuf),
    /// Wherever the dynamic loader looks for a bare name.
    System,
}

/// The places in which libraries are looked for, in order.
#[derive(Clone, Debug)]
pub struct SearchPath(Vec<Place>);

/// A library's file names. An install without development files has only the versioned ones.
pub(crate) struct Soname {
    pub stem: &'static str,
    /// Known versions, newest first, then a few that do not exist yet.
    pub versions: &'static [u32],
}

impl Soname {
    fn files(&self) -> Vec<String> {
        let versioned = self.versions.iter().map(|version| format!("{}.so.{version}", self.stem));
        versioned.chain([format!("{}.so", self.stem)]).collect()
    }
}

impl SearchPath {
    /// The folders in [`LIBRARY_PATH_VARIABLE`], `$ROCM_PATH/lib`, the folders in `hints`,
    /// `/opt/rocm`, the system's library path, and ROCm's Python packages.
    pub fn from_environment(hints: &[PathBuf]) -> Self {
        Self::from_variables(hints, |name| std::env::var_os(name).filter(|value| !value.is_empty()))
    }

    /// These folders and nothing else. An empty one stands for the system's library path.
    pub fn only(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let place =
            |it: PathBuf| if it == Path::new("") { Place::System } else { Place::Folder(it) };
        Self(folders.into_iter().map(place).collect())
    }

    fn from_variables(hints: &[PathBuf], variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let under = |name, folder| variable(name).map(|root| Path::new(&root).join(folder));
        let mut before: Vec<PathBuf> = Vec::new();
        if let Some(list) = variable(LIBRARY_PATH_VARIABLE) {
            before.extend(std::env::split_paths(&list).filter(|path| path != Path::new("")));
        }
        before.extend(under("ROCM_PATH", "lib"));
        before.extend_from_slice(hints);
        before.push("/opt/rocm/lib".into());
        before.extend(matching(Path::new("/opt/rocm"), "core-*/lib"));

        let pythons = [
            under("VIRTUAL_ENV", "lib"),
            under("CONDA_PREFIX", "lib"),
            under("HOME", ".local/lib"),
            Some("/usr/local/lib".into()),
        ];
        let after = pythons.iter().flatten().flat_map(|lib| {
            ["_rocm_sdk_core", "_rocm_sdk_libraries*"]
                .into_iter()
                .flat_map(|package| matching(lib, &format!("python3*/*-packages/{package}/lib")))
        });

        let mut places = Vec::new();
        let before = before.into_iter().map(Place::Folder);
        for place in before.chain([Place::System]).chain(after.map(Place::Folder)) {
            if !places.contains(&place) {
                places.push(place);
            }
        }
        Self(places)
    }

    /// Opens the first copy of a library that `resolve` accepts, and keeps it loaded for good:
    /// ROCm's libraries start threads and register exit handlers.
    pub(crate) fn open<T>(
        &self,
        soname: &Soname,
        resolve: impl Fn(Library) -> Result<T, Rejection>,
    ) -> Result<T> {
        let files = soname.files();
        let mut tried = Vec::new();
        for place in &self.0 {
            let (folder, label) = match place {
                Place::Folder(folder) => (folder.as_path(), folder.display().to_string()),
                Place::System => (Path::new(""), "the system's library path".into()),
            };
            let failures = tried.len();
            for path in files.iter().map(|file| folder.join(file)) {
                if *place != Place::System && path.symlink_metadata().is_err() {
                    continue;
                }
                let name = path.display();
                match load(&path, &resolve) {
                    Ok(library) => {
                        log::debug!("loaded {name}");
                        return Ok(library);
                    }
                    Err(Rejection(why)) if why.starts_with(&format!("{name}: cannot open")) => {
                        if *place != Place::System {
                            tried.push(why);
                        }
                    }
                    Err(Rejection(why)) => {
                        let why = why.strip_prefix(&format!("{name}: ")).unwrap_or(&why);
                        log::warn!("passing over {name}: {why}");
                        tried.push(format!("{name}: {why}"));
                    }
                }
            }
            if tried.len() == failures {
                tried.push(format!("{label}: not there"));
            }
        }
        Err(Error::Load { library: format!("{} ({})", soname.stem, files.join(", ")), tried })
    }
}

/// Why one file is not the library that is needed.
pub(crate) struct Rejection(pub String);

impl From<libloading::Error> for Rejection {
    fn from(error: libloading::Error) -> Self {
        // The dynamic loader's own message, which names the symbol or dependency, is the source.
        Self(std::error::Error::source(&error).unwrap_or(&error).to_string())
    }
}

fn load<T>(path: &Path, resolve: impl Fn(Library) -> Result<T, Rejection>) -> Result<T, Rejection> {
    // SAFETY: a file with a ROCm library's name, in a place that the user controls, is trusted to
    // be that library. The reference that is forgotten keeps its exit code from running early.
    let library = unsafe {
        std::mem::forget(Library::new(path)?);
        Library::new(path)?
    };
    resolve(library)
}

/// The folders under `root` that match `pattern`, newest version first.
fn matching(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&root.to_string_lossy()));
    let mut found: Vec<_> = glob::glob(&pattern).into_iter().flatten().flatten().collect();
    found.sort_by_cached_key(|folder| {
        let name = folder.to_string_lossy();
        let numbers = name.split(|letter: char| !letter.is_ascii_digit());
        Reverse(numbers.filter_map(|number| number.parse().ok()).collect::<Vec<u64>>())
    });
    found
}

/// The file that a loaded function came from, with links resolved.
pub(crate) fn file_of(function: *const c_void) -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data. `dladdr` takes any address, and on success leaves a C
    // string in `dli_fname` that lives as long as the library.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(function, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(name.to_str().ok()?).canonicalize().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn installs_are_ordered_by_number() {
        let root = tempfile::tempdir().unwrap();
        let folders = ["core-10.0", "core-7.13", "core-7.9"];
        let folders = folders.map(|name| root.path().join(name).join("lib"));
        folders.iter().for_each(|folder| std::fs::create_dir_all(folder).unwrap());
        assert_eq!(matching(root.path(), "core-*/lib"), folders);
    }

    #[test]
    fn places_come_in_the_documented_order() {
        let python = tempfile::tempdir().unwrap();
        let packages = python.path().join("lib/python3.13/site-packages");
        let wheels = ["_rocm_sdk_core/lib", "_rocm_sdk_libraries_gfx1151/lib"];
        let wheels = wheels.map(|wheel| packages.join(wheel));
        wheels.iter().for_each(|wheel| std::fs::create_dir_all(wheel).unwrap());

        let hints = ["/hint".into(), "/second".into()];
        let SearchPath(places) = SearchPath::from_variables(&hints, |name| match name {
            LIBRARY_PATH_VARIABLE => Some("/first::/second".into()),
            "ROCM_PATH" => Some("/rocm".into()),
            "VIRTUAL_ENV" => Some(python.path().into()),
            _ => None,
        });

        let first = ["/first", "/second", "/rocm/lib", "/hint", "/opt/rocm/lib"];
        assert_eq!(places[..5], first.map(|folder| Place::Folder(folder.into())));
        let system = places.iter().position(|place| *place == Place::System).unwrap();
        assert_eq!(places[system + 1..][..2], wheels.map(Place::Folder));
    }
}
