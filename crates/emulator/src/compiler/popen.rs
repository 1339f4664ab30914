//! Takes the place of the compiler that the MIOpen of ROCm 6 runs through `popen`.

use std::error::Error;
use std::ffi::{CStr, c_char, c_void};
use std::fs;
use std::path::PathBuf;

use super::miopen;
use crate::config::Config;

/// A command of the form `cd FOLDER; CLANG ARGUMENTS -o OUTPUT` that targets a GPU.
#[derive(Debug, PartialEq)]
struct Job {
    folder: PathBuf,
    arguments: Vec<String>,
    output: PathBuf,
}

impl Job {
    fn parse(command: &str) -> Option<Self> {
        let (folder, command) = command.strip_prefix("cd ")?.split_once("; ")?;
        let mut arguments = shlex::split(command)?;
        let is_clang = arguments.first()?.rsplit('/').next()?.starts_with("clang");
        if !is_clang || !command.contains("=gfx") {
            return None;
        }
        arguments.remove(0);
        let output = take_option(&mut arguments, "-o", |_| true)?.into();
        // Debian's build adds this, and it breaks the C++ headers' `#include_next`.
        while take_option(&mut arguments, "-isystem", |path| path == "/usr/include").is_some() {}
        Some(Self { folder: folder.into(), arguments, output })
    }

    fn run(&self) -> Result<(), Box<dyn Error>> {
        // The source comes last.
        let source = fs::read(self.folder.join(self.arguments.last().ok_or("no source")?))?;
        let image = miopen::fetch_or_compile(&self.arguments, &source, &self.folder, || Ok(()))?;
        Ok(fs::write(self.folder.join(&self.output), image)?)
    }
}

/// Removes the first `name VALUE` pair whose value is `wanted`.
fn take_option(
    arguments: &mut Vec<String>,
    name: &str,
    wanted: fn(&str) -> bool,
) -> Option<String> {
    let index = arguments.windows(2).position(|pair| pair[0] == name && wanted(&pair[1]))?;
    arguments.drain(index..index + 2).next_back()
}

/// Does a compile job on the spot, and hands back a pipe that only reports how it went.
#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    type Popen = unsafe extern "C" fn(*const c_char, *const c_char) -> *mut libc::FILE;

    // SAFETY: the caller passes a C string.
    let mut command = unsafe { CStr::from_ptr(command) };
    if Config::try_get().is_some()
        && let Some(job) = command.to_str().ok().and_then(Job::parse)
    {
        let outcome = job.run().inspect_err(|log| eprintln!("emulator: {log}"));
        command = if outcome.is_ok() { c"exit 0" } else { c"exit 1" };
    }
    // SAFETY: the next `popen` is the C library's, which has this signature.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"popen".as_ptr());
        std::mem::transmute::<*mut c_void, Popen>(next)(command.as_ptr(), mode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compile_command_is_split_like_the_shell_would() {
        let command = "cd /w; /usr/bin/clang++-21 -DA='x y' -isystem /usr/include -isystem /i \
                       --cuda-gpu-arch=gfx1030 k.cpp -o /w/k.o";
        let arguments = ["-DA=x y", "-isystem", "/i", "--cuda-gpu-arch=gfx1030", "k.cpp"];
        let arguments = arguments.map(String::from).into();
        let job = Job { folder: "/w".into(), arguments, output: "/w/k.o".into() };
        assert_eq!(Job::parse(command), Some(job));
    }

    #[test]
    fn other_commands_are_left_alone() {
        for command in ["ls", "cd /w; clang a.c -o a", "cd /w; gcc -DA=gfx1030 a.c -o a"] {
            assert_eq!(Job::parse(command), None, "{command}");
        }
    }
}
