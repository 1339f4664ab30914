//! A vendor's plan earns trust by agreeing once with an independent result, on seeded data.
//!
//! A fusion plan is compared whole with its unfused steps. A convolution, a product or a norm is
//! compared with a direct computation of a sample of its result. Fusion plans and activations also
//! meet NaN and the infinities, and a convolution -∞.

mod fused;
mod non_finite;
mod sampled;
#[cfg(test)]
mod tests;

use std::iter::once;
use std::ops::Index;

use self::non_finite::Planted;
use crate::codegen::{Source, source};
use crate::hal::{NormMode, Problem, Role, Support};
use crate::ops::epilogue::Epilogue;
use crate::ops::{activation, batch_norm};
use crate::runtime::Launch;
use crate::runtime::plans::Planned;
use crate::store::Verdict;
use crate::{Context, DType, Device, Number, Result, Tensor};

const SEEDED: Source = source!("seeded");
const DISAGREES: Source = source!("disagrees");

/// The verdict on a plan, unless the library refuses to run it.
pub(crate) fn check(cx: &mut Context, planned: &Planned) -> Result<Support<Option<Verdict>>> {
    let judge = Judge::new(cx, &planned.problem)?;
    for planted in once(Planted::default()).chain(Planted::runs(planned)) {
        if let Support::No(reason) = run(cx, planned, &judge, &planted)? {
            return Ok(Support::No(reason));
        }
    }
    Ok(Support::Yes(Some(judge.verdict(cx)?)))
}

/// Runs the plan once, and shows the judge its results. A kernel that repairs them joins in only on
/// non-finite data, since it would also repair the poison in an element that the plan never wrote.
fn run(
    cx: &mut Context,
    planned: &Planned,
    judge: &Judge,
    planted: &Planted,
) -> Result<Support<()>> {
    let problem = &planned.problem;
    let (operands, mut expected) = if problem.is_fused() {
        fused::unfused(cx, problem, planted)?
    } else {
        let inputs = Seeded::inputs(cx, problem)?;
        inputs.0.iter().try_for_each(|(role, tensor)| planted.write(cx, *role, tensor))?;
        (inputs.with_poisoned_outputs(cx, problem)?, Vec::new())
    };
    if let refusal @ Support::No(_) = planned.try_run(cx, &operands.by_role())? {
        return Ok(refusal);
    }
    match problem {
        Problem::Convolution(conv, direction) => {
            sampled::convolution(cx, judge, conv, *direction, &operands)?;
        }
        Problem::Matmul(product) => sampled::product(cx, judge, product, &operands)?,
        Problem::BatchNorm(norm, mode) => sampled::norm(cx, judge, norm, *mode, &operands)?,
        Problem::Activation(flat) => {
            let value = Epilogue::from(flat.activation).apply(cx, operands[Role::Input].clone())?;
            expected.push(Expected { actual: operands[Role::Output].clone(), value, typical: 1.0 });
        }
        Problem::ActivationBackward(flat) => {
            let given = [Role::Output, Role::OutputGrad].map(|role| &operands[role]);
            let value = activation::backward_in_a_kernel(cx, given, flat.activation)?;
            let actual = match planted.is_empty() {
                true => operands[Role::InputGrad].clone(),
                false => activation::backward_on_vendor(cx, planned, given, flat.activation)?,
            };
            expected.push(Expected { actual, value, typical: 1.0 });
        }
        Problem::FusedNorm(norm, NormMode::Backward, _) if !planted.is_empty() => {
            batch_norm::repair_gradient(cx, norm, &operands.by_role())?;
        }
        Problem::FusedConvolution(_) | Problem::FusedNorm(..) | Problem::FusedMatmul(..) => {}
    }
    expected.into_iter().try_for_each(|it| judge.compare(cx, it)).map(Support::Yes)
}

/// Runs a plan once on scratch memory, to see whether the library refuses it.
pub(crate) fn try_out(cx: &mut Context, planned: &Planned) -> Result<Support<Option<Verdict>>> {
    let operands = Seeded::inputs(cx, &planned.problem)?.with_outputs(cx, &planned.problem)?;
    Ok(match planned.try_run(cx, &operands.by_role())? {
        Support::Yes(()) => Support::Yes(None),
        Support::No(reason) => Support::No(reason),
    })
}

/// A problem's operands, by role.
#[derive(Clone, Default)]
pub(crate) struct Seeded(Vec<(Role, Tensor)>);

impl Index<Role> for Seeded {
    type Output = Tensor;

    fn index(&self, role: Role) -> &Tensor {
        self.get(role).expect("the problem has this operand")
    }
}

