//! A matrix product takes in the steps that would otherwise need a kernel of their own.

use std::sync::Arc;

use burn_miopen_core::Function::{self, Add, Mul, Pow, Tanh};
use burn_miopen_core::hal::MatmulEpilogue;
use burn_miopen_core::ops::reduce::Reduction;
use burn_miopen_core::{DType, Layout};

use super::chain::Chain;
use crate::ir::{Graph, Id, Ids, Op, Usage, Value};

pub(super) fn fuse_epilogues(graph: &mut Graph) {
    if !(graph.options.fuses && graph.options.fuses_products) {
        return;
    }
    let (users, recorded) = (graph.users(), graph.ids());
    for id in recorded.clone() {
        let is_float = matches!(graph[id].dtype, DType::F32 | DType::F16 | DType::BF16);
        let has_one_weight = |rhs: &Value| {
            rhs.len() > 0 && rhs.shape[..rhs.shape.len() - 2].iter().all(|&it| it == 1)
        };
        if graph[id].op == Op::Matmul
            && is_float
            && graph[id].len() > 0
            && has_one_weight(&graph[graph[id].inputs[1]])
        {
            finish(graph, &users, id).or_else(|| bias_gradient(graph, id));
        }
    }
    if graph.ids() != recorded {
        graph.restore_order();
    }
}

/// Any of bias, residual and GELU, in this order.
fn finish(graph: &mut Graph, users: &[Ids], id: Id) -> Option<()> {
    let mut chain = Chain::new(graph, users, id, &graph[id].inputs);
    let is_row = |graph: &Graph, addend: Id, sum: Id| {
        Some(&graph[addend].len()) == graph[sum].shape.last()
            && graph[addend].shape.last() == graph[sum].shape.last()
    };
    let (bias, residual) = (chain.addition(is_row), chain.residual());
    let gelu = gelu_steps(graph, users, chain.last).map(|it| chain.take_all(&it)).is_some();
    if chain.last == id {
        return None;
    }
    if !(is_written(graph, users, chain.last) || residual && users[chain.last].len() > 1) {
        graph[id].note = Some("products: no epilogue, since the next kernel takes in those steps");
        return None;
    }
    let (last, value) = chain.into_value(Op::FusedMatmul(MatmulEpilogue {
        bias,
        residual,
        gelu,
        bias_gradient: false,
    }));
    graph[last] = value;
    Some(())
}

pub(super) fn is_written(graph: &Graph, users: &[Ids], id: Id) -> bool {
    let takes_whole = |&user: &Id| match graph[user].op {
        Op::View(_) => is_written(graph, users, user),
        Op::Concat(_) => false,
        _ => !graph.reads_inline(user),
    };
    graph[id].usage.is_needed || users[id].iter().any(takes_whole)
}

/// The steps of Burn's `gelu_approximate`, if they alone read `x`. Their numbers are checked when they run.
fn gelu_steps(graph: &Graph, users: &[Ids], x: Id) -> Option<Vec<Id>> {
    // Each with whether it reads `x` besides the step before, and its number of scalars.
    const STEPS: [(Function, bool, usize); 8] = [
        (Pow, false, 1),
        (Mul, false, 1),
        (Add, true, 0),
        (Mul, false, 1),
        (Tanh, false, 0),
        (Add, false, 1),
        (Mul, true, 0),
        (Mul, false, 1),
    ];
    let (mut steps, mut last) = (Vec::new(), x);
    for (function, reads_x, scalars) in STEPS {
        let next = *users[last].first()?;
        let fits = users[last].len() == if last == x { 3 } else { 1 }
            && !graph[last].usage.is_needed
            && graph[next].op.is_map(function)
            && (graph[next].dtype, graph[next].scalars.len()) == (graph[x].dtype, scalars)
            && graph[next].inputs[..] == [x, last][usize::from(!reads_x)..];
        last = fits.then_some(next)?;
        steps.push(last);
    }
    Some(steps)
}

/// The gradient of a linear layer's weight also sums the columns of the gradient that it reads,
/// unless a kernel that computes that gradient can. In f16 the vendor's sum could overflow.
fn bias_gradient(graph: &mut Graph, id: Id) -> Option<()> {
    let (product, &[lhs, rhs]) = (graph[id].clone(), &graph[id].inputs[..]) else { return None };
    let &matrix @ [_, columns] = graph[rhs].shape.last_chunk()?;
    let terms = as_matrix(graph, rhs, matrix)?;
    let is_sum = |&sum: &Id| {
        let Op::Reduce(Reduction::Sum, axes) = &graph[sum].op else { return false };
        let shape = &graph.operand(sum).shape;
        graph.is_near(sum, id)
            && graph[sum].usage.queue == product.usage.queue
            && graph[sum].len() == columns
            && shape.last() == Some(&columns)
            && !axes.contains(&(shape.len() - 1))
            && as_matrix(graph, graph[sum].inputs[0], matrix).is_some_and(|it| {
                it.0 == terms.0 && it.1.same_steps(&terms.1) && it.1.offset() == terms.1.offset()
            })
    };
    let is_one_product = product.len() == product.shape[product.shape.len() - 2] * columns;
    if product.dtype == DType::F16 || !is_one_product || matches!(graph[terms.0].op, Op::Map(_)) {
        return None;
    }
    let sum = (terms.0..id).find(is_sum).filter(|&sum| !depends_on(graph, lhs, sum))?;

    let usage = Usage { age: product.usage.age, queue: product.usage.queue, ..Usage::default() };
    let mut add = |op, inputs: &[Id], shape: &[usize]| {
        graph.push(Value { usage, ..Value::new(product.name, op, inputs, shape, product.dtype) })
    };
    let both = add(
        Op::FusedMatmul(MatmulEpilogue { bias_gradient: true, ..MatmulEpilogue::default() }),
        &[lhs, rhs],
        &product.shape,
    );
    let sums = add(Op::Part(1), &[both], &[1, columns]);
    let row = add(Op::View(Arc::new(Layout::contiguous(&[columns]))), &[sums], &[columns]);
    (graph[id].op, graph[id].inputs) = (Op::Part(0), Ids::from_slice(&[both]));
    (graph[sum].op, graph[sum].inputs) = (Op::Map(Function::Cast), Ids::from_slice(&[row]));
    Some(())
}

fn depends_on(graph: &Graph, id: Id, source: Id) -> bool {
    let (mut is_seen, mut open) = (vec![false; graph.values.len()], vec![id]);
    while let Some(id) = open.pop() {
        open.extend(
            graph[id].inputs.iter().filter(|&&it| !std::mem::replace(&mut is_seen[it], true)),
        );
    }
    id == source || is_seen[source]
}

/// The value under some views, and the index that picks a matrix of this shape from it.
fn as_matrix(graph: &Graph, id: Id, shape: [usize; 2]) -> Option<(Id, Layout)> {
    (graph[id].len() == shape[0] * shape[1]).then_some(())?;
    let (mut id, mut index) = (id, Layout::contiguous(&shape));
    while let Op::View(view) = &graph[id].op
        && let Ok(composed) = index.through(view)
    {
        (id, index) = (graph[id].inputs[0], composed);
    }
    Some((id, index))
}
