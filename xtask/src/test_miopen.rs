//! The workspace's tests, built as `cargo test --workspace` builds them and run on the emulator.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};

use crate::emulator::{DEFAULT_ARCH, Emulator};
use crate::process::cargo;
use crate::release::Release;

/// Its waves are 64 lanes wide, where the default architecture's are 32.
const WIDE_ARCH: &str = "gfx942";
/// Each lays out the operands of its matrix instructions in its own way.
const WMMA_ARCHS: [&str; 2] = ["gfx1100", "gfx1201"];

/// Those of a test binary.
const FLAGS_WITH_VALUES: [&str; 4] = ["--skip", "--test-threads", "--color", "--format"];

/// Cargo's choice of targets, and filters on test names.
type Selection = (&'static [&'static str], &'static [&'static str]);

/// The targets that plain `cargo test` runs, then those marked `test = false` for want of a device.
const EVERYTHING: [Selection; 2] = [(&[], &[]), (&["--test", "emulated"], &[])];
/// What the release and the width of a wave can change: every kernel, and MIOpen's choices.
const KERNELS: [Selection; 2] =
    [(&["--test", "conformance"], &[]), (&["--test", "emulated"], &["kernel", "real_card"])];

/// What the matrix instructions of a card can change, and the example's training.
const MATRIX_KERNELS: [Selection; 1] =
    [(&["--test", "conformance"], &["attention::", "example::default"])];

/// Only the later release has sound graphs, and only the default architecture many fusion plans.
const GRAPHS: [Selection; 1] = [(&["--test", "emulated"], &["fusion_plans_are_replayed"])];

type Pass<'a> = (Release, &'a str, &'static [Selection]);

pub fn run(
    release: Option<Release>,
    architectures: &[String],
    arguments: &[OsString],
) -> Result<()> {
    let passes = passes(release, architectures, arguments);
    passes.iter().try_for_each(|(release, arch, _)| release.require(arch))?;

    let mut failed = Vec::new();
    for (release, arch, selections) in passes {
        let emulator = Emulator::prepare(release)?;
        eprintln!("Testing on an emulated {arch} under {release}");
        let mut all_passed = true;
        for &(targets, filters) in selections {
            let mut test = cargo();
            test.args(["test", "--workspace", "--no-fail-fast"]).args(targets);
            test.args(["--features", "burn-miopen-cli/serve,burn-miopen-examples/pretrained"]);
            test.arg("--config").arg(runner(&emulator, arch));
            test.arg("--").args(arguments).args(filters);
            all_passed &= test.status().context("cannot run cargo")?.success();
        }
        if !all_passed {
            failed.push(format!("{arch} under {release}"));
        }
    }
    ensure!(failed.is_empty(), "tests failed on the emulated {}", failed.join(" and "));
    Ok(())
}

fn passes<'a>(
    release: Option<Release>,
    architectures: &'a [String],
    arguments: &[OsString],
) -> Vec<Pass<'a>> {
    let everything = |arch| (release.unwrap_or_default(), arch, &EVERYTHING[..]);
    if !architectures.is_empty() {
        return architectures.iter().map(String::as_str).map(everything).collect();
    }
    let mut passes = vec![everything(DEFAULT_ARCH)];
    // A test matches any of several filters, so ours would widen the caller's choice.
    if release.is_none() && !has_filter(arguments) {
        passes.push((Release::Seven, WIDE_ARCH, &KERNELS));
        passes.push((Release::Seven, DEFAULT_ARCH, &GRAPHS));
        passes.extend(WMMA_ARCHS.map(|arch| (Release::Seven, arch, &MATRIX_KERNELS[..])));
    }
    passes
}

fn has_filter(arguments: &[OsString]) -> bool {
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if FLAGS_WITH_VALUES.iter().any(|flag| word == flag) {
            words.next();
        } else if !word.as_encoded_bytes().starts_with(b"-") {
            return true;
        }
    }
    false
}

/// Only the tests get the emulator's variables, so the build is the same as without it.
fn runner(emulator: &Emulator, arch: &str) -> String {
    let variables = emulator.environment(arch).into_iter();
    let variables = variables.map(|(name, value)| format!("{name}={}", value.display()));
    // Under a runner, merged doctests share one process and its devices unless they know their binary.
    let apart = ["sh", "-c", r#"RUSTDOC_DOCTEST_BIN_PATH="$0" exec "$0" "$@""#].map(String::from);
    let words: Vec<_> = ["env".to_owned()].into_iter().chain(variables).chain(apart).collect();
    format!("target.x86_64-unknown-linux-gnu.runner={words:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_that_chooses_nothing_covers_both_releases() {
        let (six, seven) = (Release::Six, Release::Seven);
        let both = [(six, DEFAULT_ARCH, &EVERYTHING[..]), (seven, WIDE_ARCH, &KERNELS)];
        assert_eq!(passes(None, &[], &[])[..2], both);
        assert_eq!(passes(None, &[], &["conv".into()]), both[..1]);
        assert_eq!(passes(Some(seven), &[], &[]), [(seven, DEFAULT_ARCH, &EVERYTHING[..])]);
        assert_eq!(passes(None, &["gfx90a".into()], &[]), [(six, "gfx90a", &EVERYTHING[..])]);
    }

    #[test]
    fn the_value_of_a_flag_is_no_filter() {
        let has = |line: &str| has_filter(&line.split(' ').map(Into::into).collect::<Vec<_>>());
        assert!(!has("--skip pretrained --test-threads 1 --nocapture"));
        assert!(has("--skip pretrained conv") && has("--nocapture conv"));
    }
}
