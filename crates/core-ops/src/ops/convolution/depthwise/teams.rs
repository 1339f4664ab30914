//! Sharing out patches so that each thread keeps to its channels.
//!
//! A *team* is the threads of a block that have the same channels, and a *band* is the channels of
//! a block. A block works on one *part* of its band's patches, one to a member at each *step*.

use std::ops::RangeInclusive;

use super::patch::Patch;
use crate::hal::{Direction, Format};
use crate::runtime::Launch;
use crate::{Context, Result};

/// The teams of a block with channels last. Fewer would split the memory's transactions.
const TEAMS: RangeInclusive<usize> = 16..=64;

pub(super) struct Teams {
    pub(super) patch: Patch,
    bands: usize,
    teams: usize,
    members: usize,
    steps: usize,
    /// Of the member that has most.
    work: usize,
    pub(super) parts: usize,
}

impl Teams {
    /// The way to share out a target of this shape that ends soonest.
    pub(super) fn best(cx: &Context, patches: Vec<Patch>, target: &[usize]) -> Self {
        let ways = patches.into_iter().flat_map(|patch| {
            let widths = widths(&patch, target[1] / patch.lanes);
            widths.map(move |teams| Self::new(cx, patch, target, teams))
        });
        ways.min_by_key(|it| it.work).expect("there is a way")
    }

    fn new(cx: &Context, patch: Patch, target: &[usize], teams: usize) -> Self {
        let ([down, across], threads) = (patch.counts(), cx.threads_per_block());
        let (all_teams, steps) = (target[1] / patch.lanes, target[0] * down * across);
        // Many short blocks balance best. Few are better where a thread pays for scattered or many
        // weights, or for adding up its sums.
        let blocks_per_processor = match (patch.format, patch.direction, patch.has_few_taps()) {
            (Format::ChannelsLast, ..) => patch.resident_blocks(),
            (Format::ChannelsFirst, Direction::BackwardWeight, true) => 4,
            (Format::ChannelsFirst, Direction::BackwardWeight, false) => 2,
            (Format::ChannelsFirst, _, true) => 128,
            (Format::ChannelsFirst, _, false) => 6,
        };
        // No team has more members than it has work for.
        let teams = (threads / steps.next_power_of_two()).max(teams);
        let teams = teams.min(all_teams.next_power_of_two()).min(threads);
        let (bands, members) = (all_teams.div_ceil(teams), threads / teams);
        let blocks = cx.device.properties().processors * blocks_per_processor;
        let steps_each = steps.div_ceil(members).div_ceil((blocks / bands).max(1));
        let work = steps_each * patch.work() * bands.div_ceil(blocks);
        let parts = steps.div_ceil(members * steps_each);
        Self { patch, bands, teams, members, steps, work, parts }
    }

    /// Queues a kernel that includes `teams.hip`.
    pub(super) fn run(&self, cx: &mut Context, launch: &mut Launch) -> Result<()> {
        self.patch.bind(launch);
        launch.size("bands", self.bands).size("parts", self.parts).size("steps", self.steps);
        launch.size("teams", self.teams).size("members", self.members);
        launch.in_many_blocks().run_blocks(cx, self.bands * self.parts)
    }
}

/// The numbers of teams that a block may have, the greatest first.
fn widths(patch: &Patch, all_teams: usize) -> impl Iterator<Item = usize> + use<> {
    let usual = if patch.format == Format::ChannelsLast { *TEAMS.start() } else { 4 };
    // Strips are few and long, so a band that is partly empty would keep its processors idle.
    let even =
        patch.marches().then(|| TEAMS.rev().filter(move |&teams| all_teams.is_multiple_of(teams)));
    even.into_iter().flatten().chain([usual])
}
