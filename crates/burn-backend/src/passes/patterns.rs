//! The sequences that a vendor's library may run as one plan.

use std::sync::Arc;

use burn_miopen_core::hal::Direction;
use burn_miopen_core::{DType, Function, Layout};

use super::chain::Chain;
use super::schedule::{Kernel, LoneActivation};
use crate::ir::{Composite, Graph, Id, Ids, Op};

/// A pattern looks at each value, and either rewrites the graph, passes, or says why it is no match.
type Pattern = fn(&mut Graph, &[Ids], Id) -> Result<(), &'static str>;

const PATTERNS: [Pattern; 3] =
    [convolution_with_epilogue, norm_with_activation, training_norm_with_relu];

pub(super) fn match_all(graph: &mut Graph) {
    for pattern in PATTERNS {
        // Drops the steps that the last pattern took.
        graph.prune();
        let users = graph.users();
        for id in graph.ids() {
            if let Err(reason) = pattern(graph, &users, id) {
                graph[id].note = Some(reason);
            }
        }
    }
}

/// A convolution, then any of bias, inference norm and residual in this order, and an activation.
fn convolution_with_epilogue(graph: &mut Graph, users: &[Ids], id: Id) -> Result<(), &'static str> {
    let Op::Convolution(geometry, Direction::Forward) = &graph[id].op else { return Ok(()) };
    let convolution = Some(geometry.clone());
    let mut chain = Chain::new(graph, users, id, &graph[id].inputs);
    let [f32, f16, bf16] = graph.options.fuses_residuals;
    let may_add_residual = [(DType::F32, f32), (DType::F16, f16), (DType::BF16, bf16)]
        .contains(&(graph[id].dtype, true));
    let composite = Composite {
        convolution,
        has_bias: chain.addition(is_per_channel),
        has_norm: chain.norm(),
        has_residual: may_add_residual && chain.residual(),
        activation: chain.activation(),
    };
    match composite.activation {
        None if users[chain.last].iter().any(|&it| is_activation(graph, it)) => {
            Err("pattern: no fusion plan, since the value before the activation is needed too")
        }
        None => Ok(()),
        Some(_) if chain.next().is_some() => {
            Err("pattern: no fusion plan, since elementwise work follows the activation")
        }
        Some(_) => {
            let (last, value) = chain.into_value(Op::Composite(Arc::new(composite)));
            graph[last] = value;
            Ok(())
        }
    }
}

/// An inference norm and any activation, with no other elementwise work around them.
fn norm_with_activation(graph: &mut Graph, users: &[Ids], id: Id) -> Result<(), &'static str> {
    if !graph[id].op.is_map(Function::Normalize) || !is_norm(graph, id) {
        return Ok(());
    }
    let mut chain = Chain::new(graph, users, id, &graph[id].inputs);
    let composite =
        Composite { has_norm: true, activation: chain.activation(), ..Composite::default() };
    let is_among_maps = matches!(graph.operand(id).op, Op::Map(_))
        || users[chain.last].iter().any(|&it| matches!(graph[it].op, Op::Map(_)));
    if is_among_maps && graph.options.fuses {
        return Err("pattern: the norm joins the elementwise work around it");
    }
    let (last, value) = chain.into_value(Op::Composite(Arc::new(composite)));
    graph[last] = value;
    Ok(())
}

/// The norm cannot wait for its relu as a convolution does: Burn uses its statistics in between.
fn training_norm_with_relu(graph: &mut Graph, users: &[Ids], id: Id) -> Result<(), &'static str> {
    if graph[id].op != Op::Part(0) {
        return Ok(());
    }
    let Op::TrainingNorm { epsilon, .. } = graph.operand(id).op else { return Ok(()) };
    let Some(relu) = users[id].iter().copied().find(|&it| graph[it].op.is_map(Function::Relu))
    else {
        return Ok(());
    };
    if Chain::new(graph, users, id, &[]).next() != Some(relu) {
        return Err("pattern: the norm takes in no relu, since its own output is needed too");
    }
    let norm = graph[id].inputs[0];
    graph[norm].op = Op::TrainingNorm { epsilon, rectifies: true };
    // The output takes the relu's place.
    (graph[id].node, graph[id].name) = (graph[relu].node.take(), graph[relu].name);
    graph[id].usage = std::mem::take(&mut graph[relu].usage);
    graph[relu].usage.queue = graph[id].usage.queue;
    graph[relu].op = Op::View(Arc::new(Layout::identity(&graph[id].shape)));
    Ok(())
}

/// Once the kernels are formed: one that is nothing but an activation, or its gradient.
pub(super) fn lone_activation(graph: &Graph, kernel: &Kernel) -> Option<LoneActivation> {
    use Function::{Relu, ReluBackward, Sigmoid, SigmoidBackward};
    let [store] = &kernel.stores[..] else { return None };
    let Op::Map(function) = graph[store.value].op else { return None };
    let maps = kernel.computed.iter().filter(|&&it| matches!(graph[it].op, Op::Map(_))).count();
    match (function, maps, kernel.loads.len()) {
        _ if store.output.index.is_some() => None,
        (_, 1, 1) if is_activation(graph, store.value) => Some(LoneActivation::Forward(function)),
        (ReluBackward, 1, 2) => Some(LoneActivation::Backward(Relu)),
        (SigmoidBackward, 1, 2) => Some(LoneActivation::Backward(Sigmoid)),
        (SigmoidBackward, 2, 2)
            if graph.operand(store.value).op.is_map(Sigmoid)
                && kernel.computed.contains(&graph[store.value].inputs[0]) =>
        {
            Some(LoneActivation::SigmoidAgain)
        }
        _ => None,
    }
}

fn is_activation(graph: &Graph, id: Id) -> bool {
    use Function::{LeakyRelu, Relu, Sigmoid, Tanh};
    matches!(graph[id].op, Op::Map(Relu | LeakyRelu | Sigmoid | Tanh))
        && graph[id].inputs.len() == 1
}

fn is_norm(graph: &Graph, id: Id) -> bool {
    graph[id].op.is_map(Function::Normalize)
        && graph[id].inputs[1..].iter().all(|&it| is_per_channel(graph, it, id))
}

/// Whether `vector` has the shape `[1, channels, 1..]`.
fn is_per_channel(graph: &Graph, vector: Id, of: Id) -> bool {
    let (vector, shape) = (&graph[vector], &graph[of].shape);
    vector.shape.len() == shape.len()
        && shape.len() > 1
        && [vector.shape[1], vector.len()] == [shape[1]; 2]
}

impl Chain<'_> {
    fn norm(&mut self) -> bool {
        self.take(|graph, last, next| {
            is_norm(graph, next) && !graph[next].inputs[1..].contains(&last)
        })
    }

    fn activation(&mut self) -> Option<Function> {
        match (self.take(|graph, _, next| is_activation(graph, next)), &self.graph[self.last].op) {
            (true, &Op::Map(function)) => Some(function),
            _ => None,
        }
    }
}
