//! A product and what follows it as one call, where the vendor computes the same function. That
//! leaves out relu, since hipBLASLt's makes 0 of NaN, and the exact GELU, which it lacks.

use smallvec::{SmallVec, smallvec};

use super::{as_matrices, calls, matmul, output_shape, problem, tiles};
use crate::hal::{Matmul, MatmulEpilogue, Problem, Role};
use crate::ops::reduce::{Reduction, reduce};
use crate::ops::{copy, elementwise};
use crate::{Context, Dims, Function, Layout, Number, Program, Result, Tensor, Tensors, Winner};

/// The numbers in `x * (tanh((x + x³ * 0.044715) * √(2/π)) + 1) * 0.5`, in their order.
const GELU: [f64; 5] = [3.0, 0.044715, 0.797_884_560_802_865_4, 1.0, 0.5];

/// The steps after a product, in this order.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    /// One value for each column, to add.
    pub bias: Option<&'a Tensor>,
    /// A tensor of the result's shape, to add.
    pub residual: Option<&'a Tensor>,
    /// The five numbers of a formula that looks like GELU's with `tanh`.
    pub gelu: Option<[f64; 5]>,
}

/// `lhs × rhs`, and then those steps.
pub fn with_finish(cx: &mut Context, operands: [&Tensor; 2], finish: Finish) -> Result<Tensor> {
    let Finish { bias, residual, gelu } = finish;
    // The libraries approximate `tanh` more coarsely than f32 rounds.
    let is_gelu = |it: [f64; 5]| {
        it.map(|it| it as f32) == GELU.map(|it| it as f32) && operands[0].dtype().size() == 2
    };
    let fits = gelu.is_none_or(is_gelu)
        && bias.iter().chain(&residual).all(|it| it.layout().is_contiguous() && it.is_aligned());
    let epilogue = MatmulEpilogue {
        bias: bias.is_some(),
        residual: residual.is_some(),
        gelu: gelu.is_some(),
        bias_gradient: false,
    };
    let given = [(Role::Bias, bias), (Role::Residual, residual)]
        .into_iter()
        .filter_map(|(role, it)| Some((role, it?)));
    if fits && let Some(mut results) = on_vendor(cx, operands, epilogue, given)? {
        return Ok(results.remove(0));
    }
    let product = matmul(cx, operands[0], operands[1])?;
    finish.apply(cx, product)
}

/// `lhs × rhs` for one pair of matrices, and the sum of each column of `rhs`, in its type.
pub fn with_column_sums(cx: &mut Context, operands: [&Tensor; 2]) -> Result<Tensors> {
    let epilogue = MatmulEpilogue { bias_gradient: true, ..MatmulEpilogue::default() };
    on_vendor(cx, operands, epilogue, std::iter::empty())?
        .map_or_else(|| and_column_sums(cx, operands), Ok)
}

/// What a problem computes, without its plan. `operand` gives the elements that each one spans.
pub(crate) fn step_by_step<'t>(
    cx: &mut Context,
    product: &Matmul,
    epilogue: MatmulEpilogue,
    operand: impl Fn(Role) -> &'t Tensor,
) -> Result<Tensors> {
    let &Matmul { m, n, k, lhs, rhs, .. } = product;
    let matrix = |role, [rows, columns]: [usize; 2], [down, across]: [usize; 2]| {
        operand(role).view(|_| {
            Layout::contiguous(&[]).slid(columns, across as isize).slid(rows, down as isize)
        })
    };
    let operands =
        [&matrix(Role::Input, [m, k], lhs.steps()), &matrix(Role::Weight, [k, n], rhs.steps())];
    if epilogue.bias_gradient {
        return and_column_sums(cx, operands);
    }
    let residual = epilogue.residual.then(|| matrix(Role::Residual, [m, n], [n, 1]));
    let finish = Finish {
        bias: epilogue.bias.then(|| operand(Role::Bias)),
        residual: residual.as_ref(),
        gelu: epilogue.gelu.then_some(GELU),
    };
    let product = matmul(cx, operands[0], operands[1])?;
    Ok(smallvec![finish.apply(cx, product)?])
}

