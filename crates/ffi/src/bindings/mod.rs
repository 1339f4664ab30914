//! The output of `cargo xtask bindings`. Change `allowlist.txt`, not the files beside this one.

#![allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(clippy::all, clippy::undocumented_unsafe_blocks)]

#[rustfmt::skip]
pub mod hip;
#[rustfmt::skip]
pub mod hipblaslt;
#[rustfmt::skip]
pub mod hiprtc;
#[rustfmt::skip]
pub mod miopen;
#[rustfmt::skip]
pub mod rccl;
#[rustfmt::skip]
pub mod rocblas;

// The runtime fills this struct whole, and its layout is frozen under the `R0600` name.
const _: () = assert!(size_of::<hip::hipDeviceProp_tR0600>() == 1472);
