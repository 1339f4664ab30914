//! Convolution over one to three spatial axes, and its gradients.
//!
//! A transposed convolution is the data gradient of a plain one, so three directions cover both.

mod columns;
mod depthwise;
mod fused;
mod pieces;
mod stem;

pub(crate) use columns::unfolds_within_limit;
pub use fused::{fused, fuses_residuals};
pub(crate) use pieces::runs_in_pieces;
use stem::Stem;

use super::{copy, elementwise};
use crate::derived::Recipe;
use crate::plan::{Detour, Entry};
use crate::platform::{Convolution, Direction, Format, Problem};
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
    let [(_, first), (_, second), _] = problem.sides(direction);
    let (first, second) = (widen(cx, given[0], first)?, widen(cx, given[1], second)?);
    let result = match pieces::by_size(&problem, cx.device.settings().largest_convolution) {
        Some(split) => pieces::convolve(cx, &problem, direction, [&first, &second], split)?,
        None => solve(cx, &problem, direction, [&first, &second], None)?,
    };
    Ok(crop(result, shape))
}

/// Whether our own depthwise kernels take the problem.
pub(crate) fn is_depthwise(problem: &Convolution) -> bool {
    depthwise::takes(problem)
}

/// Our depthwise kernels come first: by AMD's own timings, MIOpen mostly has only its naive solver
/// for such a layer, or one that loops over the samples. A user's engine comes before either.
fn first_guess(device: &Device, problem: &Convolution) -> Winner {
    let settings = device.settings();
    let is_ours = is_depthwise(problem)
        && settings.engines.is_empty()
        && settings.default_winner != Some(Winner::Vendor);
    if is_ours { Winner::Kernel } else { Winner::Vendor }
}

/// [`convolve`], for tensors that have the problem's shapes and are not too large for one call. The
/// result goes to `target` if there is one.
fn solve(
    cx: &mut Context,
    problem: &Convolution,
    direction: Direction,
    given: [&Tensor; 2],
    target: Option<Tensor>,
) -> Result<Tensor> {
    let key = Problem::Convolution(problem.clone(), direction);
    // An imported record may name any winner.
    let winner = cx.winner(&key)?.filter(|&it| it != Winner::Kernel || is_depthwise(problem));
    let is_engines = winner.is_some()
        && !cx.device.settings().engines.is_empty()
        && cx.is_left_to_engine(&key)?;
    let route = winner.filter(|_| !is_engines).unwrap_or_else(|| first_guess(cx.device, problem));
    let result = cx.metered(&key, |cx| match route {
        Winner::Vendor => on_vendor(cx, &key, given, target.as_ref()),
        _ => by_route(cx, problem, direction, given, route),
    })?;
    match target {
        Some(target) if !target.shares_memory_with(&result) => {
            copy::copy_into(cx, &result, &target).map(|()| target)
        }
        _ => Ok(result),
    }
}

/// As [`solve`], by this route.
pub(super) fn by_route(
    cx: &mut Context,
    problem: &Convolution,
    direction: Direction,
    given: [&Tensor; 2],
    route: Winner,
) -> Result<Tensor> {
    match route {
        Winner::Vendor => {
            on_vendor(cx, &Problem::Convolution(problem.clone(), direction), given, None)
        }
        Winner::Kernel => depthwise::convolve(cx, problem, direction, given),
        Winner::Unfolded => columns::convolve(cx, problem, direction, given),
    }
}

/// A plan writes straight to `target` if it can.
fn on_vendor(
    cx: &mut Context,
    key: &Problem,
    given @ [first, second]: [&Tensor; 2],
    target: Option<&Tensor>,
) -> Result<Tensor> {
    let &Problem::Convolution(ref problem, direction) = key else {
        unreachable!("{key} is another")
    };
    let plan = match cx.entry(key)? {
        Entry::Planned(plan) => plan,
        Entry::Detour(Detour::Split(split)) => {
            return pieces::convolve(cx, problem, direction, given, split);
        }
        Entry::Detour(Detour::OtherLayout) => {
            let other = Convolution { format: problem.format.other(), ..problem.clone() };
            let result = solve(cx, &other, direction, given, None)?;
            return copy::in_format(cx, &result, problem.format);
        }
        Entry::Refused => return columns::convolve(cx, problem, direction, given),
    };
    let first = pack(cx, first, problem)?;
    let second = match direction {
        Direction::Forward => pack_weight(cx, second, problem)?,
        _ => pack(cx, second, problem)?,
    };
    if runs_in_pieces(&plan) {
        return pieces::long_half_sum(cx, problem, [&first, &second]);
    }
    let [(first_role, _), (second_role, _), (role, shape)] = problem.sides(direction);
    let result =
        match target.filter(|it| it.is_arranged_as(&Layout::in_format(shape, problem.format))) {
            Some(target) => target.clone(),
            None => allocate(cx.device, problem, shape)?,
        };
    plan.run(cx, &[(first_role, &first), (second_role, &second), (role, &result)])?;
    if plan.traits.clamps_overflow {
        restore_overflow(cx, &result)?;
    }
    Ok(result)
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
