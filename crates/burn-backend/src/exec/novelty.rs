//! Shapes that pass, as those of a growing cache of keys do.
//!
//! A batch with a new shape takes all the passes, which cost several times as much as its launches.
//! But a network's layers are alike. So while attention keeps meeting new shapes, each layer gets a
//! batch, and the later ones find the schedule and the templates of an earlier one.

use std::hash::BuildHasher;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;
use lru::LruCache;
use parking_lot::Mutex;

use super::Node;
use crate::MiopenTensor;
use crate::ir::Op;

/// A program with no more shapes than this is never cut.
const KNOWN_SHAPES: usize = 16;
/// No pass through a network meets one shape this often.
const LASTING_SIGHTINGS: u32 = 256;

pub(super) struct Novelty {
    /// Hashes of the latest shapes, each with how often it was met.
    known: Mutex<LruCache<u64, u32, FixedState>>,
    is_cut_due: AtomicBool,
    /// The cache that the keys replace. While the program holds it, a batch would have to copy it.
    outgrown: Mutex<Weak<Node>>,
}

impl Default for Novelty {
    fn default() -> Self {
        let room = NonZero::<usize>::MIN.saturating_add(KNOWN_SHAPES);
        let known = LruCache::with_hasher(room, FixedState::default()).into();
        Self { known, is_cut_due: false.into(), outgrown: Mutex::default() }
    }
}

impl Novelty {
    pub(super) fn note_attention(&self, queries: &Arc<Node>, keys: &Arc<Node>) {
        let hash = FixedState::default().hash_one([queries, keys].map(|it| it.shape.as_slice()));
        let known = &mut *self.known.lock();
        let sightings = known.get_or_insert_mut(hash, || 0);
        *sightings = sightings.saturating_add(1);
        if *sightings < LASTING_SIGHTINGS && known.len() > KNOWN_SHAPES {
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
fn outgrown_by(keys: &Arc<Node>) -> Option<Weak<Node>> {
    let last = MiopenTensor { node: keys.clone() }.pending();
    let mut steps = std::iter::successors(last, |(_, inputs)| inputs.first()?.pending());
    let (op, inputs) = steps.find(|(op, _)| !matches!(op, Op::View(_)))?;
    matches!(op, Op::Concat(_) | Op::Assign(_)).then(|| inputs[0].identity())
}
