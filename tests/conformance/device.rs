use std::process::Command;

use burn::tensor::{
    Bool, BoolStore, DType, Device, DeviceConfig, Int, Tensor, TensorData, Transaction,
};
use burn_miopen::stats;
use burn_miopen_backend::core::AllocatorMode;

use crate::harness::*;

#[test]
fn every_type_comes_back_as_it_went() {
    let device = miopen();
    for dtype in FLOATS {
        let data = TensorData::from(SPECIALS).convert_dtype(dtype);
        assert_eq!(
            Tensor::<1>::from_data(data.clone(), (&device, dtype)).into_data().as_bytes(),
            data.as_bytes()
        );
    }
    for dtype in INTS {
        let data = TensorData::from([0, 1, 127]).convert_dtype(dtype);
        assert_eq!(Tensor::<1, Int>::from_data(data.clone(), (&device, dtype)).into_data(), data);
    }
    for dtype in [BoolStore::Native, BoolStore::U8, BoolStore::U32].map(DType::Bool) {
        let mut device = private(|_| {});
        device.configure(DeviceConfig::default().bool_dtype(dtype)).unwrap();
        let [data, inverse] =
            [[true, false], [false, true]].map(|it| TensorData::from(it).convert_dtype(dtype));
        assert_eq!(Tensor::<1, Bool>::from_data(data, &device).bool_not().into_data(), inverse);
    }
    assert!(FLOATS.into_iter().chain(INTS).all(|dtype| device.supports_dtype(dtype)));
}

#[test]
fn tensors_move_between_devices_and_backends() {
    let (first, second) = (private(|_| {}), miopen());
    let x = (Tensor::<1>::from_floats([1.0, 2.0], &Device::flex()).to_device(&first) + 1.0)
        .to_device(&first);
    assert_eq!(stats(&first).host_synchronizations, 0, "staying on a device is free");
    let moved = (x.clone().to_device(&second) * 2.0).to_device(&Device::flex());
    let read = Transaction::default().register(x.clone()).register(x.int()).execute();
    assert_eq!(
        [&read[0], &read[1], &moved.into_data()].map(numbers),
        [[2.0, 3.0], [2.0, 3.0], [4.0, 6.0]]
    );
}

#[test]
fn many_threads_share_a_device_and_each_other_s_pending_tensors() {
    let device = private(|_| {});
    let mut shared = Tensor::<2>::ones([8, 8], &device);
    for round in 0..5 {
        let work = |thread: i32| {
            let mut sum = shared.clone();
            for step in 0..60 {
                sum = sum.transpose() + thread;
                match (step + thread) % 23 {
                    0 => device.flush().unwrap(),
                    1 => device.sync().unwrap(),
                    2 => assert_eq!(
                        numbers(&sum.to_data())[9],
                        f64::from(1 + round + thread * (step + 1))
                    ),
                    _ => {}
                }
            }
            sum
        };
        // The results are still pending when their threads end.
        let results = std::thread::scope(|scope| {
            [0, 1, 2, 3, 4, 5, 6, 7]
                .map(|it| scope.spawn(move || work(it)))
                .map(|it| it.join().unwrap())
        });
        for (thread, result) in (0..).zip(results) {
            assert_eq!(numbers(&result.into_data()), [f64::from(1 + round + 60 * thread); 64]);
        }
        shared = shared + 1.0;
    }
}

#[test]
fn a_long_unread_loop_runs_in_bounded_memory() {
    let device = private(|_| {});
    let mut x = Tensor::<1>::zeros([1024], &device);
    for _ in 0..5000 {
        x = x.flip([0]) + Tensor::from_floats([1.0], &device);
        assert!(device.memory_pool_usage().unwrap().number_allocs < 100);
    }
    assert_eq!(numbers(&x.into_data()), [5000.0; 1024]);
}

#[test]
fn memory_is_reported_reused_and_released() {
    let device = private(|settings| settings.allocator = AllocatorMode::Caching);
    let usage = || device.memory_pool_usage().unwrap();
    for _ in 0..3 {
        let held = [Tensor::<1>::ones([100], &device), Tensor::ones([1 << 20], &device)];
        device.sync().unwrap();
        let now = usage();
        assert_eq!(
            (now.number_allocs, now.bytes_in_use, now.bytes_padding),
            (2, 400 + (4 << 20), 112)
        );
        assert_eq!((now.bytes_reserved, stats(&device).driver_allocations), (22 << 20, 2));
        drop(held);
    }
    let pools = device.memory_pool_report().unwrap();
    assert_eq!(
        pools.iter().map(|it| (it.pages, it.largest_alloc)).collect::<Vec<_>>(),
        [(1, 400), (1, 4 << 20)]
    );
    device.memory_cleanup();
    assert_eq!(usage(), Default::default());
}

