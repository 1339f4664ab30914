//! Compiles MIOpen's kernels, with AMD's own headers and device libraries.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{io, slice};

use libloading::Library;

use super::rtc::Source;
use super::{EMIT_IR, Result, build_module, clang, run, write};
use crate::config::Config;
use crate::sabotage::Sabotage;

const RUNTIME_HEADER: &str = "hiprtc_runtime.h";
const NORM_VARIANT: &str = "-DMIO_BN_VARIANT=";

/// What hiprtc does.
pub fn compile_hip(source: &Source, options: &[String]) -> Result<Vec<u8>> {
    let target = format!("--offload-arch={}", Config::get().arch);
    let language = ["-x", "hip", "--cuda-device-only", "-nogpuinc", "-D__HIPCC_RTC__", &target];
    let flags = [&language[..], &["-I.", "-include", RUNTIME_HEADER]].concat();
    compile_text("program.cpp", &source.text, &flags, options, |folder| {
        write(&folder.join(RUNTIME_HEADER), &runtime_header().map_err(|error| error.to_string())?)?;
        source.headers.iter().try_for_each(|(name, text)| write(&folder.join(name), text))
    })
}

/// What comgr does.
pub fn compile_opencl(text: &[u8], options: &[String]) -> Result<Vec<u8>> {
    let target = format!("-mcpu={}", Config::get().arch);
    let flags = ["-x", "cl", "-target", "amdgcn-amd-amdhsa", &target];
    compile_text("program.cl", text, &flags, options, |_| Ok(()))
}

fn compile_text(
    name: &str,
    text: &[u8],
    flags: &[&str],
    options: &[String],
    write_headers: impl FnOnce(&Path) -> Result<()>,
) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir_in(Config::get().scratch()).map_err(describe)?;
    let folder = scratch.path();
    let words = flags.iter().copied().chain(options.iter().map(String::as_str)).chain([name]);
    // MIOpen passes some options with their values, such as `-mllvm X`, as one string.
    let arguments: Vec<_> = words.flat_map(str::split_whitespace).map(String::from).collect();
    let write_files = || write(&folder.join(name), text).and_then(|()| write_headers(folder));
    fetch_or_compile(&arguments, text, folder, write_files)
        .inspect_err(|log| eprintln!("emulator: {log}"))
}

/// The header that AMD's hiprtc puts in front of every program.
fn runtime_header() -> std::result::Result<Vec<u8>, libloading::Error> {
    // SAFETY: the library holds only the header's bytes, and their number as an `unsigned`.
    unsafe {
        let library = Library::new(format!("libhiprtc-builtins.so.{}", Config::get().release))?;
        let size = **library.get::<*const u32>("__hipRTC_header_size")?;
        let start = *library.get::<*const u8>("__hipRTC_header")?;
        Ok(slice::from_raw_parts(start, size as usize).to_vec())
    }
}

/// Returns the image that clang's `arguments` give in `folder`, once `write_files` has filled it.
/// MIOpen keeps only the winner of a search, and would compile the losers in every process.
pub(super) fn fetch_or_compile(
    arguments: &[String],
    source: &[u8],
    folder: &Path,
    write_files: impl FnOnce() -> Result<()>,
) -> Result<Vec<u8>> {
    // What the source includes is part of MIOpen, which names the cache.
    let mut hasher = DefaultHasher::new();
    (significant(arguments), source).hash(&mut hasher);
    let cache = Config::get().module_cache();
    fs::create_dir_all(&cache).map_err(describe)?;
    let cached = cache.join(format!("{:016x}.so", hasher.finish()));

    // Whoever wants the same module meanwhile waits for it.
    let lock = File::create(cached.with_extension("lock")).map_err(describe)?;
    lock.lock().map_err(describe)?;
    if !cached.exists() {
        let unfinished = cached.with_extension("part");
        write_files()?;
        compile(arguments, folder, &unfinished)?;
        fs::rename(unfinished, &cached).map_err(describe)?;
    }
    let image = fs::read(cached).map_err(describe)?;
    Sabotage::get().check_compile(&image)?;
    Ok(image)
}

/// MIOpen 3.5 gives every batch norm the sizes that only its variant 2 uses. For the others they are
/// uninitialized memory, which differs in each process.
fn significant(arguments: &[String]) -> Vec<&String> {
    let is_noisy =
        arguments.iter().any(|it| it.strip_prefix(NORM_VARIANT).is_some_and(|it| it != "2"));
    let is_noise =
        |it: &str| it.starts_with("-DMIO_BN_N_ELEMENTS=") || it.starts_with("-DMIO_BN_GRP0_FINAL=");
    arguments.iter().filter(|it| !(is_noisy && is_noise(it))).collect()
}

fn compile(arguments: &[String], folder: &Path, output: &Path) -> Result<()> {
    let config = Config::get();
    let root = config.sysroot.display();
    let resources = format!("{root}/usr/lib/llvm-{0}/lib/clang/{0}", config.llvm);
    let mut command = clang(folder);
    command
        .args(["-no-canonical-prefixes", "-resource-dir", &resources])
        .arg(format!("--sysroot={root}"))
        .arg(format!("--rocm-path={root}/usr"))
        .arg(format!("--rocm-device-lib-path={resources}/amdgcn/bitcode"))
        .args(arguments);
    // For gfx9, this macro selects inline assembly in the OpenCL kernels and the batch norms.
    let has_assembly = |it: &String| it.ends_with(".cl") || it.starts_with(NORM_VARIANT);
    if config.arch.starts_with("gfx9") && arguments.iter().any(has_assembly) {
        command.arg("-U__AMDGCN__");
    }
    let (ir, _) = run(command.args(EMIT_IR).args(["-w", "-o", "-"]))?;
    build_module(&ir, &config.arch, 2, folder, output)
}

fn describe(error: io::Error) -> String {
    format!("cannot use the emulator's folders: {error}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_norm_that_uses_a_size_is_cached_by_it() {
        let kept = |variant| {
            let arguments = [format!("{NORM_VARIANT}{variant}"), "-DMIO_BN_N_ELEMENTS=33".into()];
            significant(&arguments).len()
        };
        assert_eq!([1, 2].map(kept), [1, 2]);
    }
}
