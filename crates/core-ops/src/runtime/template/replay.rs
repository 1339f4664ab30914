//! Runs a template on other tensors and scalars.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Action, Input, Marks, Slot, Template, View, is_exclusive, part};
use crate::runtime::fault::Suspicions;
use crate::runtime::graphs::RUN_LENGTHS;
use crate::runtime::memory::Buffer;
use crate::runtime::step::Step;
use crate::{Context, Error, Number, Result, Tensor};

/// A template with the buffers that are alive so far.
pub struct Replay<'t> {
    template: &'t Template,
    buffers: Vec<Option<Arc<Buffer>>>,
    /// Of the values.
    suspicions: Suspicions,
    launched: usize,
    /// Whether the launches go in runs for the driver's graphs.
    is_in_runs: bool,
    /// Those of the current launch.
    words: Vec<u64>,
}

impl Template {
    /// `None` unless the steps would make these very launches for `inputs`.
    pub fn bind(&self, inputs: &[Input]) -> Option<Replay<'_>> {
        let fits = |(at, &Input { tensor, .. }): (usize, &Input)| {
            let (condition, view) = (&self.inputs[at], &self.values[at]);
            (tensor.shared_layout(), tensor.dtype()) == (&view.layout, view.dtype)
                && (tensor.buffer_bytes(), Marks::of(tensor)) == (condition.bytes, view.marks)
                && !tensor.buffer().is_leased()
                && condition.aliases.iter().all(|&it| inputs[it].tensor.shares_memory_with(tensor))
                && is_exclusive(inputs, at, &condition.aliases) == condition.is_exclusive
        };
        inputs.iter().enumerate().all(fits).then_some(())?;
        let mut replay = Replay {
            template: self,
            buffers: vec![None; self.slots],
            suspicions: Suspicions::of(inputs.iter().map(|it| it.tensor)),
            launched: 0,
            is_in_runs: false,
            words: Vec::new(),
        };
        for (input, view) in inputs.iter().zip(&self.values) {
            replay.buffers[view.slot as usize] = Some(input.tensor.buffer().clone());
        }
        for (lookup, sources, slots) in &self.prepacked {
            let sources: SmallVec<[_; 8]> =
                sources.iter().map(|&it| &**replay.buffer(it)).collect();
            let targets = lookup.find(&sources).filter(|it| it.len() == slots.len())?;
            drop(sources);
            for (&slot, target) in slots.iter().zip(targets) {
                // The copy may be an input too, if an earlier step looked it up.
                let bound =
                    replay.buffers[slot as usize].get_or_insert_with(|| target.buffer().clone());
                Arc::ptr_eq(bound, target.buffer()).then_some(())?;
            }
        }
        let results = &self.values[inputs.len()..];
        replay.suspicions.derive(results.iter().map(|it| part(&self.sources, &it.sources)));
        Some(replay)
    }
}

impl Replay<'_> {
    /// Queues the steps. A failure comes with the step that it hit, and no later one has run.
    /// The caller has dropped the inputs that it gave up.
    pub fn run(&mut self, cx: &mut Context, parameters: &[Number]) -> Result<(), (usize, Error)> {
        let (template, graphs) = (self.template, &cx.device.runtime.submissions.graphs);
        template.replays.update(|it| it.saturating_add(1));
        self.is_in_runs = graphs.takes_runs(template.launches.len(), template.replays.get());
        let mut first = 0;
        for (at, stage) in template.stages.iter().enumerate() {
            cx.op = stage.name;
            self.act(cx, &template.actions[first..stage.end], parameters).map_err(|error| {
                // Its last run will never be whole.
                cx.device.runtime.submissions.drain();
                (at, error)
            })?;
            first = stage.end;
        }
        cx.caches.stats.add_repeated(&template.work);
        template.fallbacks.iter().for_each(|&counter| cx.count_now(counter));
        let mut ledger = cx.device.tuner.lock();
        ledger.earn(template.settled_run_time);
        template.metered.iter().for_each(|problem| _ = ledger.count_run(problem));
        Ok(())
    }

    /// A value that has been computed, and that a later step or the caller needs.
    pub fn tensor(&self, value: usize) -> Tensor {
        let View { slot, layout, dtype, marks, .. } = &self.template.values[value];
        let buffer = self.buffer(*slot);
        if value >= self.template.inputs.len() {
            buffer.stain.set(self.suspicions.get(value));
            marks.put_on(buffer);
        }
        Tensor::fitting(buffer.clone(), layout.clone(), *dtype)
    }

    fn buffer(&self, slot: Slot) -> &Arc<Buffer> {
        self.buffers[slot as usize].as_ref().expect("a buffer lives from its first use to its last")
    }

    fn act(&mut self, cx: &mut Context, actions: &[Action], parameters: &[Number]) -> Result<()> {
        for action in actions {
            match action {
                &Action::Allocate { slot, bytes } => {
                    let buffer = cx.device.allocator.allocate(bytes, None)?;
                    self.buffers[slot as usize] = Some(Arc::new(buffer));
                }
                Action::Launch { pointers, scalars } => {
                    self.launch(cx, [pointers, scalars], parameters)?;
                    self.launched += 1;
                }
                &Action::Release(slot) => self.buffers[slot as usize] = None,
            }
        }
        Ok(())
    }

    /// The next launch's place in its run, and that run's length. The runs are about equally long.
    fn place_in_run(&self) -> [usize; 2] {
        let (at, all) = (self.launched, self.template.launches.len());
        let len = all.div_ceil(all.div_ceil(*RUN_LENGTHS.end()));
        [at % len, len.min(all - (at - at % len))]
    }

    fn launch(
        &mut self,
        cx: &mut Context,
        [pointers, scalars]: [&Range<u32>; 2],
        parameters: &[Number],
    ) -> Result<()> {
        let template = self.template;
        let (recorded, pointers) =
            (template.launches.get(self.launched), part(&template.pointers, pointers));
        recorded.words.clone_into(&mut self.words);
        for pointer in pointers {
            self.words[usize::from(pointer.word)] =
                self.buffer(pointer.slot).address() + pointer.offset;
        }
        let arguments: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words);
        for scalar in part(&template.scalars, scalars) {
            let bits = parameters[scalar.parameter].bits().to_le_bytes();
            arguments[scalar.bytes.clone()].copy_from_slice(&bits[..scalar.bytes.len()]);
        }
        let step = Step { words: &self.words, ..recorded };
        let written = pointers.iter().filter(|it| it.is_written).map(|it| self.buffer(it.slot));
        written.clone().for_each(|buffer| cx.note_write(buffer));
        if self.is_in_runs && !cx.device.runtime.submissions.has_failed() {
            cx.defer_in_run(step, self.place_in_run(), written);
            return Ok(());
        }
        if cx.prepare_launch(pointers.iter().map(|it| self.buffer(it.slot)), true)? {
            cx.defer(step, written);
            return Ok(());
        }
        // SAFETY: the recorded launch was sound, and these buffers have the sizes of its own.
        unsafe { step.queue() }
    }
}
