//! Runs a schedule that keeps coming back from launch templates.
//!
//! Its second walk shows which steps would make the same launches again. Each unbroken *stretch* of
//! those is recorded on the third, and replayed from then on whenever a template fits. The steps
//! between them, such as random draws, run as usual.

use std::ops::Range;

use burn_miopen_core::{Context, Input, Number, Replay, Template, Variation};
use foldhash::HashMap;

use super::walk::Walk;
use crate::ir::{Id, Scalar};
use crate::passes::{Schedule, Work};

/// The templates that a stretch keeps, for inputs that differ in layout or in who holds them.
const MOST_VARIANTS: usize = 4;

#[derive(Default)]
pub(super) struct Repeats {
    runs: u64,
    /// Of the routes that the stretches were found on.
    revision: u64,
    stretches: Option<Vec<Stretch>>,
}

struct Stretch {
    steps: Range<usize>,
    /// Those of a template: what the steps read from before them, and then what they write.
    values: Vec<Id>,
    inputs: usize,
    /// How often the steps read each value.
    reads: Vec<u32>,
    /// The parameters that a call may choose by. Kernels take the others as they come.
    pinned: Vec<u32>,
    variants: Vec<Variant>,
    misses: u64,
}

struct Variant {
    template: Template,
    /// Whether each result had a node to go to. Any other may be overwritten.
    is_kept: Vec<bool>,
    pinned: Vec<Number>,
}

impl Repeats {
    pub(super) fn run(&mut self, cx: &mut Context, mut walk: Walk) {
        let (all, revision) = (0..walk.schedule.steps.len(), cx.route_revision());
        self.runs += 1;
        if self.runs == 1 {
            return walk.run(cx, all);
        }
        if std::mem::replace(&mut self.revision, revision) != revision {
            self.stretches = None;
        }
        // A step may have varied only for a while, as when its weight was still being trained.
        let is_survey = self.stretches.is_none() || self.runs >= 8 && self.runs.is_power_of_two();
        let mut variations = is_survey.then(|| vec![Variation::None; all.end]);
        // Known stretches replay in a survey too.
        let mut next = 0;
        for stretch in self.stretches.iter_mut().flatten() {
            run_as_usual(cx, &mut walk, next..stretch.steps.start, &mut variations);
            let is_current = cx.route_revision() == revision;
            next = if is_current { stretch.run(cx, &mut walk) } else { stretch.steps.start };
        }
        run_as_usual(cx, &mut walk, next..all.end, &mut variations);
        if let Some(variations) = variations {
            let known = self.stretches.take().unwrap_or_default();
            self.stretches = stretches(walk.schedule, &variations, known);
        }
    }
}

/// In a survey, notes how each of the steps varies.
fn run_as_usual(
    cx: &mut Context,
    walk: &mut Walk,
    steps: Range<usize>,
    variations: &mut Option<Vec<Variation>>,
) {
    let Some(variations) = variations else { return walk.run(cx, steps) };
    cx.take_variation();
    for at in steps {
        walk.run(cx, at..at + 1);
        variations[at] = cx.take_variation();
    }
}

/// `None` if it is too early to tell which steps repeat. The `known` stretches that it finds again
/// keep their templates.
fn stretches(
    schedule: &Schedule,
    variations: &[Variation],
    mut known: Vec<Stretch>,
) -> Option<Vec<Stretch>> {
    let mut next = 0;
    let repeating = variations.split(|&it| it != Variation::None).map(|steps| {
        let first = next;
        next += steps.len() + 1;
        first..next - 1
    });
    let stretches = repeating.filter(|steps| !steps.is_empty()).map(|steps| {
        let same = known.extract_if(.., |it| it.steps == steps).next();
        same.unwrap_or_else(|| Stretch::new(schedule, steps))
    });
    (!variations.contains(&Variation::Passing)).then(|| stretches.collect())
}

impl Stretch {
    fn new(schedule: &Schedule, steps: Range<usize>) -> Self {
        let works = || schedule.steps[steps.clone()].iter().map(|it| &it.work);
        let mut reads = count_reads(schedule, steps.clone());
        let results: Vec<_> =
            works().flat_map(Work::writes).map(|id| (id, reads.remove(&id).unwrap_or(0))).collect();
        let mut inputs = Vec::from_iter(reads);
        inputs.sort_unstable();
        let chosen_by = works().flat_map(|work| {
            let called = if let Work::Call { value, .. } = work { Some(*value) } else { None };
            let called = called.filter(|&it| !schedule.graph[it].op.has_opaque_scalars());
            let offered = work.kernels().filter(|it| !it.has_opaque_scalars());
            let of_call = called.into_iter().flat_map(|it| &schedule.graph[it].scalars);
            of_call.chain(offered.flat_map(|it| &it.scalars)).copied()
        });
        let position = |it| if let Scalar::Parameter(at, _) = it { Some(at) } else { None };
        let (values, reads) = inputs.iter().chain(&results).copied().unzip();
        let (inputs, pinned) = (inputs.len(), chosen_by.filter_map(position).collect());
        Self { steps, values, inputs, reads, pinned, variants: Vec::new(), misses: 0 }
    }

