//! Which steps run now, in what order, and which of them share a launch.

use burn_miopen_core::Function;
use burn_miopen_core::ops::fused::MOST_SHARED_ELEMENTS;

use super::schedule::{Kernel, Schedule, Step, Work};
use crate::ir::{Graph, Id, Op, Value, WINDOW};

/// What small kernels may keep alive while they wait for others like them.
pub(crate) const MOST_WAITING_BYTES: usize = 64 << 20;

/// This many small kernels fill their launches already.
const ENOUGH_TO_SHARE: usize = 96;

/// The steps that may wait for the sake of later ones. Without a limit, a loop might never start.
const MOST_HELD_BACK: usize = 64;

/// The greatest age of a small kernel that waits with its reader. Each keeps its inputs alive.
const OLDEST_OPEN: u16 = 80;

/// `recorded` is the graph before any rewrite, with what is needed marked.
pub(super) fn schedule(
    recorded: &Graph,
    graph: Graph,
    steps: Vec<Step>,
    stand_ins: Vec<[Id; 2]>,
) -> Schedule {
    let mut steps = sort(&graph, steps);
    let (steps, parked) = if graph.options.runs_only_wanted {
        (needed_by_wanted(&graph, steps), Vec::new())
    } else {
        let open = steps.split_off(due_count(&graph, &steps));
        park(&graph, steps, &open)
    };
    let parked_bytes = parked.iter().map(|it| bytes_read(&graph, it)).sum();
    let nodes = |steps: &[Step]| -> Vec<Id> {
        steps.iter().flat_map(|it| it.work.writes()).filter_map(|id| graph[id].node).collect()
    };
    let (written, parked) = (nodes(&steps), nodes(&parked));

    let mut is_pending: Vec<_> =
        recorded.values.iter().map(|it| !matches!(it.op, Op::Input(_))).collect();
    written.iter().chain(&parked).for_each(|&id| is_pending[id] = false);
    let mut is_open: Vec<_> =
        recorded.ids().map(|id| is_pending[id] && recorded[id].usage.is_needed).collect();
    for id in recorded.ids().rev() {
        if is_open[id] {
            recorded[id].inputs.iter().for_each(|&input| is_open[input] = is_pending[input]);
        }
    }
    let is_skipped = |id: Id| is_pending[id] && !is_open[id] && recorded[id].usage.is_kept;

    let mut reads = vec![0; graph.values.len()];
    steps.iter().flat_map(|it| it.work.reads(&graph)).for_each(|id| reads[id] += 1);
    let writers = writers(&graph, &steps);
    let has_node = |id: Id| writers[id].is_some() || reads[id] > 0;
    let mut values = vec![None; recorded.values.len()];
    for id in graph.ids().rev().filter(|&id| writers[id].is_some()) {
        graph[id].node.inspect(|&node| values[node] = Some(id));
    }
    let stand_ins = stand_ins.into_iter().filter(|it| is_skipped(it[0]));
    Schedule {
        nodes: graph
            .ids()
            .map(|id| Some(graph[id].node.filter(|_| has_node(id))? as u32))
            .collect(),
        steps: share_launches(&graph, hoist_casts(&graph, steps)),
        reads,
        open: recorded.ids().filter(|&id| is_open[id]).collect(),
        parked: (parked, parked_bytes),
        skipped: recorded
            .ids()
            .filter(|&id| is_skipped(id))
            .map(|id| (id, recorded[id].usage.is_held))
            .collect(),
        stand_ins: stand_ins.filter_map(|[input, relu]| Some([input, values[relu]?])).collect(),
        has_joins: graph.has_joins(),
        graph,
    }
}

/// For each value, the step that writes it.
fn writers(graph: &Graph, steps: &[Step]) -> Vec<Option<usize>> {
    let mut writers = vec![None; graph.values.len()];
    for (at, step) in steps.iter().enumerate() {
        step.work.writes().iter().for_each(|&id| writers[id] = Some(at));
    }
    writers
}

fn last(step: &Step) -> Id {
    step.work.writes().into_iter().max().expect("a step has a result")
}

