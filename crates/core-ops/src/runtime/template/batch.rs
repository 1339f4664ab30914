//! Makes a template of a batch's steps, to run on other buffers. Whatever it cannot account for
//! leaves the steps without one.

use foldhash::HashMap;

use super::{
    Action, Condition, Input, Marks, Origin, Outcome, Pointer, Recorder, Slot, Stage, Template,
    View, is_exclusive,
};
use crate::{Context, Tensor};

/// Bounds a template's memory by its steps. Only a convolution in many pieces has more.
const MOST_ACTIONS_PER_STEP: usize = 256;

impl Template {
    fn add_value(&mut self, tensor: &Tensor, slot: Slot) {
        self.values.push(View { slot, layout: tensor.layout().clone(), dtype: tensor.dtype() });
    }

    /// Frees a value's buffer after its last step, and any other after its last launch.
    fn release_early(&mut self, last_steps: impl Iterator<Item = usize>) {
        let Template { values, stages, slots, .. } = self;
        let mut needed_until = vec![None; *slots];
        for (value, last) in values.iter().zip(last_steps) {
            needed_until[value.slot] = needed_until[value.slot].max(Some(last));
        }
        let mut is_released = vec![false; *slots];
        for stage in stages.iter_mut().rev() {
            for action in std::mem::take(&mut stage.actions).into_iter().rev() {
                let pointers =
                    if let Action::Launch(it) = &action { &it.pointers[..] } else { &[] };
                for &Pointer { slot, .. } in pointers {
                    if needed_until[slot].is_none()
                        && !std::mem::replace(&mut is_released[slot], true)
                    {
                        stage.actions.push(Action::Release(slot));
                    }
                }
                stage.actions.push(action);
            }
            stage.actions.reverse();
        }
        for (slot, last) in needed_until.into_iter().enumerate() {
            if let Some(stage) = last.and_then(|it| stages.get_mut(it)) {
                stage.released.push(slot);
            }
        }
    }
}

impl Recorder {
    /// Whether a replay would have a buffer for each slot, and may write those that were written.
    fn can_be_rebound(&self) -> bool {
        let Template { inputs, values, prepacked, .. } = &self.template;
        let given: HashMap<_, _> = values.iter().map(|it| it.slot).zip(inputs).collect();
        let is_served = self.bindings.iter().enumerate().all(|(slot, it)| match it.origin {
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
            recorder.template.add_value(tensor, slot);
            let (bytes, marks) = (tensor.buffer_bytes(), Marks::of(tensor));
            recorder.template.inputs.push(Condition { bytes, marks, aliases, is_exclusive });
        }
    }

    /// Notes the next value, and those that it was computed from. `None` is a failure.
    pub fn note_result(&mut self, result: Option<&Tensor>, sources: &[usize]) {
        let Some((mut recorder, tensor)) = self.recorder.take().zip(result) else { return };
        let sources = sources.iter().map(|&it| recorder.template.values[it].slot).collect();
        let slot = recorder.note_use(tensor.buffer(), false);
        recorder.template.add_value(tensor, slot);
        recorder.stage.results.push(Outcome { slot, marks: Marks::of(tensor), sources });
        self.recorder = Some(recorder);
    }

    /// Ends the step that [`Self::begin`] began.
    pub fn end_step(&mut self) {
        self.recorder.take_if(|it| it.position() > MOST_ACTIONS_PER_STEP);
        if let Some(recorder) = &mut self.recorder {
            let stage = Stage { name: self.op, ..std::mem::take(&mut recorder.stage) };
            recorder.template.stages.push(stage);
        }
    }

    /// `last_steps` has the last step that needs each value: a later one, if it outlives them.
    pub fn end_template(&mut self, last_steps: impl Iterator<Item = usize>) -> Option<Template> {
        let recorder = self.recorder.take().filter(|it| it.can_be_rebound())?;
        let (before, done) = (recorder.template.work, self.caches.stats.work_done());
        let work = std::array::from_fn(|at| done[at] - before[at]);
        let mut template = Template { slots: recorder.bindings.len(), work, ..recorder.template };
        template.release_early(last_steps);
        Some(template)
    }
}
