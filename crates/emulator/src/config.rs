//! What `cargo xtask emulate` tells the emulator through the environment.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::card::wave_width;

pub struct Config {
    /// The reported architecture, such as `gfx1030`.
    pub arch: String,
    /// The major version of ROCm.
    pub release: i32,
    /// AMD's find-db and perf-db.
    pub databases: PathBuf,
    /// The unpacked Debian packages.
    pub sysroot: PathBuf,
    /// The major version of the sysroot's LLVM.
    pub llvm: String,
    /// Holds the stand-in libraries and the caches of this build of the emulator.
    install: PathBuf,
}

impl Config {
    /// `None` in a process that xtask did not start.
    pub fn try_get() -> Option<&'static Self> {
        static CONFIG: OnceLock<Option<Config>> = OnceLock::new();
        let read = || {
            Some(Config {
                arch: env::var("BURN_MIOPEN_EMULATOR_ARCH").ok()?,
                release: env::var("BURN_MIOPEN_EMULATOR_ROCM").ok()?.parse().ok()?,
                databases: env::var_os("BURN_MIOPEN_EMULATOR_DATABASES")?.into(),
                sysroot: env::var_os("BURN_MIOPEN_EMULATOR_SYSROOT")?.into(),
                llvm: env::var("BURN_MIOPEN_EMULATOR_LLVM").ok()?,
                install: env::var_os("BURN_MIOPEN_EMULATOR_INSTALL")?.into(),
            })
        };
        CONFIG.get_or_init(read).as_ref()
    }

    pub fn get() -> &'static Self {
        Self::try_get().expect("the emulator works only under `cargo xtask emulate`")
    }

    pub fn wave_width(&self) -> u32 {
        wave_width(&self.arch)
    }

    /// The sysroot's dynamic loader, which its C library needs.
    pub fn loader(&self) -> PathBuf {
        self.sysroot.join("usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2")
    }

    /// The stand-ins, then the sysroot's libraries.
    pub fn library_path(&self) -> OsString {
        let mut path = self.install.join("lib").into_os_string();
        path.push(":");
        path.push(self.sysroot.join("usr/lib/x86_64-linux-gnu"));
        path
    }

    /// What was compiled for MIOpen.
    pub fn module_cache(&self) -> PathBuf {
        self.install.join(&self.arch).join("modules")
    }

    /// Not the system's temporary folder, which may forbid executing what is in it.
    pub fn scratch(&self) -> PathBuf {
        self.install.join("tmp")
    }
}
