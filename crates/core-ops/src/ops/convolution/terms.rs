//! A convolution as direct sums, for the kernels that check or repair a vendor's result.

use crate::Tensor;
use crate::hal::{Convolution, Direction};
use crate::runtime::Launch;

/// A tensor over six axes: `[sample, group, channel, z, y, x]`, or for a weight
/// `[filter, group, channel, z, y, x]`.
pub(crate) struct Side<'t> {
    pub(crate) tensor: &'t Tensor,
    pub(crate) shape: [usize; 6],
    pub(crate) strides: [isize; 6],
}

impl Side<'_> {
    pub(super) fn bind(&self, launch: &mut Launch, name: &'static str) {
        launch.indices(name, "_shape", self.shape.into_iter().map(|it| it as isize));
        launch.indices(name, "_stride", self.strides.into_iter());
    }
}

pub(crate) struct Terms<'t> {
    /// The input, the weight and the output, or their gradients.
    pub(crate) sides: [Side<'t>; 3],
    pub(crate) direction: Direction,
    /// The stride, the padding and the dilation of each of three axes.
    pub(crate) windows: [[usize; 3]; 3],
}

impl<'t> Terms<'t> {
    /// The tensors have the problem's shapes.
    pub(crate) fn of(
        conv: &Convolution,
        direction: Direction,
        [input, weight, output]: [&'t Tensor; 3],
    ) -> Self {
        // `grouped` is the axis that the groups share out.
        let side = |tensor: &'t Tensor, grouped: usize| {
            let (shape, strides) = (tensor.shape(), tensor.layout().strides());
            let mut sizes = [shape[0], shape[1]];
            sizes[grouped] /= conv.groups;
            let ([z, y, x], [z_stride, y_stride, x_stride]) =
                (three(&shape[2..], 1), three(&strides[2..], 0));
            let group_stride = sizes[grouped] as isize * strides[grouped];
            let strides = [strides[0], group_stride, strides[1], z_stride, y_stride, x_stride];
            Side { tensor, shape: [sizes[0], conv.groups, sizes[1], z, y, x], strides }
        };
        let sides = [side(input, 1), side(weight, 0), side(output, 1)];
        let windows = [three(&conv.stride, 1), three(&conv.padding, 0), three(&conv.dilation, 1)];
        Self { sides, direction, windows }
    }

    /// Declares what `terms.hip` needs but the tensor `result`. Gives that, and the terms of a sum.
    pub(crate) fn bind(&self, launch: &mut Launch) -> (&'t Tensor, usize) {
        let ([input, weight, output], [stride, padding, dilation]) = (&self.sides, &self.windows);
        let spatial = |side: &Side, first| [first, side.shape[3], side.shape[4], side.shape[5]];
        let (result, summed) = match self.direction {
            Direction::Forward => (output, spatial(weight, weight.shape[2])),
            Direction::BackwardData => (input, spatial(weight, weight.shape[0])),
            Direction::BackwardWeight => (weight, spatial(output, output.shape[0])),
        };
        launch.input("input", input.tensor).input("weight", weight.tensor);
        launch.input("output", output.tensor).size("direction", self.direction as usize);
        for (name, side) in
            [("input", input), ("weight", weight), ("output", output), ("result", result)]
        {
            side.bind(launch, name);
        }
        let terms = summed.iter().product();
        launch.sizes("step", stride).sizes("padding", padding).sizes("dilation", dilation);
        launch.sizes("summed", &summed).size("terms", terms);
        (result.tensor, terms)
    }
}

fn three<T: Copy>(values: &[T], filler: T) -> [T; 3] {
    std::array::from_fn(|axis| (axis + values.len()).checked_sub(3).map_or(filler, |it| values[it]))
}
