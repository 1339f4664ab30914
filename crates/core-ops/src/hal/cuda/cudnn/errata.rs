//! Engines that report success with wrong numbers. A search could choose one.

use crate::hal::{Convolution, Direction};

/// The engine of an unfused convolution that this version of cuDNN must not run. PyTorch bars the same.
pub(super) fn faulty_engine(
    conv: &Convolution,
    direction: Direction,
    version: usize,
) -> Option<i64> {
    let is_faulty = match direction {
        Direction::Forward => (90_800..91_500).contains(&version),
        Direction::BackwardData => true,
        Direction::BackwardWeight => false,
    };
    (is_faulty && conv.stride.len() == 3).then_some(23)
}
