//! The backend's seat in Burn's dispatch.
//!
//! This crate has to compile whether or not `burn-ndarray` is patched, so it never assumes that
//! `NdArrayDevice` is ours. A bound that mentions the caller's type moves that check to the caller.

use std::any::Any;

use burn_dispatch::devices::NdArrayDevice;
use burn_dispatch::{
    BackendTensor, DispatchAutodiffContext, DispatchDevice, DispatchTensor, DispatchTensorKind,
};
use burn_miopen_backend::{MiopenDevice, MiopenTensor};
use burn_tensor::kind::Basic;
use burn_tensor::{Device, Tensor};

/// Holds if `burn-ndarray` is patched, and `I` is `usize`.
#[diagnostic::on_unimplemented(
    message = "burn-miopen has no seat in Burn: `burn-ndarray` is not patched, or the index is not a `usize`",
    label = "needs the patch",
    note = "add these lines to the root Cargo.toml of your workspace, with the URL that you use for burn-miopen:\n\n[patch.crates-io]\nburn-ndarray = {{ git = \"URL\" }}\n",
    note = "if they are there already, run `cargo update burn-ndarray`",
    note = "if burn-miopen comes from a registry, patch `burn-miopen-backend` with that URL as well"
)]
pub trait Seat<I> {
    fn index(index: I) -> usize;
}

impl Seat<usize> for MiopenDevice {
    fn index(index: usize) -> usize {
        index
    }
}

pub(crate) fn wrap(device: MiopenDevice) -> Device {
    let seated = (&device as &dyn Any).downcast_ref::<NdArrayDevice>().expect(
        "burn-miopen has no seat in Burn: add `burn-ndarray = { git = \"URL\" }` under \
         `[patch.crates-io]` in the root Cargo.toml, with the URL that you use for burn-miopen",
    );
    Device::new(*seated)
}

#[track_caller]
pub(crate) fn unwrap(device: &Device) -> MiopenDevice {
    let plain = device.clone().without_autodiff();
    #[allow(irrefutable_let_patterns, reason = "Burn's features decide what other devices exist")]
    if let DispatchDevice::NdArray(seated) = plain.as_dispatch()
        && let Some(&ours) = (seated as &dyn Any).downcast_ref()
    {
        return ours;
    }
    panic!("{device:?} is not a burn-miopen device")
}

/// `None` for another backend's tensor, a quantized one, or a float under autodiff.
pub(crate) fn unwrap_tensor<const D: usize, K: Basic>(
    tensor: Tensor<D, K>,
) -> Option<MiopenTensor> {
    use BackendTensor::{Bool, Float, Int};
    let DispatchTensorKind::NdArray(Float(seated) | Int(seated) | Bool(seated)) =
        tensor.into_dispatch().kind
    else {
        return None;
    };
    (&seated as &dyn Any).downcast_ref().cloned()
}

pub(crate) fn wrap_tensor<const D: usize, K: Basic>(tensor: MiopenTensor) -> Tensor<D, K> {
    let kind = match tensor.element_type() {
        dtype if dtype.is_float() => BackendTensor::Float,
        dtype if dtype.is_bool() => BackendTensor::Bool,
        _ => BackendTensor::Int,
    };
    let seated = (Box::new(tensor) as Box<dyn Any>).downcast().expect("its device has the seat");
    let kind = DispatchTensorKind::NdArray(kind(*seated));
    Tensor::from_dispatch(DispatchTensor { kind, autodiff: DispatchAutodiffContext::Disabled })
}

/// [`unwrap_tensor`], also under autodiff.
#[cfg(feature = "optim")]
pub(crate) fn unwrap_values<const D: usize, K: Basic>(
    tensor: Tensor<D, K>,
) -> Option<MiopenTensor> {
    let DispatchTensorKind::Autodiff(inner) = tensor.clone().into_dispatch().kind else {
        return unwrap_tensor(tensor);
    };
    #[allow(irrefutable_let_patterns, reason = "Burn's features decide what other tensors exist")]
    let DispatchTensorKind::NdArray(BackendTensor::Autodiff(tracked)) = *inner else { return None };
    (tracked.primitive() as &dyn Any).downcast_ref().cloned()
}

/// Has autodiff tell the backend when this parameter's gradient is complete. Burn's own
/// `set_distributed` does not reach the seat.
#[cfg(feature = "optim")]
pub(crate) fn report_gradient<const D: usize>(parameter: Tensor<D>, place: usize) -> Tensor<D> {
    let mut dispatched = parameter.into_dispatch();
    if let DispatchTensorKind::Autodiff(inner) = &mut dispatched.kind
        && let DispatchTensorKind::NdArray(BackendTensor::Autodiff(tracked)) = &mut **inner
    {
        *tracked = tracked.clone().grad_distributed((place as u64).into());
    }
    Tensor::from_dispatch(dispatched)
}
