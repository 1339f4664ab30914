//! Launches as data, which can be queued later or again.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Result;
use crate::hal::{Grid, Kernel, Operands, Plan};

/// What a launch runs.
#[derive(Clone)]
pub(crate) enum Callee {
    /// Its words are its argument struct.
    Kernel(Arc<dyn Kernel>, Grid),
    /// Its words are its [`Operands`], and then the address of its workspace.
    Plan(Arc<Mutex<Box<dyn Plan>>>),
}

/// One launch, with its addresses.
#[derive(Clone, Copy)]
pub(crate) struct Step<'s> {
    pub(crate) callee: &'s Callee,
    pub(crate) words: &'s [u64],
}

impl Hash for Step<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl Step<'_> {
    fn identity(&self) -> (*const (), Option<Grid>, &[u64]) {
        match self.callee {
            Callee::Kernel(kernel, grid) => (Arc::as_ptr(kernel).cast(), Some(*grid), self.words),
            Callee::Plan(plan) => (Arc::as_ptr(plan).cast(), None, self.words),
        }
    }

    /// # Safety
    /// Nothing else is using the device's libraries, and the step's memory is live.
    pub(crate) unsafe fn queue(self) -> Result<()> {
        // SAFETY: the same call was sound when it was noted.
        unsafe {
            match self.callee {
                Callee::Kernel(kernel, grid) => kernel.launch(*grid, self.words),
                Callee::Plan(plan) => {
                    let operands =
                        Operands(*self.words.first_chunk().expect("a word for each role"));
                    plan.lock().run(&operands, self.words[Operands::ROLES])
                }
            }
        }
    }
}

/// A list of steps with their words side by side, so that one thread can hand them to another in few
/// cache lines, and no step has memory of its own to free.
#[derive(Default)]
pub(crate) struct Steps {
    callees: Vec<(Callee, Range<usize>)>,
    words: Vec<u64>,
}

impl Steps {
    pub(crate) fn len(&self) -> usize {
        self.callees.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.callees.is_empty()
    }

    pub(crate) fn get(&self, at: usize) -> Step<'_> {
        let (callee, words) = &self.callees[at];
        Step { callee, words: &self.words[words.clone()] }
    }

    pub(crate) fn range(&self, range: Range<usize>) -> impl Iterator<Item = Step<'_>> + Clone {
        range.map(|at| self.get(at))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Step<'_>> + Clone {
        self.range(0..self.len())
    }

    /// Whether they make the same calls into the driver.
    pub(crate) fn equal<'s>(&self, others: impl Iterator<Item = Step<'s>>) -> bool {
        let mut own = self.iter();
        let is_next = |other: Step| own.next().is_some_and(|it| it.identity() == other.identity());
        { others }.all(is_next) && own.next().is_none()
    }

    pub(crate) fn push(&mut self, Step { callee, words }: Step) {
        self.callees.push((callee.clone(), self.words.len()..self.words.len() + words.len()));
        self.words.extend_from_slice(words);
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.callees.truncate(len);
        self.words.truncate(self.callees.last().map_or(0, |it| it.1.end));
    }

    /// Appends those from a position on to `other`, and forgets them.
    pub(crate) fn move_tail(&mut self, first: usize, other: &mut Self) {
        self.range(first..self.len()).for_each(|step| other.push(step));
        self.truncate(first);
    }
}
