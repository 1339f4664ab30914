//! Kernels as shared libraries, built by the system's C compiler.
//!
//! An entry point is `void NAME(const Args *, unsigned block, unsigned blocks)`, and runs a whole
//! block as one thread.

use std::ffi::OsString;
use std::io::Write;
use std::process::{Command, Stdio};

use rayon::prelude::*;

use crate::hal::{Grid, Kernel};
use crate::{Error, Result};

const FLAGS: &[&str] = &[
    "-O2",
    "-ftree-vectorize",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-Werror=implicit-function-declaration",
    "-pipe",
    "-shared",
    // A user's function may have the name of one of the C library's, such as `step`.
    "-Wl,-Bsymbolic",
    "-fPIC",
];

pub(super) struct Compiler {
    program: OsString,
    version: String,
}

impl Compiler {
    /// The compiler that `CC` names, or else `cc`.
    pub(super) fn find() -> Result<Self> {
        let named = std::env::var_os("CC").filter(|name| !name.is_empty());
        let mut compiler =
            Self { program: named.unwrap_or_else(|| "cc".into()), version: String::new() };
        let output = compiler.command().arg("--version").output().map_err(|error| {
            Error::Library(format!(
                "the host platform needs a C compiler, and {:?} did not start: {error}. \
                 Install one, or name it in CC",
                compiler.program
            ))
        })?;
        compiler.version = String::from_utf8_lossy(&output.stdout).lines().take(1).collect();
        Ok(compiler)
    }

    pub(super) fn version(&self) -> &str {
        &self.version
    }

    pub(super) fn identity(&self) -> String {
        format!("{:?} {} {} {FLAGS:?}", self.program, self.version, std::env::consts::ARCH)
    }

    /// `CC` often holds a launcher or flags, as in `ccache gcc`.
    fn command(&self) -> Command {
        let words = self.program.to_str().filter(|text| !std::path::Path::new(text).exists());
        let mut words = words.unwrap_or_default().split_whitespace();
        let mut command = Command::new(words.next().map_or(&*self.program, |word| word.as_ref()));
        command.args(words).stdin(Stdio::null());
        command
    }

    pub(super) fn compile(&self, name: &str, source: &str) -> Result<Vec<u8>> {
        let build = || {
            let folder = tempfile::tempdir()?;
            let (input, library) =
                (folder.path().join("kernel.c"), folder.path().join("kernel.so"));
            std::fs::write(&input, source)?;
            let output = self
                .command()
                .args(FLAGS)
                .arg(input)
                .arg("-lm")
                .arg("-o")
                .arg(&library)
                .output()?;
            if !output.status.success() {
                return Err(std::io::Error::other(String::from_utf8_lossy(&output.stderr)));
            }
            std::fs::read(library)
        };
        build().map_err(|error| Error::Call(format!("compiling the kernel {name} failed: {error}")))
    }
}

type Entry = unsafe extern "C" fn(arguments: *const u64, block: u32, blocks: u32);

pub(super) struct HostKernel {
    entry: Entry,
    _library: libloading::Library,
}

/// # Safety
/// `image` came from [`Compiler::compile`], and its entry point `name` has this module's signature.
pub(super) unsafe fn load(name: &str, image: &[u8]) -> Result<HostKernel> {
    let open = || -> Result<_, Box<dyn std::error::Error>> {
        let mut file = tempfile::Builder::new().prefix("burn-miopen-").rand_bytes(16).tempfile()?;
        file.write_all(image)?;
        // SAFETY: the library is one of our kernels, which run nothing when loaded.
        let library = unsafe { libloading::Library::new(file.path()) }?;
        // SAFETY: the caller vouches for the signature, and the library is kept beside the pointer.
        let entry = *unsafe { library.get::<Entry>(name) }?;
        Ok(HostKernel { entry, _library: library })
    };
    open().map_err(|error| {
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        Error::Call(format!("loading the kernel {name} from TMPDIR failed: {error}{cause}"))
    })
}

impl Kernel for HostKernel {
    unsafe fn launch(&self, grid: Grid, arguments: &[u64]) -> Result<()> {
        // SAFETY: the caller vouches for the arguments, and blocks may run in any order.
        let run = |block| unsafe { (self.entry)(arguments.as_ptr(), block, grid.blocks) };
        if grid.blocks > 1 && super::may_use_thread_pool() {
            (0..grid.blocks).into_par_iter().for_each(run);
        } else {
            (0..grid.blocks).for_each(run);
        }
        Ok(())
    }
}
