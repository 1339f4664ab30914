//! The examples, run as a user runs them.

mod classify;
mod embed;
mod learner;
#[cfg(feature = "pretrained")]
mod pretrained;
mod signal;
mod train;

use std::path::{Path, PathBuf};
use std::process::Command;

const PICTURE: &str = "traffic-light.png";

/// `cargo test` builds the examples, unless it is given `--test`.
fn example(name: &str) -> Command {
    let tests = std::env::current_exe().unwrap();
    let path = tests.ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "{} is not built: run cargo test without --test", path.display());
    Command::new(path)
}

/// What a successful run prints to stdout and stderr.
#[track_caller]
fn succeeds(command: &mut Command) -> (String, String) {
    ends_with(0, command)
}

/// What a run that reports an error, and does not panic, prints to stdout and stderr.
#[track_caller]
fn fails(command: &mut Command) -> (String, String) {
    ends_with(1, command)
}

#[track_caller]
fn ends_with(code: i32, command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(code), "{command:?}\n{out}\n{err}");
    (out, err)
}

/// A file that `reference.py` wrote.
fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// Lines that each hold a JSON array of finite numbers.
fn rows(text: &str) -> Vec<Vec<f64>> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn read_rows(path: &Path) -> Vec<Vec<f64>> {
    rows(&std::fs::read_to_string(path).unwrap())
}

#[track_caller]
fn assert_within(tolerance: f64, got: &[Vec<f64>], want: &[Vec<f64>]) {
    let (got, want) = (got.concat(), want.concat());
    assert!(!want.is_empty() && got.len() == want.len(), "{} of {}", got.len(), want.len());
    let worst = got.iter().zip(&want).map(|(got, want)| (got - want).abs()).fold(0.0, f64::max);
    assert!(worst < tolerance, "a value is off by {worst}");
}
