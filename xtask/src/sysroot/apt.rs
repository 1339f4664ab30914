//! An apt with its own sources and state, which needs no root and changes nothing on the host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::process::output;
use crate::release::Release;

const MIRROR: &str = "BURN_MIOPEN_DEBIAN_MIRROR";
const KEYRING: &str = "BURN_MIOPEN_DEBIAN_KEYRING";
/// The source packages that must all come from one release of ROCm.
const ROCM_SOURCES: &str = "src:miopen src:rocm-hipamd src:rocm-llvm src:rocblas src:roctracer";

pub struct Apt {
    settings: PathBuf,
}

impl Apt {
    /// Fetches Debian's signed package indexes into `folder`, and prefers `release`'s packages.
    pub fn update(folder: &Path, release: Release) -> Result<Self> {
        let keyring =
            env::var(KEYRING).unwrap_or("/usr/share/keyrings/debian-archive-keyring.gpg".into());
        ensure!(
            Path::new(&keyring).is_file(),
            "{keyring} is missing: install debian-archive-keyring, or name Debian's keys in {KEYRING}"
        );
        for empty in ["lists/partial", "cache/archives/partial", "none"] {
            fs::create_dir_all(folder.join(empty))?;
        }
        let mirror = mirror()?;
        // apt takes a package from experimental only if it is pinned, or sid has none.
        let sources = ["sid", "experimental"]
            .map(|suite| format!("deb [arch=amd64 signed-by={keyring}] {mirror} {suite} main\n"));
        fs::write(folder.join("sources.list"), sources.concat())?;
        let major = release.major();
        let pin = format!("Package: {ROCM_SOURCES}\nPin: version {major}.*\nPin-Priority: 900\n");
        fs::write(folder.join("preferences"), pin)?;
        let apt = Self { settings: folder.join("apt.conf") };
        let settings = include_str!("apt.conf").replace("FOLDER", &folder.to_string_lossy());
        fs::write(&apt.settings, settings)?;
        output(apt.tool("apt-get").arg("update")).with_context(|| {
            format!("cannot read Debian sid and experimental from {mirror} ({MIRROR} names another mirror)")
        })?;
        Ok(apt)
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.env("LC_ALL", "C").arg("-c").arg(&self.settings);
        command
    }

    /// The packages that `packages` directly depend on.
    pub fn dependencies(&self, packages: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let listing =
            output(self.tool("apt-cache").args(["depends", "--important"]).args(packages))
                .with_context(|| format!("cannot look up {packages:?} in Debian"))?;
        Ok(first_choices(&listing))
    }

    /// Each package's name with the name of its archive, which includes the version.
    pub fn archives(&self, packages: &BTreeSet<String>) -> Result<Vec<(String, String)>> {
        let listing =
            output(self.tool("apt-get").args(["download", "--print-uris"]).args(packages))?;
        let archives = listing.lines().filter_map(|line| line.split(' ').nth(1));
        Ok(archives
            .filter_map(|file| Some((file.split_once('_')?.0.into(), file.into())))
            .collect())
    }

    /// apt checks each archive against the signed index.
    pub fn download<'a>(
        &self,
        packages: impl Iterator<Item = &'a String>,
        into: &Path,
    ) -> Result<()> {
        output(self.tool("apt-get").arg("download").args(packages).current_dir(into)).map(drop)
    }
}

fn mirror() -> Result<String> {
    if let Ok(mirror) = env::var(MIRROR) {
        return Ok(mirror);
    }
    let format = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
    let sources = output(Command::new("apt-get").args(format)).context("the emulator needs apt")?;
    debian_mirror(&sources)
        .map(String::from)
        .with_context(|| format!("apt uses no Debian mirror: name one in {MIRROR}"))
}

/// Other vendors have folders called `debian` too, so Debian's own hosts come first.
fn debian_mirror(sources: &str) -> Option<&str> {
    let is_debian = |uri: &&str| {
        let uri = uri.trim_end_matches('/');
        uri.ends_with("/debian") || uri.ends_with("/debian.list")
    };
    sources.lines().filter(is_debian).min_by_key(|uri| !uri.contains("debian.org/"))
}

/// Reads `apt-cache depends`, where `|` marks a choice that the next line continues and `<>` a
/// virtual package.
fn first_choices(listing: &str) -> BTreeSet<String> {
    let mut chosen = BTreeSet::new();
    let mut is_settled = false;
    for (kind, package) in listing.lines().filter_map(|line| line.trim().split_once("Depends: ")) {
        if !is_settled && !package.starts_with('<') {
            chosen.insert(package.to_owned());
            is_settled = true;
        }
        is_settled &= kind.starts_with('|');
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_real_package_of_each_choice_is_taken() {
        let listing = "a\n  PreDepends: b\n |Depends: c\n  Depends: d\n |Depends: <e>\n    f\n  \
                       Depends: g\nh\n  Depends: i\n";
        assert_eq!(first_choices(listing), ["b", "c", "g", "i"].map(String::from).into());
    }

    #[test]
    fn the_mirror_is_debians_main_archive() {
        let sources = "https://vendor.example/linux/debian/\nhttp://m.example/debian-security/\n\
                       http://m.debian.org/debian/\n";
        assert_eq!(debian_mirror(sources), Some("http://m.debian.org/debian/"));
        assert_eq!(debian_mirror("http://m.example/ubuntu/\n"), None);
    }
}
