//! Makes a template of steps as they run. Whatever it cannot account for ends it without one.

use foldhash::HashMap;

use super::{
    Action, Condition, Input, Launch, Marks, Outcome, Place, Pointer, ScalarArgument, Slot, Stage,
    Template, View, is_exclusive,
};
use crate::diagnostics::stats::Work;
use crate::hal::{DevicePtr, Problem};
use crate::runtime::capture::Step;
use crate::runtime::memory::Buffer;
use crate::runtime::prepacked::Lookup;
use crate::{Context, Tensor};

/// Bounds a template's memory by its steps. Only a convolution in many pieces has more.
const MOST_ACTIONS_PER_STEP: usize = 256;

/// It holds no buffer, since that would change what the steps may overwrite.
pub(crate) struct Recorder {
    template: Template,
    stage: Stage,
    /// By the buffer's serial number.
    slots: HashMap<u64, Slot>,
    is_writable: Vec<bool>,
    /// The serial number of the first buffer that the steps can have made.
    first_buffer: u64,
    work_before: Work,
}

impl Recorder {
    fn add_slot(&mut self, buffer: &Buffer, is_writable: bool) -> Slot {
        self.slots.insert(buffer.serial, self.is_writable.len());
        self.is_writable.push(is_writable);
        self.is_writable.len() - 1
    }

    /// A buffer that is first met as an operand has contents that no replay would give it.
    fn slot(&mut self, buffer: &Buffer, is_written: bool) -> Option<Slot> {
        if let Some(&slot) = self.slots.get(&buffer.serial) {
            return (!is_written || self.is_writable[slot]).then_some(slot);
        }
        (buffer.serial >= self.first_buffer && (is_written || buffer.bytes() == 0)).then(|| {
            let slot = self.add_slot(buffer, true);
            self.stage.actions.push(Action::Allocate { slot, bytes: buffer.bytes() });
            slot
        })
    }

    fn add_value(&mut self, tensor: &Tensor, slot: Slot) {
        let (layout, dtype) = (tensor.layout().clone(), tensor.dtype());
        self.template.values.push(View { slot, layout, dtype });
    }

    /// Each operand comes with its address, and with whether it is written.
    pub(crate) fn note_launch<'b>(
        &mut self,
        step: Step,
        operands: impl Iterator<Item = (Place, &'b Buffer, DevicePtr, bool)>,
        scalars: Vec<ScalarArgument>,
    ) -> Option<()> {
        let pointer = |(place, buffer, address, is_written): (Place, &Buffer, DevicePtr, bool)| {
            let slot = self.slot(buffer, is_written)?;
            Some(Pointer { place, slot, offset: address - buffer.address(), is_written })
        };
        let pointers = operands.map(pointer).collect::<Option<_>>()?;
        self.template.launches += 1;
        self.stage.actions.push(Action::Launch(Box::new(Launch { step, pointers, scalars })));
        (self.stage.actions.len() <= MOST_ACTIONS_PER_STEP).then_some(())
    }

    /// A replay looks the copy up before it starts, so the sources have to be inputs.
    pub(crate) fn note_prepacked(
        &mut self,
        lookup: Lookup,
        sources: &[&Tensor],
        targets: &[Tensor],
    ) -> Option<()> {
        let inputs = &self.template.values[..self.template.inputs.len()];
        let input_slot = |source: &&Tensor| {
            let slot = *self.slots.get(&source.buffer_serial())?;
            inputs.iter().any(|it| it.slot == slot).then_some(slot)
        };
        let sources = sources.iter().map(input_slot).collect::<Option<_>>()?;
        let slot = |target: &Tensor| match self.slots.get(&target.buffer_serial()) {
            Some(&slot) => slot,
            None => self.add_slot(target.buffer(), false),
        };
        let copy = (lookup, sources, targets.iter().map(slot).collect());
        if !self.template.prepacked.contains(&copy) {
            self.template.prepacked.push(copy);
        }
        Some(())
    }

    pub(crate) fn note_fallback(&mut self, counter: usize) {
        self.template.fallbacks.push(counter);
    }

    pub(crate) fn note_metered(&mut self, problem: &Problem) {
        self.template.metered.push(problem.clone());
    }

    /// Frees a value's buffer after its last step, and any other after its last launch.
    fn release_early(&mut self, last_steps: impl Iterator<Item = usize>) {
        let Template { values, stages, slots, .. } = &mut self.template;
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

impl Context<'_> {
    /// Records the steps from here on. The caller holds each value that outlives them until they end.
    pub fn begin_template(&mut self, inputs: &[Input]) {
        let mut recorder = Recorder {
            template: Template::default(),
            stage: Stage::default(),
            slots: HashMap::default(),
            is_writable: Vec::new(),
            first_buffer: self.device.allocator.buffers_made(),
            work_before: self.caches.stats.work_done(),
        };
        let mut sharers = HashMap::<u64, Vec<usize>>::default();
        for (at, input) in inputs.iter().enumerate() {
            sharers.entry(input.tensor.buffer_serial()).or_default().push(at);
        }
        for (at, &Input { tensor, .. }) in inputs.iter().enumerate() {
            let sharers = &sharers[&tensor.buffer_serial()];
            let aliases: Vec<_> = sharers.iter().copied().filter(|&it| it != at).collect();
            let is_exclusive = is_exclusive(inputs, at, &aliases);
            let known = recorder.slots.get(&tensor.buffer_serial()).copied();
            let slot = known.unwrap_or_else(|| recorder.add_slot(tensor.buffer(), is_exclusive));
            recorder.add_value(tensor, slot);
            let (bytes, marks) = (tensor.buffer_bytes(), Marks::of(tensor));
            recorder.template.inputs.push(Condition { bytes, marks, aliases, is_exclusive });
        }
        // An operation on what a graph reads has more to see to.
        let feeds_a_graph = inputs.iter().any(|it| it.tensor.buffer().is_leased());
        self.recorder = (!feeds_a_graph).then(|| Box::new(recorder));
    }

    /// Notes the next value, and those that it was computed from. `None` is a failure.
    pub fn note_result(&mut self, result: Option<&Tensor>, sources: &[usize]) {
        self.tell_recorder(|recorder| {
            let (tensor, values) = (result?, &recorder.template.values);
            let sources = sources.iter().map(|&it| values[it].slot).collect();
            let slot = recorder.slot(tensor.buffer(), false)?;
            recorder.add_value(tensor, slot);
            recorder.stage.results.push(Outcome { slot, marks: Marks::of(tensor), sources });
            Some(())
        });
    }

    /// Ends the step that [`Self::begin`] began.
    pub fn end_step(&mut self) {
        if let Some(recorder) = &mut self.recorder {
            let stage = Stage { name: self.op, ..std::mem::take(&mut recorder.stage) };
            recorder.template.stages.push(stage);
        }
    }

    /// `last_steps` has the last step that needs each value: a later one, if it outlives them.
    pub fn end_template(&mut self, last_steps: impl Iterator<Item = usize>) -> Option<Template> {
        let mut recorder = self.recorder.take()?;
        recorder.template.slots = recorder.is_writable.len();
        let done = self.caches.stats.work_done();
        recorder.template.work = std::array::from_fn(|at| done[at] - recorder.work_before[at]);
        recorder.release_early(last_steps);
        Some(recorder.template)
    }

    /// Work that the recorder turns down would not do next time either.
    pub(crate) fn tell_recorder(&mut self, note: impl FnOnce(&mut Recorder) -> Option<()>) {
        if self.recorder.as_deref_mut().is_some_and(|it| note(it).is_none()) {
            self.note_variation(super::Variation::Lasting);
        }
    }
}
