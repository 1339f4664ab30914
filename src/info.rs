//! What a device is.

use burn_miopen_backend::core;
use burn_tensor::Device;

use crate::Platform;

/// A device's platform, name and libraries. `Display` gives it as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its software stack.
    pub platform: Platform,
    /// Its product name.
    pub name: String,
    /// Its instruction set, such as `gfx1030`.
    pub architecture: String,
    /// The name and version of each library in use.
    pub libraries: Vec<String>,
    /// What a convolution is offered to, in order: your [engines](crate::engine), the vendor's
    /// library, and generated kernels.
    pub engines: Vec<String>,
}

/// Describes a device. Its `Debug` output shows only `NdArray(Miopen(0))`.
///
/// # Panics
/// If the device belongs to another backend.
///
/// ```
/// let info = burn_miopen::info(&burn_miopen::device(0));
/// assert!(info.to_string().contains(&info.architecture));
/// ```
#[track_caller]
pub fn info(device: &Device) -> DeviceInfo {
    DeviceInfo::of(crate::seat::unwrap(device).core())
}

impl DeviceInfo {
    pub(crate) fn of(device: &core::Device) -> Self {
        let core::hal::Properties { platform, name, architecture, libraries, .. } =
            device.properties().clone();
        Self { platform, name, architecture, libraries, engines: device.engines() }
    }
}

impl std::fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { platform, name, architecture, libraries, .. } = self;
        write!(f, "{name} ({architecture}) on {platform}, with {}", libraries.join(", "))
    }
}
