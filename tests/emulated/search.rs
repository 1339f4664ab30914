//! How a convolution's algorithm is chosen, as MIOpen's own log tells it.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Tensor, TensorData};
use burn_miopen::{DeviceBuilder, Search, stats};

use crate::child::{is_child, rerun, rerun_cold};
use crate::harness::{Source, agree, agree_on, miopen, private};
use crate::miopen_log::{LOGGING, calls};

const FIND: &str = "miopenFindSolutions";
const RUN_IMMEDIATE: &str = "miopenConvolutionForwardImmediate";

fn convolve(input: Tensor<4>, weight: Tensor<4>) -> Tensor<4> {
    conv2d(input, weight, None, ConvOptions::new([1; 2], [1; 2], [1; 2], 1))
}

fn small_convolution(source: &mut Source) -> Vec<TensorData> {
    let [input, weight] = [[1, 2, 6, 6], [3, 2, 3, 3]].map(|it| source.float(it, DType::F32));
    vec![convolve(input, weight).into_data()]
}

#[test]
fn each_policy_reaches_miopen() {
    if is_child() {
        return agree(small_convolution);
    }
    for (policy, expected) in [("", &[][..]), ("find", &["0"]), ("exhaustive", &["1"])] {
        let log = rerun(&[LOGGING, ("BURN_MIOPEN_SEARCH", policy)]);
        assert_eq!(calls(&log, FIND).len(), expected.len(), "{policy:?}");
        let searches = calls(&log, "miopenSetFindOptionTuning").into_iter();
        let exhaustive: Vec<_> = searches.map(|call| call.argument("value")).collect();
        assert_eq!(exhaustive, expected, "{policy:?}");
    }
}

#[test]
fn racing_threads_search_once() {
    const THREADS: usize = 4;
    if is_child() {
        let start = Barrier::new(THREADS);
        let race = || {
            start.wait();
            let device = DeviceBuilder::new().search(Search::Find).open(0).unwrap();
            agree_on(&device, small_convolution);
        };
        thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(race))));
        let stats = stats(&miopen());
        assert_eq!((stats.plan_misses, stats.searches), (1, 1));
        return assert_eq!(stats.vendor_calls.convolution_forward, THREADS as u64);
    }
    assert_eq!(calls(&rerun_cold(&[LOGGING]), FIND).len(), 1);
}

#[test]
fn a_search_touches_no_live_data_and_no_stale_byte_reaches_the_result() {
    if is_child() {
        agree(|source| {
            let [input, weight, bystander] = [[1, 8, 32, 32], [16, 8, 3, 3], [1, 16, 32, 32]]
                .map(|shape| source.float(shape, DType::F32));
            // The output and the workspace are cut from what this leaves in the cache.
            let stale = source.float_with([200_000], DType::F32, |_| f64::NAN);
            drop(stale.into_data());
            let outputs = [(); 2].map(|()| convolve(input.clone(), weight.clone()).into_data());
            outputs.into_iter().chain([input, weight, bystander].map(Tensor::into_data)).collect()
        });
        return assert_eq!(stats(&miopen()).vendor_calls.convolution_forward, 2);
    }
    rerun(&[]);
    let log = rerun_cold(&[LOGGING, ("BURN_MIOPEN_SEARCH", "find")]);
    let lent = calls(&log, "miopenSetFindOptionPreallocatedTensor");
    let lent: Vec<_> = lent.into_iter().map(|call| call.argument("buffer")).collect();
    let run = calls(&log, RUN_IMMEDIATE).pop().unwrap();
    assert!(lent.len() == 3 && !["x", "w"].iter().any(|&it| lent.contains(&run.argument(it))));
}

struct PrintWarnings;

impl log::Log for PrintWarnings {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        eprintln!("warning: {}", record.args());
    }

    fn flush(&self) {}
}

#[test]
fn a_long_search_is_a_warning_that_names_the_problem() {
    if is_child() {
        log::set_logger(&PrintWarnings).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let impatient = private(|settings| settings.long_search = Duration::ZERO);
        return agree_on(&impatient, small_convolution);
    }
    let log = rerun(&[("BURN_MIOPEN_SEARCH", "find")]);
    let report = log.lines().find(|it| it.contains("warning: finished in ") && it.contains("Find"));
    assert!(report.is_some_and(|it| it.contains("[1, 2, 6, 6]")), "{log}");
}

#[test]
fn the_workspace_limit_rules_out_solvers() {
    if is_child() {
        agree(small_convolution);
        return assert_eq!(stats(&miopen()).fallbacks, []);
    }
    let largest_workspace = |log: &str| {
        let lent = calls(log, "miopenSetFindOptionPreallocatedWorkspace").into_iter();
        let used = calls(log, RUN_IMMEDIATE).into_iter().map(|it| it.argument("workSpaceSize"));
        lent.map(|it| it.argument("size")).chain(used).map(|it| it.parse::<usize>().unwrap()).max()
    };
    for policy in ["immediate", "find"] {
        // That leaves the GEMM solver, which unfolds this input into 2592 bytes.
        let only_gemm = ("MIOPEN_DEBUG_CONV_DIRECT", "0");
        let [enough, short] = ["2592", "2.5 KiB"].map(|limit| {
            let limit = ("BURN_MIOPEN_WORKSPACE_LIMIT", limit);
            rerun_cold(&[LOGGING, only_gemm, limit, ("BURN_MIOPEN_SEARCH", policy)])
        });
        assert_eq!(largest_workspace(&enough), Some(2592), "{policy}");
        assert!(largest_workspace(&short) <= Some(2560), "{policy}");
        // Each half of the image still goes to that solver.
        let last = calls(&short, RUN_IMMEDIATE).pop().unwrap();
        assert_eq!(last.argument("workSpaceSize"), "1296", "{policy}");
    }
}
