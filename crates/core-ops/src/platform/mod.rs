//! The seam between the shared code and a vendor's stack.
//!
//! A platform reports what it can do, and executes. Validation, layout, caching, counting, fusion
//! and fallback live above this seam, once.

mod capabilities;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod hip;
mod host;
mod library;
mod problem;
mod seam;
mod select;
pub mod staging;

pub use capabilities::Capabilities;
pub use library::*;
pub use problem::*;
pub use seam::*;
pub use select::{Selection, open, select, selected};
