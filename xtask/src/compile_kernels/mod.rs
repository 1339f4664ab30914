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

/// A kernel that multiplies tiles is sized for the card that generated it, which stands for its like.
const TILE_FAMILIES: [(&str, &[&str]); 4] = [
    (DEFAULT_ARCH, &["gfx1030"]),
    ("gfx942", &["gfx90a", "gfx942", "gfx950"]),
    ("gfx1100", &["gfx1100", "gfx1151"]),
    ("gfx1201", &["gfx1201"]),
];

pub fn run(release: Option<Release>, folder: Option<&PathBuf>, all: bool) -> Result<()> {
    let targets = match release {
        Some(release) => vec![(release, release.architectures())],
        None if all => Release::ALL.map(|release| (release, release.architectures())).into(),
        None => {
            let mut others = Release::Seven.architectures();
            others.retain(|arch| !OLDER_SAMPLE.contains(arch));
            vec![(Release::Six, OLDER_SAMPLE.into()), (Release::Seven, others)]
        }
    };
    let compile_for = |cards: Option<&[&str]>, folder: &Path, kernels: Vec<PathBuf>| {
        let found = kernels.len();
        ensure!(
            found > 0,
            "no such kernels in {}: run `cargo xtask test-miopen`",
            folder.display()
        );
        let kernels = if all { kernels } else { sample::cross_section(&kernels)? };
        for (turn, (release, mut architectures)) in targets.clone().into_iter().enumerate() {
            // Each release has cards of both kinds, so they share out a sample that is for all cards.
            let turns = if all || cards.is_some() { 1 } else { targets.len() };
            let kernels: Vec<_> =
                kernels.iter().skip(turn % turns).step_by(turns).cloned().collect();
            architectures.retain(|arch| cards.is_none_or(|it| it.contains(arch)));
            if !architectures.is_empty() {
                let (chosen, names) = (kernels.len(), architectures.join(", "));
                eprintln!("Compiling {chosen} of {found} kernels under {release} for {names}");
                compile(release, &architectures, &kernels)?;
            }
        }
        Ok(())
    };
    if let Some(folder) = folder {
        compile_for(None, folder, list(folder, |_| true)?)?;
    } else {
        let has_tiles = |source: &str| source.contains("#define MULTIPLY_TILES");
        let cache = |release, arch| {
            anyhow::Ok(Emulator::prepare(release)?.kernel_cache(arch).join("kernels"))
        };
        let usual = cache(release.unwrap_or_default(), DEFAULT_ARCH)?;
        compile_for(None, &usual, list(&usual, |it| !has_tiles(it))?)?;
        for (arch, cards) in TILE_FAMILIES {
            let folder =
                if arch == DEFAULT_ARCH { usual.clone() } else { cache(Release::NEWEST, arch)? };
            compile_for(Some(cards), &folder, list(&folder, has_tiles)?)?;
        }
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

fn list(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let paths = entries.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "hip"));
    // A test that moves tensors between platforms leaves the CPU's kernels in the same cache.
    paths.retain(|path| {
        !fs::read_to_string(path)
            .is_ok_and(|it| it.contains("#define ON_HOST 1") || !is_wanted(&it))
    });
    paths.sort();
    Ok(paths)
}

/// Runs on the sysroot's C library, where hiprtc can be loaded.
pub fn work(release: Release, arch: &str, kernels: &[PathBuf]) -> Result<()> {
    let hiprtc = Hiprtc::load(release)?;
    let mut failures = 0;
    for path in kernels {
        let source = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let compiled = hiprtc.compile(source, arch, name.starts_with(b"user-"));
        match compiled.and_then(|code| hiprtc::scratch_bytes(&code)) {
            Ok(0) => {}
            // Chance decides which kernels share a program, and each has a file of its own.
            Ok(_) if name.starts_with(b"program-") => {}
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
