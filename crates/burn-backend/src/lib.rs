//! The Burn backend of `burn-miopen`: a deferred tensor, its compiler, and Burn's op traits.
//!
//! Imports point one way: `ir` ← `passes` ← `exec` ← `ops` ← `traits`.
//!
//! This crate is an implementation detail of `burn-miopen` and promises no stable interface.

// Stdout is the program's: a library logs.
#![warn(clippy::print_stdout, clippy::dbg_macro)]

mod convert;
mod device;
mod exec;
mod ir;
mod ops;
mod passes;
mod profile;
mod quantized;
mod tensor;
mod traits;

pub use burn_miopen_core as core;
pub use device::MiopenDevice;
pub use ops::autocast::autocast;
pub use ops::collective::{Buckets, Ranks};
pub use ops::user::Argument;
pub use quantized::QuantizedTensor;
pub use tensor::MiopenTensor;

/// The backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Miopen;
