//! All that `doctor` asks of a GPU's libraries. Only a child process runs this.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use burn_miopen_core::hal::{self, Format, PlatformKind, hip};
use burn_miopen_core::{DType, Device, Settings};
use serde::{Deserialize, Serialize};

use super::checks::CHECKS;
use super::child::answer;
use super::report::{Description, Library, Opened, Pass, Selected};
use super::survey;
use crate::trial::Order;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Answered by a list of [`Library`].
    RocmLibraries,
    /// Answered by [`Selected`].
    Platform,
    /// Answered by [`Opened`], for the device with this index.
    Device(usize),
    /// Answered by a list of [`Pass`].
    Check { number: usize, device: usize, layout: Order },
    /// Answered by a list of [`survey::Timed`], unless the time is up.
    Survey { number: usize, device: usize },
}

pub fn serve(steps: &[Step]) -> Result<()> {
    steps.iter().try_for_each(|&step| match step {
        Step::RocmLibraries => answer(Ok(rocm_libraries())),
        Step::Platform => answer(selected()),
        Step::Device(index) => answer(describe(index)),
        Step::Check { number, device, layout } => answer(check(number, device, layout.format())),
        Step::Survey { number, device } => answer(survey::cases()[number].time(device)),
    })
}

fn rocm_libraries() -> [Library; 4] {
    hip::inventory().map(|entry| match entry.outcome {
        Ok((version, path)) => Library::found(entry.name, &version, path),
        Err(tried) => Library { name: entry.name.into(), version: None, path: None, tried },
    })
}

fn selected() -> Result<Selected> {
    let selection = hal::select(Settings::from_env()?.platform)?;
    Ok(Selected { platform: selection.kind.to_string(), devices: selection.devices })
}

fn describe(index: usize) -> Result<Opened> {
    let device = Device::open(index, Settings::from_env()?)?;
    let properties = device.properties().clone();
    let libraries = match properties.platform {
        PlatformKind::Hip => Vec::new(),
        PlatformKind::Host => {
            vec![Library::found("C compiler", &properties.libraries[0], c_compiler())]
        }
        _ => properties.libraries.iter().map(|it| mapped_library(it)).collect(),
    };
    let layout = |dtype| {
        device.context(Default::default()).format(dtype).map(|format| match format {
            Format::ChannelsFirst => Order::ChannelsFirst,
            Format::ChannelsLast => Order::ChannelsLast,
        })
    };
    let description = Description {
        name: properties.name,
        architecture: properties.architecture,
        processors: properties.processors,
        memory: properties.memory,
        free_memory: device.runtime().free_memory().ok(),
        layout: layout(DType::F32)?,
        half_layouts: [layout(DType::F16)?, layout(DType::BF16)?],
        wave_width: properties.capabilities.wave_width,
        shared_memory: properties.capabilities.shared_memory,
        matrix_cores: properties.capabilities.matrix_cores.iter().map(DType::to_string).collect(),
    };
    Ok(Opened {
        description,
        libraries,
        engines: device.engines(),
        search_policies: device.search_policies(),
    })
}

fn c_compiler() -> Option<PathBuf> {
    let named = env::var("CC").unwrap_or_default();
    let program = named.split_whitespace().next().unwrap_or("cc");
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// A library such as `cuDNN 9.14.0`, with the file of that name that this process has mapped.
fn mapped_library(label: &str) -> Library {
    let (name, version) = label.split_once(' ').unwrap_or((label, ""));
    let start = format!("lib{}.so", name.to_lowercase());
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mut files = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let file =
        files.find(|it| it.file_name().is_some_and(|it| it.to_string_lossy().starts_with(&start)));
    Library::found(name, version, file.map(Path::to_owned))
}

fn check(number: usize, device: usize, format: Format) -> Result<Vec<Pass>> {
    // Stored kernels and verdicts would hide a compiler or a plan that has broken since.
    let settings = Settings { cache_dir: None, ..crate::trial::settings()? };
    CHECKS[number].run(device, settings, format)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapped_library_is_found_by_its_label() {
        let found = mapped_library("C 2.36");
        assert_eq!(found.version.as_deref(), Some("2.36"));
        assert!(found.path.unwrap().contains("/libc.so"));
        assert_eq!(mapped_library("Absent 1").path, None);
    }
}