/// As near to the order of recording as the dependencies allow. A view of what a pass made up follows
/// that at once, so that no batch ends between them.
fn sort(graph: &Graph, mut steps: Vec<Step>) -> Vec<Step> {
    steps.sort_by_cached_key(|step| match (&step.work, &graph[last(step)]) {
        (&Work::Call { value, .. }, Value { op: Op::View(_), inputs, .. })
            if graph[inputs[0]].node.is_none() =>
        {
            [inputs[0], value]
        }
        _ => [last(step); 2],
    });
    let (writers, users) = (writers(graph, &steps), graph.users());
    let needs = |step: &Step| -> Vec<usize> {
        let mut values = step.work.reads(graph);
        if graph[last(step)].op.updates_in_place() {
            values
                .extend(users[values[0]].iter().filter(|&&it| matches!(graph[it].op, Op::Copy(_))));
        }
        values.into_iter().filter_map(|id| writers[id]).collect()
    };
    let needs: Vec<_> = steps.iter().map(needs).collect();
    let mut open: Vec<_> = (0..steps.len()).rev().collect();
    let (mut steps, mut sorted): (Vec<_>, _) = (steps.into_iter().map(Some).collect(), Vec::new());
    while let Some(&at) = open.last() {
        match needs[at].iter().filter(|&&it| steps[it].is_some()).min() {
            Some(&first) => open.push(first),
            None => sorted.extend(open.pop().and_then(|it| steps[it].take())),
        }
    }
    sorted
}

/// The steps before the first that later operations could still join, unless one of those needs
/// what only this batch knows of.
fn due_count(graph: &Graph, steps: &[Step]) -> usize {
    let wanted = steps
        .iter()
        .rposition(|step| step.work.writes().iter().any(|&id| graph[id].usage.is_wanted))
        .map_or(0, |at| at + 1);
    let is_due = |step: &&Step| !graph.options.may_wait || graph[last(step)].usage.age > WINDOW;
    let (mut due, writers) = (steps.iter().take_while(is_due).count(), writers(graph, steps));
    let (mut at, least) = (steps.len(), due.saturating_sub(MOST_HELD_BACK));
    while at > due {
        at -= 1;
        let made_up =
            steps[at].work.reads(graph).into_iter().filter(|&id| graph[id].node.is_none());
        due = made_up.filter_map(|id| writers[id]).filter(|&it| it >= least).fold(due, usize::min);
    }
    due.max(wanted)
}

fn needed_by_wanted(graph: &Graph, steps: Vec<Step>) -> Vec<Step> {
    let mut is_needed: Vec<_> = graph.values.iter().map(|it| it.usage.is_wanted).collect();
    let mut needed = Vec::new();
    for step in steps.into_iter().rev() {
        if step.work.writes().iter().any(|&id| is_needed[id]) {
            step.work.reads(graph).into_iter().for_each(|id| is_needed[id] = true);
            needed.push(step);
        }
    }
    needed.reverse();
    needed
}

/// The step's kernel, if it may share a launch.
fn small_kernel<'s>(graph: &Graph, step: &'s Step) -> Option<&'s Kernel> {
    let Work::Kernels(kernels) = &step.work else { return None };
    let kernel @ Kernel { program, space, stores, .. } = &kernels[0];
    let is_flat = program.fold_axes().next().is_none()
        || stores.len() == 1 && graph[stores[0].value].len() == 1;
    let is_small = space.iter().product::<usize>() <= MOST_SHARED_ELEMENTS
        && bytes_read(graph, step) <= MOST_WAITING_BYTES;
    (graph.options.fuses && is_flat && is_small && kernel.lone_activation.is_none())
        .then_some(kernel)
}

fn bytes_read(graph: &Graph, step: &Step) -> usize {
    step.work.reads(graph).into_iter().map(|id| graph[id].kept_bytes()).sum()
}

/// Sets small kernels aside if nothing needs them yet, as with running statistics and the updates
/// of an optimizer. Gives the steps that run, and then those. One that an `open` step reads
/// may stay open itself.
fn park(graph: &Graph, steps: Vec<Step>, open: &[Step]) -> (Vec<Step>, Vec<Step>) {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Turn {
        Parked,
        Open,
        Now,
    }
    let (mut needed, mut turns) = (vec![Turn::Parked; graph.values.len()], Vec::new());
    open.iter().flat_map(|it| it.work.reads(graph)).for_each(|id| needed[id] = Turn::Open);
    for step in steps.into_iter().rev() {
        let (reads, writes) = (step.work.reads(graph), step.work.writes());
        let is_patient = |&id: &Id| {
            let usage = graph[id].usage;
            !(usage.is_wanted || usage.was_parked) && usage.queue == 0
        };
        let can_wait = graph.options.may_wait
            && writes.iter().all(is_patient)
            && reads.iter().chain(&writes).all(|&id| graph[id].node.is_some())
            && small_kernel(graph, &step).is_some();
        let turn = match writes.iter().map(|&id| needed[id]).max() {
            // Not for ever, or a long chain would never start.
            Some(Turn::Open)
                if can_wait
                    && writes
                        .iter()
                        .all(|&id| graph.is_fold(id) || graph[id].usage.age <= OLDEST_OPEN) =>
            {
                Turn::Open
            }
            Some(Turn::Parked) if can_wait => Turn::Parked,
            _ => Turn::Now,
        };
        reads.into_iter().for_each(|id| needed[id] = needed[id].max(turn));
        turns.push((turn, step));
    }
    let waits = turns.iter().filter(|it| it.0 == Turn::Parked).count() < ENOUGH_TO_SHARE;
    let mut is_open = vec![false; graph.values.len()];
    let (mut running, mut parked) = (Vec::new(), Vec::new());
    for (turn, step) in turns.into_iter().rev() {
        match turn {
            Turn::Parked if waits => parked.push(step),
            _ if turn == Turn::Open || step.work.reads(graph).iter().any(|&id| is_open[id]) => {
                step.work.writes().iter().for_each(|&id| is_open[id] = true);
            }
            _ => running.push(step),
        }
    }
    (running, parked)
}

