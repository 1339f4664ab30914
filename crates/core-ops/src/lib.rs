//! Layouts, memory, plans, generated kernels and the three platforms of `burn-miopen`.
//!
//! Nothing here knows a Burn backend trait. This crate is an implementation detail of
//! `burn-miopen` and promises no stable interface.

// Stdout is the program's: a library logs.
#![warn(clippy::print_stdout, clippy::dbg_macro)]

mod base;
mod codegen;
mod diagnostics;
pub mod hal;
#[cfg(test)]
mod layers;
pub mod ops;
mod runtime;
mod select;
pub mod store;

pub use base::dtype::DType;
pub use base::error::{Error, Result};
pub use base::layout::{AxisRange, Layout, Misfit, broadcast};
pub use base::number::Number;
pub use codegen::{Fold, Function, Program, Value};
pub use diagnostics::stats::{Fallback, Stats, VendorCalls};
pub use diagnostics::timeline::Track;
pub use diagnostics::{explain, profile};
pub use runtime::capture::Graph;
pub use runtime::device::{Context, Device};
pub use runtime::fault::{FaultLog, Suspicion};
pub use runtime::memory::{Allocator, MemoryUsage};
pub use runtime::plans::Engine;
pub use runtime::settings::{AllocatorMode, Guards, Settings};
pub use runtime::template::{Input, Replay, Template, Variation};
pub use runtime::tensor::Tensor;
pub use select::tune;
pub use store::Winner;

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
