//! The workspace's tests, built as `cargo test --workspace` builds them and run on the emulator.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};

use crate::emulator::{DEFAULT_ARCH, Emulator};
use crate::process::cargo;

/// Its waves are 64 lanes wide, where the default architecture's are 32.
const WIDE_ARCH: &str = "gfx90a";

/// Those of a test binary.
const FLAGS_WITH_VALUES: [&str; 4] = ["--skip", "--test-threads", "--color", "--format"];

/// Cargo's choice of targets, and a filter on test names.
type Selection = (&'static [&'static str], Option<&'static str>);

/// The targets that plain `cargo test` runs, then those marked `test = false` for want of a device.
const EVERYTHING: [Selection; 2] = [(&[], None), (&["--test", "emulated"], None)];
/// What the width of a wave can change: every kernel of ours, and the emulator's own handling.
const KERNELS: [Selection; 2] =
    [(&["--test", "conformance"], None), (&["--test", "emulated"], Some("kernel"))];

pub fn run(architectures: &[String], arguments: &[OsString]) -> Result<()> {
    let emulator = Emulator::prepare()?;
    let mut passes: Vec<_> = architectures.iter().map(|arch| (&**arch, EVERYTHING)).collect();
    if passes.is_empty() {
        passes.push((DEFAULT_ARCH, EVERYTHING));
        // A test matches any of several filters, so ours would widen the caller's choice.
        if !has_filter(arguments) {
            passes.push((WIDE_ARCH, KERNELS));
        }
    }

    let mut failed = Vec::new();
    for (arch, selections) in passes {
        eprintln!("Testing on an emulated {arch}");
        let mut all_passed = true;
        for (targets, filter) in selections {
            let mut test = cargo();
            test.args(["test", "--workspace", "--no-fail-fast"]).args(targets);
            test.args(["--features", "burn-miopen-cli/serve,burn-miopen-examples/pretrained"]);
            test.arg("--config").arg(runner(&emulator, arch));
            test.arg("--").args(arguments).args(filter);
            all_passed &= test.status().context("cannot run cargo")?.success();
        }
        if !all_passed {
            failed.push(arch);
        }
    }
    ensure!(failed.is_empty(), "tests failed on the emulated {}", failed.join(" and "));
    Ok(())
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
    let words: Vec<_> = ["env".to_owned()].into_iter().chain(variables).collect();
    format!("target.x86_64-unknown-linux-gnu.runner={words:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_of_a_flag_is_no_filter() {
        let has = |line: &str| has_filter(&line.split(' ').map(Into::into).collect::<Vec<_>>());
        assert!(!has("--skip pretrained --test-threads 1 --nocapture"));
        assert!(has("--skip pretrained conv") && has("--nocapture conv"));
    }
}
