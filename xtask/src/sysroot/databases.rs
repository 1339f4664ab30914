//! The times and tuning parameters that AMD measured on its cards, and ships with MIOpen.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::apt::Apt;
use super::{extract, lock};
use crate::release::Release;

/// Debian has them only for the newest release. Older ones read the same format.
pub(super) const PACKAGE: &str = "libmiopen-tests-data";

/// Returns their folder. Needs the network only the first time.
pub fn prepare(home: &Path) -> Result<PathBuf> {
    let folder = home.join("databases");
    let _lock = lock(home)?;
    if folder.exists() {
        return Ok(folder);
    }
    eprintln!("Fetching MIOpen's databases from Debian into {}", folder.display());
    let apt = Apt::update(&home.join("apt"), Release::NEWEST)?;
    let package = BTreeSet::from([PACKAGE.to_owned()]);
    let (_, archive) = apt.archives(&package)?.pop().context("apt names no archive")?;
    let staging = tempfile::tempdir_in(home)?;
    apt.download(package.iter(), staging.path())?;
    extract(&staging.path().join(archive), staging.path())?;

    let unpacked = staging.path().join("usr/share/miopen/db");
    let emulated = Release::NEWEST.architectures();
    for entry in fs::read_dir(&unpacked)? {
        let entry = entry?;
        if !emulated.iter().any(|arch| entry.file_name().to_string_lossy().starts_with(arch)) {
            fs::remove_file(entry.path())?;
        }
    }
    fs::rename(unpacked, &folder)?;
    Ok(folder)
}
