//! Scaled dot-product attention.

mod cache;
mod hidden;
mod layers;
mod training;
mod whole;

use burn::tensor::Device;
use burn_miopen::stats;

/// That no weights were computed whole.
#[track_caller]
fn assert_flash(device: &Device) {
    let stats = stats(device);
    assert!(stats.fallbacks.iter().all(|it| it.op != "attention"), "{stats}");
}
