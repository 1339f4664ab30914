//! Small libraries with ROCm's names, which the system's C compiler builds.

use std::path::Path;
use std::process::Command;

use burn_miopen_ffi::SearchPath;
use tempfile::{TempDir, tempdir};

const ALLOWLIST: &str = include_str!("../../allowlist.txt");

/// Builds `file` from `source`, and adds each other function of `section` as one that succeeds.
pub fn library(file: &str, section: &str, source: &str, linked: &[&Path]) -> TempDir {
    let names = ALLOWLIST.lines().skip_while(|line| *line != format!("[{section}]")).skip(1);
    let names = names.take_while(|line| !line.is_empty()).filter(|name| !source.contains(name));
    let rest: String = names.map(|name| format!("int {name}(void) {{ return 0; }}\n")).collect();
    let folder = tempdir().unwrap();
    let (code, output) = (folder.path().join("library.c"), folder.path().join(file));
    std::fs::write(&code, format!("{rest}{source}\n")).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wl,--no-as-needed", "-o"]).args([output, code]).args(linked);
    assert!(cc.status().unwrap().success());
    folder
}

pub fn search(folders: &[&TempDir]) -> SearchPath {
    SearchPath::only(folders.iter().map(|folder| folder.path().into()))
}
