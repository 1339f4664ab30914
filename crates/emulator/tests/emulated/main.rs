//! The emulator as a program sees it, through the C functions of the libraries it stands in for.

#[macro_use]
mod hip;

mod devices;
mod gemm;
mod graphs;
mod kernels;
mod memory;
mod miopen;
mod process;
mod real_card;
mod sabotage;
mod streams;
mod versions;
