//! Running a group of maps, with the convolution before it or the sums after it.

use std::sync::{Arc, Weak};

use burn_miopen_core::ops::batch_norm;
use burn_miopen_core::ops::elementwise::{self, Job};
use burn_miopen_core::{Context, Function, Result, Suspicion, Tensor, Tensors};
use smallvec::{SmallVec, smallvec};

use super::execute::{report, run_node};
use super::node::{Pending, State};
use super::sheaves::Sheaves;
use super::{Batch, Node, Op, Rectified};
use crate::fusion::{self, Chain, ChainBuilder, Exposure, Group};

/// The maps whose values a chain writes, from their start to their finish.
pub(super) struct Outputs {
    /// The group's last node, which names a failure.
    pub(super) last: Arc<Node>,
    nodes: SmallVec<[(Arc<Node>, ReluInput); 4]>,
    exposures: SmallVec<[Exposure; 4]>,
}

/// A map's input, if the map is a relu.
type ReluInput = Option<Weak<Node>>;

impl Outputs {
    pub(super) fn finish(self, cx: &mut Context, results: Result<Tensors>) {
        let launched = cx.take_suspicion();
        for (exposure, result) in self.exposures.into_iter().zip(results.iter().flatten()) {
            exposure.attach_to(result, &launched);
        }
        for (index, (output, relu_input)) in self.nodes.into_iter().enumerate() {
            let result =
                results.as_ref().map(|tensors| tensors[index].clone()).map_err(Clone::clone);
            if let (Some(input), Ok(tensor)) = (relu_input.and_then(|it| it.upgrade()), &result) {
                input.set_rectified(Rectified::Computed(tensor.clone()));
                input.engine.watch.keep(&input);
            }
            output.finish(result.map(|tensor| smallvec![tensor]));
        }
    }
}

pub(super) fn run_chain(cx: &mut Context, batch: &mut Batch, group: &Group, sheaves: &mut Sheaves) {
    let (convolution, mut chain) = (group.convolution.map(|it| batch.take(it)), Chain::default());
    let (started, outputs) = start(batch, group, convolution.as_ref(), &mut chain);
    let last = &outputs.last;
    match started.and_then(|()| run_on_vendor(cx, &mut chain, convolution, last)) {
        Ok(Some(result)) => return outputs.finish(cx, Ok(smallvec![result])),
        Ok(None) => {}
        Err(error) => return outputs.finish(cx, Err(error)),
    }

    let program = chain.program();
    let Chain { inputs, scalars, .. } = chain;
    let job = match elementwise::outputs_of(cx, &program, last.shape.as_slice(), &inputs) {
        Ok(written) => Job { inputs, outputs: written },
        Err(error) => {
            let failure = report(last, Err(error));
            return outputs.finish(cx, failure);
        }
    };
    if sheaves.takes(&program, &job) {
        sheaves.note_readers(batch, group);
        cx.trace_delay(&job.outputs[0]);
        return sheaves.add(cx, &program, &scalars, job, outputs);
    }
    let ran = elementwise::run_into(cx, &program, &job.inputs, &scalars, &job.outputs);
    let results = report(last, ran.map(|()| job.outputs));
    outputs.finish(cx, results);
}

/// Offers the vendor the whole chain, and then what is left of it after its convolution has run.
fn run_on_vendor(
    cx: &mut Context,
    chain: &mut Chain,
    convolution: Option<Arc<Node>>,
    last: &Node,
) -> Result<Option<Tensor>> {
    let whole = report(last, fusion::run_on_vendor(cx, chain))?;
    let (None, Some(convolution)) = (&whole, convolution) else { return Ok(whole) };
    chain.convolution = None;
    run_node(cx, &convolution);
    let convolved = convolution.result()?;
    drop(convolution);
    chain.take_convolution_result(convolved);
    report(last, fusion::run_on_vendor(cx, chain))
}

/// Runs maps in the kernel that sums their results over each channel.
pub(super) fn run_sums(cx: &mut Context, batch: &mut Batch, group: &Group) {
    let mut chain = Chain::default();
    let (started, outputs) = start(batch, group, None, &mut chain);
    let sums = outputs.last.clone();
    let Op::ChannelSums(dtype) = sums.start().op else { unreachable!("the group ends in sums") };
    let inherited = Suspicion::of(&chain.inputs);
    let results = started.and_then(|()| {
        let (program, kind) = (chain.program(), (sums.shape.as_slice(), dtype));
        report(&sums, batch_norm::channel_sums(cx, &program, kind, chain.inputs, &chain.scalars))
    });
    results.iter().flat_map(|(_, totals)| totals).for_each(|it| inherited.attach_to(it));
    sums.finish(results.clone().map(|(_, totals)| totals.into_iter().collect()));
    outputs.finish(cx, results.map(|(written, _)| written));
}

/// Takes a group's maps out of the graph, into `chain`. From here on, only that holds the inputs
/// that nothing outside needs. It is an error if one of those is.
fn start(
    batch: &mut Batch,
    group: &Group,
    convolution: Option<&Arc<Node>>,
    chain: &mut Chain,
) -> (Result<()>, Outputs) {
    let mut builder = ChainBuilder::new(chain);
    let members = group.members.iter().map(|&index| batch.node(index));
    let built = convolution.into_iter().chain(members).try_for_each(|it| link(&mut builder, it));
    let (last, mut nodes) = (batch.node(group.last()).clone(), SmallVec::new());
    for output in group.outputs.iter().map(|&index| batch.node(index)) {
        if built.is_ok() {
            builder.output(output);
        }
        let relu_input = match output.start() {
            Pending { op: Op::Map(map), inputs, .. } if map.function == Function::Relu => {
                Some(Arc::downgrade(&inputs[0]))
            }
            _ => None,
        };
        nodes.push((output.clone(), relu_input));
    }
    group.members.iter().rev().for_each(|&index| drop(batch.take(index)));
    (built, Outputs { last, nodes, exposures: chain.exposures().collect() })
}

fn link(builder: &mut ChainBuilder, node: &Node) -> Result<()> {
    let State::Pending(Pending { op, inputs, was_skipped, .. }) = &mut *node.state.lock() else {
        unreachable!("a chain is made of pending nodes")
    };
    match op {
        Op::Map(map) => {
            // An output does not stay pending.
            *was_skipped = true;
            builder.map(node, map, inputs)
        }
        Op::Convolution(geometry) => builder.convolution(node, geometry, inputs),
        Op::ChannelSums(_) => builder.sums(inputs),
        _ => unreachable!("nothing else joins a chain"),
    }
}
