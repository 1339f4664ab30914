//! Running out of memory, and the allocator under random use.

use burn::tensor::module::{conv2d, interpolate};
use burn::tensor::ops::{ConvOptions, InterpolateMode, InterpolateOptions};
use burn::tensor::{Device, Distribution, Int, Tensor};
use burn_miopen::stats;
use burn_miopen_backend::core::{self, AllocatorMode, DType, Guards, Layout, Settings};

use super::{control, live_objects};
use crate::child::{is_child, rerun};
use crate::harness::{assert_agrees, miopen, numbers, private};
use crate::model::Trainer;

const SMALL_DEVICE: (&str, &str) = ("BURN_MIOPEN_EMULATOR_MEMORY_MIB", "64");

/// Tensors of `len` floats, until the next does not fit, and the error that says so.
fn fill(device: &Device, len: usize) -> (Vec<Tensor<1>>, String) {
    let mut held = Vec::new();
    loop {
        let tensor = Tensor::ones([len], device);
        match device.flush() {
            Ok(()) => held.push(tensor),
            Err(error) => return (held, error.to_string()),
        }
    }
}

#[test]
fn after_running_out_a_process_frees_tensors_and_goes_on() {
    if is_child() {
        let device = miopen();
        let (large, error) = fill(&device, 4 << 20);
        let numbers_given = "16777216 bytes requested, 67108864 in use, 67108864 reserved, 0 free";
        assert!(error.contains(&format!("full: out of device memory: {numbers_given}")), "{error}");

        let train = |device| Trainer::new(device).step(4).try_into_data();
        let error = train(&device).unwrap_err().to_string();
        assert!(error.contains("out of device memory"), "{error}");
        assert_eq!(numbers(&large[3].clone().narrow(0, 0, 2).into_data()), [1.0; 2]);

        // Small tensors cannot use the cached blocks, so those must go back to the driver.
        drop((large, device.sync()));
        assert_eq!(fill(&device, 1 << 18).0.len(), 64);
        assert_agrees(&train(&device).unwrap(), &train(&Device::flex()).unwrap(), "the loss");
        return assert_eq!(
            stats(&device).fallbacks.iter().find(|it| it.reason.contains("memory")),
            None
        );
    }
    rerun(&[SMALL_DEVICE]);
}

#[test]
fn running_out_inside_a_template_fails_only_what_needed_the_memory() {
    if is_child() {
        let device = miopen();
        let step = |count: Tensor<1>| {
            let count = (count + 1.0).cumsum(0);
            let large = count.clone().expand([1 << 10, 1 << 10]).cumsum(0);
            let (corner, count) =
                (large.narrow(0, 1, 1).narrow(1, 0, 1) * 2.0, count.cumsum(0) + 1.0);
            (device.flush(), corner, count)
        };
        let count = (0..5).fold(Tensor::zeros([1], &device), |count, _| step(count).2);
        assert!(stats(&device).repeated_dispatches > 0);

        let held = fill(&device, 1 << 19).0;
        let (flushed, corner, count) = step(count);
        for error in
            [flushed.unwrap_err().to_string(), corner.try_into_data().unwrap_err().to_string()]
        {
            assert!(error.contains("out of device memory"), "{error}");
        }
        drop(held);
        let (flushed, corner, count) = step(count);
        flushed.unwrap();
        return assert_eq!(
            [corner.into_data(), count.into_data()].map(|it| numbers(&it)),
            [[52.0], [14.0]]
        );
    }
    rerun(&[SMALL_DEVICE]);
}

#[test]
fn an_impossible_size_is_refused_without_asking_the_driver() {
    const HUGE: usize = 1 << 24;
    let device = private(|_| {});
    let one = Tensor::<4>::from_floats([[[[1.0]]]], &device);
    let wide = |axis| one.clone().repeat_dim(axis, HUGE);
    let nearest = InterpolateOptions::new(InterpolateMode::Nearest);
    let padded = ConvOptions::new([1; 2], [HUGE; 2], [1; 2], 1);
    let cases = [
        Tensor::zeros([1, 1, HUGE, HUGE], &device),
        Tensor::zeros([1, 1 << 15, HUGE, HUGE], &device),
        Tensor::random([1, 1, HUGE, HUGE], Distribution::Default, &device),
        Tensor::<1, Int>::arange(0..1 << 48, &device).float().unsqueeze(),
        one.clone().expand([1, 1, HUGE, HUGE]),
        wide(2) + wide(3),
        wide(2).matmul(wide(3)),
        interpolate(one.clone(), nearest.with_output_size([HUGE; 2])),
        conv2d(one.clone(), one.clone(), None, padded),
    ];
    for (index, tensor) in cases.into_iter().enumerate() {
        let error = tensor.try_into_data().unwrap_err().to_string();
        assert!(error.contains("out of device memory"), "case {index}: {error}");
    }
    assert_eq!(stats(&device).driver_allocations, 1);
    assert_eq!(numbers(&one.into_data()), [1.0]);
}

#[test]
fn running_out_is_reported_as_such_where_the_driver_does_not_tell_what_is_free() {
    let device = core::Device::open(0, Settings::from_env().unwrap()).unwrap();
    control("emulator_fail_call", 1);
    let error = device.allocate(Layout::contiguous(&[1 << 60]), DType::U8).unwrap_err();
    assert_eq!(control("emulator_fail_call", 0), 0, "the question has failed");
    assert!(matches!(error, core::Error::OutOfMemory { .. }), "{error}");
}

fn use_at_random(device: &core::Device, random: &mut fastrand::Rng) {
    let (mut live, mut refusals) = (Vec::<core::Tensor>::new(), 0);
    for _ in 0..400 {
        let bytes = 1 + random.usize(..1 << 25) / (1 << (2 * random.u32(..10)));
        match random.u8(..20) {
            0 => device.allocator().release_cache().unwrap(),
            1..8 if !live.is_empty() => drop(live.swap_remove(random.usize(..live.len()))),
            _ => match device.allocate(Layout::contiguous(&[bytes]), DType::U8) {
                Ok(tensor) => live.push(tensor),
                Err(core::Error::OutOfMemory { .. }) => refusals += 1,
                Err(other) => panic!("{other}"),
            },
        }
        let mut spans: Vec<_> = live.iter().map(|it| (it.address(), it.len() as u64)).collect();
        spans.sort_unstable();
        assert!(spans.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0), "{spans:?}");
        let [small, large] = device.allocator().usage();
        assert_eq!(small.in_use + large.in_use, live.iter().map(core::Tensor::len).sum::<usize>());
        let free = device.runtime().free_memory().unwrap();
        assert_eq!(small.reserved + large.reserved + free, device.properties().memory);
    }
    assert!(refusals > 0);
}

#[test]
fn under_random_use_nothing_overlaps_or_leaks_and_everything_merges() {
    if is_child() {
        let (before, mut random) = (live_objects(), fastrand::Rng::with_seed(1));
        for allocator in [AllocatorMode::Caching, AllocatorMode::Exact] {
            for guards in [Guards::Off, Guards::Both] {
                let settings = Settings { allocator, guards, ..Settings::from_env().unwrap() };
                let device = core::Device::open(0, settings).unwrap();
                use_at_random(&device, &mut random);
                // This fits only if every segment has merged, and gone back to the driver.
                device.allocate(Layout::contiguous(&[63 << 20]), DType::U8).unwrap();
                drop(device);
                assert_eq!(live_objects(), before);
            }
        }
        return;
    }
    rerun(&[SMALL_DEVICE]);
}
