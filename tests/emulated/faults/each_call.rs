//! Each call into HIP and rocBLAS fails in turn, also those that MIOpen makes.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use burn::tensor::{Device, Tensor, capture};
use burn_miopen_backend::core::ops::copy;
use burn_miopen_backend::core::{self, AllocatorMode, DType, Settings};

use super::{control, free_bytes, live_objects};
use crate::child::{is_child, rerun};
use crate::devices::{TWO, both};
use crate::harness::{assert_agrees, numbers, private, untuned};
use crate::model::Trainer;

/// The result of `work` with its `n`-th call failing, or `None` if it makes fewer.
fn with_failing_call<T>(n: u64, work: impl FnOnce() -> T) -> Option<T> {
    control("emulator_fail_call", n);
    let result = work();
    (control("emulator_fail_call", 0) == 0).then_some(result)
}

/// The operation and the call in an error, which must name both.
#[track_caller]
fn culprits(error: &str) -> (String, String) {
    let named = error.split_once("burn-miopen: ").and_then(|(_, text)| text.split_once(": "));
    let (op, cause) = named.unwrap_or_else(|| panic!("no operation in {error:?}"));
    assert!(!op.split(' ').any(|word| is_call(&word)), "no operation in {error:?}");
    let call = cause.split(' ').find(is_call).unwrap_or_else(|| panic!("no call in {error:?}"));
    (op.to_owned(), call.to_owned())
}

fn is_call(word: &&str) -> bool {
    ["hip", "miopen", "rocblas_"].iter().any(|it| word.starts_with(it))
}

/// Returns the calls that errors have named.
fn fail_each_call(device: &Device, work: impl Fn(&Device) -> Vec<Tensor<1>>) -> BTreeSet<String> {
    let expected: Vec<_> = work(&Device::flex()).into_iter().map(Tensor::into_data).collect();
    // Compares what can be read, and gives the errors.
    let run = |when: &str| {
        let mut errors = Vec::new();
        for (result, expected) in work(device).into_iter().zip(&expected) {
            match result.try_into_data() {
                Ok(actual) => assert_agrees(&actual, expected, when),
                Err(error) => errors.push(error.to_string()),
            }
        }
        errors.extend(device.sync().err().map(|error| error.to_string()));
        errors
    };
    let memory = || {
        let usage = device.memory_pool_usage().unwrap();
        (usage.number_allocs, usage.bytes_in_use, free_bytes() + usage.bytes_reserved)
    };
    assert_eq!(run("at first"), [""; 0]);
    let (mut before, mut calls) = (memory(), BTreeSet::new());
    for n in 1.. {
        let when = format!("with call {n} failing");
        let Some(mut errors) = with_failing_call(n, || run(&when)) else { break };
        // A failure to free a tensor is kept for the next allocation.
        errors.extend(
            Tensor::<1>::from_floats([0.0], device).try_into_data().err().map(|it| it.to_string()),
        );
        calls.extend(errors.iter().map(|error| culprits(error).1));
        // Memory that the driver has refused to take back is all that may be lost.
        if errors.iter().any(|error| error.contains("hipFree")) {
            before.2 = memory().2;
        }
        assert_eq!(memory(), before, "{when}: {errors:?}");
    }
    assert_eq!(run("at last"), [""; 0]);
    calls
}

#[track_caller]
fn assert_among(calls: &BTreeSet<String>, expected: &[&str]) {
    for call in expected {
        assert!(calls.iter().any(|it| it.starts_with(call)), "{call} is not among {calls:?}");
    }
}

fn training_step(device: &Device) -> Vec<Tensor<1>> {
    let mut trainer = Trainer::new(device);
    vec![trainer.step(4), trainer.validate(4)]
}

#[test]
fn a_training_step_gives_right_values_or_names_the_operation_and_the_call() {
    if is_child() {
        let device = private(untuned);
        // What survives a failure can fuse otherwise, and load another kernel. A leak would recur.
        fail_each_call(&device, training_step);
        let before = live_objects();
        let calls = fail_each_call(&device, training_step);
        assert_among(&calls, &["hipMemcpyAsync", "hipModuleLaunchKernel", "hipEventSynchronize"]);
        assert_among(&calls, &["rocblas_gemm", "miopenConvolutionBackwardWeights"]);
        return assert_eq!(live_objects(), before);
    }
    rerun(&[]);
}

#[test]
fn so_does_a_step_that_builds_and_checks_every_plan_anew() {
    if is_child() {
        let device = private(|settings| {
            untuned(settings);
            (settings.plan_store, settings.plan_capacity) = (false, 1.try_into().unwrap());
        });
        assert_among(&fail_each_call(&device, training_step), &["miopenConvolutionForward"]);
        // What MIOpen fails to run on trial is refused, and takes another route.
        let fallbacks = burn_miopen::stats(&device).fallbacks;
        return assert!(fallbacks.iter().any(|it| it.reason.contains("miopenExecuteFusionPlan")));
    }
    rerun(&[]);
}

