//! The devices that benchmarks run on.

use burn::tensor::{DType, Device, FloatDType};
use burn_miopen_backend::MiopenDevice;
use burn_miopen_backend::core::Settings;

/// GPU 0 with counters of its own and default settings, but TF32 allowed as in the PyTorch peer.
pub fn open(dtype: DType, change: impl FnOnce(&mut Settings)) -> (Device, MiopenDevice) {
    let mut settings = Settings::from_env().unwrap_or_else(|error| panic!("{error}"));
    settings.plans.tf32 = true;
    change(&mut settings);
    let handle = MiopenDevice::open_private(0, settings).unwrap_or_else(|error| panic!("{error}"));
    let mut device = Device::new(handle);
    device.configure(FloatDType::from(dtype)).expect("a new device takes any float type");
    (device, handle)
}