/// Runs each small cast to a narrower type as soon as it can, so that those of weights meet.
fn hoist_casts(graph: &Graph, steps: Vec<Step>) -> Vec<Step> {
    let narrows = |kernel: &Kernel| {
        let mut maps = kernel.computed.iter().filter(|&&it| !matches!(graph[it].op, Op::View(_)));
        let ([load], Some(&cast), None) = (&kernel.loads[..], maps.next(), maps.next()) else {
            return false;
        };
        graph[cast].op.is_map(Function::Cast) && graph[cast].bytes() < graph[load.value].bytes()
    };
    let (writers, mut turns) = (writers(graph, &steps), Vec::<(Option<usize>, usize)>::new());
    for (at, step) in steps.iter().enumerate() {
        turns.push(match small_kernel(graph, step).filter(|it| narrows(it)) {
            Some(cast) => (writers[cast.loads[0].value].and_then(|it| turns[it].0), at),
            None => (Some(at), at),
        });
    }
    let mut steps: Vec<_> = turns.into_iter().zip(steps).collect();
    steps.sort_by_key(|it| it.0);
    steps.into_iter().map(|it| it.1).collect()
}

/// Holds small kernels back until another step needs one, and then runs alike ones together.
fn share_launches(graph: &Graph, steps: Vec<Step>) -> Vec<Step> {
    let mut waiting = Waiting {
        steps: Vec::new(),
        levels: vec![0; graph.values.len()],
        is_read: vec![false; graph.values.len()],
        bytes: 0,
    };
    let mut ordered = Vec::new();
    for step in steps {
        let (reads, is_small) = (step.work.reads(graph), small_kernel(graph, &step).is_some());
        let must_release = match is_small {
            true => waiting.bytes > MOST_WAITING_BYTES,
            // A waiting reader would keep an update from being in place.
            false => {
                reads.iter().any(|&id| waiting.levels[id] > 0)
                    || graph[last(&step)].op.updates_in_place() && waiting.is_read[reads[0]]
            }
        };
        if must_release {
            waiting.release(&mut ordered);
        }
        if is_small { waiting.add(graph, step, &reads) } else { ordered.push(step) }
    }
    waiting.release(&mut ordered);
    ordered
}

struct Waiting {
    /// Each with its level, which is above those of the waiting steps that it reads.
    steps: Vec<(usize, Step)>,
    /// For each value: the level of the waiting step that writes it, and whether one reads it.
    levels: Vec<usize>,
    is_read: Vec<bool>,
    bytes: usize,
}

impl Waiting {
    fn add(&mut self, graph: &Graph, step: Step, reads: &[Id]) {
        let level = 1 + reads.iter().map(|&id| self.levels[id]).max().unwrap_or(0);
        step.work.writes().iter().for_each(|&id| self.levels[id] = level);
        reads.iter().for_each(|&id| self.is_read[id] = true);
        self.bytes += bytes_read(graph, &step);
        let queue = |kernel: &Kernel| graph[kernel.stores[0].value].usage.queue;
        let Work::Kernels(own) = &step.work else { unreachable!("only kernels wait") };
        let alike = self.steps.iter_mut().find_map(|(other_level, other)| match &mut other.work {
            Work::Kernels(it)
                if *other_level == level
                    && it[0].program == own[0].program
                    && queue(&it[0]) == queue(&own[0]) =>
            {
                Some(it)
            }
            _ => None,
        });
        match (alike, step) {
            (Some(kernels), Step { work: Work::Kernels(own), .. }) => kernels.extend(own),
            (_, step) => self.steps.push((level, step)),
        }
    }

    fn release(&mut self, ordered: &mut Vec<Step>) {
        self.steps.sort_by_key(|it| it.0);
        ordered.extend(self.steps.drain(..).map(|it| it.1));
        self.levels.fill(0);
        self.is_read.fill(false);
        self.bytes = 0;
    }
}
