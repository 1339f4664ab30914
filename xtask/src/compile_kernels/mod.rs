//! Compiles generated kernels with AMD's real hiprtc, which needs no GPU.

mod hiprtc;
mod sample;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use crate::emulator::{DEFAULT_ARCH, Emulator};
use crate::release::Release;
use crate::sysroot::Sysroot;
use hiprtc::Hiprtc;

/// The hidden xtask command that calls [`work`].
pub const WORKER: &str = "compile-kernels-worker";

/// A sample takes these on the older release, and the other architectures on the newer.
const OLDER_SAMPLE: [&str; 3] = ["gfx90a", "gfx1030", "gfx1100"];
/// Kernels per worker process. hiprtc compiles one program at a time.
const BATCH: usize = 32;

pub fn run(release: Option<Release>, folder: Option<&PathBuf>, all: bool) -> Result<()> {
    let folder = match folder {
        Some(folder) => folder.clone(),
        None => Emulator::prepare(release.unwrap_or_default())?
            .kernel_cache(DEFAULT_ARCH)
            .join("kernels"),
    };
    let mut kernels = list(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let found = kernels.len();
    ensure!(found > 0, "no *.hip files in {}", folder.display());
    if !all {
        kernels = sample::cross_section(&kernels)?;
    }
    let targets = match release {
        Some(release) => vec![(release, release.architectures())],
        None if all => Release::ALL.map(|release| (release, release.architectures())).into(),
        None => {
            let mut others = Release::Seven.architectures();
            others.retain(|arch| !OLDER_SAMPLE.contains(arch));
            vec![(Release::Six, OLDER_SAMPLE.into()), (Release::Seven, others)]
        }
    };
    for (release, architectures) in targets {
        let (chosen, names) = (kernels.len(), architectures.join(", "));
        eprintln!("Compiling {chosen} of {found} kernels under {release} for {names}");
        compile(release, &architectures, &kernels)?;
    }
    eprintln!("All of them compile, and use no scratch memory");
    Ok(())
}

fn compile(release: Release, architectures: &[&str], kernels: &[PathBuf]) -> Result<()> {
    let major = release.major().to_string();
    // hiprtc loads its header and the compiler without depending on them.
    let packages =
        [format!("libhiprtc{major}"), format!("libhiprtc-builtins{major}"), "libamd-comgr3".into()];
    let sysroot = Sysroot::of(release, &packages)?;
    let jobs =
        architectures.iter().flat_map(|arch| kernels.chunks(BATCH).map(move |batch| (arch, batch)));
    let jobs = Mutex::new(jobs);
    let next_job = || jobs.lock().expect("iterating does not panic").next();
    let take_jobs = || -> Result<Vec<&str>> {
        let mut failed = Vec::new();
        while let Some((arch, batch)) = next_job() {
            let mut worker = sysroot.command(None, &env::current_exe()?, OsStr::new("xtask"))?;
            worker.env_remove("LD_PRELOAD").env("AMD_COMGR_CACHE", "0");
            let status = worker.args([WORKER, "--rocm", &major, arch]).args(batch).status()?;
            if status.code().is_none() {
                eprintln!("{arch}: hiprtc crashed ({status}) on one of {batch:?}");
            }
            if !status.success() {
                failed.push(*arch);
            }
        }
        Ok(failed)
    };
    let cores = thread::available_parallelism()?.get();
    let failed: Result<Vec<_>> = thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(take_jobs)).collect();
        threads.into_iter().map(|thread| thread.join().expect("workers do not panic")).collect()
    });
    let mut failed = failed?.concat();
    failed.sort_unstable();
    failed.dedup();
    ensure!(
        failed.is_empty(),
        "kernels failed to compile, or use scratch memory, on {} under {release}",
        failed.join(", ")
    );
    Ok(())
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "hip"));
    // A test that moves tensors between platforms leaves the CPU's kernels in the same cache.
    paths.retain(|path| !fs::read_to_string(path).is_ok_and(|it| it.contains("#define ON_HOST 1")));
    paths.sort();
    Ok(paths)
}

/// Runs on the sysroot's C library, where hiprtc can be loaded.
pub fn work(release: Release, arch: &str, kernels: &[PathBuf]) -> Result<()> {
    let hiprtc = Hiprtc::load(release)?;
    let mut failures = 0;
    for path in kernels {
        let source = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        match hiprtc.compile(source, arch).and_then(|code| hiprtc::scratch_bytes(&code)) {
            Ok(0) => {}
            Ok(bytes) => {
                eprintln!("{arch}: {} uses {bytes} bytes of scratch memory", path.display());
                failures += 1;
            }
            Err(error) => {
                eprintln!("{arch}: {} fails: {error:#}", path.display());
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} kernels failed for {arch}", kernels.len());
    Ok(())
}
