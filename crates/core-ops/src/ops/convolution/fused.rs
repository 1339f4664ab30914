//! A convolution and its epilogue as one vendor plan.
//!
//! Where no plan takes an inference norm, the norm is folded into a kept copy of the weight and a
//! bias. That is right only while those have no infinity: an infinite scale makes infinities of a result,
//! and NaN of a sum of infinite terms.

use smallvec::SmallVec;

use super::stem::{self, Stem};
use super::{Geometry, allocate, crop, first_guess, pack, pack_weight, widen};
use crate::codegen::{Source, source};
use crate::hal::{
    Activation, Convolution, Direction, Format, FusedConvolution, Problem, Real, Role, Search,
};
use crate::ops::batch_norm::{Statistics, inverse_deviation};
use crate::ops::epilogue::Epilogue;
use crate::ops::{copy, elementwise};
use crate::runtime::Launch;
use crate::runtime::prepacked::Recipe;
use crate::{
    Context, DType, Device, Function, Layout, Number, Program, Result, Tensor, Tensors, Variation,
    Winner,
};

const FLAG_INFINITY: Source = source!("flag_infinity");
/// A fold makes the host wait, so under `auto` it is for weights that stay. A capture records this run.
const USES_BEFORE_FOLDING: u32 = 4;

/// Whether a plan may add a residual. MIOpen has solvers for that only with channels last.
pub fn fuses_residuals(device: &Device, dtype: DType) -> bool {
    device.known_format(dtype) == Some(Format::ChannelsLast)
}

/// Whether AMD's build of MIOpen has any solver for the epilogue. No vendor is asked for another, so
/// that every platform runs the same plans.
fn has_solvers(device: &Device, dtype: DType, epilogue: &Epilogue) -> bool {
    let has_bias = epilogue.bias.is_some() || epilogue.norm.is_some();
    match (epilogue.residual, epilogue.activation) {
        (None, activation) => activation.is_some(),
        (Some(_), Some(Activation::Relu)) => has_bias && fuses_residuals(device, dtype),
        (Some(_), _) => false,
    }
}

/// The result, or `None` if there is no such plan, or if it is slower than the unfused route.
pub fn fused(
    cx: &mut Context,
    geometry: &Geometry,
    [input, weight]: [&Tensor; 2],
    epilogue: &Epilogue,
) -> Result<Option<Tensor>> {
    let (dtype, format) = (input.dtype(), cx.format(input.dtype())?);
    if geometry.is_empty() || !has_solvers(cx.device, dtype, epilogue) {
        return Ok(None);
    }
    let stem = Stem::of(cx, geometry, dtype, Direction::Forward)?;
    let problem = stem.as_ref().map_or(geometry, |stem| &stem.wide).problem(dtype, format);
    if first_guess(cx.device, &problem) == Winner::Kernel {
        return Ok(None);
    }
    let mut fusion = FusedConvolution {
        convolution: problem.clone(),
        bias: epilogue.bias.is_some(),
        norm: epilogue.norm.map(|norm| Real::new(norm.epsilon)),
        residual: epilogue.residual.is_some(),
        activation: epilogue.activation,
    };
    let always_folds = cx.device.settings().default_winner == Some(Winner::Kernel);
    let folded_norm = match epilogue.norm {
        Some(norm)
            if always_folds
                || cx.optional_plan(&Problem::FusedConvolution(fusion.clone()))?.is_none() =>
        {
            if dtype == DType::F16 {
                if cx.device.capabilities().layer_library.is_some() {
                    let reason = "a norm folded into f16 weights could overflow";
                    cx.count_fallback("fused convolution", reason);
                }
                return Ok(None);
            }
            (fusion.bias, fusion.norm) = (true, None);
            Some(norm)
        }
        _ => None,
    };
    let fusion = Problem::FusedConvolution(fusion);
    let is_changing = folded_norm.as_ref().is_some_and(|norm| {
        cx.device.options.search == Search::Auto
            && cx.count_use(&sources(weight, epilogue.bias, norm)) < USES_BEFORE_FOLDING
    });
    let Some(plan) = cx.plan_unless_slower(&fusion)? else { return Ok(None) };
    if is_changing {
        cx.trace_reason(|| {
            "a norm is folded into weights at their fourth use without a change".to_owned()
        });
        cx.note_variation(Variation::Lasting);
        return Ok(None);
    }
    let weight = if stem.is_some() { weight.clone() } else { widen(cx, weight, &problem.weight)? };
    let folded =
        folded_norm.map(|norm| fold(cx, &problem, &weight, epilogue.bias, &norm)).transpose()?;
    if folded.as_ref().is_some_and(Tensors::is_empty) {
        let reason =
            "a norm is not folded into weights that would be infinite, or that a graph writes";
        cx.count_fallback("fused convolution", reason);
        return Ok(None);
    }

    cx.metered(&fusion, |cx| {
        let mut operands = SmallVec::<[_; 8]>::new();
        let input = stem.as_ref().map_or_else(|| Ok(input.clone()), |it| it.input(cx, input))?;
        let data = [(Role::Input, &input, &problem.input)].into_iter();
        let residual = epilogue.residual.map(|it| (Role::Residual, it, &problem.output));
        for (role, tensor, shape) in data.chain(residual) {
            let wide = widen(cx, tensor, shape)?;
            operands.push((role, pack(cx, &wide, &problem)?));
        }

        if let Some(folded) = folded {
            operands.extend([Role::Weight, Role::Bias].into_iter().zip(folded));
        } else {
            operands.push((Role::Weight, pack_weight(cx, &weight, &problem)?));
            if let Some(bias) = epilogue.bias {
                operands.push((Role::Bias, copy::packed_as(cx, bias, problem.dtype)?));
            }
            if let Some(norm) = &epilogue.norm {
                operands.extend(norm.operands(cx, &plan, problem.dtype)?);
            }
        }
        let output = allocate(cx.device, &problem, &problem.output)?;
        let given = operands.iter().map(|(role, tensor)| (*role, tensor));
        plan.run(cx, &given.chain([(Role::Output, &output)]).collect::<SmallVec<[_; 8]>>())?;
        Ok(Some(crop(output, &geometry.output)))
    })
}

