//! What hiprtc does, with a small prelude in place of the HIP headers.

use std::fs;

use super::{EMIT_IR, Result, build_module, clang, miopen, run, write};
use crate::card::wave_width;
use crate::config::Config;
use crate::kernel::STUB_IMAGE;
use crate::sabotage::Sabotage;

const DEVICE_LIBRARY: &str = include_str!("device_library.hip");
const WITHOUT_HEADER: &str = "--hiprtc-no-builtin-header";
const PRELUDE: &str = concat!(include_str!("prelude.hip"), include_str!("prelude_math.hip"));
/// Marks MIOpen's kernels, which need more of HIP than the prelude has.
const MIOPENS_OPTION: &str = "-DHIP_PACKAGE_VERSION_FLAT=";

pub struct Source {
    pub text: Vec<u8>,
    /// Names and contents of the headers that it may include.
    pub headers: Vec<(String, Vec<u8>)>,
}

/// Returns the module's image and the compiler's warnings.
pub fn compile(source: &Source, options: &[String]) -> Result<(Vec<u8>, String)> {
    if Sabotage::get().acts_as_real_card {
        return Ok((STUB_IMAGE.into(), String::new()));
    }
    if options.iter().any(|option| option.starts_with(MIOPENS_OPTION)) {
        return Ok((miopen::compile_hip(source, options)?, String::new()));
    }
    let config = Config::get();
    let scratch = tempfile::tempdir_in(config.scratch()).map_err(|error| error.to_string())?;
    let folder = scratch.path();
    let has = |wanted| options.iter().any(|option| option == wanted);
    if let Some(option) = Sabotage::get().unknown_option.as_deref().filter(|&it| has(it)) {
        return Err(format!("error: unknown argument: '{option}', on request"));
    }
    if has(WITHOUT_HEADER) && !has("-nogpuinc") {
        return Err("fatal error: '__clang_hip_runtime_wrapper.h' file not found".into());
    }
    let header = if has(WITHOUT_HEADER) { "" } else { PRELUDE };
    write(&folder.join("emulator_prelude.hip"), [DEVICE_LIBRARY, header].concat().as_bytes())?;
    write(&folder.join("program.hip"), &source.text)?;
    for (name, text) in &source.headers {
        write(&folder.join(name), text)?;
    }

    let mut command = clang(folder);
    command.args(["-x", "hip", "--cuda-device-only", "-nogpuinc", "-nogpulib", "-nostdinc", "-I."]);
    command.args(["-O3", "-std=c++17", "-D__HIPCC_RTC__", "-include", "emulator_prelude.hip"]);
    let target = options.iter().find_map(|option| option.strip_prefix("--offload-arch="));
    if target.is_none() {
        command.arg(format!("--offload-arch={}", config.arch));
    }
    let arch = target.and_then(|target| target.split(':').next()).unwrap_or(&config.arch);
    command.arg(format!("-D__EMULATOR_WAVE_WIDTH={}", wave_width(arch)));
    let options = options.iter().filter(|&option| option != WITHOUT_HEADER);
    let (ir, warnings) = run(command.args(options).args(EMIT_IR).args(["program.hip", "-o", "-"]))?;

    let output = folder.join("module.so");
    build_module(&ir, arch, 1, folder, &output)?;
    let image = fs::read(output).map_err(|error| error.to_string())?;
    Sabotage::get().check_compile(&image).inspect_err(|why| eprintln!("emulator: {why}"))?;
    Ok((image, warnings))
}
