//! Telling from the kernel folder of rocBLAS or hipBLASLt whether it can run on a GPU.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The reason to refuse a GPU. `name` is the library's, and `file` its place.
pub fn missing_kernels(name: &str, file: Option<&Path>, architecture: &str) -> Option<String> {
    let chosen = std::env::var_os(format!("{}_TENSILE_LIBPATH", name.to_uppercase()));
    missing(&folders(&name.to_lowercase(), file, chosen), architecture)
        .map(|folder| format!("{name} has no kernels for {architecture} in {}", folder.display()))
}

/// Empty if they cannot be told.
fn folders(name: &str, file: Option<&Path>, chosen: Option<OsString>) -> Vec<PathBuf> {
    if let Some(chosen) = chosen {
        return vec![chosen.into()];
    }
    let Some(root) = file.and_then(Path::parent).map(|lib| lib.join(name)) else {
        return Vec::new();
    };
    // AMD installs to `rocblas/library`, and Debian to `rocblas/VERSION/library`.
    let versions = entries(&root).map(|version| root.join(version));
    let roots = versions.chain([root.clone()]);
    roots.map(|root| root.join("library")).filter(|folder| folder.is_dir()).collect()
}

/// The first folder, if nothing in any is named for `architecture`.
fn missing<'f>(folders: &'f [PathBuf], architecture: &str) -> Option<&'f PathBuf> {
    let serves = |name: &str| {
        name.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|word| word == architecture)
    };
    let first = folders.first()?;
    let found = folders.iter().any(|folder| {
        folder.ends_with(architecture)
            || entries(folder).any(|name| serves(&name.to_string_lossy()))
    });
    (!found).then_some(first)
}

fn entries(folder: &Path) -> impl Iterator<Item = OsString> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_refused_only_when_a_kernel_folder_lacks_it() {
        for layout in ["rocblas/library", "rocblas/4.4.1/library"] {
            let lib = tempfile::tempdir().unwrap();
            let file = lib.path().join("librocblas.so.4");
            assert_eq!(missing(&folders("rocblas", Some(&file), None), "gfx1030"), None);

            let kernels = lib.path().join(layout);
            std::fs::create_dir_all(kernels.join("gfx942")).unwrap();
            std::fs::write(kernels.join("TensileLibrary_lazy_gfx1030.dat"), "").unwrap();
            let found = folders("rocblas", Some(&file), None);
            assert_eq!(missing(&found, "gfx1030"), None);
            assert_eq!(missing(&found, "gfx942"), None);
            for absent in ["gfx1031", "gfx103"] {
                assert_eq!(missing(&found, absent), Some(&kernels));
            }

            let chosen = folders("rocblas", Some(&file), Some(lib.path().join("nowhere").into()));
            assert!(missing(&chosen, "gfx1030").unwrap().ends_with("nowhere"));
        }
    }
}
