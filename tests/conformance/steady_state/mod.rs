//! After its first steps, a model only queues work.

mod workload;

use burn_miopen_backend::core::{AllocatorMode, Guards};

use crate::harness::{private, untuned};

#[test]
fn later_steps_plan_compile_allocate_and_wait_for_nothing() {
    // With an empty cache, any kernel that is new to the device counts as compiled.
    let cache = tempfile::tempdir().unwrap();
    let is_emulated = std::env::var_os("BURN_MIOPEN_EMULATOR_ARCH").is_some();
    let device = private(|settings| {
        untuned(settings);
        (settings.allocator, settings.guards) = (AllocatorMode::Caching, Guards::Off);
        // The emulator's own tests pay for that once already.
        if !is_emulated {
            settings.cache_dir = Some(cache.path().into());
        }
    });
    workload::run(&device, |steps| steps());
}