#[test]
fn so_does_work_that_allocates_and_frees_every_tensor() {
    if is_child() {
        let device = private(|settings| settings.allocator = AllocatorMode::Exact);
        let calls = fail_each_call(&device, |device| {
            let x = Tensor::<2>::from_floats([[1.0, 2.0], [3.0, 4.0]], device);
            vec![(x.clone().matmul(x) + 1.0).sum()]
        });
        return assert_among(&calls, &["hipMalloc", "hipFree"]);
    }
    rerun(&[]);
}

#[test]
fn so_does_a_move_to_another_device_and_back() {
    if is_child() {
        let [first, second] = both();
        let calls = fail_each_call(&first, |device| {
            let other = if *device == first { &second } else { device };
            let there = (Tensor::<1>::from_floats([1.0, 2.0], device) + 1.0).to_device(other);
            vec![(there * 2.0).to_device(device)]
        });
        return assert_among(&calls, &["hipMemcpyPeerAsync", "hipStreamWaitEvent"]);
    }
    rerun(&[TWO]);
}

#[test]
fn a_capture_gives_right_values_or_an_error() {
    if is_child() {
        let device = private(untuned);
        let work = || {
            let input = RefCell::new(Tensor::<2>::zeros([2, 2], &device));
            let mut graph =
                capture(&device, || (input.borrow().clone() + 1.0).matmul(input.borrow().clone()));
            let new = Tensor::from_floats([[1.0, 2.0], [3.0, 4.0]], &device);
            input.borrow_mut().inplace(|old| old.slice_assign([0..2, 0..2], new));
            // SAFETY: its input is alive, and only this thread uses it.
            (numbers(&unsafe { graph.replay() }.to_data()), graph.is_hardware())
        };
        let (right, mut reruns) = (vec![11.0, 16.0, 19.0, 28.0], 0);
        assert_eq!(work(), (right.clone(), true));
        for n in 1.. {
            match with_failing_call(n, || catch_unwind(AssertUnwindSafe(work))) {
                None => break,
                Some(Ok((values, is_hardware))) => {
                    assert_eq!(values, right, "with call {n} failing");
                    reruns += u32::from(!is_hardware);
                }
                Some(Err(panic)) => drop(culprits(panic.downcast_ref::<String>().unwrap())),
            }
            // Dropping the graph may have failed too.
            device.sync().or_else(|_| device.sync()).unwrap();
            assert_eq!(work(), (right.clone(), true), "after call {n} failed");
        }
        assert_eq!(device.memory_pool_usage().unwrap().number_allocs, 0);
        return assert!(reruns > 0);
    }
    rerun(&[]);
}

#[test]
fn a_device_that_fails_to_open_or_to_start_leaves_nothing_behind() {
    if is_child() {
        let start = || -> core::Result<_> {
            let device = core::Device::open(0, Settings::from_env()?)?;
            let (bytes, mut floats) = (device.upload(&[1, 2], &[2], DType::U8)?, [0; 8]);
            let cast = copy::cast(&mut device.context(Default::default()), &bytes, DType::F32)?;
            device.download(&cast, &mut floats)?;
            assert_eq!(floats.as_chunks().0, [1.0, 2.0].map(f32::to_ne_bytes));
            Ok(device)
        };
        drop(start().unwrap());
        let (before, mut errors) = (live_objects(), 0);
        for n in 1.. {
            let Some(device) = with_failing_call(n, start) else { break };
            if let Err(error) = device.as_ref().map_err(ToString::to_string) {
                assert!(error.split(' ').any(|word| is_call(&word)), "no call in {error:?}");
                errors += 1;
            }
            drop(device);
            assert_eq!(live_objects(), before, "after call {n} failed");
        }
        return assert!(errors > 10);
    }
    rerun(&[]);
}

#[test]
fn a_deferred_failure_reaches_whoever_reads_the_result() {
    let device = private(|_| {});
    let input = Tensor::<1>::from_floats([1.0, 2.0], &device);
    drop(input.clone().sin().into_data());
    let failed = input.clone().sin();
    assert!(with_failing_call(2, || device.flush()).unwrap().is_err());
    let reader = thread::spawn(move || {
        let derived = (failed.clone().flip([0]) + 1.0).sum();
        [derived, failed.clone(), failed].map(|it| it.try_into_data().unwrap_err().to_string())
    });
    for error in reader.join().unwrap() {
        assert_eq!(culprits(&error), ("Sin".into(), "hipModuleLaunchKernel".into()));
    }
    assert_eq!(numbers(&input.into_data()), [1.0, 2.0]);
}

#[test]
fn a_bad_index_is_still_reported_after_a_failed_read() {
    let device = private(|_| {});
    let table = Tensor::<1>::from_floats([5.0, 6.0], &device);
    for n in 1.. {
        let picked = table.clone().select(0, Tensor::from_ints([2], &device));
        device.flush().unwrap();
        let read = || picked.clone().try_into_data().map_err(|error| error.to_string());
        let Some(first) = with_failing_call(n, read) else { return assert!(n > 10) };
        assert!(first.is_err(), "call {n}");
        let reports = [read(), read(), read()].into_iter().filter_map(Result::err);
        assert_eq!(reports.filter(|it| it.contains("index 2")).count(), 3, "call {n}");
    }
}
