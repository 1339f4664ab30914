//! Makes a template of a batch's steps, to run on other buffers. Whatever it cannot account for
//! leaves the steps without one.

use std::iter::from_fn;
use std::ops::Range;

use foldhash::HashMap;

use super::{
    Action, Condition, Input, Layouts, Marks, Origin, Recorder, Slot, Stage, Template, View,
    append, is_exclusive, part,
};
use crate::{Context, Tensor};

/// Bounds a template's memory by its steps. Only a convolution in many pieces has more.
const MOST_ACTIONS_PER_STEP: usize = 256;

impl Template {
    fn add_value(
        &mut self,
        layouts: &mut Layouts,
        tensor: &Tensor,
        slot: Slot,
        sources: Range<u32>,
    ) {
        let (layout, marks) = (layouts.share(tensor.layout()), Marks::of(tensor));
        self.values.push(View { slot, layout, dtype: tensor.dtype(), marks, sources });
    }

    /// Frees a value's buffer after its last step, and any other after its last launch.
    fn release_early(&mut self, last_steps: impl Iterator<Item = usize>) {
        let mut needed_until = vec![None; self.slots];
        for (value, last) in self.values.iter().zip(last_steps) {
            let until = &mut needed_until[value.slot as usize];
            *until = Some(last).max(*until);
        }
        let mut last_launches = vec![None; self.slots];
        for (at, action) in self.actions.iter().enumerate() {
            if let Action::Launch { pointers, .. } = action {
                let slots = part(&self.pointers, pointers).iter().map(|it| it.slot as usize);
                slots.for_each(|slot| last_launches[slot] = Some(at));
            }
        }
        // Each with the number of recorded actions before it, and the step that it ends.
        let mut releases = Vec::new();
        for (slot, (until, launch)) in (0..).zip(needed_until.into_iter().zip(last_launches)) {
            releases.extend(match until {
                Some(step) => self.stages.get(step).map(|it| (it.end, Some(step), slot)),
                None => launch.map(|at| (at + 1, None, slot)),
            });
        }
        releases.sort_unstable();
        let mut releases = releases.into_iter().peekable();
        let (recorded, mut done) = (std::mem::take(&mut self.actions), 0);
        for (step, stage) in self.stages.iter_mut().enumerate() {
            for action in &recorded[done..stage.end] {
                done += 1;
                self.actions.push(action.clone());
                let due = from_fn(|| releases.next_if(|it| (it.0, it.1) == (done, None)));
                self.actions.extend(due.map(|it| Action::Release(it.2)));
            }
            let due = from_fn(|| releases.next_if(|it| it.1 == Some(step)));
            self.actions.extend(due.map(|it| Action::Release(it.2)));
            stage.end = self.actions.len();
        }
    }
}

impl Recorder {
    /// Whether a replay would have a buffer for each slot, and may write those that were written.
    fn can_be_rebound(&self) -> bool {
        let Template { inputs, values, prepacked, .. } = &self.template;
        let given: HashMap<_, _> = values.iter().map(|it| it.slot).zip(inputs).collect();
        let is_served = (0..).zip(&self.bindings).all(|(slot, it)| match it.origin {
            Origin::Input => given.get(&slot).is_some_and(|to| to.is_exclusive || !it.is_written),
            Origin::Made => true,
            Origin::Prepacked => !it.is_written,
            Origin::Constant => false,
        });
        // A replay looks each copy up before it starts.
        is_served && prepacked.iter().flat_map(|it| &it.1).all(|source| given.contains_key(source))
    }
}

impl Context<'_> {
    /// Records the steps from here on. The caller holds each value that outlives them until they end.
    pub fn begin_template(&mut self, inputs: &[Input]) {
        // An operation on what a graph reads has more to see to.
        if self.is_capturing() || inputs.iter().any(|it| it.tensor.buffer().is_leased()) {
            return;
        }
        let recorder = self.recorder.insert(Box::default());
        recorder.first_made = Some(self.device.allocator.buffers_made());
        // Until the template ends, which leaves the difference.
        recorder.template.work = self.caches.stats.work_done();
        let mut sharers = HashMap::<u64, Vec<usize>>::default();
        for (at, input) in inputs.iter().enumerate() {
            sharers.entry(input.tensor.buffer_serial()).or_default().push(at);
        }
        for (at, &Input { tensor, .. }) in inputs.iter().enumerate() {
            let sharers = &sharers[&tensor.buffer_serial()];
            let aliases: Vec<_> = sharers.iter().copied().filter(|&it| it != at).collect();
            let is_exclusive = is_exclusive(inputs, at, &aliases);
            let slot = recorder.declare(tensor.buffer(), Origin::Input);
            recorder.template.add_value(&mut self.caches.layouts, tensor, slot, 0..0);
            let bytes = tensor.buffer_bytes();
            recorder.template.inputs.push(Condition { bytes, aliases, is_exclusive });
        }
    }

    /// Notes the next value, and those that it was computed from. `None` is a failure.
    pub fn note_result(&mut self, result: Option<&Tensor>, sources: &[usize]) {
        let Some((mut recorder, tensor)) = self.recorder.take().zip(result) else { return };
        let sources = append(&mut recorder.template.sources, sources.iter().map(|&it| it as u32));
        let slot = recorder.note_use(tensor.buffer(), false);
        recorder.template.add_value(&mut self.caches.layouts, tensor, slot, sources);
        self.recorder = Some(recorder);
    }

    /// Ends the step that [`Self::begin`] began.
    pub fn end_step(&mut self) {
        self.recorder.take_if(|it| {
            let Template { stages, actions, .. } = &mut it.template;
            let first = stages.last().map_or(0, |it| it.end);
            stages.push(Stage { name: self.op, end: actions.len() });
            actions.len() - first > MOST_ACTIONS_PER_STEP
        });
    }

    /// `last_steps` has the last step that needs each value: a later one, if it outlives them.
    pub fn end_template(&mut self, last_steps: impl Iterator<Item = usize>) -> Option<Template> {
        let recorder = self.recorder.take().filter(|it| it.can_be_rebound())?;
        let (before, done) = (recorder.template.work, self.caches.stats.work_done());
        let work = std::array::from_fn(|at| done[at] - before[at]);
        let mut template = Template { slots: recorder.bindings.len(), work, ..recorder.template };
        template.settled_run_time = self.device.tuner.lock().take_settled(&mut template.metered);
        template.release_early(last_steps);
        Some(template)
    }
}
