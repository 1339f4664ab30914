//! What the kernels over `[batch, channels, space..]` tensors share. See `image.hip`.

use super::elementwise::vector_lanes;
use crate::codegen::Source;
use crate::hal::Format;
use crate::runtime::Launch;
use crate::{Context, DType, Layout, Result, Tensor};

/// The format that a result of `model` inherits.
pub(crate) fn format_of(cx: &Context, model: &Tensor) -> Format {
    match cx.inherited_order(model.rank(), [model].into_iter()).last() {
        Some(1) => Format::ChannelsLast,
        _ => Format::ChannelsFirst,
    }
}

/// The positions that a kernel's threads share out, in the order of a packed tensor's memory.
#[derive(Clone, Copy)]
pub(crate) struct Places<'a> {
    pub(crate) shape: &'a [usize],
    pub(crate) format: Format,
    /// The channels that one place takes.
    pub(crate) lanes: usize,
}

impl<'a> Places<'a> {
    /// The positions of a result of `model`.
    pub(crate) fn like(cx: &Context, model: &Tensor, shape: &'a [usize]) -> Self {
        Self { shape, format: format_of(cx, model), lanes: 1 }
    }

    /// Lets each place take several channels, if those of `inputs` can be moved like that.
    pub(crate) fn in_lanes(self, cx: &Context, inputs: &[&Tensor]) -> Self {
        let lanes = vector_lanes(inputs.iter().copied());
        let is_adjacent = |tensor: &&Tensor| {
            let mut strides = tensor.layout().strides().iter().enumerate();
            tensor.is_aligned()
                && strides
                    .all(|(axis, &it)| if axis == 1 { it == 1 } else { it % lanes as isize == 0 })
        };
        let fits = cx.threads_per_block() > 1
            && self.shape[1].is_multiple_of(lanes)
            && (self.format == Format::ChannelsFirst || inputs.iter().all(is_adjacent));
        if fits { Self { lanes, ..self } } else { self }
    }

    pub(crate) fn count(self) -> usize {
        self.shape.iter().product::<usize>() / self.lanes
    }

    /// An uninitialized tensor. With one lane, its offsets are the `i` of `FOR_EACH_PLACE`.
    pub(crate) fn allocate(self, cx: &Context, dtype: DType) -> Result<Tensor> {
        cx.device.allocate(Layout::in_format(self.shape, self.format), dtype)
    }

    /// A launch with the arguments that `image.hip` reads.
    pub(crate) fn launch(self, source: Source) -> Launch {
        let mut launch = Launch::new(source);
        launch.constant("RANK", self.shape.len()).constant("LANES", self.lanes);
        launch.constant("ADJACENT", self.lanes > 1 && self.format == Format::ChannelsLast);
        launch.size("places", self.count()).sizes("extent", self.shape);
        launch.size("channels_last", (self.format == Format::ChannelsLast).into());
        launch
    }
}

impl Launch {
    /// An input with its shape and strides.
    pub(crate) fn strided_input(&mut self, name: &'static str, tensor: &Tensor) -> &mut Self {
        self.input(name, tensor).axes(name, tensor.layout())
    }
}
