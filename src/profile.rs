//! Device time by kernel, and peak memory use.

pub use burn_miopen_backend::core::profile::{Profile, Row};
use burn_tensor::Device;

use crate::{Error, seat};

/// Runs `work`, and returns its result with the device's time for each kernel. Run the work a few
/// times before, and return the tensors that matter: work whose result is dropped is never launched.
///
/// # Errors
/// If an operation of this thread fails.
///
/// # Panics
/// If the device belongs to another backend.
///
/// ```standalone_crate
/// use burn::tensor::Tensor;
///
/// let device = burn_miopen::device(0);
/// let x = Tensor::<2>::ones([64, 64], &device);
/// let (_y, profile) = burn_miopen::profile(&device, || x.clone().matmul(x).exp())?;
/// assert_eq!(profile.rows.len(), 2);
/// println!("{profile}");
/// # Ok::<(), burn_miopen::Error>(())
/// ```
#[track_caller]
pub fn profile<T>(device: &Device, work: impl FnOnce() -> T) -> Result<(T, Profile), Error> {
    seat::unwrap(device).profile(work)
}

/// The most bytes of the device's memory that were in use at once, since it was opened or since
/// [`reset_peak_memory`]. Operations are deferred, so sync or read a result first.
///
/// # Panics
/// If the device belongs to another backend.
///
/// ```standalone_crate
/// let device = burn_miopen::device(0);
/// burn::tensor::Tensor::<1>::ones([1 << 20], &device).into_data();
/// assert!(burn_miopen::peak_memory(&device) >= 4 << 20);
/// burn_miopen::reset_peak_memory(&device);
/// assert_eq!(burn_miopen::peak_memory(&device), 0);
/// ```
#[track_caller]
pub fn peak_memory(device: &Device) -> usize {
    seat::unwrap(device).core().allocator().peak()
}

/// Starts [`peak_memory`] again from what is in use now.
///
/// # Panics
/// If the device belongs to another backend.
#[track_caller]
pub fn reset_peak_memory(device: &Device) {
    seat::unwrap(device).core().allocator().reset_peak();
}
