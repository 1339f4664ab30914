//! Convolution over one to three spatial axes, and its gradients.
//!
//! A transposed convolution is the data gradient of a plain one, so three directions cover both.

mod columns;
mod depthwise;
mod fused;
mod pieces;
mod stem;

pub use fused::{fused, takes_any_epilogue};
use stem::Stem;

use super::{copy, elementwise};
use crate::derived::Recipe;
use crate::platform::{Convolution, Direction, Problem, Role};
use crate::{
    Context, DType, Device, Dims, Function, Layout, Number, Program, Result, Tensor, Winner,
};

/// A convolution, by the shapes of its three tensors. Padding after an axis is whatever makes
/// them fit.
#[derive(Clone, Debug)]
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

/// Computes one tensor from the other two, which come in the order input, weight, output.
pub fn convolve(
    cx: &mut Context,
    geometry: &Geometry,
    direction: Direction,
    given: [&Tensor; 2],
) -> Result<Tensor> {
    let sides = match direction {
        Direction::Forward => [0, 1, 2],
        Direction::BackwardData => [1, 2, 0],
        Direction::BackwardWeight => [0, 2, 1],
    };
    let shape = [&geometry.input, &geometry.weight, &geometry.output][sides[2]];
    if geometry.is_empty() {
        return copy::zeros(cx, shape, given[0].dtype());
    }
    if let Some(stem) =
        Stem::of(cx, geometry, given[0].dtype()).filter(|_| direction != Direction::BackwardData)
    {
        let input = stem.input(cx, given[0])?;
        if direction == Direction::Forward {
            let weight = pack_weight(cx, given[1], &stem.wide.problem(cx, &input))?;
            return convolve(cx, &stem.wide, direction, [&input, &weight]);
        }
        let wide = convolve(cx, &stem.wide, direction, [&input, given[1]])?;
        let wide = copy::in_format(cx, &wide, cx.device.format())?;
        return copy::in_format(cx, &stem::taps(&wide, shape), cx.device.format());
    }
    let problem = geometry.problem(cx, given[0]);
    let shapes = sides.map(|side| [&problem.input, &problem.weight, &problem.output][side]);
    let (first, second) = (widen(cx, given[0], shapes[0])?, widen(cx, given[1], shapes[1])?);
    let result = match pieces::samples(&problem, cx.device.settings().largest_convolution) {
        Some(samples) => pieces::convolve(cx, &problem, direction, [&first, &second], samples)?,
        None => match winner(cx, &problem, direction, [&first, &second])? {
            Winner::Vendor => at_once(cx, &problem, direction, [&first, &second], None)?,
            Winner::Kernel => depthwise::convolve(cx, &problem, direction, [&first, &second])?,
        },
    };
    Ok(crop(result, shape))
}

fn winner(
    cx: &mut Context,
    problem: &Convolution,
    direction: Direction,
    given: [&Tensor; 2],
) -> Result<Winner> {
    if !may_be_ours(cx.device, problem) {
        return Ok(Winner::Vendor);
    }
    let run = |cx: &mut Context, (): &(), contender| match contender {
        Winner::Vendor => at_once(cx, problem, direction, given, None).map(drop),
        Winner::Kernel => depthwise::convolve(cx, problem, direction, given).map(drop),
    };
    let key = Problem::Convolution(problem.clone(), direction);
    cx.race(&key, cx.device.default_winner(), |_| Ok(()), run)
}

/// A user's engine comes before any kernel of ours.
fn may_be_ours(device: &Device, problem: &Convolution) -> bool {
    depthwise::takes(problem) && device.settings().engines.is_empty()
}

