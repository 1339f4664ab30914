//! Reruns a test in a process of its own, for variables that are read once and for its output.
//!
//! A test does its device work and returns if [`is_child`], and otherwise calls [`rerun`].

use std::net::TcpListener;
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

const CHILD: &str = "BURN_MIOPEN_TEST_CHILD";

pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Runs the calling test again with these variables. It must pass. Returns all that it printed.
#[track_caller]
pub fn rerun(variables: &[(&str, &str)]) -> String {
    assert!(env::var_os("BURN_MIOPEN_EMULATOR_ARCH").is_some(), "run `cargo xtask test-miopen`");
    passed(start(variables), variables)
}

/// Starts what [`rerun`] runs.
fn start(variables: &[(&str, &str)]) -> Child {
    assert!(!is_child(), "a child must return before it gets here");
    let test = thread::current().name().expect("called on the test's thread").to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture"]).env(CHILD, "1");
    // A child must not inherit what others found, nor leave them what it found under sabotage.
    command.env("BURN_MIOPEN_PLAN_STORE", "off");
    command.envs(variables.iter().copied()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.stdin(Stdio::null()).spawn().unwrap()
}

#[track_caller]
fn passed(child: Child, variables: &[(&str, &str)]) -> String {
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let passed = output.status.success() && text.contains("ok. 1 passed");
    assert!(passed, "the child with {variables:?} failed ({}):\n{text}", output.status);
    text
}

/// [`rerun`] with empty caches, so that the backend and MIOpen compile and search afresh, and later
/// runs inherit nothing from this one.
#[track_caller]
pub fn rerun_cold(variables: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let caches = ["BURN_MIOPEN_CACHE_DIR", "MIOPEN_CUSTOM_CACHE_DIR", "MIOPEN_USER_DB_PATH"];
    rerun(&[&caches.map(|name| (name, folder.path().to_str().unwrap())), variables].concat())
}

/// [`rerun`] on another architecture, with the caches that `cargo xtask emulate` gives that one.
#[track_caller]
pub fn rerun_on(architecture: &str, variables: &[(&str, &str)]) -> String {
    let install = env::var("BURN_MIOPEN_EMULATOR_INSTALL").expect("run `cargo xtask test-miopen`");
    let [ours, miopens] =
        ["burn-miopen", "miopen"].map(|it| format!("{install}/{architecture}/{it}"));
    let moved = [
        ("BURN_MIOPEN_EMULATOR_ARCH", architecture),
        ("BURN_MIOPEN_CACHE_DIR", &ours),
        ("MIOPEN_CUSTOM_CACHE_DIR", &miopens),
        ("MIOPEN_USER_DB_PATH", &miopens),
    ];
    rerun(&[&moved, variables].concat())
}

/// [`rerun`], as each of these ranks of a world of `size` at once. Each has an emulated GPU of its own.
/// They can also share a real one, since NCCL takes each for another machine.
pub fn rerun_ranks(ranks: Range<usize>, size: usize, variables: &[(&str, &str)]) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let size = size.to_string();
    let world = [
        ("WORLD_SIZE", &*size),
        ("BURN_MIOPEN_EMULATOR_DEVICES", &size),
        ("NCCL_COMM_ID", &address),
    ];
    let start_rank = |rank: String| {
        let own = ["RANK", "LOCAL_RANK", "NCCL_HOSTID"].map(|name| (name, &*rank));
        start(&[&world[..], &own, variables].concat())
    };
    let children: Vec<_> = ranks.map(|rank| start_rank(rank.to_string())).collect();
    // All at once, since a rank whose pipe is full would hold up the others.
    thread::scope(|scope| {
        children.into_iter().for_each(|child| _ = scope.spawn(|| passed(child, variables)));
    });
}
