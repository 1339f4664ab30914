//! Engines that report success with wrong numbers. A search could choose one.

use crate::DType;
use crate::hal::{Convolution, Direction};

/// The engine of an unfused convolution that this version of cuDNN must not run.
pub(super) fn faulty_engine(
    conv: &Convolution,
    direction: Direction,
    version: usize,
) -> Option<i64> {
    // It writes zero for minus infinity, and so for a negative overflow.
    if (direction, conv.dtype, conv.stride.len()) == (Direction::Forward, DType::F16, 2) {
        return Some(47);
    }
    // PyTorch bars the same.
    let is_faulty = match direction {
        Direction::Forward => (90_800..91_500).contains(&version),
        Direction::BackwardData => true,
        Direction::BackwardWeight => false,
    };
    (is_faulty && conv.stride.len() == 3).then_some(23)
}
