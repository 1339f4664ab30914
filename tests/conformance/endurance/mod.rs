//! Long runs and many threads: memory stays flat, and values stay right.

pub mod model;

use std::thread;

use burn::tensor::Device;
use burn_miopen::stats;
use model::Trainer;

use crate::harness::*;

/// Live tensors, their bytes, the bytes held from the driver, and the requests to it.
fn device_memory(device: &Device) -> [u64; 4] {
    device.sync().unwrap();
    let usage = device.memory_pool_usage().unwrap();
    [
        usage.number_allocs,
        usage.bytes_in_use,
        usage.bytes_reserved,
        stats(device).driver_allocations,
    ]
}

#[test]
fn memory_is_flat_after_the_second_epoch_of_training_and_validation() {
    let device = private(|_| {});
    let mut trainer = Trainer::new(&device);
    let epoch = |_| {
        // The last batch is short, and only some losses are read.
        let losses = [4, 4, 2].map(|batch| trainer.step(batch));
        let read = [&losses[1], &trainer.validate(6), &trainer.validate(4)].map(|it| it.to_data());
        assert!(read.iter().all(|loss| numbers(loss)[0].is_finite()));
        device_memory(&device)
    };
    // Validation gets its fusion plan, and the copy that goes with it, when it is met again.
    let memory: Vec<_> = (0..21).map(epoch).skip(1).collect();
    assert_eq!(memory, [memory[0]; 20]);
    drop(trainer);
    device.memory_cleanup();
    // What stays is the record in which kernels report bad labels.
    assert_eq!(device_memory(&device)[..2], [1, 2048]);
}

#[test]
fn eight_threads_train_on_one_device_as_one_would() {
    let train = |device: &Device| {
        let mut trainer = Trainer::new(device);
        let losses = [(); 3].map(|()| trainer.step(4));
        losses.into_iter().chain([trainer.validate(4)]).map(|it| it.into_data()).collect::<Vec<_>>()
    };
    let (expected, device) = (train(&Device::flex()), private(|_| {}));
    let results = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| train(&device))).map(|thread| thread.join().unwrap())
    });
    for (actual, expected) in results.iter().flat_map(|losses| losses.iter().zip(&expected)) {
        assert_agrees(actual, expected, "a loss");
    }
}
