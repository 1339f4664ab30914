//! The thread that hands launches to the driver.

use burn::tensor::{DType, Tensor};
use burn_miopen::stats;

use crate::child::{is_child, rerun};
use crate::harness::{Source, agree_on, miopen, numbers, panic_text, private};

fn has_launch_thread() -> bool {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let mut names = tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("comm")));
    names.any(|name| name.is_ok_and(|name| name.starts_with("burn-miopen lau")))
}

/// Far more operations than a batch holds, with uploads into memory that they have just freed.
fn long_run(source: &mut Source) -> Tensor<2> {
    (0..300).fold(source.float([6, 6], DType::F32), |x, _| {
        x.matmul(source.float([6, 6], DType::F32)).tanh() + source.float([1, 6], DType::F32)
    })
}

#[test]
fn long_runs_launch_from_a_thread_unless_that_is_turned_off() {
    if is_child() {
        let device = private(|_| {});
        agree_on(&device, |source| vec![long_run(source).into_data()]);
        return println!("thread: {}", has_launch_thread());
    }
    assert!(rerun(&[]).contains("thread: true"));
    assert!(rerun(&[("BURN_MIOPEN_LAUNCH_THREAD", "off")]).contains("thread: false"));
}

#[test]
fn a_launch_that_fails_there_spoils_what_follows_it_and_nothing_from_before_or_after() {
    if !is_child() {
        return drop(rerun(&[("BURN_MIOPEN_EMULATOR_FAIL_LAUNCH", "50")]));
    }
    let device = miopen();
    let earlier = Tensor::<1>::from_floats([1.0, 2.0], &device) * 2.0;
    device.sync().unwrap();
    let sum = |x: Tensor<1>, _| x.sum().expand([2]) * 0.5;
    let spoiled = (0..200).fold(earlier.clone(), sum);
    for result in [spoiled.clone(), spoiled + 1.0] {
        let error = panic_text(|| result.into_data());
        assert!(error.contains("hipModuleLaunchKernel"), "{error}");
    }
    drop(device.sync());
    device.sync().unwrap();
    let launches = stats(&device).launches;
    assert_eq!(numbers(&(0..200).fold(earlier, sum).into_data()), [3.0; 2]);
    assert_eq!(stats(&device).launches - launches, 201);
}
