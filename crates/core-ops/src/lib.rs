//! Layouts, memory, plans, generated kernels and the three platforms of `burn-miopen`.
//!
//! Nothing here knows a Burn backend trait. This crate is an implementation detail of
//! `burn-miopen` and promises no stable interface.

// Stdout is the program's: a library logs.
#![warn(clippy::print_stdout, clippy::dbg_macro)]

mod backlog;
mod capture;
mod derived;
mod device;
mod document;
mod dtype;
mod error;
mod exit;
pub mod explain;
mod fault;
mod kernel;
mod layout;
mod memory;
mod number;
pub mod ops;
mod peer;
mod plan;
pub mod platform;
mod settings;
mod stats;
pub mod store;
mod tensor;
pub mod tune;

pub use capture::Graph;
pub use device::{Context, Device};
pub use dtype::DType;
pub use error::{Error, Result};
pub use fault::{FaultLog, Suspicion};
pub use kernel::{Fold, Function, Program, Value};
pub use layout::{AxisRange, Layout, Misfit, broadcast};
pub use memory::{Allocator, MemoryUsage};
pub use number::Number;
pub use plan::Engine;
pub use settings::{AllocatorMode, Guards, Settings};
pub use stats::{Fallback, Stats, VendorCalls};
pub use store::Winner;
pub use tensor::Tensor;

/// The extent of each axis of a tensor.
pub type Dims = smallvec::SmallVec<[usize; 5]>;

/// The operands or the results of an operation.
pub type Tensors = smallvec::SmallVec<[Tensor; 8]>;

/// An empty cache, which takes memory only as it fills.
fn lru<K: std::hash::Hash + Eq, V>(
    capacity: std::num::NonZeroUsize,
) -> lru::LruCache<K, V, foldhash::fast::RandomState> {
    let mut cache = lru::LruCache::unbounded_with_hasher(Default::default());
    cache.resize(capacity);
    cache
}

/// A property test's settings, with the same cases in every run.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
