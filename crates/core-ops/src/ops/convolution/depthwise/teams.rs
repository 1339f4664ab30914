//! Sharing out patches so that each thread keeps to its channels.
//!
//! A *team* is the threads of a block that have the same channels, and a *band* is the channels of
//! a block. A block works on one *part* of its band's patches, one to a member at each *step*.

use super::knob;
use crate::kernel::Launch;
use crate::platform::{Direction, Format};
use crate::{Context, Result};

pub(super) struct Teams {
    bands: usize,
    teams: usize,
    members: usize,
    steps: usize,
    pub(super) parts: usize,
}

impl Teams {
    /// For `groups` of channels, each with a thread's lanes and `steps` patches.
    pub(super) fn new(
        cx: &Context,
        format: Format,
        _direction: Direction,
        [groups, steps]: [usize; 2],
    ) -> Self {
        let threads = cx.threads_per_block();
        let teams = knob(4, if format == Format::ChannelsLast { 16 } else { 4 });
        let teams = teams.min(groups.next_power_of_two()).min(threads);
        let (bands, members) = (groups.div_ceil(teams), threads / teams);
        let blocks = cx.device.properties().processors * knob(5, 8);
        let depth = steps.div_ceil(members).div_ceil((blocks / bands).max(1));
        let parts = steps.div_ceil(members * depth);
        Self { bands, teams, members, steps, parts }
    }

    /// Queues a kernel that includes `teams.hip`.
    pub(super) fn run(&self, cx: &mut Context, launch: &mut Launch) -> Result<()> {
        launch.size("bands", self.bands).size("parts", self.parts).size("steps", self.steps);
        launch.size("teams", self.teams).size("members", self.members);
        launch.in_many_blocks().run_blocks(cx, self.bands * self.parts)
    }
}
