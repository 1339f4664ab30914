//! Convolution over one to three spatial axes, and its gradients.
//!
//! A transposed convolution is the data gradient of a plain one, so three directions cover both.

mod depthwise;
mod fused;
mod im2col;
mod reach;
mod reference;
mod repair;
mod route;
mod splitting;
mod stem;
mod terms;

pub use fused::{fused, fuses_residuals};
pub use im2col::fold;
pub(crate) use im2col::unfolds_within_limit;
pub use reference::Reference;
pub(crate) use route::{by_route, is_depthwise};
use route::{first_guess, solve};
pub(crate) use splitting::runs_in_pieces;
use stem::Stem;
pub(crate) use terms::{Side, Terms};

use super::copy;
use crate::hal::{Convolution, Direction, Format, Geometry};
use crate::runtime::prepacked::Recipe;
use crate::{Context, DType, Device, Layout, Number, Result, Tensor};

/// Computes one tensor from the other two, which come in the order input, weight, output.
pub fn convolve(
    cx: &mut Context,
    geometry: &Geometry,
    direction: Direction,
    given: [&Tensor; 2],
) -> Result<Tensor> {
    let shape = match direction {
        Direction::Forward => &geometry.output,
        Direction::BackwardData => &geometry.input,
        Direction::BackwardWeight => &geometry.weight,
    };
    if geometry.is_empty() {
        return copy::zeros(cx, shape, given[0].dtype());
    }
    let (dtype, format) = (given[0].dtype(), cx.format(given[0].dtype())?);
    if let Some(stem) = Stem::of(cx, geometry, dtype, direction)? {
        let input = stem.input(cx, given[0])?;
        if direction == Direction::Forward {
            let weight = pack_weight(cx, given[1], &stem.wide.problem(dtype, format))?;
            return convolve(cx, &stem.wide, direction, [&input, &weight]);
        }
        let wide = convolve(cx, &stem.wide, direction, [&input, given[1]])?;
        let wide = copy::in_format(cx, &wide, format)?;
        return copy::in_format(cx, &stem::taps(&wide, shape), format);
    }
    let problem = geometry.problem(dtype, format);
    if direction != Direction::Forward && geometry.has_fewer_outputs_than(&problem) {
        return reach::gradient(cx, geometry, direction, given);
    }
    let [(_, first), (_, second), _] = problem.sides(direction);
    let (first, second) = (widen(cx, given[0], first)?, widen(cx, given[1], second)?);
    let result = match splitting::by_size(&problem, cx.device.settings().largest_convolution) {
        Some(split) => splitting::convolve(cx, &problem, direction, [&first, &second], split)?,
        None => solve(cx, &problem, direction, [&first, &second], None)?,
    };
    Ok(crop(result, shape))
}

impl Geometry {
    fn is_empty(&self) -> bool {
        [&self.input, &self.weight, &self.output].iter().any(|shape| shape.contains(&0))
    }

    /// Whether padding the end as much as the front, or an input that no window reaches, adds outputs.
    fn has_fewer_outputs_than(&self, problem: &Convolution) -> bool {
        self.output.iter().product::<usize>() < problem.output.iter().product()
    }

    /// The smallest problem that holds this one and that a vendor takes: two or three axes, each
    /// padded alike on both sides. Its input or output may be longer at the end of an axis.
    fn problem(&self, dtype: DType, format: Format) -> Convolution {
        let Self {
            mut input,
            mut weight,
            mut output,
            mut stride,
            mut padding,
            mut dilation,
            groups,
        } = self.clone();
        for axis in 0..stride.len() {
            let window = dilation[axis] * (weight[axis + 2] - 1) + 1;
            let reach = (output[axis + 2] - 1) * stride[axis] + window;
            input[axis + 2] = input[axis + 2].max(reach.saturating_sub(2 * padding[axis]));
            output[axis + 2] = (input[axis + 2] + 2 * padding[axis] - window) / stride[axis] + 1;
        }
        if stride.len() == 1 {
            [&mut input, &mut weight, &mut output].into_iter().for_each(|shape| shape.insert(2, 1));
            stride.insert(0, 1);
            padding.insert(0, 0);
            dilation.insert(0, 1);
        }
        let geometry = Self { input, weight, output, stride, padding, dilation, groups };
        Convolution { dtype, format, geometry }
    }
}

/// A tensor in its problem's shape, with zeros where that is longer.
fn widen(cx: &mut Context, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let tensor = match *tensor.shape() {
        [batch, channels, len] => copy::reshape(cx, tensor, &[batch, channels, 1, len])?,
        _ => tensor.clone(),
    };
    if tensor.shape() == shape {
        return Ok(tensor);
    }
    let padding: Vec<_> =
        shape.iter().zip(tensor.shape()).map(|(wide, len)| (0, wide - len)).collect();
    copy::pad(cx, &tensor, &padding, Number::integer(0, tensor.dtype()))
}

/// The inverse of [`widen`], as a view.
fn crop(tensor: Tensor, shape: &[usize]) -> Tensor {
    if tensor.shape() == shape {
        return tensor;
    }
    tensor.view(|layout| {
        let layout = if shape.len() == 3 { layout.permute(&[0, 1, 3]) } else { layout.clone() };
        shape.iter().enumerate().fold(layout, |layout, (axis, &len)| layout.narrow(axis, 0, len))
    })
}

fn pack(cx: &mut Context, tensor: &Tensor, problem: &Convolution) -> Result<Tensor> {
    let layout = Layout::in_format(tensor.shape(), problem.format);
    let packed = copy::arrange(cx, tensor, layout.clone(), problem.dtype)?;
    // It may have had any stride on an axis of one element, and a kernel may step along that too.
    Ok(match packed.layout().strides() == layout.strides() {
        true => packed,
        false => packed.view(|it| layout.starting_at(it.offset())),
    })
}

/// As [`pack`], but a copy is kept for as long as the weight stays the same. It may be a stem's.
fn pack_weight(cx: &mut Context, weight: &Tensor, problem: &Convolution) -> Result<Tensor> {
    let layout = Layout::in_format(&problem.weight, problem.format);
    if weight.dtype() == problem.dtype && weight.is_arranged_as(&layout) {
        return Ok(weight.clone());
    }
    let recipe = Recipe::new("packing", 0.0, pack_into);
    Ok(cx.prepacked(recipe, &[weight], &[(layout, problem.dtype)])?.remove(0))
}

fn pack_into(cx: &mut Context, _: f64, sources: &[Tensor], targets: &[Tensor]) -> Result<()> {
    let target = stem::place_for(cx, sources[0].shape(), &targets[0])?;
    copy::count_transposition(cx, &sources[0], target.layout());
    copy::copy_into(cx, &sources[0], &target)
}

fn allocate(device: &Device, problem: &Convolution, shape: &[usize]) -> Result<Tensor> {
    device.allocate(Layout::in_format(shape, problem.format), problem.dtype)
}
