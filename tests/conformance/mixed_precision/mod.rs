//! Autocast, and the loss scaler.

mod networks;
mod rules;
mod scaler;

use burn::tensor::DType;

const HALVES: [DType; 2] = [DType::BF16, DType::F16];
