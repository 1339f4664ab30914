//! Checks the two ways in which the project reaches users: as packages, and from a git URL.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{cargo, command, output, target_folder, workspace};

const PUBLISHED: [&str; 5] = [
    "burn-miopen-ffi",
    "burn-miopen-core",
    "burn-miopen-backend",
    "burn-miopen",
    "burn-miopen-cli",
];

/// What only this project's tests, examples and command need.
const NOT_FOR_USERS: [&str; 7] =
    ["burn-flex", "burn-remote", "burn-train", "clap", "proptest", "tokio", "bindgen"];

const PROGRAM: &str = r#"fn main() {
    let sum = burn::tensor::Tensor::<1>::ones([3], &burn_miopen::device(0)).sum();
    assert_eq!(sum.into_scalar::<f32>(), 3.0);
}"#;

/// Both take the last commit. They build afresh, since cargo would reuse an earlier package of the same version.
pub fn check() -> Result<()> {
    let (builds, scratch) = (tempfile::tempdir_in(target_folder()?)?, tempfile::tempdir()?);
    let cargo = |arguments: &[&str]| {
        let mut cargo = cargo();
        cargo
            .args(arguments)
            .env("CARGO_TARGET_DIR", builds.path())
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo
    };
    let packages = PUBLISHED.iter().flat_map(|name| ["--package", name]);
    run("cargo package", cargo(&["package", "--locked"]).args(packages))?;

    let (url, user) = (format!("file://{}", workspace().display()), scratch.path().join("user"));
    write_user_crate(&user, &url)?;
    run("the README's program", cargo(&["run"]).current_dir(&user))?;
    let tree = output(cargo(&["tree", "--prefix=none", "--format={p}"]).current_dir(&user))?;
    let built = |name: &&str| tree.lines().any(|line| line.split(' ').next() == Some(name));
    let needless: Vec<_> = NOT_FOR_USERS.into_iter().filter(built).collect();
    ensure!(needless.is_empty(), "a user's crate builds {needless:?}");

    let mut install = cargo(&["install", "--locked", "--debug", "--git", &url, "burn-miopen-cli"]);
    run("cargo install", install.arg("--root").arg(scratch.path()))?;
    run("the installed command", command(scratch.path().join("bin/burn-miopen")).arg("--version"))
}

/// With the README's own lines as its dependencies.
fn write_user_crate(folder: &Path, url: &str) -> Result<()> {
    let readme = fs::read_to_string(workspace().join("README.md"))?;
    let block = readme.split_once("```toml\n").and_then(|it| it.1.split_once("```"));
    let lines =
        block.context("the README has no block of TOML")?.0.replace("\"URL\"", &format!("{url:?}"));
    fs::create_dir_all(folder.join("src"))?;
    let package = "[package]\nname = \"user\"\nedition = \"2024\"\n\n";
    fs::write(folder.join("Cargo.toml"), [package, &lines].concat())?;
    Ok(fs::write(folder.join("src/main.rs"), PROGRAM)?)
}

fn run(what: &str, command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {what}"))?;
    ensure!(status.success(), "{what} failed");
    Ok(())
}
