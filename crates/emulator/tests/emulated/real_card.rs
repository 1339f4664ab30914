//! With execution skipped, MIOpen chooses as it would on the card. Each test reruns itself that way.

use std::ffi::c_void;
use std::{env, ptr};

use crate::hip::{Buffer, arch, compile, stream};
use crate::miopen::Solution;
use crate::sabotage::with_all;

const REAL_CARD: (&str, &str) = ("SKIP_EXECUTION", "on");
const HALF: i32 = 0;
const CHANNELS_LAST: i32 = 1;
const COMPUTE_UNITS: i32 = 63;
/// Solvers' numbers, which MIOpen never changes.
const NAIVE: u64 = 85;
const ASSEMBLY_IMPLICIT_GEMM: u64 = 107;

fn tensor(lengths: [i32; 4]) -> usize {
    let descriptor = create!(miopenCreateTensorDescriptor());
    ok!(miopenSetNdTensorDescriptorWithLayout(
        descriptor,
        HALF,
        CHANNELS_LAST,
        lengths.as_ptr(),
        4i32
    ));
    descriptor
}

/// What MIOpen offers for a 3×3 layer of ResNet-50 in f16, channels-last.
fn solutions(batch: i32, launches_each: bool) -> Vec<Solution> {
    let handle = create!(miopenCreateWithStream(stream()));
    let layer = create!(miopenCreateConvolutionDescriptor());
    ok!(miopenInitConvolutionDescriptor(layer, 0i32, 1i32, 1i32, 1i32, 1i32, 1i32, 1i32));
    let [data, weights] = [[batch, 64, 56, 56], [64, 64, 3, 3]].map(tensor);
    let (mut found, mut count) = (vec![Solution::default(); 16], 0usize);
    let list = found.as_mut_ptr();
    ok!(miopenConvolutionForwardGetSolution(
        handle,
        weights,
        data,
        layer,
        data,
        16usize,
        &raw mut count,
        list
    ));
    found.truncate(count);
    for &Solution { workspace: bytes, id, .. } in found.iter().filter(|_| launches_each) {
        let [x, w, y, workspace] =
            [32 << 20, 1 << 20, 32 << 20, bytes].map(|size| Buffer::<u8>::fresh(size).address);
        ok!(miopenConvolutionForwardImmediate(
            handle, weights, w, data, x, layer, data, y, workspace, bytes, id
        ));
    }
    found
}

fn ids(solutions: &[Solution]) -> Vec<u64> {
    solutions.iter().map(|solution| solution.id).collect()
}

fn compute_units() -> i32 {
    let mut count = 0;
    ok!(hipDeviceGetAttribute(&raw mut count, COMPUTE_UNITS, 0i32));
    count
}

#[test]
fn gfx942_offers_assembly_first_and_launches_it() {
    with_all(&[REAL_CARD, ("ARCH", "gfx942")], || {
        assert_eq!(compute_units(), 304);
        let (recorded, unrecorded) = (solutions(64, true), solutions(47, true));
        assert_eq!([recorded[0].id, unrecorded[0].id], [ASSEMBLY_IMPLICIT_GEMM; 2]);
        // AMD measured well under a millisecond. MIOpen's own estimates are 10 ms and more.
        assert!((0.0..1.0).contains(&recorded[0].time), "{} ms", recorded[0].time);
    });
}

#[test]
fn rdna_has_only_the_naive_solver_for_channels_last() {
    with_all(&[REAL_CARD, ("ARCH", "gfx1030")], || {
        assert_eq!((compute_units(), ids(&solutions(64, true))), (36, vec![NAIVE]));
    });
}

#[test]
fn a_run_that_executes_is_offered_no_assembly() {
    with_all(&[("ARCH", "gfx942")], || {
        assert_eq!((compute_units(), ids(&solutions(64, false))), (4, vec![NAIVE]));
    });
}

#[test]
fn stubs_stay_out_of_the_caches_of_runs_that_execute() {
    let caches = ["BURN_MIOPEN_CACHE_DIR", "MIOPEN_CUSTOM_CACHE_DIR", "MIOPEN_USER_DB_PATH"];
    with_all(&[REAL_CARD], || {
        assert!(caches.iter().all(|name| env::var(name).unwrap().ends_with("/real-card")));
        let stub = compile("not even C++", &arch()).unwrap();
        let module = create!(hipModuleLoadData(stub.as_ptr()));
        let kernel = create!(hipModuleGetFunction(module, c"any".as_ptr()));
        let (none, one) = (ptr::null::<c_void>(), 1u32);
        let launch = |threads: u32| {
            status!(hipModuleLaunchKernel(
                kernel, one, one, one, threads, one, one, 0u32, 0usize, none, none
            ))
        };
        assert_eq!([1024, 1025].map(launch), [0, 9], "launches are still checked");
    });
}
