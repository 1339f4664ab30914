//! Operations on tensors, one module per family. Each takes any layout unless it says otherwise,
//! and trusts its caller to have checked the shapes.

pub mod activation;
pub mod arange;
pub mod attention;
mod bands;
pub mod batch_norm;
pub mod collective;
pub mod compact;
pub mod concat;
pub mod convolution;
pub mod copy;
pub mod ctc;
pub mod deform;
pub mod elementwise;
pub mod epilogue;
pub mod fused;
mod image;
pub mod index;
mod lines;
pub mod matmul;
pub mod pool;
pub mod quantize;
pub mod random;
pub mod reduce;
pub mod resample;
pub mod scan;
pub mod softmax;
pub mod sort;
mod transfer;
pub mod user;
