//! The failures that variables ask for. Each test reruns itself with one of them set.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};
use std::{env, fs, thread};

use crate::gemm::{F32, multiply};
use crate::hip::{self, Buffer, compile};
use crate::kernels::{argument, try_launch};

const CHILD: &str = "SABOTAGED_CHILD";
const BATCH_NORM: &str = "miopen::the_batch_norm_kernel_reduces_across_a_block";

fn run(test: &str, name: &str, value: &str) -> Output {
    run_with_all(test, &[(name, value)])
}

fn run_with_all(test: &str, variables: &[(&str, &str)]) -> Output {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test]).envs([(CHILD, "1"), ("MIOPEN_DISABLE_CACHE", "1")]);
    for (name, value) in variables {
        command.env(format!("BURN_MIOPEN_EMULATOR_{name}"), value);
    }
    command.output().unwrap()
}

pub fn with(name: &str, value: &str, body: impl FnOnce()) {
    with_all(&[(name, value)], body);
}

pub fn with_all(variables: &[(&str, &str)], body: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        return body();
    }
    let output = run_with_all(thread::current().name().unwrap(), variables);
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

fn allocation_statuses() -> [i32; 4] {
    [(); 4].map(|()| status!(hipMalloc(&mut 0usize, 16usize)))
}

fn compiles(kernel: &str) -> Result<(), String> {
    compile(&format!("extern \"C\" __global__ void {kernel}() {{}}"), &hip::arch()).map(drop)
}

pub fn identify(out: &Buffer<u32>) -> i32 {
    try_launch(c"identify", [1; 3], [3, 1, 1], &[argument(&out.address)])
}

#[test]
fn one_allocation_fails() {
    with("FAIL_ALLOCATION", "2", || assert_eq!(allocation_statuses(), [0, 2, 0, 0]));
}

#[test]
fn allocations_fail_from_one_on() {
    with("FAIL_ALLOCATION", "3..", || assert_eq!(allocation_statuses(), [0, 0, 2, 2]));
}

#[test]
fn one_compile_fails() {
    let failure = Err("compile 2 fails on request".into());
    with("FAIL_COMPILE", "2", || assert_eq!(["k"; 3].map(compiles), [Ok(()), failure, Ok(())]));
}

#[test]
fn compiles_fail_by_name() {
    let failure = Err("the compile of add_bias fails on request".into());
    with("FAIL_COMPILE_OF", "bia", || {
        assert_eq!(["add", "add_bias"].map(compiles), [Ok(()), failure]);
    });
}

#[test]
fn one_launch_fails_and_writes_nothing() {
    with("FAIL_LAUNCH", "2", || {
        let outputs = [(); 3].map(|()| Buffer::fresh(3));
        assert_eq!(outputs.each_ref().map(identify), [0, 719, 0]);
        assert_eq!(outputs.map(|out| out.read()[1]), [1, u32::MAX, 1]);
    });
}

#[test]
fn only_what_the_chosen_kernel_writes_is_corrupted() {
    with("CORRUPT", "dentif", || {
        let (out, other) = (Buffer::fresh(4), Buffer::<i32>::fresh(2));
        assert_eq!(identify(&out), 0);
        assert_eq!(out.read(), [0x8000_8000, 0x8000_8001, 0x8000_8002, u32::MAX]);
        let arguments = [argument(&other.address), argument(&true)];
        assert_eq!(try_launch(c"reverse", [1; 3], [2, 1, 1], &arguments), 0);
        assert_eq!(other.read(), [1, 0]);
    });
}

/// The words around three that a kernel writes.
fn neighbours() -> [u32; 2] {
    let out = Buffer::<u32>::fresh(5);
    assert_eq!(try_launch(c"identify", [1; 3], [3, 1, 1], &[argument(&(out.address + 4))]), 0);
    assert_eq!(out.read()[1..4], [0, 1, 2]);
    [0, 4].map(|index| out.peek()[index])
}

#[test]
fn a_kernel_writes_past_its_result() {
    with("OVERRUN", "identify", || assert_eq!(neighbours(), [u32::MAX, 0xffff_7fff]));
}

#[test]
fn a_kernel_writes_before_its_result() {
    with("UNDERRUN", "identify", || assert_eq!(neighbours(), [0x7fff_ffff, u32::MAX]));
}

#[test]
fn miopen_is_sabotaged_too() {
    for (name, value) in [
        ("FAIL_COMPILE", "1.."),
        ("FAIL_COMPILE_OF", "BatchNormFwdTrain"),
        ("FAIL_LAUNCH", "1"),
        ("CORRUPT", "BatchNormFwdTrain"),
    ] {
        let output = run(BATCH_NORM, name, value);
        let is_reported = String::from_utf8_lossy(&output.stderr).contains("on request");
        assert!(is_reported && !output.status.success(), "{name}: {output:?}");
    }
    assert!(run(BATCH_NORM, "FAIL_COMPILE_OF", "Conv").status.success());
}

#[test]
fn skipped_execution_runs_nothing_and_needs_no_memory() {
    with("SKIP_EXECUTION", "only", || {
        let (out, one) = (Buffer::from(&[7; 3]), 1f32);
        assert_eq!(identify(&out), 0);
        assert_eq!(out.read(), [7; 3]);
        let (matrices, one) = ([17, 6, 8].map(|n| Buffer::from(&vec![1f32; n])), &raw const one);
        let addresses = matrices.each_ref().map(|matrix| matrix.address);
        assert_eq!(multiply([F32; 2], one as usize, one as usize, addresses, 3), 0);
        assert_eq!(matrices[2].read(), [1.0; 8]);

        let bytes = 64usize << 30;
        let [from, to] = [(); 2].map(|()| Buffer::<u8>::fresh(bytes).address);
        ok!(hipMemset(from, 1i32, bytes));
        ok!(hipMemcpy(to, from, bytes, hip::INFERRED_DIRECTION));
        ok!(hipFree(from));
        let pages = fs::read_to_string("/proc/self/statm").unwrap();
        let resident: usize = pages.split(' ').nth(1).unwrap().parse().unwrap();
        assert!(resident * 4096 < 1 << 30, "{resident} pages");
    });
}

#[test]
fn a_bad_value_stops_the_program() {
    for (name, value) in [
        ("FAIL_ALLOCATION", "0"),
        ("FAIL_COMPILE", "conv"),
        ("FAIL_LAUNCH", "1..3"),
        ("FAIL_COMPILE_OF", "a,b"),
        ("CORRUPT", "conv*"),
        ("SKIP_EXECUTION", "maybe"),
        ("HIP_VERSION", "7.2"),
    ] {
        let output = run(BATCH_NORM, name, value);
        let complaint = format!("BURN_MIOPEN_EMULATOR_{name}={value:?} is not valid: expected");
        assert!(String::from_utf8_lossy(&output.stderr).contains(&complaint), "{output:?}");
        assert_eq!(output.status.code(), Some(2));
    }
}

#[test]
fn a_product_aborts_if_the_kernel_folder_lacks_the_gpu() {
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.arg("gemm::").env("ROCBLAS_TENSILE_LIBPATH", "/nowhere").output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output:?}");
}
