//! An open device: its memory, its launches, and what it remembers.

pub(crate) mod capture;
mod compiler;
pub(crate) mod device;
pub(crate) mod fault;
mod generator;
pub(crate) mod graphs;
mod kernels;
mod launch;
pub(crate) mod memory;
pub(crate) mod plans;
pub(crate) mod prepacked;
pub(crate) mod profiler;
pub(crate) mod settings;
pub(crate) mod step;
pub(crate) mod submission;
pub(crate) mod template;
pub(crate) mod tensor;
pub(crate) mod trace;

pub use generator::Generator;
pub(crate) use kernels::Code;
use kernels::KernelCache;
pub(crate) use launch::{ARGUMENT_BYTES, Launch};
