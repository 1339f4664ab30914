//! Writes the bindings, and checks them against ROCm's headers.

mod assertions;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::process::{cargo, output, target_folder, workspace};
use crate::sysroot::Sysroot;

/// Each file in `crates/ffi/src/bindings`, and its header.
const LIBRARIES: [(&str, &str); 6] = [
    ("hip", "hip/hip_runtime_api.h"),
    ("hiprtc", "hip/hiprtc.h"),
    ("rocblas", "rocblas/rocblas.h"),
    ("hipblaslt", "hipblaslt/hipblaslt.h"),
    ("miopen", "miopen/miopen.h"),
    ("rccl", "rccl/rccl.h"),
];

fn debian() -> Result<Sysroot> {
    Sysroot::prepare(
        &["librocblas-dev", "libhipblaslt-dev", "libhipblas-common-dev", "librccl-dev"]
            .map(String::from),
    )
}

/// Rewrites `crates/ffi/src/bindings` from the headers in `includes`, or else from Debian's. The
/// generator in `xtask/bindings` is kept out of the workspace's builds.
pub fn write(includes: &[String]) -> Result<()> {
    let mut includes =
        includes.iter().map(std::path::absolute).collect::<Result<Vec<PathBuf>, _>>()?;
    if includes.is_empty() {
        includes.push(debian()?.root.join("usr/include"));
    }
    let mut generator = cargo();
    generator.args(["run", "--quiet", "--manifest-path", "xtask/bindings/Cargo.toml"]);
    generator.arg("--target-dir").arg(target_folder()?.join("bindings")).arg("--").args(includes);
    let status = generator.status().context("cannot run cargo")?;
    ensure!(status.success(), "the generator failed; it needs libclang (Debian's libclang-dev)");
    Ok(())
}

/// Has the sysroot's clang compare the bindings with the headers in `includes`, or else Debian's.
pub fn check(includes: &[String]) -> Result<()> {
    let (sysroot, folder) = (debian()?, tempfile::tempdir()?);
    let clang = sysroot.root.join(format!("usr/lib/llvm-{}/bin/clang", sysroot.llvm));
    for (module, header) in LIBRARIES {
        let path = format!("crates/ffi/src/bindings/{module}.rs");
        let bindings = syn::parse_file(&fs::read_to_string(workspace().join(&path))?)?;
        let program = assertions::write(&bindings, header).with_context(|| path.clone())?;
        let source = folder.path().join(format!("{module}.cpp"));
        fs::write(&source, &program.text)?;

        let mut compile = sysroot.command(None, &clang, clang.as_os_str())?;
        compile.args(["-no-canonical-prefixes", "-fsyntax-only", "-w", "-D__HIP_PLATFORM_AMD__"]);
        compile.args(includes.iter().flat_map(|folder| ["-I", folder]));
        output(compile.arg("--sysroot").arg(&sysroot.root).arg(source))
            .with_context(|| format!("{path} does not match {header}"))?;
        let assertions::Program { functions, fields, constants, .. } = program;
        println!(
            "{header}: {functions} functions, {fields} fields and {constants} constants match"
        );
    }
    Ok(())
}
