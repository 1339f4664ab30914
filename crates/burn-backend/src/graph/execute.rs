//! Running a lane's pending work.

use std::sync::Arc;

use burn_miopen_core::ops::batch_norm;
use burn_miopen_core::ops::convolution::convolve;
use burn_miopen_core::ops::elementwise::Job;
use burn_miopen_core::platform::Direction;
use burn_miopen_core::{Context, Result, Suspicion, Tensor, Tensors};
use smallvec::smallvec;

use super::chains::{run_chain, run_sums};
use super::lane::MOST_PARKED_BYTES;
use super::node::Pending;
use super::sheaves::Sheaves;
use super::{Batch, Engine, Kind, Lane, Node, Op, Rectified, WINDOW};
use crate::fusion::{self, Group};

/// How much of a lane to run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    All,
    /// What later operations can no longer fuse with.
    Closed,
}

/// Launches work of `lane`, and in any case `wanted`. A failure stays with the nodes it hits.
pub(super) fn run_lane(
    engine: &Engine,
    lane: &Arc<Lane>,
    extent: Extent,
    wanted: Option<&Arc<Node>>,
) {
    run_batch(engine, lane, extent, wanted);
    engine.device.tune();
}

fn run_batch(engine: &Engine, lane: &Arc<Lane>, extent: Extent, wanted: Option<&Arc<Node>>) {
    let cx = &mut engine.device.context(lane.faults.clone());
    engine.turns.wait_for_needed(cx, lane, wanted);
    let (mut queued, end) = lane.take();
    if extent == Extent::All || lane.has_parked_enough() {
        queued.extend(lane.take_parked());
    }
    let mut batch = Batch::gather(cx, lane, queued, wanted);
    let _turn = (engine.live_threads() > 1).then(|| engine.turns.take(cx, lane, &batch));
    let groups = fusion::group(&batch, &engine.device);

    let is_due = |group: &Group| {
        let last = batch.node(group.last());
        extent == Extent::All
            || (Arc::ptr_eq(&last.lane, lane) && last.position + WINDOW < end)
            || group.all().any(|index| batch.items[index].is_wanted)
    };
    let (due, open) = groups.split_at(groups.iter().rposition(is_due).map_or(0, |last| last + 1));
    let open = open.iter().flat_map(Group::all).map(|index| batch.node(index));
    lane.put_back(open.filter(|node| Arc::ptr_eq(&node.lane, lane)).map(Arc::downgrade));

    if extent == Extent::Closed && wanted.is_none() {
        cx.defer_launches();
    }
    let may_fuse = engine.device.settings().fusion;
    let mut sheaves = Sheaves::new(batch.items.len(), may_fuse);
    for group in due {
        if sheaves.is_awaited_by(group) {
            sheaves.run(cx);
        }
        if may_fuse && extent == Extent::Closed && park(lane, &mut batch, group) {
            continue;
        }
        let last = batch.node(group.last());
        cx.begin(last.name, &last.lane.faults);
        cx.trace_group(|| group.all().map(|index| batch.node(index).name).collect());
        match (batch.items[group.last()].kind, group.rectified) {
            (Kind::Map { .. }, _) => run_chain(cx, &mut batch, group, &mut sheaves),
            (Kind::ChannelSums, _) => run_sums(cx, &mut batch, group),
            (_, Some([output, relu])) => {
                run_rectified_norm(cx, [group.last(), output, relu].map(|it| batch.take(it)));
            }
            _ => run_node(cx, &batch.take(group.last())),
        }
    }
    sheaves.run(cx);
}

