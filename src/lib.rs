//! A [Burn](https://burn.dev) backend for AMD GPUs, through MIOpen.
//!
//! [`device`] gives an ordinary [`Device`], and model code stays plain Burn:
//!
//! ```
//! use burn::tensor::Tensor;
//!
//! let device = burn_miopen::device(0);
//! let sum = Tensor::<1>::from_floats([1.0, 2.0], &device) + 1.0;
//! assert_eq!(sum.into_data().as_slice::<f32>().unwrap(), [2.0, 3.0]);
//! assert!(burn_miopen::stats(&device).launches > 0);
//! ```
//!
//! The backend takes the place of Burn's deprecated ndarray backend, so the root `Cargo.toml` of
//! your workspace must patch `burn-ndarray`. The README has the lines, and links to the manual.
//!
//! | To | Use |
//! |---|---|
//! | Open a device with settings | [`DeviceBuilder`] |
//! | Train in mixed precision | [`amp`] |
//! | Train on several GPUs | `distributed` |
//! | Find what is slow | [`stats`], [`profile()`], [`explain()`] |
//! | Measure memory | [`peak_memory`] |
//! | Run your own GPU code | [`kernel`], [`engine`] |
//!
//! Two Cargo features are on by default. `cuda` adds the NVIDIA platform, and `optim` adds
//! `amp::LossScaler` and `distributed`.

// Stdout is the program's: a library logs.
#![warn(clippy::print_stdout, clippy::dbg_macro)]
#![allow(deprecated, reason = "unpatched, `NdArrayDevice` is the deprecated original")]

pub mod amp;
mod builder;
#[cfg(feature = "optim")]
pub mod distributed;
pub mod engine;
pub mod explain;
#[cfg(feature = "optim")]
mod gradients;
mod info;
pub mod kernel;
#[cfg(doctest)]
mod manual;
pub mod nn;
pub mod profile;
mod seat;

pub use builder::{DeviceBuilder, Layout};
use burn_dispatch::devices::NdArrayDevice;
use burn_miopen_backend::MiopenDevice;
pub use burn_miopen_backend::core::hal::{PlatformKind as Platform, Search};
pub use burn_miopen_backend::core::{AllocatorMode, Error, Fallback, Guards, Stats, VendorCalls};
use burn_tensor::Device;
pub use explain::explain;
pub use info::{DeviceInfo, info};
pub use profile::{peak_memory, profile, reset_peak_memory};
use seat::Seat;

/// The device with this index, a `usize` counted from 0.
///
/// `BURN_MIOPEN_PLATFORM` picks `hip`, `cuda` or `host`. Without it, the first of those that has a
/// device is taken, and landing on `host` prints the reason to stderr. Other settings come from
/// their variables too, unless a [`DeviceBuilder`] has opened the device before.
///
/// # Panics
/// With the error that [`try_device`] returns.
///
/// ```
/// let device = burn_miopen::device(0);
/// assert_eq!(burn::tensor::Tensor::<1>::ones([3], &device).device(), device);
/// ```
#[track_caller]
pub fn device<I>(index: I) -> Device
where
    NdArrayDevice: Seat<I>,
{
    match try_device(index) {
        Ok(device) => device,
        Err(error) => panic!("burn-miopen: {error}"),
    }
}

/// The device with this index, a `usize` counted from 0.
///
/// # Errors
/// If there is no such device, if a GPU's libraries cannot be loaded, or if a `BURN_MIOPEN_*`
/// variable holds a bad value.
///
/// ```
/// let error = burn_miopen::try_device(1000).unwrap_err();
/// assert!(error.to_string().contains("there is no device 1000"));
/// ```
pub fn try_device<I>(index: I) -> Result<Device, Error>
where
    NdArrayDevice: Seat<I>,
{
    open(NdArrayDevice::index(index))
}

/// Every device of the selected platform, at least one.
///
/// # Panics
/// With the error that [`try_device`] returns for one of them.
///
/// ```
/// assert_eq!(burn_miopen::devices()[0], burn_miopen::device(0));
/// ```
pub fn devices() -> Vec<Device> {
    add_build_hint();
    let all = MiopenDevice::count().and_then(|count| (0..count).map(open).collect());
    all.unwrap_or_else(|error| panic!("burn-miopen: {error}"))
}

/// A device's counters since it was opened. Operations are deferred, so sync or read a result first.
///
/// # Panics
/// If the device belongs to another backend.
///
/// ```
/// let device = burn_miopen::device(0);
/// let before = burn_miopen::stats(&device).launches;
/// burn::tensor::Tensor::<1>::ones([3], &device).exp().into_data();
/// assert!(burn_miopen::stats(&device).launches > before);
/// ```
#[track_caller]
pub fn stats(device: &Device) -> Stats {
    seat::unwrap(device).stats()
}

/// The `hipStream_t` or `CUstream` that a device queues its work on, or `None` on `host`. The caller
/// must not destroy it.
///
/// Operations are deferred. Call [`Device::flush`] before queueing work that must follow them.
///
/// # Panics
/// If the device belongs to another backend.
///
/// ```
/// let device = burn_miopen::device(0);
/// let on_host = burn_miopen::info(&device).platform == burn_miopen::Platform::Host;
/// assert_eq!(burn_miopen::stream(&device).is_none(), on_host);
/// ```
#[track_caller]
pub fn stream(device: &Device) -> Option<*mut std::ffi::c_void> {
    seat::unwrap(device).stream().map(|stream| stream.as_ptr())
}

fn open(index: usize) -> Result<Device, Error> {
    add_build_hint();
    MiopenDevice::open(index).map(seat::wrap)
}

fn add_build_hint() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    if let Some(folder) = option_env!("BURN_MIOPEN_ROCM_HINT") {
        ONCE.call_once(|| burn_miopen_backend::core::hal::hip::add_search_hint(folder.into()));
    }
}
