//! A convolution and its epilogue as one vendor plan.
//!
//! Where no plan takes an inference norm, the norm is folded into a kept copy of the weight and a
//! bias. That is right only for a finite gain: another makes infinities of a result, but NaN of a sum
//! of infinite terms.

use smallvec::{SmallVec, smallvec};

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

const FLAG_LARGE_GAIN: Source = source!("flag_large_gain");
/// The host waits to learn a norm's gain, so `auto` folds only one that stays. A capture records this run.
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
            && cx.count_use(&gain_sources(norm)) < USES_BEFORE_FOLDING
    });
    let Some(plan) = cx.plan_unless_slower(&fusion)? else { return Ok(None) };
    if is_changing {
        cx.trace_reason(|| "a norm is folded from its fourth use without a change".to_owned());
        cx.note_variation(Variation::Lasting);
        return Ok(None);
    }
    if let Some(norm) = &folded_norm
        && !has_foldable_gain(cx, norm)?
    {
        let reason =
            "a norm is not folded if its gain is nearly infinite, or if a graph writes that";
        cx.count_fallback("fused convolution", reason);
        return Ok(None);
    }

    cx.metered(&fusion, |cx| {
        let mut operands = SmallVec::<[_; 8]>::new();
        let (input, weight) = match &stem {
            Some(stem) => (stem.input(cx, input)?, weight.clone()),
            None => (input.clone(), widen(cx, weight, &problem.weight)?),
        };
        let data = [(Role::Input, &input, &problem.input)].into_iter();
        let residual = epilogue.residual.map(|it| (Role::Residual, it, &problem.output));
        for (role, tensor, shape) in data.chain(residual) {
            let wide = widen(cx, tensor, shape)?;
            operands.push((role, pack(cx, &wide, &problem)?));
        }

        if let Some(norm) = &folded_norm {
            let folded = fold(cx, &problem, &weight, epilogue.bias, norm)?;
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

/// The scale and the variance.
fn gain_sources<'t>(norm: &Statistics<'t>) -> [&'t Tensor; 2] {
    [norm.tensors[0], norm.tensors[3]]
}

fn has_foldable_gain(cx: &mut Context, norm: &Statistics) -> Result<bool> {
    let flag = |cx: &mut Context, epsilon, from: &[Tensor], to: &[Tensor]| {
        copy::fill(cx, &to[0], Number::integer(0, DType::U32))?;
        let (mut launch, channels) = (Launch::new(FLAG_LARGE_GAIN), from[0].len());
        launch.walked_input("scale", &from[0]).walked_input("variance", &from[1]);
        launch.number("epsilon", Number::float(epsilon, DType::F32)).output("flag", &to[0]);
        launch.size("count", channels).run_each(cx, channels)
    };
    cx.passes(
        Recipe::new("a finite gain in each folded norm", norm.epsilon, flag),
        &gain_sources(norm),
    )
}

/// The packed weight and the bias that give the normalized result.
fn fold(
    cx: &mut Context,
    problem: &Convolution,
    weight: &Tensor,
    bias: Option<&Tensor>,
    norm: &Statistics,
) -> Result<Tensors> {
    let mut sources: SmallVec<[_; 6]> = smallvec![weight];
    sources.extend(norm.tensors.into_iter().chain(bias));
    let targets = [
        (Layout::in_format(&problem.weight, problem.format), problem.dtype),
        (Layout::contiguous(&problem.weight[..1]), problem.dtype),
    ];
    cx.prepacked(Recipe::new("folding", norm.epsilon, fold_into), &sources, &targets)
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
    elementwise::apply_into(cx, Function::Normalize, &inputs, &epsilon, &targets[1])
}
