//! The schedules of the batches that a device has met, so that a repeated one skips the passes.

use std::sync::Arc;

use burn_miopen_core::Settings;
use foldhash::fast::RandomState;
use lru::LruCache;
use parking_lot::Mutex;

use super::key::Key;
use super::repeat::Repeats;
use super::snapshot::Snapshot;
use crate::passes::{Schedule, compile};

/// The operations that the cached graphs may have, for each plan that the device keeps. Each takes
/// about a kilobyte.
const VALUES_PER_PLAN: usize = 4;

pub(super) struct Cached {
    pub(super) schedule: Schedule,
    values: usize,
    pub(super) repeats: Mutex<Repeats>,
}

pub(super) struct Schedules {
    known: LruCache<Key, Arc<Cached>, RandomState>,
    values: usize,
    most_values: usize,
}

impl Schedules {
    pub(super) fn new(settings: &Settings) -> Self {
        let most_values = settings.plan_capacity.get().saturating_mul(VALUES_PER_PLAN);
        Self {
            known: LruCache::unbounded_with_hasher(RandomState::default()),
            values: 0,
            most_values,
        }
    }

    pub(super) fn of(&mut self, snapshot: &Snapshot) -> Arc<Cached> {
        if let Some(known) = self.known.get(&snapshot.key) {
            return known.clone();
        }
        let (schedule, values) = (compile(&snapshot.graph()), snapshot.entries.len());
        let cached = Arc::new(Cached { schedule, values, repeats: Mutex::default() });
        self.values += values;
        self.known.push(snapshot.key.clone(), cached.clone());
        while self.values > self.most_values
            && let Some((_, evicted)) = self.known.pop_lru()
        {
            self.values -= evicted.values;
        }
        cached
    }
}
