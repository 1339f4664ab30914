//! A long run, which fails unless memory stays flat.

use burn::tensor::{DType, Tensor, TensorData};

use crate::device;
use crate::workload::{Model, Task, Workload};

const STRETCHES: usize = 10;
const STEPS_PER_STRETCH: usize = 1000;
/// Half a KiB per step would show.
const MOST_GROWTH_KIB: u64 = 4000;

/// Prints a JSON line that starts with `keys` after each stretch. Every step uploads its images, as
/// a data loader would.
pub fn endure(model: &Model, case: (Task, usize), dtype: DType, keys: &str) {
    // Every route is then final from the first step on.
    let (device, handle) = device::open(dtype, |it| it.plans.search = burn_miopen::Search::Find);
    // Sets up the pinned buffers that the batches would otherwise come to need halfway.
    drop(Tensor::<1>::from_data(TensorData::new(vec![1_f32; 12 << 20], [12 << 20]), &device));
    let mut workload = Workload::new(model, case, &device);
    let (images, mut is_finite) = (workload.images(), true);
    let stretch = |number| {
        let step = |_| {
            workload.upload(images.clone());
            workload.step()
        };
        let last = (0..STEPS_PER_STRETCH).map(step).last().expect("a step");
        is_finite &= last.into_data().iter::<f32>().all(f32::is_finite);
        device.sync().expect("the steps succeed");
        let usage = device.memory_pool_usage().expect("the backend reports its memory");
        let on_device = [
            usage.number_allocs,
            usage.bytes_in_use,
            usage.bytes_reserved,
            handle.stats().driver_allocations,
        ];
        let ([tensors, in_use, reserved, allocations], resident) = (on_device, resident_kib());
        println!(
            r#"{{{keys}, "steps": {}, "tensors": {tensors}, "in_use": {in_use}, "reserved": {reserved}, "driver_allocations": {allocations}, "resident_kib": {resident}}}"#,
            number * STEPS_PER_STRETCH
        );
        (on_device, resident)
    };
    let (on_device, resident): (Vec<_>, Vec<_>) = (1..=STRETCHES).map(stretch).unzip();
    assert_eq!(on_device, [on_device[0]; STRETCHES], "the device's memory is not flat");
    assert!(resident[STRETCHES - 1] < resident[1] + MOST_GROWTH_KIB, "the process has grown");
    assert!(is_finite, "the results are not finite");
    drop(workload);
    device.memory_cleanup();
}

fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has this file");
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    size.and_then(|it| it.trim_end_matches("kB").trim().parse().ok()).expect("a resident size")
}
