//! What a closure launched, on which route, and why.

pub use burn_miopen_backend::core::explain::{Explanation, Node, Route, Value};
use burn_tensor::Device;

use crate::Error;

/// Runs `work`, and returns its result with the graph that the calling thread launched for it on
/// `device`. Return the tensors that matter: work whose result is dropped is never launched.
///
/// # Errors
/// If an operation of this thread fails, or if `work` takes more than 16,384 launches.
///
/// # Panics
/// If the device belongs to another backend.
///
/// ```
/// use burn::tensor::Tensor;
/// use burn_miopen::explain::Explanation;
///
/// let device = burn_miopen::device(0);
/// let x = Tensor::<1>::from_floats([1.0, 2.0], &device);
/// let (_y, explanation) = burn_miopen::explain(&device, || x.exp().sin())?;
/// assert_eq!(explanation.nodes()[0].operations, ["Exp", "Sin"]);
/// println!("{explanation}\n{}", explanation.to_dot());
///
/// for saved in [explanation.to_json().into_bytes(), explanation.to_binary()] {
///     assert_eq!(Explanation::from_bytes(&saved)?, explanation);
/// }
/// # Ok::<(), burn_miopen::Error>(())
/// ```
#[track_caller]
pub fn explain<T>(device: &Device, work: impl FnOnce() -> T) -> Result<(T, Explanation), Error> {
    crate::seat::unwrap(device).explain(work)
}
