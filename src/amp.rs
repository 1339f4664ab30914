//! Mixed precision: weights and optimizer state in f32, and products in a half type.
//!
//! [`autocast`] is all that bf16 needs. f16 has less range, so its gradients also need a [`LossScaler`].

#[cfg(feature = "optim")]
mod scaler;

use burn_tensor::DType;
#[cfg(feature = "optim")]
pub use scaler::LossScaler;

/// Runs `work` with its convolutions, matrix products and attention in `dtype`, which is
/// [`DType::BF16`] or [`DType::F16`]. An inner call with [`DType::F32`] exempts a part of it.
///
/// Tensors still have the type f32 for Burn, so the model needs no change, and each gradient has its
/// parameter's type. Softmax, sums and the statistics of norms are computed in f32.
///
/// Call `backward` inside too, and the optimizer outside. The setting holds for this thread, on every
/// burn-miopen device. Other backends ignore it.
///
/// ```
/// use burn::nn::LinearConfig;
/// use burn::tensor::{DType, Tensor};
///
/// let device = burn_miopen::device(0).autodiff();
/// let (model, input) = (LinearConfig::new(8, 4).init(&device), Tensor::<2>::ones([2, 8], &device));
/// let gradients = burn_miopen::amp::autocast(DType::BF16, || model.forward(input).mean().backward());
/// assert_eq!(model.weight.grad(&gradients).unwrap().dtype(), DType::F32);
/// ```
///
/// # Panics
/// With any other type.
#[track_caller]
pub fn autocast<T>(dtype: DType, work: impl FnOnce() -> T) -> T {
    assert!(
        matches!(dtype, DType::BF16 | DType::F16 | DType::F32),
        "autocast: the type must be BF16, F16 or F32, not {dtype:?}"
    );
    burn_miopen_backend::autocast(dtype, work)
}
