//! Shapes that pass, as those of a growing cache of keys do.
//!
//! A batch with a new shape takes all the passes, which cost several times as much as its launches.
//! But a network's layers are alike. So while attention keeps meeting new shapes, each layer gets a
//! batch, and the later ones find the schedule and the templates of an earlier one.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;
use parking_lot::Mutex;

use super::Node;
use super::node::State;
use crate::ir::Op;

/// A program with no more shapes than this is never cut.
const KNOWN_SHAPES: usize = 16;
/// No pass through a network meets one shape this often.
const LASTING_SIGHTINGS: u32 = 256;

#[derive(Default)]
pub(super) struct Novelty {
    /// Hashes of the latest shapes, each with how often it was met.
    known: Mutex<VecDeque<(u64, u32)>>,
    is_cut_due: AtomicBool,
    /// The cache that the keys replace. While the program holds it, a batch would have to copy it.
    outgrown: Mutex<Weak<Node>>,
}

impl Novelty {
    pub(super) fn note_attention(&self, queries: &Node, keys: &Node) {
        let hash = FixedState::default().hash_one([queries, keys].map(|it| it.shape.as_slice()));
        let known = &mut *self.known.lock();
        let found = known.iter().rposition(|it| it.0 == hash).and_then(|at| known.remove(at));
        let sightings = found.map_or(1, |it| it.1.saturating_add(1));
        known.push_back((hash, sightings));
        if known.len() > KNOWN_SHAPES + 1 {
            known.pop_front();
        }
        if known.len() > KNOWN_SHAPES && sightings < LASTING_SIGHTINGS {
            // A program that has held one for a whole layer may hold them all.
            let is_overdue = self.is_cut_due.swap(true, Relaxed);
            *self.outgrown.lock() = outgrown_by(keys).filter(|_| !is_overdue).unwrap_or_default();
        }
    }

    /// Whether a batch ends before the next operation.
    pub(super) fn take_cut(&self) -> bool {
        self.is_cut_due.load(Relaxed)
            && self.outgrown.lock().strong_count() <= 1
            && self.is_cut_due.swap(false, Relaxed)
    }
}

/// What the pending keys are appended to, or written into.
fn outgrown_by(keys: &Node) -> Option<Weak<Node>> {
    let first_input = |node: &Node| match &*node.state.lock() {
        State::Pending(it) => Some((it.op.clone(), it.inputs.first()?.clone())),
        _ => None,
    };
    let mut steps = std::iter::successors(first_input(keys), |(_, input)| first_input(input));
    let (op, cache) = steps.find(|(op, _)| !matches!(op, Op::View(_)))?;
    matches!(op, Op::Concat(_) | Op::Assign(_)).then(|| Arc::downgrade(&cache))
}
