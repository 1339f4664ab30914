//! Sharing out patches so that each thread keeps to its channels.
//!
//! A *team* is the threads of a block that have the same channels, and a *band* is the channels of
//! a block. A block works on one *part* of its band's patches, one to a member at each *step*.

use super::patch::Patch;
use crate::hal::{Direction, Format};
use crate::runtime::Launch;
use crate::{Context, Result};

pub(super) struct Teams {
    bands: usize,
    teams: usize,
    members: usize,
    steps: usize,
    pub(super) parts: usize,
}

impl Teams {
    /// For a target of this shape.
    pub(super) fn new(cx: &Context, patch: &Patch, target: &[usize]) -> Self {
        let ([down, across], threads) = (patch.counts(), cx.threads_per_block());
        let (all_teams, steps) = (target[1] / patch.lanes, target[0] * down * across);
        // Many short blocks balance best. Few are better where a thread pays for scattered or many
        // weights, or for adding up its sums.
        let (teams, blocks_per_processor) = match (patch.format, patch.direction) {
            (Format::ChannelsLast, _) => (16, patch.resident_blocks()),
            (Format::ChannelsFirst, Direction::BackwardWeight) => (4, 4),
            (Format::ChannelsFirst, _) => (4, if patch.has_few_taps() { 128 } else { 8 }),
        };
        // Powers of two, so that the teams fill a block. None has more members than it has work for.
        let teams = (threads / steps.next_power_of_two()).max(teams);
        let teams = teams.min(all_teams.next_power_of_two()).min(threads);
        let (bands, members) = (all_teams.div_ceil(teams), threads / teams);
        let blocks = cx.device.properties().processors * blocks_per_processor;
        let steps_each = steps.div_ceil(members).div_ceil((blocks / bands).max(1));
        Self { bands, teams, members, steps, parts: steps.div_ceil(members * steps_each) }
    }

    /// Queues a kernel that includes `teams.hip`.
    pub(super) fn run(&self, cx: &mut Context, launch: &mut Launch) -> Result<()> {
        launch.size("bands", self.bands).size("parts", self.parts).size("steps", self.steps);
        launch.size("teams", self.teams).size("members", self.members);
        launch.in_many_blocks().run_blocks(cx, self.bands * self.parts)
    }
}
