//! A product and what follows it as one launch: ours for one row, or else the vendor's where that computes
//! the same function. That leaves out relu, since hipBLASLt's makes 0 of NaN, and the exact GELU, which it lacks.

use smallvec::{SmallVec, smallvec};

use super::{
    OwnKernel, Sequel, as_matrices, calls, matmul, matrix_layout, output_shape, problem, row,
};
use crate::hal::{Matmul, MatmulEpilogue, Problem, Role};
use crate::ops::reduce::{Reduction, reduce};
use crate::ops::{copy, elementwise};
use crate::{Context, Function, Layout, Number, Program, Result, Tensor, Tensors, Winner};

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
    finish.after(cx, operands)
}

/// The sequel of the products of `lhs` with one or two operands of one shape.
pub fn with_sequel(
    cx: &mut Context,
    lhs: &Tensor,
    rhs: &[Tensor],
    sequel: Sequel,
) -> Result<Tensor> {
    let shape = output_shape(lhs.shape(), rhs[0].shape()).expect("they were checked");
    if let Some(product) = product_of_a_row(lhs, rhs, sequel.operands)
        && OwnKernel::in_use(cx, &product)? == Some(OwnKernel::Row)
    {
        cx.trace_reason(|| OwnKernel::Row.reason());
        let output =
            cx.empty(&shape, sequel.program.output_dtypes().next().expect("it has one"))?;
        let run = |cx: &mut Context| row::run_with(cx, &product, (lhs, rhs), sequel, &output);
        cx.metered(&Problem::Matmul(product.clone()), run)?;
        return Ok(output);
    }
    let mut inputs = rhs.iter().map(|it| matmul(cx, lhs, it)).collect::<Result<Tensors>>()?;
    inputs.extend(sequel.operands.iter().cloned());
    Ok(elementwise::run(cx, sequel.program, &shape, inputs, sequel.scalars)?.remove(0))
}

/// The problem that each product is, if `lhs` is one row and all can be read where they lie.
fn product_of_a_row(lhs: &Tensor, rhs: &[Tensor], operands: &[Tensor]) -> Option<Matmul> {
    let (dtype, &[k, n]) = (lhs.dtype(), rhs[0].shape().last_chunk()?);
    let [left, right] = [matrix_layout(lhs.layout())?, matrix_layout(rhs[0].layout())?];
    let is_alike = |it: &Tensor| {
        (it.dtype(), it.len(), matrix_layout(it.layout())) == (dtype, k * n, Some(right))
            && it.is_aligned()
    };
    let fits = (lhs.len(), k * n > 0) == (k, true)
        && lhs.is_aligned()
        && rhs.iter().all(is_alike)
        && operands.iter().all(|it| it.len() == n && it.layout().is_contiguous());
    fits.then_some(Matmul { dtype, batch: 1, m: 1, n, k, lhs: left, rhs: right })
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
    Ok(smallvec![finish.after(cx, operands)?])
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
    if product.batch > 1 || OwnKernel::in_use(cx, &product)?.is_some() {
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
    /// The product, with the steps in a generated kernel.
    fn after(&self, cx: &mut Context, [lhs, rhs]: [&Tensor; 2]) -> Result<Tensor> {
        use Function::{Add, Mul, Pow, Tanh};
        let (dtype, mut program) = (lhs.dtype(), Program::default());
        let addends: Tensors = self.bias.into_iter().chain(self.residual).cloned().collect();
        let terms: SmallVec<[_; 3]> = (0..=addends.len()).map(|_| program.input(dtype)).collect();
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
        let sequel = Sequel { program: &program, operands: &addends, scalars: &scalars };
        with_sequel(cx, lhs, std::slice::from_ref(rhs), sequel)
    }
}
