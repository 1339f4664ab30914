//! The safe owners on a device, real or emulated, against `f64` references.

mod convolution;
mod fixture;
mod fusion;
mod layers;
mod products;
mod reference;
mod runtime;
