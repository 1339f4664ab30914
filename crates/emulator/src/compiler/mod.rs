//! Compiles GPU source for the CPU: clang's amdgcn front end, then LLVM's x86-64 back end.

mod llvm;
mod matrix;
pub mod miopen;
mod popen;
mod retarget;
pub mod rtc;
mod signature;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::config::Config;

/// A failure carries the compiler's log.
type Result<T> = std::result::Result<T, String>;

/// Stops after the front end. Optimizing for amdgcn would be wasted time.
const EMIT_IR: [&str; 5] =
    ["-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-mcode-object-version=5"];

fn clang(folder: &Path) -> Command {
    let config = Config::get();
    let mut command = Command::new(config.loader());
    command.arg("--library-path").arg(config.library_path());
    command.arg(config.sysroot.join(format!("usr/lib/llvm-{}/bin/clang", config.llvm)));
    command.current_dir(folder);
    command
}

/// Returns the tool's output and its warnings.
fn run(command: &mut Command) -> Result<(String, String)> {
    let output = command.env_remove("LD_PRELOAD").stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run {command:?}: {error}"))?;
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    if !output.status.success() {
        return Err(format!("{log}the compiler failed ({})", output.status));
    }
    Ok((String::from_utf8_lossy(&output.stdout).into_owned(), log))
}

fn write(path: &Path, contents: &[u8]) -> Result<()> {
    fs::write(path, contents).map_err(|error| format!("cannot write {}: {error}", path.display()))
}

/// Turns amdgcn IR into the shared object `output`, which `kernel::Module` loads.
fn build_module(ir: &str, arch: &str, level: i32, folder: &Path, output: &Path) -> Result<()> {
    write(&folder.join("host.o"), &llvm::compile(&retarget::to_host(ir, arch)?, level)?)?;
    let mut link = Command::new("ld");
    run(link.current_dir(folder).args(["-shared", "-Bsymbolic", "host.o", "-o"]).arg(output))?;
    Ok(())
}
