//! An AMD device emulated on the CPU, under Debian's unmodified MIOpen. See `docs/emulator.md`.
//!
//! `cargo xtask emulate` preloads this library, which stands in for the HIP runtime, hiprtc, comgr
//! and rocBLAS. Calls go one way: `api` (the C functions) → `device` (memory and deferred streams) →
//! `kernel` (blocks of work-items), which runs what `compiler` made.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod api;
mod card;
mod compiler;
mod config;
mod device;
mod environment;
mod error;
mod gemm;
mod kernel;
mod process;
mod sabotage;
mod version;