    /// Gives the first step that is still to run.
    fn run(&mut self, cx: &mut Context, walk: &mut Walk) -> usize {
        let results = &self.values[self.inputs..];
        if self.values[..self.inputs].iter().any(|&id| walk.tensor(id).is_none()) {
            return self.steps.start;
        }
        let is_kept = walk.start_ahead(self.steps.end, results);
        let pinned: Vec<_> = self.pinned.iter().map(|&at| walk.numbers[at as usize]).collect();
        let input = |(&id, &reads): (&Id, &u32)| Input {
            tensor: walk.tensor(id).expect("none has failed"),
            is_given_up: walk.reads_left(id) == reads,
        };
        let inputs: Vec<_> =
            self.values[..self.inputs].iter().zip(&self.reads).map(input).collect();
        let mut alike =
            self.variants.iter().filter(|it| it.is_kept == is_kept && it.pinned == pinned);
        if let Some(replay) = alike.find_map(|it| it.template.bind(&inputs)) {
            return self.replay(cx, walk, replay);
        }
        // Ever more seldom, so that a stretch which never fits pays next to nothing.
        self.misses += 1;
        if self.misses > MOST_VARIANTS as u64 && !self.misses.is_power_of_two() {
            return self.steps.start;
        }
        cx.begin_template(&inputs);
        if let Some(template) = self.record(cx, walk, &is_kept) {
            self.variants.truncate(MOST_VARIANTS - 1);
            self.variants.insert(0, Variant { template, is_kept, pinned });
        }
        self.steps.end
    }

    fn record(&self, cx: &mut Context, walk: &mut Walk, is_kept: &[bool]) -> Option<Template> {
        let (schedule, graph) = (walk.schedule, &walk.schedule.graph);
        let positions: HashMap<_, _> = self.values.iter().copied().zip(0..).collect();
        // Held, so that another thread which drops one meanwhile does not offer it for overwriting.
        let (mut last_steps, mut kept) = (vec![0; self.values.len()], Vec::new());
        for (stage, at) in self.steps.clone().enumerate() {
            let work = &schedule.steps[at].work;
            let results = work.writes();
            results.iter().for_each(|&id| walk.add_reads(id, 1));
            walk.run(cx, at..at + 1);
            work.reads(graph).iter().for_each(|id| last_steps[positions[id]] = stage);
            for (id, sources) in results.into_iter().zip(work.sources(graph)) {
                let (position, result) = (positions[&id], walk.take(id).ok());
                let sources: Vec<_> = sources.iter().map(|it| positions[it]).collect();
                cx.note_result(result.as_ref(), &sources);
                last_steps[position] = stage;
                kept.extend(result.filter(|_| is_kept[position - self.inputs]));
            }
            cx.end_step();
        }
        for (at, is_kept) in (self.inputs..).zip(is_kept) {
            if *is_kept || schedule.reads[self.values[at]] > self.reads[at] {
                last_steps[at] = usize::MAX;
            }
        }
        cx.end_template(last_steps.into_iter())
    }

    fn replay(&self, cx: &mut Context, walk: &mut Walk, mut replay: Replay) -> usize {
        for (&id, &reads) in self.values.iter().zip(&self.reads) {
            walk.skip_reads(id, reads);
        }
        let Err((stage, error)) = replay.run(cx, &walk.numbers) else {
            self.hand_over(walk, &replay, self.values.len());
            return self.steps.end;
        };
        // The later steps run as usual, so the failure stays with the values that it hit.
        let (schedule, failed) = (walk.schedule, self.steps.start + stage);
        let to_come = count_reads(schedule, failed + 1..self.steps.end);
        to_come.into_iter().for_each(|(id, reads)| walk.add_reads(id, reads));
        let done = schedule.steps[self.steps.start..failed].iter().map(|it| it.work.writes().len());
        self.hand_over(walk, &replay, self.inputs + done.sum::<usize>());
        walk.fail(failed, error);
        failed + 1
    }

    /// Gives the walk those of the first `count` values that it has a use for.
    fn hand_over(&self, walk: &mut Walk, replay: &Replay, count: usize) {
        for (at, &id) in self.values[..count].iter().enumerate() {
            if walk.awaits(id) {
                walk.succeed(id, replay.tensor(at));
            }
        }
    }
}

fn count_reads(schedule: &Schedule, steps: Range<usize>) -> HashMap<Id, u32> {
    let mut counts = HashMap::default();
    for id in schedule.steps[steps].iter().flat_map(|it| it.work.reads(&schedule.graph)) {
        *counts.entry(id).or_default() += 1;
    }
    counts
}
