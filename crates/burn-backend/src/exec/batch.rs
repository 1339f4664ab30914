//! Running a queue's pending work.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use burn_miopen_core::ops::convolution::fuses_residuals;
use burn_miopen_core::{DType, Track};

use super::snapshot::Snapshot;
use super::walk::Walk;
use super::{Executor, Node, Queue, joins};
use crate::ir::{Id, Options};
use crate::passes::Schedule;

/// How much of a queue to run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    All,
    /// All of it too, but nobody is waiting: a [layer](super::novelty) has ended.
    Layer,
    /// What later operations can no longer fuse with.
    Closed,
    /// Only the steps that the wanted node needs. Another thread asks at a moment of its own, which
    /// must not decide where the queue's batches are cut, and so which kernels they have.
    Wanted,
}

/// Launches work of `queue`, and in any case `wanted`. A failure stays with the nodes it hits.
pub(super) fn run_queue(
    executor: &Executor,
    queue: &'static Queue,
    extent: Extent,
    wanted: Option<&Arc<Node>>,
) {
    run_batch(executor, queue, extent, wanted);
    executor.device.tune();
}

fn run_batch(
    executor: &Executor,
    queue: &'static Queue,
    extent: Extent,
    wanted: Option<&Arc<Node>>,
) {
    let (device, is_all) = (&executor.device, matches!(extent, Extent::All | Extent::Layer));
    let (is_cut, cx) = (extent != Extent::Wanted, &mut device.context(queue.faults.clone()));
    executor.turns.wait_for_needed(cx, queue, wanted);
    let (mut listed, end) = queue.take(is_cut);
    if is_all || is_cut && queue.has_parked_enough() {
        listed.splice(..0, queue.take_parked());
    }
    if is_cut {
        listed.splice(..0, queue.take_costly(is_all));
    }
    listed.extend(wanted.cloned());
    if !listed.iter().any(|node| node.is_pending()) {
        return;
    }

    let _span = device.span(Track::Model, || format!("batch of {} operations", listed.len()));
    let mut snapshot = Snapshot::take(cx, queue, listed, end, is_cut);
    if let Some(place) = wanted.filter(|it| it.is_pending()).and_then(|it| snapshot.place_of(it)) {
        snapshot.entries[place].usage.is_wanted = true;
    }
    let options = Options {
        fuses: device.settings().fusion,
        fuses_residuals: [DType::F32, DType::F16, DType::BF16]
            .map(|it| fuses_residuals(device, it)),
        fuses_products: device.capabilities().has_product_epilogues
            && !device.settings().plans.deterministic,
        joins_products: !device.settings().plans.deterministic,
        is_capturing: snapshot.queues.iter().any(|it| executor.watch.is_capturing(it)),
        may_wait: !is_all,
        runs_only_wanted: !is_cut,
    };
    snapshot.seal(options);
    let mut cached = executor.schedules.lock().of(&snapshot);
    if cached.schedule.has_joins
        && let Some(reason) = joins::obstacle(&cached.schedule.graph, &snapshot.entries)
    {
        cx.count_fallback("join", reason);
        snapshot.key.options.joins_products = false;
        cached = executor.schedules.lock().of(&snapshot);
    }
    set_aside(executor, queue, &snapshot, &cached.schedule);

    let is_own = snapshot.queues.len() == 1;
    let _turn = (executor.live_threads() > 1 && is_own).then(|| executor.turns.take(cx, queue));
    // The batch that ends a long stretch finds the launch thread awake, and perhaps still busy.
    let runs_by_itself = extent != Extent::All && wanted.is_none();
    if queue.ran_by_itself.swap(runs_by_itself, Relaxed) || runs_by_itself {
        cx.defer_launches();
    }
    let mut walk = Walk::new(&cached.schedule, snapshot);
    // Another thread may have stepped aside in the midst of the same schedule.
    match cached.repeats.try_lock().filter(|_| is_own && cx.takes_templates()) {
        Some(mut repeats) => repeats.run(cx, walk),
        None => walk.run(cx, 0..cached.schedule.steps.len()),
    }
}

/// Sees to the nodes that the schedule leaves pending.
fn set_aside(
    executor: &Executor,
    queue: &'static Queue,
    Snapshot { entries, .. }: &Snapshot,
    schedule: &Schedule,
) {
    let node = |&id: &Id| &entries[id].node;
    let open = schedule.open.iter().filter(|&&id| entries[id].is_listed).map(node);
    queue.put_back(open.filter(|node| std::ptr::eq(node.queue, queue)).map(Arc::downgrade));

    let (parked, bytes) = &schedule.parked;
    parked.iter().for_each(|id| node(id).update(|it| it.is_parked = true));
    queue.park(parked.iter().map(node), *bytes);

    for (id, is_held) in &schedule.skipped {
        node(id).update(|it| it.was_skipped = true);
        if *is_held {
            executor.watch.keep(node(id));
        }
    }
    schedule.stand_ins.iter().for_each(|[input, _]| node(input).queue.note_stand_in(node(input)));
}