fn sources<'t>(
    weight: &'t Tensor,
    bias: Option<&'t Tensor>,
    norm: &Statistics<'t>,
) -> SmallVec<[&'t Tensor; 6]> {
    [weight].into_iter().chain(norm.tensors).chain(bias).collect()
}

/// The packed weight and the bias that give the normalized result, or nothing.
fn fold(
    cx: &mut Context,
    problem: &Convolution,
    weight: &Tensor,
    bias: Option<&Tensor>,
    norm: &Statistics,
) -> Result<Tensors> {
    let targets = [
        (Layout::in_format(&problem.weight, problem.format), problem.dtype),
        (Layout::contiguous(&problem.weight[..1]), problem.dtype),
        (Layout::contiguous(&[1]), DType::U32),
    ];
    cx.prepacked(
        Recipe::new("folding", norm.epsilon, fold_into).vetted(),
        &sources(weight, bias, norm),
        &targets,
    )
}

fn fold_into(cx: &mut Context, epsilon: f64, sources: &[Tensor], targets: &[Tensor]) -> Result<()> {
    let ([weight, statistics @ ..], bias) = (&sources[..5], sources.get(5)) else {
        unreachable!("a weight comes first")
    };
    let (scale, variance) = (&statistics[0], &statistics[3]);
    let (dtype, compute) = (targets[0].dtype(), targets[0].dtype().compute());

    let mut per_filter = crate::Dims::from_elem(1, weight.rank());
    per_filter[0] = weight.shape()[0];
    let inv_std = inverse_deviation(cx, variance, epsilon)?;
    let [inv_std, scale] = [&inv_std, scale].map(|it| copy::reshape(cx, it, &per_filter));
    let inputs = [weight.clone(), inv_std?, scale?];
    let mut program = Program::default();
    let [value, inv_std, scale] = inputs.each_ref().map(|it| program.input(it.dtype()));
    let gain = program.apply(Function::Mul, &[inv_std, scale], compute);
    let folded = program.apply(Function::Mul, &[value, gain], dtype);
    program.output(folded);
    let target = stem::place_for(cx, weight.shape(), &targets[0])?;
    elementwise::run_into(cx, &program, &inputs, &[], &[target])?;

    let bias = match bias {
        Some(bias) => bias.clone(),
        None => copy::zeros(cx, targets[1].shape(), dtype)?,
    };
    let vector = |it: &Tensor| it.reshaped(targets[1].shape()).expect("one axis reshapes");
    let inputs: Tensors = [&bias].into_iter().chain(statistics).map(vector).collect();
    let epsilon = [Number::float(epsilon, compute)];
    elementwise::apply_into(cx, Function::Normalize, &inputs, &epsilon, &targets[1])?;

    let [weight, bias, flag] = targets else { unreachable!("a flag comes last") };
    copy::fill(cx, flag, Number::integer(0, DType::U32))?;
    let mut launch = Launch::new(FLAG_INFINITY);
    launch.input("weight", weight).input("bias", bias).output("flag", flag);
    launch.size("filters", bias.len()).size("count", weight.len()).run_each(cx, weight.len())
}
