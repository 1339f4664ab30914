//! HIP, hiprtc, rocBLAS, hipBLASLt, MIOpen and RCCL, loaded at run time. Building needs no ROCm.
//!
//! This crate is an implementation detail of `burn-miopen` and promises no stable interface.
//!
//! There are three layers: bindgen's raw output, one `call!` macro that turns a status into an
//! [`Error`], and the safe owners that this crate exports.
//!
//! - A child keeps its parent alive, and libraries are never unloaded.
//! - Any thread may call: each call makes its device current on that thread.
//! - A failure in `Drop` is returned by the next call on the same device.
//! - A library that declines a problem gives [`Support::No`], which is not an error.
//! - Operands are [spans](hip::Span). Their size, type and stream are checked before each call.

// Stdout is the program's: a library logs.
#![warn(clippy::print_stdout, clippy::dbg_macro)]

/// Calls a function of a library, and turns its status into a `Result` that names it.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let library = &$library;
        library.check(stringify!($function), (library.api().$function)($($argument),*))
    }};
}

mod bindings;
mod dtype;
mod error;
pub mod hip;
pub mod hipblaslt;
pub mod hiprtc;
pub mod inventory;
mod loader;
pub mod miopen;
pub mod rccl;
pub mod rocblas;
pub mod roctx;
mod tensile;

pub use dtype::{DataType, Element};
pub use error::{Error, Result, Support};
pub use loader::{LIBRARY_PATH_VARIABLE, SearchPath};
