//! Runs a template on other tensors and scalars.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Action, Input, Launch, Marks, Place, Slot, Stage, Template, View, is_exclusive};
use crate::runtime::graphs::RUN_LENGTHS;
use crate::runtime::memory::Buffer;
use crate::runtime::step::Step;
use crate::{Context, Error, Number, Result, Suspicion, Tensor};

/// A template with the buffers that are alive so far.
pub struct Replay<'t> {
    template: &'t Template,
    buffers: Vec<Option<Arc<Buffer>>>,
    /// The launches so far, if they go in runs for the driver's graphs.
    launched_in_runs: Option<usize>,
}

impl Template {
    /// `None` unless the steps would make these very launches for `inputs`.
    pub fn bind(&self, inputs: &[Input]) -> Option<Replay<'_>> {
        let fits = |(at, &Input { tensor, .. }): (usize, &Input)| {
            let (condition, view) = (&self.inputs[at], &self.values[at]);
            (tensor.layout(), tensor.dtype()) == (&view.layout, view.dtype)
                && (tensor.buffer_bytes(), Marks::of(tensor)) == (condition.bytes, condition.marks)
                && !tensor.buffer().is_leased()
                && condition.aliases.iter().all(|&it| inputs[it].tensor.shares_memory_with(tensor))
                && is_exclusive(inputs, at, &condition.aliases) == condition.is_exclusive
        };
        inputs.iter().enumerate().all(fits).then_some(())?;
        let mut replay =
            Replay { template: self, buffers: vec![None; self.slots], launched_in_runs: None };
        for (input, view) in inputs.iter().zip(&self.values) {
            replay.buffers[view.slot] = Some(input.tensor.buffer().clone());
        }
        for (lookup, sources, slots) in &self.prepacked {
            let sources: SmallVec<[_; 8]> =
                sources.iter().map(|&it| &**replay.buffer(it)).collect();
            let targets = lookup.find(&sources)?;
            drop(sources);
            for (&slot, target) in slots.iter().zip(targets) {
                // The copy may be an input too, if an earlier step looked it up.
                let bound = replay.buffers[slot].get_or_insert_with(|| target.buffer().clone());
                Arc::ptr_eq(bound, target.buffer()).then_some(())?;
            }
        }
        Some(replay)
    }
}

impl Replay<'_> {
    /// Queues the steps. A failure comes with the step that it hit, and no later one has run.
    /// The caller has dropped the inputs that it gave up.
    pub fn run(&mut self, cx: &mut Context, parameters: &[Number]) -> Result<(), (usize, Error)> {
        let (template, graphs) = (self.template, &cx.device.runtime.submissions.graphs);
        template.replays.update(|it| it.saturating_add(1));
        self.launched_in_runs =
            graphs.takes_runs(template.launches, template.replays.get()).then_some(0);
        for (at, stage) in template.stages.iter().enumerate() {
            cx.op = stage.name;
            self.run_stage(cx, stage, parameters).map_err(|error| {
                // Its last run will never be whole.
                cx.device.runtime.submissions.drain();
                (at, error)
            })?;
        }
        cx.caches.stats.add_repeated(&template.work);
        template.fallbacks.iter().for_each(|&counter| cx.count_now(counter));
        let mut ledger = cx.device.tuner.lock();
        template.metered.iter().for_each(|problem| _ = ledger.count_run(problem));
        Ok(())
    }

    /// A value that has been computed, and that a later step or the caller needs.
    pub fn tensor(&self, value: usize) -> Tensor {
        let View { slot, layout, dtype } = &self.template.values[value];
        Tensor::new(self.buffer(*slot).clone(), layout.clone(), *dtype)
    }

    fn buffer(&self, slot: Slot) -> &Arc<Buffer> {
        self.buffers[slot].as_ref().expect("a buffer lives from its first use to its last")
    }

    fn run_stage(&mut self, cx: &mut Context, stage: &Stage, parameters: &[Number]) -> Result<()> {
        for action in &stage.actions {
            match *action {
                Action::Allocate { slot, bytes } => {
                    self.buffers[slot] = Some(Arc::new(cx.device.allocator.allocate(bytes, None)?));
                }
                Action::Launch(ref launch) => self.launch(cx, launch, parameters)?,
                Action::Release(slot) => self.buffers[slot] = None,
            }
        }
        // All first, since a result may have taken the buffer of another's source.
        let mut suspicions = SmallVec::<[Suspicion; 8]>::new();
        for result in &stage.results {
            let stains = result.sources.iter().map(|&it| &self.buffer(it).stain);
            suspicions.push(stains.fold(Suspicion::default(), |all, it| it.joined_to(all)));
        }
        for (result, suspicion) in stage.results.iter().zip(&suspicions) {
            let buffer = self.buffer(result.slot);
            buffer.stain.set(suspicion);
            result.marks.put_on(buffer);
        }
        stage.released.iter().for_each(|&slot| self.buffers[slot] = None);
        Ok(())
    }

    /// The next launch's place in its run, and that run's length. The runs are about equally long.
    fn next_in_run(&mut self) -> Option<[usize; 2]> {
        let (launched, all) = (self.launched_in_runs.as_mut()?, self.template.launches);
        let (at, len) = (*launched, all.div_ceil(all.div_ceil(*RUN_LENGTHS.end())));
        *launched += 1;
        Some([at % len, len.min(all - (at - at % len))])
    }

    fn launch(&mut self, cx: &mut Context, launch: &Launch, parameters: &[Number]) -> Result<()> {
        let (mut step, in_run) = (launch.step.clone(), self.next_in_run());
        for pointer in &launch.pointers {
            *match (&mut step, pointer.place) {
                (Step::Kernel { arguments, .. }, Place::Word(word)) => &mut arguments[word],
                (Step::Plan { operands, .. }, Place::Operand(role)) => &mut operands[role],
                (Step::Plan { workspace, .. }, Place::Workspace) => workspace,
                _ => unreachable!("a kernel has words, and a plan operands"),
            } = self.buffer(pointer.slot).address() + pointer.offset;
        }
        if let Step::Kernel { arguments, .. } = &mut step {
            let arguments: &mut [u8] = bytemuck::cast_slice_mut(arguments);
            for scalar in &launch.scalars {
                let bits = parameters[scalar.parameter].bits().to_le_bytes();
                arguments[scalar.bytes.clone()].copy_from_slice(&bits[..scalar.bytes.len()]);
            }
        }
        let written =
            launch.pointers.iter().filter(|it| it.is_written).map(|it| self.buffer(it.slot));
        written.clone().for_each(|buffer| cx.note_write(buffer));
        if let Some(place) = in_run.filter(|_| !cx.device.runtime.submissions.has_failed()) {
            cx.defer_in_run(step, place, written);
            return Ok(());
        }
        if cx.prepare_launch(launch.pointers.iter().map(|it| self.buffer(it.slot)), true)? {
            cx.defer(step, written);
            return Ok(());
        }
        // SAFETY: the recorded launch was sound, and these buffers have the sizes of its own.
        unsafe { step.queue() }
    }
}
