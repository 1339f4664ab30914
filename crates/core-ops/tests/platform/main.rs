//! Checks one platform at the HAL: its runtime, and every kind of problem against `f64`.

mod activation;
mod batch_norm;
mod check;
mod convolution;
mod device;
mod fusion;
mod matmul;
mod reference;
mod runtime;
mod values;