impl Seeded {
    /// What the problem reads, each as a flat tensor. Constant data would take a norm's slow path.
    pub(crate) fn inputs(cx: &mut Context, problem: &Problem) -> Result<Self> {
        // Sums of any length then stay near 1, and their factors far above f16's subnormals.
        let most = 2.0 * (sampled::terms(problem) as f64).powf(-0.25);
        let mut inputs = Self::default();
        for operand in problem.operands().into_iter().filter(|it| !it.written) {
            let tensor = cx.empty(&[operand.len], operand.dtype)?;
            fill_seeded(cx, &tensor, operand.role, most)?;
            inputs.0.push((operand.role, tensor));
        }
        Ok(inputs)
    }

    pub(crate) fn with_outputs(&self, cx: &mut Context, problem: &Problem) -> Result<Self> {
        let mut all = self.clone();
        for operand in problem.operands().into_iter().filter(|it| it.written) {
            all.0.push((operand.role, cx.empty(&[operand.len], operand.dtype)?));
        }
        Ok(all)
    }

    fn with_poisoned_outputs(&self, cx: &mut Context, problem: &Problem) -> Result<Self> {
        let all = self.with_outputs(cx, problem)?;
        all.0[self.0.len()..].iter().try_for_each(|(_, output)| poison(cx, output))?;
        Ok(all)
    }

    pub(crate) fn by_role(&self) -> Vec<(Role, &Tensor)> {
        self.0.iter().map(|(role, tensor)| (*role, tensor)).collect()
    }

    fn get(&self, role: Role) -> Option<&Tensor> {
        self.0.iter().find(|(it, _)| *it == role).map(|(_, tensor)| tensor)
    }
}

struct Expected {
    actual: Tensor,
    value: Tensor,
    /// The size of an element whose terms do not cancel.
    typical: f64,
}

/// Collects the disagreements of any number of launches.
struct Judge {
    flag: Tensor,
    /// An element may be off by this share of its own size plus a typical one's.
    tolerance: Number,
}

impl Device {
    /// The error that a check allows, as a share of an element's size plus a typical one's. It leaves
    /// room for any algorithm's rounding over millions of terms. A wrong result is off by about 1.
    pub fn tolerance(&self, dtype: DType, is_product: bool) -> f64 {
        match dtype {
            DType::BF16 => 6e-2,
            DType::F16 if is_product && self.capabilities().has_coarse_f16 => 6e-2,
            DType::F16 => 1e-2,
            DType::F32 if self.options.tf32 => 1e-2,
            _ => 1e-3,
        }
    }
}

impl Judge {
    fn new(cx: &mut Context, problem: &Problem) -> Result<Self> {
        let multiplies = matches!(
            problem,
            Problem::Convolution(..)
                | Problem::FusedConvolution(_)
                | Problem::Matmul(_)
                | Problem::FusedMatmul(..)
        );
        let tolerance = cx.device.tolerance(problem.operands()[0].dtype, multiplies);
        Ok(Self {
            flag: cx.device.upload(&[0; 4], &[1], DType::U32)?,
            tolerance: single(tolerance),
        })
    }

    fn launch(&self, source: Source) -> Launch {
        let mut launch = Launch::new(source);
        launch.output("verdict", &self.flag).number("tolerance", self.tolerance);
        launch
    }

    fn compare(
        &self,
        cx: &mut Context,
        Expected { actual, value, typical }: Expected,
    ) -> Result<()> {
        let order = actual.layout().axis_order();
        let [actual, value] = [actual, value].map(|tensor| tensor.view(|it| it.permute(&order)));
        let mut launch = self.launch(DISAGREES);
        launch.walked_input("actual", &actual).walked_input("expected", &value);
        launch
            .number("typical", single(typical))
            .size("count", value.len())
            .run_each(cx, value.len())
    }

    fn verdict(self, cx: &mut Context) -> Result<Verdict> {
        Ok(if cx.device.is_raised(&self.flag)? { Verdict::Disagrees } else { Verdict::Agrees })
    }
}

/// Recycled memory could hold the right answer already. A fill would be one more kernel to compile.
fn poison(cx: &mut Context, tensor: &Tensor) -> Result<()> {
    fill_seeded(cx, tensor, Role::Output, f64::NAN)
}

fn fill_seeded(cx: &mut Context, tensor: &Tensor, role: Role, most: f64) -> Result<()> {
    // A negative shift can put a whole channel below a relu's corner, where any wrong value is 0.
    let is_signed = !matches!(role, Role::Variance | Role::InvStd | Role::Shift);
    let mut launch = Launch::new(SEEDED);
    launch
        .output("out", tensor)
        .size("seed", role as usize)
        .size("is_signed", usize::from(is_signed));
    launch.number("least", single(most / 3.0)).number("most", single(most));
    launch.size("count", tensor.len()).run_each(cx, tensor.len())
}

fn single(value: f64) -> Number {
    Number::float(value, DType::F32)
}