#[test]
fn the_exact_allocator_caches_and_rounds_nothing() {
    let device = private(|settings| settings.allocator = AllocatorMode::Exact);
    for allocations in 1..3 {
        let x = Tensor::<1>::from_floats([1.0, 2.0, 3.0], &device) * 2.0;
        assert_eq!(numbers(&x.to_data()), [2.0, 4.0, 6.0]);
        assert_eq!(
            (device.memory_pool_usage().unwrap().bytes_reserved, stats(&device).driver_allocations),
            (12, allocations)
        );
    }
}

#[test]
fn an_impossible_size_fails_its_readers_and_spares_the_device() {
    let device = private(|_| {});
    let huge = Tensor::<2>::ones([1 << 24, 1 << 24], &device);
    let dependent = huge.clone().narrow(0, 0, 1).narrow(1, 0, 1) + 1.0;
    for error in
        [device.sync().unwrap_err().to_string(), dependent.try_into_data().unwrap_err().to_string()]
    {
        assert!(
            error.contains("full: out of device memory: 1125899906842624 bytes requested"),
            "{error}"
        );
    }
    device.sync().unwrap();
    assert_eq!(numbers(&Tensor::<1>::ones([2], &device).into_data()), [1.0; 2]);
}

#[test]
fn a_profile_runs_its_work_between_device_events() {
    let device = private(|_| {});
    let (held, duration) = device.profile(|| Tensor::<2>::ones([256, 256], &device).exp()).unwrap();
    assert_eq!((stats(&device).launches, stats(&device).host_synchronizations), (1, 0));
    assert_eq!(format!("{:?}", duration.timing_method()), "Device");
    let ticks = burn::tensor::read_sync(duration.into_future()).unwrap();
    assert!(!ticks.duration().is_zero() && held.dims() == [256, 256]);
}

/// Settings are read once, so each case is a process of its own: this test again, which then only
/// opens a device.
#[test]
fn the_environment_is_obeyed_or_refused() {
    const CHILD: &str = "CONFORMANCE_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return println!("opened: {}", burn_miopen::info(&burn_miopen::device(0)));
    }
    let run = |variables: &[(&str, &str)]| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["the_environment_is_obeyed_or_refused", "--nocapture"]).env(CHILD, "1");
        let output = child.envs(variables.iter().copied()).output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    };
    let absent = if platform() == Platform::Cuda { "hip" } else { "cuda" };
    for (variables, expected) in [
        (&[("BURN_MIOPEN_PLATFORM", " Host ")][..], "on host, with"),
        (
            &[("BURN_MIOPEN_PLATFORM", "metal")],
            "BURN_MIOPEN_PLATFORM=\"metal\" is not valid: expected hip, cuda or host",
        ),
        (&[("BURN_MIOPEN_PLATFORM", absent)], "platform was asked for, but has no device"),
        (&[("BURN_MIOPEN_ALLOCATOR", "fast")], "expected caching or exact"),
        (&[("BURN_MIOPEN_PLATFORM", "host"), ("CC", "no-such-compiler")], "needs a C compiler"),
    ] {
        let output = run(variables);
        assert!(output.contains(expected), "{variables:?}: {output}");
    }
    let output = run(&[("BURN_MIOPEN_PLATFORM", "")]);
    assert_eq!(
        output.matches("no GPU found, running on the CPU").count(),
        output.matches("on host, with").count(),
        "{output}"
    );
    assert!(output.contains("opened: "), "{output}");
}

#[test]
fn a_living_thread_s_bad_index_fails_another_thread_s_reads_once() {
    let device = private(|_| {});
    let table = Tensor::<1>::from_floats([5.0, 6.0], &device);
    let pick = |index| table.clone().select(0, Tensor::from_ints([index], &device));
    let (bad, good) = (pick(2), pick(1));
    let reader = move || {
        assert!(bad.try_into_data().unwrap_err().to_string().contains("index 2 is out of range"));
        assert_eq!(numbers(&good.into_data()), [6.0]);
    };
    std::thread::spawn(reader).join().unwrap();
    assert!(device.sync().is_err(), "the thread that caused it hears of it too");
}

#[test]
fn a_tensor_that_keeps_growing_reserves_at_most_four_times_its_size() {
    let device = private(|_| {});
    let piece = || Tensor::<1>::empty([1 << 18], &device);
    let mut grown = piece();
    for mebibytes in 2..=64_u64 {
        grown = Tensor::cat(vec![grown, piece()], 0);
        device.flush().unwrap();
        let reserved = device.memory_pool_usage().unwrap().bytes_reserved >> 20;
        assert!(mebibytes < 16 || reserved <= 4 * mebibytes, "{reserved} for {mebibytes} MiB");
    }
}
