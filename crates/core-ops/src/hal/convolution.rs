//! The shape of a convolution.

use std::ops::{Deref, DerefMut};

use super::{Format, Role};
use crate::{DType, Dims};

/// A convolution, by the shapes of its three tensors. Padding after an axis is whatever makes
/// them fit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// `[batch, in_channels, spatial..]`.
    pub input: Dims,
    /// `[out_channels, in_channels / groups, spatial..]`.
    pub weight: Dims,
    /// `[batch, out_channels, spatial..]`.
    pub output: Dims,
    /// One per spatial axis.
    pub stride: Dims,
    /// Zeros before each spatial axis.
    pub padding: Dims,
    /// One per spatial axis.
    pub dilation: Dims,
    /// Independent groups of channels.
    pub groups: usize,
}

impl Geometry {
    /// Whether a window can start before the input.
    pub(crate) fn is_padded(&self) -> bool {
        self.padding.iter().any(|&it| it > 0)
    }

    /// With `padding` on both sides of each axis. The shapes give the number of groups.
    pub fn new(
        input: &[usize],
        weight: &[usize],
        [stride, padding, dilation]: [&[usize]; 3],
    ) -> Self {
        let mut output = Dims::from_slice(&[input[0], weight[0]]);
        output.extend((0..stride.len()).map(|axis| {
            let window = dilation[axis] * (weight[2 + axis] - 1) + 1;
            (input[2 + axis] + 2 * padding[axis] - window) / stride[axis] + 1
        }));
        let groups = input[1] / weight[1];
        let [input, weight, stride, padding, dilation] =
            [input, weight, stride, padding, dilation].map(Dims::from_slice);
        Self { input, weight, output, stride, padding, dilation, groups }
    }

    /// As a vendor's problem.
    pub fn of(self, dtype: DType, format: Format) -> Convolution {
        Convolution { dtype, format, geometry: self }
    }
}

/// A convolution as vendors take it: over two or three spatial axes, each padded alike on both
/// sides, and with no empty tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// The type of all three tensors.
    pub dtype: DType,
    /// The order in which all three are packed.
    pub format: Format,
    /// Their shapes.
    pub geometry: Geometry,
}

impl Deref for Convolution {
    type Target = Geometry;

    fn deref(&self) -> &Geometry {
        &self.geometry
    }
}

impl DerefMut for Convolution {
    fn deref_mut(&mut self) -> &mut Geometry {
        &mut self.geometry
    }
}

impl Convolution {
    /// The role and the shape of the two tensors that a direction reads, and of the one it writes.
    pub fn sides(&self, direction: Direction) -> [(Role, &Dims); 3] {
        let Geometry { input, weight, output, .. } = &self.geometry;
        match direction {
            Direction::Forward => {
                [(Role::Input, input), (Role::Weight, weight), (Role::Output, output)]
            }
            Direction::BackwardData => {
                [(Role::Weight, weight), (Role::OutputGrad, output), (Role::InputGrad, input)]
            }
            Direction::BackwardWeight => {
                [(Role::Input, input), (Role::OutputGrad, output), (Role::WeightGrad, weight)]
            }
        }
    }
}

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// `Output` from `Input` and `Weight`.
    Forward,
    /// `InputGrad` from `OutputGrad` and `Weight`.
    BackwardData,
    /// `WeightGrad` from `Input` and `OutputGrad`.
    BackwardWeight,
}
