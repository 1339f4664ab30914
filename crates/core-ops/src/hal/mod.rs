//! The hardware abstraction layer, between the shared code and a vendor's stack.
//!
//! A platform reports what it can do, and executes. Validation, layout, caching, counting, fusion
//! and fallback live above it, once.

mod capabilities;
mod choice;
mod convolution;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod hip;
mod host;
mod library;
mod problem;
mod runtime;
mod select;
pub mod staging;

pub use crate::base::layout::Format;
pub use capabilities::Capabilities;
pub use choice::Choice;
pub use convolution::{Convolution, Direction, Geometry};
use library::MOST_PRODUCT_CANDIDATES;
pub use library::*;
pub use problem::*;
pub use runtime::*;
pub use select::{Selection, collectives, open, select};