/// Sets a small chain aside if nothing needs it yet, as with running statistics and the updates of
/// an optimizer. Says whether it did.
fn park(lane: &Arc<Lane>, batch: &mut Batch, group: &Group) -> bool {
    let is_patient = |&index: &usize| {
        let item = &batch.items[index];
        matches!(item.kind, Kind::Map { .. })
            && !(item.is_wanted || item.was_parked)
            && item.users.iter().all(|user| group.members.contains(user))
            && Arc::ptr_eq(&batch.node(index).lane, lane)
    };
    if group.convolution.is_some()
        || batch.node(group.last()).shape.num_elements() > Job::MOST_ELEMENTS
        || !group.members.iter().all(is_patient)
    {
        return false;
    }
    let bytes = group.members.iter().map(|&index| batch.node(index).input_bytes()).sum();
    if bytes > MOST_PARKED_BYTES {
        return false;
    }
    let outputs = group.outputs.iter().map(|&index| batch.node(index));
    outputs.clone().for_each(|output| output.park());
    lane.park(outputs, bytes);
    group.members.iter().for_each(|&index| drop(batch.take(index)));
    true
}

pub(super) fn run_node(cx: &mut Context, node: &Node) {
    let Pending { op, inputs, .. } = node.start();
    if let Op::Part(index) = op {
        return node.finish(inputs[0].part(index).map(|part| smallvec![part]));
    }
    // Letting go of each input first leaves those that nothing else holds free to be overwritten.
    let inputs = inputs.into_iter().map(|input| input.result()).collect::<Result<Tensors>>();
    node.finish(inputs.and_then(|inputs| {
        let inherited = Suspicion::of(&inputs);
        let results = match op {
            Op::Call(call) => call(cx, inputs),
            Op::Convolution(geometry) => {
                convolve(cx, &geometry, Direction::Forward, [&inputs[0], &inputs[1]])
                    .map(|it| smallvec![it])
            }
            Op::TrainingNorm { epsilon } => train(cx, &inputs, epsilon, false),
            Op::Part(_) | Op::Map(_) | Op::ChannelSums(_) => unreachable!("it runs elsewhere"),
        };
        report(node, results).inspect(|results| pass_on(cx, &inherited, results))
    }));
}

/// Makes results fail their readers if the inputs would, or if their own launches met bad data.
fn pass_on(cx: &mut Context, inherited: &Suspicion, results: &[Tensor]) {
    let suspicion = cx.take_suspicion().join(inherited);
    results.iter().for_each(|result| suspicion.attach_to(result));
}

fn train(cx: &mut Context, inputs: &[Tensor], epsilon: f64, rectify: bool) -> Result<Tensors> {
    let (output, moments) =
        batch_norm::train(cx, [&inputs[0], &inputs[1], &inputs[2]], epsilon, rectify)?;
    Ok([output].into_iter().chain(moments.into_parts()).collect())
}

/// Runs a training batch norm together with the relu of its output, which is never written.
fn run_rectified_norm(cx: &mut Context, [norm, output, relu]: [Arc<Node>; 3]) {
    let Pending { op: Op::TrainingNorm { epsilon }, inputs, .. } = norm.start() else {
        unreachable!("only a training norm takes in its relu")
    };
    // Should the output be read after all, the norm runs again.
    let again = Op::Call(Box::new(move |cx, inputs| {
        Ok(smallvec![train(cx, &inputs, epsilon, false)?.remove(0)])
    }));
    output.redefine(again, inputs.clone());
    output.engine.watch.keep(&output);
    drop(relu.start());

    let inputs = inputs.iter().map(|input| input.result()).collect::<Result<Tensors>>();
    norm.finish(inputs.and_then(|inputs| {
        let results = report(&norm, train(cx, &inputs, epsilon, true));
        results.inspect(|results| pass_on(cx, &Suspicion::of(&inputs), results))
    }));
    let rectified =
        norm.part(0).inspect(|it| output.set_rectified(Rectified::Computed(it.clone())));
    relu.finish(rectified.map(|tensor| smallvec![tensor]));
}

/// Names a new failure after `node`, and keeps it for its thread's next flush or sync.
pub(super) fn report<T>(node: &Node, result: Result<T>) -> Result<T> {
    result
        .map_err(|error| error.during(node.name))
        .inspect_err(|error| node.lane.note_failure(error))
}