/// [`convolve`], for tensors that have the problem's shapes and are not too large for one call. The
/// result goes to `target` if there is one, which is packed in the problem's format.
fn at_once(
    cx: &mut Context,
    problem: &Convolution,
    direction: Direction,
    [first, second]: [&Tensor; 2],
    target: Option<Tensor>,
) -> Result<Tensor> {
    let (roles, shape) = match direction {
        Direction::Forward => ([Role::Input, Role::Weight, Role::Output], &problem.output),
        Direction::BackwardData => {
            ([Role::Weight, Role::OutputGrad, Role::InputGrad], &problem.input)
        }
        Direction::BackwardWeight => {
            ([Role::Input, Role::OutputGrad, Role::WeightGrad], &problem.weight)
        }
    };
    let device = cx.device;
    let result = match cx.plan(&Problem::Convolution(problem.clone(), direction))? {
        Some(plan) if pieces::is_long_half_sum(problem) && plan.rounds_after_each_sample => {
            let (first, second) = (pack(cx, first, problem)?, pack(cx, second, problem)?);
            pieces::long_half_sum(cx, problem, [&first, &second])?
        }
        Some(plan) => {
            let first = pack(cx, first, problem)?;
            let second = match direction {
                Direction::Forward => pack_weight(cx, second, problem)?,
                _ => pack(cx, second, problem)?,
            };
            let mut run = |result: Tensor| -> Result<Tensor> {
                plan.run(cx, &[(roles[0], &first), (roles[1], &second), (roles[2], &result)])?;
                if plan.clamps_overflow {
                    restore_overflow(cx, &result)?;
                }
                Ok(result)
            };
            match target {
                Some(target) if target.is_aligned() => return run(target),
                _ => run(allocate(device, problem, shape)?)?,
            }
        }
        None => columns::convolve(cx, problem, direction, [first, second])?,
    };
    let Some(target) = target else { return Ok(result) };
    copy::copy_into(cx, &result, &target)?;
    Ok(target)
}

impl From<&Convolution> for Geometry {
    fn from(problem: &Convolution) -> Self {
        let Convolution { input, weight, output, stride, padding, dilation, groups, .. } =
            problem.clone();
        Self { input, weight, output, stride, padding, dilation, groups }
    }
}

impl Geometry {
    fn is_empty(&self) -> bool {
        [&self.input, &self.weight, &self.output].iter().any(|shape| shape.contains(&0))
    }

    /// The smallest problem that holds this one and that a vendor takes: two or three axes, each
    /// padded alike on both sides. Its input or output may be longer at the end of an axis.
    fn problem(&self, cx: &Context, data: &Tensor) -> Convolution {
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
        let (dtype, format) = (data.dtype(), cx.device.format());
        Convolution { dtype, format, input, weight, output, stride, padding, dilation, groups }
    }
}

/// Turns a half type's greatest finite value into infinity, in place, so that an overflow shows.
/// A sum that had rounded to that very value overflows one step early.
fn restore_overflow(cx: &mut Context, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.dtype();
    let greatest = match dtype {
        DType::F16 => half::f16::MAX.to_f64(),
        DType::BF16 => half::bf16::MAX.to_f64(),
        _ => return Ok(()),
    };
    let mut program = Program::default();
    let (value, limit, infinity) =
        (program.input(dtype), program.scalar(dtype), program.scalar(dtype));
    let is_clamped = program.apply(Function::Equal, &[value, limit], DType::Bool);
    let restored = program.apply(Function::Select, &[value, is_clamped, infinity], dtype);
    program.output(restored);
    let scalars = [greatest, f64::INFINITY].map(|it| Number::float(it, dtype));
    let tensors = std::slice::from_ref(tensor);
    elementwise::run_into(cx, &program, tensors, &scalars, tensors)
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
    copy::arrange(cx, tensor, Layout::in_format(tensor.shape(), problem.format), problem.dtype)
}

/// As [`pack`], but a copy is kept for as long as the weight stays the same. It may be a stem's.
fn pack_weight(cx: &mut Context, weight: &Tensor, problem: &Convolution) -> Result<Tensor> {
    let layout = Layout::in_format(&problem.weight, problem.format);
    if weight.dtype() == problem.dtype && weight.is_arranged_as(&layout) {
        return Ok(weight.clone());
    }
    let recipe = Recipe { name: "packing", number: 0.0, make: pack_into };
    Ok(cx.derived(recipe, &[weight], &[(layout, problem.dtype)])?.remove(0))
}

fn pack_into(cx: &mut Context, _: f64, sources: &[Tensor], targets: &[Tensor]) -> Result<()> {
    let target = stem::place_for(cx, sources[0].shape(), &targets[0])?;
    copy::count_transposition(cx, &sources[0], target.layout());
    copy::copy_into(cx, &sources[0], &target)
}

fn allocate(device: &Device, problem: &Convolution, shape: &[usize]) -> Result<Tensor> {
    device.allocate(Layout::in_format(shape, problem.format), problem.dtype)
}
