//! What the pretrained examples share: the device, and PyTorch's weights on it.

pub mod hub;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use burn::module::Module;
use burn::tensor::{DType, Device, FloatDType};
use burn_store::{
    FloatCastAdapter, KeyRemapper, ModuleAdapter, ModuleSnapshot, PyTorchToBurnAdapter,
    SafetensorsStore,
};
use clap::{Arg, ArgMatches, arg, value_parser};

pub fn arguments() -> [Arg; 2] {
    [
        arg!(--weights <FILE> "A safetensors file, instead of the download")
            .value_parser(value_parser!(PathBuf)),
        arg!(--dtype <TYPE> "The type of weights and activations")
            .value_parser(["f32", "f16", "bf16"])
            .default_value("f32"),
    ]
}

/// Device 0, with the type that `--dtype` names as its default.
pub fn device(options: &ArgMatches) -> Result<Device> {
    let mut device = burn_miopen::try_device(0)?;
    device.configure(match options.get_one::<String>("dtype").map(String::as_str) {
        Some("f16") => FloatDType::F16,
        Some("bf16") => FloatDType::BF16,
        _ => FloatDType::F32,
    })?;
    eprintln!("device: {}", burn_miopen::info(&device));
    Ok(device)
}

/// The file that this flag names, or else the repository's.
pub fn file(options: &ArgMatches, flag: &str, repository: &str, name: &str) -> Result<PathBuf> {
    match options.get_one::<PathBuf>(flag) {
        Some(path) => Ok(path.clone()),
        None => hub::fetch(repository, name).with_context(|| format!("no --{flag} is given")),
    }
}

/// Fills `model` from PyTorch's tensors, whose names pass through the `renames` in turn. Only those
/// whose names contain one of `spare` may be left over: a deeper network also has every tensor of a
/// shallow one.
pub fn load<M: Module>(
    mut model: M,
    path: &Path,
    renames: &[(&str, &str)],
    spare: &[&str],
    device: &Device,
) -> Result<M> {
    let cast = FloatCastAdapter::to(DType::from(device.settings().float_dtype));
    let mut store = SafetensorsStore::from_file(path)
        .remap(KeyRemapper::from_patterns(renames.to_vec())?)
        .with_from_adapter(PyTorchToBurnAdapter.chain(cast))
        .allow_partial(true)
        .validate(false);
    let path = path.display();
    let outcome = model
        .load_from(&mut store)
        .map_err(|error| anyhow::anyhow!("cannot read {path} as safetensors: {error}"))?;
    if let Some(error) = outcome.errors.first() {
        bail!("{path} is not this model: {error}");
    }
    if let Some((name, _)) = outcome.missing.first() {
        bail!("{path} is not this model: it lacks {name}");
    }
    match outcome.unused.iter().find(|name| !spare.iter().any(|part| name.contains(part))) {
        Some(name) => bail!("{path} is not this model: it also has {name}"),
        None => Ok(model),
    }
}
