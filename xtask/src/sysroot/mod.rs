//! Debian's MIOpen, with the compiler and libraries it needs, unpacked beside the host system.

mod apt;
pub mod databases;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};

use crate::process::{command, output, target_folder};
use crate::release::Release;
use apt::Apt;

/// MIOpen, and the headers that its kernels include. Everything else follows from these.
const BASE: [&str; 3] = ["libmiopen1", "libmiopen-dev", "libamdhip64-dev"];

/// Dependencies that are not followed, by the start of their names. They can still be asked for.
const LEFT_OUT: [&str; 23] = [
    // Unpacked once for all releases.
    databases::PACKAGE,
    // The emulator takes their place.
    "libamdhip64-",
    "librocblas",
    "libhipblaslt",
    "libhiprtc",
    "librccl",
    "libamd-comgr",
    "libhsa-",
    // The compiler's packages want them for work that it never does here.
    "binutils",
    "llvm-",
    "libclang1-",
    "libobjc",
    "libasan",
    "libhwasan",
    "liblsan",
    "libtsan",
    "libubsan",
    "libgomp",
    "libitm",
    "libquadmath",
    "libc-dev-bin",
    "libc-gconv",
    "rpcsvc-",
];

pub struct Sysroot {
    pub release: Release,
    /// Holds the sysroots and everything else that the emulator keeps.
    pub home: PathBuf,
    pub root: PathBuf,
    /// The major version of the LLVM that MIOpen was built for.
    pub llvm: String,
    /// The archives of the base packages, which decide what compiled kernels look like.
    pub base_archives: String,
}

impl Sysroot {
    /// [`Self::of`] the default release.
    pub fn prepare(extra: &[String]) -> Result<Self> {
        Self::of(Release::default(), extra)
    }

    /// Unpacks whatever is missing of the base packages and `extra`. Needs the network only then.
    pub fn of(release: Release, extra: &[String]) -> Result<Self> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "the emulator needs Linux on x86-64"
        );
        let home = match env::var_os("BURN_MIOPEN_EMULATOR_HOME") {
            Some(home) if !home.is_empty() => home.into(),
            _ => target_folder()?.join("emulator"),
        };
        fs::create_dir_all(&home).with_context(|| format!("cannot create {}", home.display()))?;
        let home = home.canonicalize()?;
        ensure!(
            home.to_str().is_some_and(|path| !path.contains([' ', ':', ';', '"'])),
            "the dynamic loader cannot use {}: set BURN_MIOPEN_EMULATOR_HOME to a path without spaces or punctuation",
            home.display()
        );

        let _lock = lock(&home)?;
        let folder = release_folder(&home, release);
        let unpacked = read_list(&folder.join("unpacked.list"))?;
        let is_unpacked =
            |package: &String| unpacked.iter().any(|file| package_of(file) == package);
        if !folder.join("base.list").exists() || !extra.iter().all(is_unpacked) {
            unpack(&home, release, extra, unpacked)?;
        }
        let base_archives = fs::read_to_string(folder.join("base.list"))?;
        let llvm = base_archives.lines().map(package_of).find_map(llvm_version);
        let llvm = llvm.context("MIOpen's package names no LLVM version")?.to_owned();
        Ok(Self { release, root: folder.join("sysroot"), home, llvm, base_archives })
    }

    pub fn libraries(&self) -> PathBuf {
        self.root.join("usr/lib/x86_64-linux-gnu")
    }

    /// Runs `program` on the sysroot's C library, looking for libraries in `first` and then there.
    pub fn command(&self, first: Option<&Path>, program: &Path, name: &OsStr) -> Result<Command> {
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let inherited = env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
        let own = first.map(Path::to_owned).into_iter().chain([self.libraries()]);
        let mut loader = command(self.libraries().join("ld-linux-x86-64.so.2"));
        loader.arg("--library-path").arg(env::join_paths(own.chain(inherited))?);
        loader.arg("--argv0").arg(name).arg(program);
        Ok(loader)
    }
}

