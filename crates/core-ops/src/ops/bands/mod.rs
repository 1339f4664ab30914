//! Sharing out work so that each thread keeps to its channels, and loads what belongs to them once.
//!
//! A *column* is the channels of one thread. A block is `across` columns wide and `down` threads
//! high, and works on one *part* of the steps of such a *band*.

use crate::runtime::Launch;
use crate::{Context, Result};

/// Few blocks give few partial sums. Their threads keep many loads in flight instead.
const BLOCKS_PER_PROCESSOR: usize = 2;

pub(super) struct Bands {
    count: usize,
    across: usize,
    down: usize,
    pub(super) parts: usize,
}

impl Bands {
    /// At most `widest` columns to a band. A thread takes `depth` of the `steps` at a time.
    pub(super) fn new(
        cx: &Context,
        [columns, widest]: [usize; 2],
        [steps, depth]: [usize; 2],
    ) -> Self {
        let threads = cx.threads_per_block();
        let count = columns.div_ceil(widest.min(threads));
        let across = columns.div_ceil(count.max(1)).max(1);
        let (down, blocks) =
            (threads / across, cx.device.properties().processors * BLOCKS_PER_PROCESSOR);
        let parts = (blocks / count.max(1)).min(steps.div_ceil(down * depth)).max(1);
        Self { count, across, down, parts }
    }

    /// Queues a kernel that includes `bands.hip`.
    pub(super) fn run(&self, cx: &mut Context, launch: &mut Launch) -> Result<()> {
        launch.size("bands", self.count).size("parts", self.parts);
        launch.size("across", self.across).size("down", self.down);
        launch.run_blocks(cx, self.count * self.parts)
    }
}
