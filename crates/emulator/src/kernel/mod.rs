//! Loads compiled kernels and runs them as grids of blocks.

mod block;
mod launch;
mod matrix;
mod module;
mod state;

pub use launch::{Grid, Launch};
pub use module::{Function, Module, STUB_IMAGE};

/// Shared memory per block.
pub const SHARED_BYTES: usize = 64 << 10;
/// Work-items per block.
pub const LARGEST_BLOCK: u32 = 1024;