/// Keeps other processes from setting up in `home` until the file is dropped.
pub fn lock(home: &Path) -> Result<File> {
    let path = home.join("lock");
    let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
    file.lock()?;
    Ok(file)
}

/// Holds a release's sysroot and its lists of packages.
fn release_folder(home: &Path, release: Release) -> PathBuf {
    match release {
        Release::Six => home.to_owned(),
        Release::Seven => home.join("rocm7"),
    }
}

fn package_of(archive: &str) -> &str {
    archive.split('_').next().unwrap_or(archive)
}

/// MIOpen depends on the headers of the clang that it runs, though not on that clang.
fn llvm_version(package: &str) -> Option<&str> {
    package.strip_prefix("libclang-common-")?.strip_suffix("-dev")
}

/// `roots` and all that they need.
fn closure(apt: &Apt, roots: impl Iterator<Item = String>) -> Result<BTreeSet<String>> {
    let mut packages = BTreeSet::new();
    let mut newest: BTreeSet<_> = roots.collect();
    while !newest.is_empty() {
        let mut needed = apt.dependencies(&newest)?;
        needed.retain(|package| !LEFT_OUT.iter().any(|start| package.starts_with(start)));
        if let Some(llvm) = newest.iter().find_map(|package| llvm_version(package)) {
            needed.extend([format!("clang-{llvm}"), format!("rocm-device-libs-{llvm}")]);
        }
        packages.append(&mut newest);
        newest = &needed - &packages;
    }
    Ok(packages)
}

/// Brings the base packages up to date too, since new ones may need that.
fn unpack(
    home: &Path,
    release: Release,
    extra: &[String],
    mut unpacked: BTreeSet<String>,
) -> Result<()> {
    let folder = release_folder(home, release);
    fs::create_dir_all(&folder)?;
    eprintln!("Fetching packages of {release} from Debian into {}", folder.display());
    let apt = Apt::update(&home.join("apt"), release)?;
    // From ROCm 7 on, MIOpen's kernels expect the header that is built into hiprtc.
    let header =
        (release >= Release::Seven).then(|| format!("libhiprtc-builtins{}", release.major()));
    let base = closure(&apt, BASE.map(String::from).into_iter().chain(header))?;
    let extra = closure(&apt, extra.iter().cloned())?;
    let archives: BTreeMap<_, _> = apt.archives(&(&base | &extra))?.into_iter().collect();
    let miopen = archives.get(BASE[0]).context("apt names no archive of MIOpen")?;
    ensure!(
        miopen.contains(&format!("_{}.", release.major())),
        "Debian has no {release}, only {miopen}"
    );

    let missing: BTreeMap<_, _> =
        archives.iter().filter(|(_, file)| !unpacked.contains(*file)).collect();
    let downloads = tempfile::tempdir_in(home)?;
    if !missing.is_empty() {
        apt.download(missing.keys().copied(), downloads.path())?;
    }
    for file in missing.into_values() {
        extract(&downloads.path().join(file), &folder.join("sysroot"))?;
        unpacked.insert(file.clone());
    }
    // Written last, so that an interrupted set-up starts over.
    write_list(&folder.join("unpacked.list"), unpacked.iter())?;
    write_list(&folder.join("base.list"), base.iter().filter_map(|package| archives.get(package)))
}

fn extract(archive: &Path, into: &Path) -> Result<()> {
    output(Command::new("dpkg-deb").arg("-x").arg(archive).arg(into)).map(drop)
}

fn read_list(path: &Path) -> Result<BTreeSet<String>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(text.lines().map(String::from).collect()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

fn write_list<'a>(path: &Path, lines: impl Iterator<Item = &'a String>) -> Result<()> {
    Ok(fs::write(path, lines.flat_map(|line| [line, "\n"]).collect::<String>())?)
}
