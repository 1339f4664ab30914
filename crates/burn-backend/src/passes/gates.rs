//! Two products of one row and the arithmetic that makes one value of them, as in a gated linear
//! unit, become one operation. With more rows, the products take far longer than that would save.

use std::sync::Arc;

use burn_miopen_core::Program;

use super::products::is_written;
use crate::ir::{Graph, Id, Ids, Op, Value, WINDOW};

/// Each has at most two scalars or further operands, which keeps a program within its limits.
const MOST_STEPS: usize = 11;

pub(super) fn fuse_gates(graph: &mut Graph) {
    if !graph.options.fuses {
        return;
    }
    let mut users = graph.users();
    for first in graph.ids() {
        let Some(second) = sibling(graph, &users, first) else { continue };
        let steps = sequel(graph, &users, [first, second]);
        if let Some(&last) = steps.last().filter(|&&it| is_written(graph, &users, it)) {
            graph[last] = gated(graph, [first, second], &steps);
            // What is left of the steps must not look as if it still read anything.
            for id in steps.into_iter().chain([first, second]).filter(|&it| it != last) {
                graph[id].inputs.clear();
            }
            users = graph.users();
        }
    }
}

/// The next product of the same row with a matrix of the same shape.
fn sibling(graph: &Graph, users: &[Ids], id: Id) -> Option<Id> {
    let (product @ Value { op: Op::Matmul, .. }, &[row, matrix]) =
        (&graph[id], &graph[id].inputs[..])
    else {
        return None;
    };
    // With a depth of one, the next product's matrix could be this product.
    let is_row = product.shape.last() == Some(&product.len())
        && graph[row].len() > 1
        && graph[matrix].len() > 0;
    (is_row && product.dtype.is_float()).then_some(())?;
    users[row].iter().copied().find(|&other| {
        other > id
            && graph[other].op == Op::Matmul
            && graph[other].inputs[0] == row
            && graph[graph[other].inputs[1]].shape == graph[matrix].shape
    })
}

/// The most maps that follow the products, and of which only the last is read elsewhere.
fn sequel(graph: &Graph, users: &[Ids], products: [Id; 2]) -> Vec<Id> {
    let (product, mut members, mut closed) = (&graph[products[0]], products.to_vec(), 2);
    for id in graph.ids().skip(products[0]).take(WINDOW.into()) {
        let value = &graph[id];
        let is_at_hand = |it: &Id| {
            let is_row = graph[*it].shape.last() == product.shape.last();
            members.contains(it) || is_row && !graph[*it].op.is_inlinable() && !graph.is_fold(*it)
        };
        let follows = matches!(value.op, Op::Map(_))
            && value.dtype.is_float()
            && value.shape == product.shape
            && value.inputs.len() + value.scalars.len() <= 3
            && value.inputs.iter().any(|it| members.contains(it))
            && value.inputs.iter().all(is_at_hand);
        if !follows || members.len() == 2 + MOST_STEPS {
            continue;
        }
        let is_private = |&member: &Id| {
            let usage = graph[member].usage;
            !(usage.is_needed || usage.is_kept)
                && usage.queue == value.usage.queue
                && graph.is_near(member, id)
                && users[member].iter().all(|it| *it == id || members.contains(it))
        };
        if members.iter().all(is_private) {
            closed = members.len() + 1;
        }
        members.push(id);
    }
    members[2..closed].to_vec()
}

/// What replaces the last of the steps.
fn gated(graph: &Graph, products: [Id; 2], steps: &[Id]) -> Value {
    let (mut program, last) = (Program::default(), steps[steps.len() - 1]);
    let mut known = products.map(|id| (id, program.input(graph[id].dtype))).to_vec();
    let [[row, first], [_, second]] = products.map(|id| [graph[id].inputs[0], graph[id].inputs[1]]);
    let (inputs, scalars) = (Ids::from_slice(&[row, first, second]), Default::default());
    let mut gated = Value { inputs, scalars, ..graph[last].clone() };
    for &step in steps {
        let (Value { inputs, scalars, dtype, .. }, mut operands) = (&graph[step], Vec::new());
        let Op::Map(function) = graph[step].op else { unreachable!("the steps are maps") };
        for &input in inputs {
            let operand = known.iter().find(|it| it.0 == input).map(|it| it.1);
            operands.push(operand.unwrap_or_else(|| {
                gated.inputs.push(input);
                known.push_mut((input, program.input(graph[input].dtype))).1
            }));
        }
        gated.scalars.extend_from_slice(scalars);
        operands.extend(scalars.iter().map(|it| program.scalar(it.dtype())));
        known.push((step, program.apply(function, &operands, *dtype)));
    }
    program.output(known[known.len() - 1].1);
    Value { op: Op::GatedMatmul(Arc::new(program)), ..gated }
}
