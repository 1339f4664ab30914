//! A network's first convolution has too few channels for a GPU's matrix units. Moving the taps of
//! a row, or of the whole window, into the channels gives an equal convolution that has enough.

use super::Geometry;
use crate::codegen::{Source, source};
use crate::hal::{Direction, Format};
use crate::ops::copy;
use crate::ops::elementwise::vector_lanes;
use crate::runtime::Launch;
use crate::{Context, DType, Dims, Layout, Number, Result, Tensor};

const STEM: Source = source!("stem");

const MOST_CHANNELS: usize = 4;
const MOST_WIDE_CHANNELS: usize = 32;
const WIDE_CHANNEL_MULTIPLE: usize = 16;
/// For a smaller input, another launch costs more than it saves.
const LEAST_ELEMENTS: usize = 1 << 17;

pub(super) struct Stem<'a> {
    narrow: &'a Geometry,
    pub(super) wide: Geometry,
    /// The first spatial axis whose taps are moved.
    first_axis: usize,
}

impl<'a> Stem<'a> {
    /// `None` unless the convolution gains, and the vendor has a real solver for the wide one.
    pub(super) fn of(
        cx: &mut Context,
        narrow: &'a Geometry,
        dtype: DType,
        direction: Direction,
    ) -> Result<Option<Self>> {
        let gains = direction != Direction::BackwardData
            && cx.device.uses_matrix_cores(dtype)
            && cx.device.known_format(dtype) == Some(Format::ChannelsLast)
            && cx.device.settings().engines.is_empty()
            && narrow.input.iter().product::<usize>() >= LEAST_ELEMENTS;
        let stem = gains.then(|| Self::new(narrow)).flatten();
        let Some(stem) = stem else { return Ok(None) };
        let wide = stem.wide.problem(dtype, Format::ChannelsLast);
        Ok(cx.has_real_solver(wide, direction)?.then_some(stem))
    }

    fn new(narrow: &'a Geometry) -> Option<Self> {
        let &[_, channels, rows, columns] = narrow.weight.as_slice() else { return None };
        if narrow.groups > 1 || channels > MOST_CHANNELS || columns == 1 {
            return None;
        }
        let mut choices = [channels * rows * columns, channels * columns].into_iter().enumerate();
        let (first_axis, used) = choices.find(|&(_, used)| used <= MOST_WIDE_CHANNELS)?;
        let mut wide = narrow.clone();
        wide.input[1] = used.next_multiple_of(WIDE_CHANNEL_MULTIPLE);
        wide.weight[1] = wide.input[1];
        for axis in first_axis..2 {
            (wide.input[2 + axis], wide.weight[2 + axis]) = (narrow.output[2 + axis], 1);
            (wide.stride[axis], wide.padding[axis], wide.dilation[axis]) = (1, 0, 1);
        }
        // The copy must not outgrow the result, since memory might not hold it.
        let [input, output] = [&wide.input, &wide.output].map(|it| it.iter().product::<usize>());
        (input <= output).then_some(Self { narrow, wide, first_axis })
    }

    /// The input of the wide convolution.
    pub(super) fn input(&self, cx: &mut Context, image: &Tensor) -> Result<Tensor> {
        let Self { narrow, wide, first_axis } = self;
        let layout = Layout::in_format(&wide.input, Format::ChannelsLast);
        let result = cx.device.allocate(layout, image.dtype())?;
        let moved = |values: &[usize], unmoved| -> [usize; 2] {
            std::array::from_fn(|axis| if axis < *first_axis { unmoved } else { values[axis] })
        };
        let (taps, lanes) = (moved(&narrow.weight[2..], 1), vector_lanes([image].into_iter()));
        let mut launch = Launch::new(STEM);
        launch.strided_input("image", &image.as_bits()).output("wide", &result.as_bits());
        launch.constant("CHANNELS", narrow.input[1]).constant("WIDE_CHANNELS", wide.input[1]);
        launch
            .constant("TAP_ROWS", taps[0])
            .constant("TAP_COLUMNS", taps[1])
            .constant("LANES", lanes);
        launch.sizes("extent", &wide.input[2..]).sizes("stride", &moved(&narrow.stride, 1));
        launch
            .sizes("padding", &moved(&narrow.padding, 0))
            .sizes("dilation", &moved(&narrow.dilation, 1));
        let chunks = result.len() / lanes;
        let tiles = chunks.div_ceil(cx.threads_per_block().max(wide.input[1] / lanes));
        launch.size("chunks", chunks).size("tiles", tiles).run_blocks(cx, tiles)?;
        Ok(result)
    }
}

/// The part of a wide weight that stands for a narrow one of this shape.
pub(super) fn taps(wide: &Tensor, narrow: &[usize]) -> Tensor {
    let order = Format::ChannelsLast.axis_order(4);
    let stored: Dims = order.iter().map(|&axis| narrow[axis]).collect();
    let used = stored[1..].iter().product::<usize>() / wide.shape()[2];
    wide.view(|layout| {
        let rows = layout.permute(&order).narrow(3, 0, used);
        rows.reshape(&stored).expect("each row is a run").permute(&[0, 3, 1, 2])
    })
}

/// Where a weight of shape `narrow` goes in `target`. If that is wide, the rest of it is cleared.
pub(super) fn place_for(cx: &mut Context, narrow: &[usize], target: &Tensor) -> Result<Tensor> {
    if target.shape() == narrow {
        return Ok(target.clone());
    }
    copy::fill(cx, target, Number::integer(0, target.dtype()))?;
    Ok(taps(target, narrow))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::ops::convolution::Reference;
    use crate::{Device, Settings};

    #[test]
    fn the_wide_convolution_equals_the_narrow_one() {
        let device = Device::open(0, Settings::from_env().unwrap()).unwrap();
        let values = |shape: &[usize]| -> Vec<f32> {
            (0..shape.iter().product()).map(|at: usize| (at * at % 17) as f32 - 8.0).collect()
        };
        for (taps, dtype) in [([7, 7], DType::BF16), ([3, 3], DType::F32), ([2, 2], DType::F16)] {
            let weight = [64, 3, taps[0], taps[1]];
            let narrow = Geometry::new(&[2, 3, 13, 19], &weight, [&[2, 1], &[3, 2], &[1, 2]]);
            let (stem, given) = (Stem::new(&narrow).unwrap(), [&narrow.input[..], &weight]);
            let given = given.map(|shape| (values(shape), shape));
            let cx = &mut device.context(Arc::default());
            let [image, filter] = given.each_ref().map(|(values, shape)| {
                let tensor = device.upload(bytemuck::cast_slice(values), shape, DType::F32);
                copy::cast(cx, &tensor.unwrap(), dtype).unwrap()
            });
            let layout = Layout::in_format(&stem.wide.weight, Format::ChannelsLast);
            let wide_filter = device.allocate(layout, dtype).unwrap();
            let place = place_for(cx, &weight, &wide_filter).unwrap();
            copy::copy_into(cx, &filter, &place).unwrap();
            let wide = [stem.input(cx, &image).unwrap(), wide_filter].map(|tensor| {
                let tensor = copy::packed_as(cx, &tensor, DType::F32).unwrap();
                let mut values = vec![0_f32; tensor.len()];
                device.download(&tensor, bytemuck::cast_slice_mut(&mut values)).unwrap();
                values
            });
            assert_eq!(
                Reference::new(&stem.wide, Direction::Forward, [&wide[0], &wide[1]]).values(),
                Reference::new(&narrow, Direction::Forward, [&given[0].0, &given[1].0]).values(),
                "{taps:?}"
            );
        }
    }
}
