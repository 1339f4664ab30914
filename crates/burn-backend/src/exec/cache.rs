//! The schedules of the batches that a device has met, so that a repeated one skips the passes.

use std::sync::Arc;

use foldhash::fast::RandomState;
use lru::LruCache;

use crate::ir::Graph;
use crate::passes::{Schedule, compile};

/// The operations in all the cached graphs. Each takes about a kilobyte.
const MOST_VALUES: usize = 1 << 16;

pub(super) struct Schedules {
    known: LruCache<Graph, Arc<Schedule>, RandomState>,
    values: usize,
}

impl Default for Schedules {
    fn default() -> Self {
        Self { known: LruCache::unbounded_with_hasher(RandomState::default()), values: 0 }
    }
}

impl Schedules {
    pub(super) fn of(&mut self, graph: Graph) -> Arc<Schedule> {
        if let Some(known) = self.known.get(&graph) {
            return known.clone();
        }
        let schedule = Arc::new(compile(&graph));
        self.values += graph.values.len();
        self.known.push(graph, schedule.clone());
        while self.values > MOST_VALUES
            && let Some((evicted, _)) = self.known.pop_lru()
        {
            self.values -= evicted.values.len();
        }
        schedule
    }
}