fn and_column_sums(cx: &mut Context, [lhs, rhs]: [&Tensor; 2]) -> Result<Tensors> {
    let sums = reduce(cx, Reduction::Sum, rhs, &[rhs.rank() - 2])?;
    Ok(smallvec![matmul(cx, lhs, rhs)?, copy::reshape(cx, &sums, &[1, sums.len()])?])
}

/// `None` if there is no such plan, or if it is slower than its steps.
fn on_vendor<'t>(
    cx: &mut Context,
    [lhs, rhs]: [&Tensor; 2],
    epilogue: MatmulEpilogue,
    given: impl Iterator<Item = (Role, &'t Tensor)>,
) -> Result<Option<Tensors>> {
    let (shape, dtype) =
        (output_shape(lhs.shape(), rhs.shape()).expect("they were checked"), lhs.dtype());
    let mut results: Tensors = smallvec![cx.empty(&shape, dtype)?];
    let [lhs, rhs] = [as_matrices(cx, lhs, &shape)?, as_matrices(cx, rhs, &shape)?];
    let Some([call]) = calls([&lhs, &rhs, &results[0]]).and_then(|it| <[_; 1]>::try_from(it).ok())
    else {
        return Ok(None);
    };
    let product = problem(&call);
    if product.batch > 1 || tiles::has_the_product(cx, &product)? {
        return Ok(None);
    }
    let (columns, problem) = (product.n, Problem::FusedMatmul(product, epilogue));
    if cx.optional_plan(&problem)?.is_none() || cx.winner(&problem)? == Some(Winner::Kernel) {
        return Ok(None);
    }
    // A search may have replaced it meanwhile.
    let Some(plan) = cx.optional_plan(&problem)? else { return Ok(None) };
    if epilogue.bias_gradient {
        results.push(cx.empty(&[1, columns], dtype)?);
    }
    let mut tensors: SmallVec<[(Role, &Tensor); 8]> =
        smallvec![(Role::Input, &call[0]), (Role::Weight, &call[1])];
    given.for_each(|it| tensors.push(it));
    tensors.extend([Role::Output, Role::ShiftGrad].into_iter().zip(&results));
    cx.metered(&problem, |cx| plan.run(cx, &tensors))?;
    drop(tensors);
    Ok(Some(results))
}

impl Finish<'_> {
    /// The steps as one generated kernel.
    fn apply(&self, cx: &mut Context, product: Tensor) -> Result<Tensor> {
        use Function::{Add, Mul, Pow, Tanh};
        let (shape, dtype, mut program) =
            (Dims::from(product.shape()), product.dtype(), Program::default());
        let inputs: Tensors = [product]
            .into_iter()
            .chain(self.bias.into_iter().chain(self.residual).cloned())
            .collect();
        let terms: SmallVec<[_; 3]> = inputs.iter().map(|_| program.input(dtype)).collect();
        let mut x =
            terms[1..].iter().fold(terms[0], |sum, &term| program.apply(Add, &[sum, term], dtype));
        if let Some(numbers) = self.gelu {
            let [three, weight, gain, one, half] = numbers.map(|_| program.scalar(dtype.compute()));
            let mut apply = |function, operands: &[_]| program.apply(function, operands, dtype);
            let cube = apply(Pow, &[x, three]);
            let weighted = apply(Mul, &[cube, weight]);
            let sum = apply(Add, &[x, weighted]);
            let inner = apply(Mul, &[sum, gain]);
            let tanh = apply(Tanh, &[inner]);
            let gate = apply(Add, &[tanh, one]);
            let doubled = apply(Mul, &[x, gate]);
            x = apply(Mul, &[doubled, half]);
        }
        program.output(x);
        let scalars: Vec<_> =
            self.gelu.iter().flatten().map(|&it| Number::float(it, dtype.compute())).collect();
        Ok(elementwise::run(cx, &program, &shape, inputs, &scalars)?.remove(0))
    }
}
