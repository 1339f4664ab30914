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

/// Whether an engine may fill its vectors with neighbouring pixels times zero, for want of channels.
pub(super) fn pads_with_neighbours(conv: &Convolution, direction: Direction) -> bool {
    let summed = match direction {
        Direction::Forward => conv.weight[1],
        Direction::BackwardData => conv.weight[0] / conv.groups,
        Direction::BackwardWeight => return false,
    };
    !summed.is_multiple_of(8)
}
