//! Notes launches as they are made, with a slot for each buffer. It judges nothing: a
//! [batch](super::batch) or a [capture](crate::runtime::capture) decides whether they can run again.

use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::{Action, Pointer, ScalarArgument, Slot, Template, append};
use crate::hal::{DevicePtr, Problem};
use crate::runtime::graphs::Run;
use crate::runtime::memory::Buffer;
use crate::runtime::prepacked::Lookup;
use crate::runtime::step::Step;
use crate::{Context, Tensor};

/// Where a buffer's contents come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// From other work, before the recording or beside it.
    Input,
    /// From the recorded launches.
    Made,
    /// From inputs, whenever one of those has changed.
    Prepacked,
    /// From an upload, or it has none.
    Constant,
}

/// The buffer that a slot was recorded with.
pub(crate) struct Binding {
    /// Not held, since that would change what the work may overwrite.
    pub(crate) buffer: Weak<Buffer>,
    pub(crate) serial: u64,
    pub(crate) origin: Origin,
    pub(crate) is_written: bool,
}

#[derive(Default)]
pub(crate) struct Recorder {
    pub(super) template: Template,
    /// One for each slot.
    pub(crate) bindings: Vec<Binding>,
    /// By the buffer's serial number.
    slots: HashMap<u64, Slot>,
    /// From this serial number on, a buffer that is first met as a result counts as made. Without
    /// one, each allocation is declared.
    pub(super) first_made: Option<u64>,
}

impl Recorder {
    /// Gives a buffer a slot, unless it has one.
    pub(crate) fn declare(&mut self, buffer: &Arc<Buffer>, origin: Origin) -> Slot {
        *self.slots.entry(buffer.serial).or_insert_with(|| {
            let (serial, is_written) = (buffer.serial, origin == Origin::Made);
            let buffer = Arc::downgrade(buffer);
            self.bindings.push(Binding { buffer, serial, origin, is_written });
            self.bindings.len() as Slot - 1
        })
    }

    pub(super) fn note_use(&mut self, buffer: &Arc<Buffer>, is_written: bool) -> Slot {
        let is_new = self.first_made.is_some_and(|first| buffer.serial >= first);
        let origin = match (is_new, is_written, buffer.bytes()) {
            (true, true, _) | (true, _, 0) => Origin::Made,
            (_, _, 0) => Origin::Constant,
            _ => Origin::Input,
        };
        let unused = self.bindings.len() as Slot;
        let slot = self.declare(buffer, origin);
        if slot == unused && origin == Origin::Made {
            self.template.actions.push(Action::Allocate { slot, bytes: buffer.bytes() });
        }
        self.bindings[slot as usize].is_written |= is_written;
        slot
    }

    /// Each operand comes with the word that has its address, that address, and whether it is written.
    pub(crate) fn note_launch<'b>(
        &mut self,
        step: Step,
        operands: impl Iterator<Item = (usize, &'b Arc<Buffer>, DevicePtr, bool)>,
        scalars: Vec<ScalarArgument>,
    ) {
        let first = self.template.pointers.len() as u32;
        for (word, buffer, address, is_written) in operands {
            let (slot, offset) = (self.note_use(buffer, is_written), address - buffer.address());
            self.template.pointers.push(Pointer { word: word as u16, slot, offset, is_written });
        }
        let template = &mut self.template;
        let pointers = first..template.pointers.len() as u32;
        let scalars = append(&mut template.scalars, scalars);
        template.actions.push(Action::Launch { pointers, scalars });
        template.launches.push(step);
    }

    pub(crate) fn note_prepacked(&mut self, lookup: &Arc<Lookup>, from: &[&Tensor], to: &[Tensor]) {
        let sources = from.iter().map(|it| self.note_use(it.buffer(), false)).collect();
        let targets = to.iter().map(|it| self.declare(it.buffer(), Origin::Prepacked)).collect();
        let copy = (lookup.clone(), sources, targets);
        if !self.template.prepacked.contains(&copy) {
            self.template.prepacked.push(copy);
        }
    }

    pub(crate) fn note_fallback(&mut self, counter: usize) {
        self.template.fallbacks.push(counter);
    }

    pub(crate) fn note_metered(&mut self, problem: &Problem) {
        self.template.metered.push(problem.clone());
    }

    /// How many launches it has.
    pub(crate) fn position(&self) -> usize {
        self.template.launches.len()
    }

    /// Takes out the launches from a position on, bound for good to the buffers that they had.
    pub(crate) fn take_run(&mut self, position: usize) -> Run {
        let mut run = Run::default();
        self.template.launches.move_tail(position, &mut run.steps);
        run
    }
}

impl Context<'_> {
    pub(crate) fn is_recording(&self) -> bool {
        self.recorder.is_some() || self.is_capturing()
    }

    /// Lets `note` write to the recorder of the current batch or capture, if there is one.
    pub(crate) fn tell_recorder(&mut self, note: impl FnOnce(&mut Recorder)) {
        if let Some(recorder) = &mut self.recorder {
            note(recorder);
        } else if let Some(capture) = &self.recording {
            capture.write(|recorder, _| note(recorder));
        }
    }
}
