//! Builds and installs the emulator, and says how to run a program on it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::process::{cargo, command, output, target_folder};
use crate::release::Release;
use crate::sysroot::{self, Sysroot, databases};

/// MIOpen has convolution fusion for it, and needs no inline assembly.
pub const DEFAULT_ARCH: &str = "gfx1030";

const LIBRARY: &str = "libburn_miopen_emulator.so";
/// The symbol versions that programs linked against HIP and comgr ask for.
const SYMBOL_VERSIONS: [&str; 6] =
    ["hip_4.2", "hip_5.5", "hip_6.0", "hip_6.1", "amd_comgr_1.8", "amd_comgr_2.0"];

pub struct Emulator {
    sysroot: Sysroot,
    databases: PathBuf,
    /// Named after the emulator's build and the packages, so a change to either empties the caches.
    install: PathBuf,
}

impl Emulator {
    pub fn prepare(release: Release) -> Result<Self> {
        #[cfg(target_arch = "x86_64")]
        ensure!(is_x86_feature_detected!("avx2"), "the emulator needs a CPU with AVX2");
        let (sysroot, library) = thread::scope(|scope| {
            let library = scope.spawn(build);
            (Sysroot::of(release, &[]), library.join().expect("building does not panic"))
        });
        let (sysroot, library) = (sysroot?, library?);
        let databases = databases::prepare(&sysroot.home)?;

        let mut hasher = DefaultHasher::new();
        hasher.write(&library);
        hasher.write(sysroot.base_archives.as_bytes());
        let install = sysroot.home.join(format!("installs/{:016x}", hasher.finish()));
        let _lock = sysroot::lock(&sysroot.home)?;
        if !install.join("lib").exists() {
            install_libraries(&install, &library, &sysroot)?;
        }
        Ok(Self { sysroot, databases, install })
    }

    /// The value of `BURN_MIOPEN_CACHE_DIR` on the emulator.
    pub fn kernel_cache(&self, arch: &str) -> PathBuf {
        let chosen = env::var_os("BURN_MIOPEN_CACHE_DIR").filter(|path| !path.is_empty());
        chosen.map_or_else(|| self.install.join(arch).join("burn-miopen"), PathBuf::from)
    }

    /// With these variables, any dynamically linked program moves itself onto the emulator.
    pub fn environment(&self, arch: &str) -> Vec<(&'static str, OsString)> {
        let libraries = self.install.join("lib");
        let mut preload = libraries.join(LIBRARY).into_os_string();
        if let Some(inherited) = env::var_os("LD_PRELOAD").filter(|inherited| *inherited != preload)
        {
            preload.push(":");
            preload.push(inherited);
        }
        // MIOpen's caches fill with x86 code here, so the user's own are never used.
        let miopen_cache = self.install.join(arch).join("miopen");
        vec![
            ("LD_PRELOAD", preload),
            ("BURN_MIOPEN_PLATFORM", "hip".into()),
            ("BURN_MIOPEN_LIBRARY_PATH", libraries.into()),
            ("BURN_MIOPEN_CACHE_DIR", self.kernel_cache(arch).into()),
            ("BURN_MIOPEN_EMULATOR_ARCH", arch.into()),
            ("BURN_MIOPEN_EMULATOR_ROCM", self.sysroot.release.major().to_string().into()),
            ("BURN_MIOPEN_EMULATOR_DATABASES", self.databases.clone().into()),
            ("BURN_MIOPEN_EMULATOR_SYSROOT", self.sysroot.root.clone().into()),
            ("BURN_MIOPEN_EMULATOR_LLVM", self.sysroot.llvm.clone().into()),
            ("BURN_MIOPEN_EMULATOR_INSTALL", self.install.clone().into()),
            ("MIOPEN_CUSTOM_CACHE_DIR", miopen_cache.clone().into()),
            ("MIOPEN_USER_DB_PATH", miopen_cache.into()),
        ]
    }

    pub fn command(&self, arch: &str, program: &OsStr) -> Result<Command> {
        let path = find_executable(program)?;
        let mut magic = [0; 4];
        let is_elf = File::open(&path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
            && magic == *b"\x7fELF";
        // One that is linked to MIOpen could not even start on the host's loader.
        let mut command = if is_elf {
            self.sysroot.command(Some(&self.install.join("lib")), &path.canonicalize()?, program)?
        } else {
            command(path)
        };
        command.envs(self.environment(arch));
        Ok(command)
    }
}

/// Returns the library's bytes. The workspace's dev profile optimizes it.
fn build() -> Result<Vec<u8>> {
    let target = target_folder()?;
    let build = ["build", "--quiet", "--package", "burn-miopen-emulator", "--target-dir"];
    output(cargo().args(build).arg(&target)).context("cannot build the emulator")?;
    let library = target.join("debug").join(LIBRARY);
    fs::read(&library).with_context(|| format!("cannot read {}", library.display()))
}

/// Each stand-in is an empty library with the right name that depends on the emulator.
fn install_libraries(install: &Path, library: &[u8], sysroot: &Sysroot) -> Result<()> {
    fs::create_dir_all(install.join("tmp"))?;
    let staging = tempfile::tempdir_in(install)?;
    let folder = staging.path();
    fs::write(folder.join(LIBRARY), library)?;
    fs::write(
        folder.join("versions"),
        SYMBOL_VERSIONS.map(|name| format!("{name} {{}};\n")).concat(),
    )?;
    for &name in sysroot.release.stand_ins() {
        let mut link = Command::new("ld");
        link.current_dir(folder).args([
            "-shared",
            "-z",
            "noexecstack",
            "-soname",
            name,
            "-o",
            name,
        ]);
        output(link.args(["--version-script=versions", "--no-as-needed", LIBRARY]))?;
    }
    symlink(sysroot.libraries().join("libMIOpen.so.1"), folder.join("libMIOpen.so.1"))?;
    Ok(fs::rename(staging.keep(), install.join("lib"))?)
}

fn find_executable(program: &OsStr) -> Result<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let found = if program.as_encoded_bytes().contains(&b'/') {
        Some(PathBuf::from(program)).filter(is_executable)
    } else {
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path).map(|folder| folder.join(program)).find(is_executable)
    };
    found.with_context(|| format!("cannot run {}: no such executable", program.display()))
}
