//! Which nodes of a batch run together.
//!
//! Nodes are visited from the last to the first. Each may join the earliest group that reads it, so
//! every other reader runs later and no cycle can form. A group runs in the place of its last node.

use std::sync::Arc;

use burn_miopen_core::ops::convolution::fuses_residuals;
use burn_miopen_core::{Device, Function, Program};
use smallvec::{SmallVec, smallvec};

use crate::convert::storage;
use crate::graph::{Batch, Item, Kind, WINDOW};

/// Positions in a batch. Only maps, and the sums that they feed, share a group.
pub(crate) struct Group {
    /// Inputs before their users.
    pub(crate) members: SmallVec<[usize; 4]>,
    /// The members whose values are written.
    pub(crate) outputs: SmallVec<[usize; 2]>,
    /// A convolution that only this group reads.
    pub(crate) convolution: Option<usize>,
    /// The output of a training norm, and the relu that alone reads it.
    pub(crate) rectified: Option<[usize; 2]>,
    /// At least as many as its kernel takes.
    inputs: usize,
    scalars: usize,
}

impl Group {
    pub(crate) fn last(&self) -> usize {
        self.members[self.members.len() - 1]
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = usize> {
        self.convolution
            .into_iter()
            .chain(self.members.iter().copied())
            .chain(self.rectified.into_iter().flatten())
    }
}

/// The groups, in the order in which they run.
pub(crate) fn group(batch: &Batch, device: &Device) -> Vec<Group> {
    let may_fuse = device.settings().fusion;
    let mut groups: Vec<Group> = Vec::with_capacity(batch.items.len());
    let mut group_of = vec![0; batch.items.len()];
    let rectified = |index| if may_fuse { rectified(batch, index) } else { None };
    let mut is_in_norm = vec![false; batch.items.len()];
    (0..batch.items.len())
        .filter_map(rectified)
        .flatten()
        .for_each(|index| is_in_norm[index] = true);
    for (index, item) in
        batch.items.iter().enumerate().rev().filter(|&(index, _)| !is_in_norm[index])
    {
        // Groups are made from the last to the first, so the highest number runs first.
        let first_reader = item
            .users
            .iter()
            .map(|&user| group_of[user])
            .max()
            .filter(|_| item.kind != Kind::TrainingNorm);
        let joined = first_reader.filter(|&reader| {
            let only_reader = item.users.iter().all(|&user| group_of[user] == reader);
            // Where the vendor can add a residual, two convolutions each keep their own epilogue.
            let is_other_branch = item.follows_convolution
                && groups[reader].convolution.is_some()
                && fuses_residuals(device, storage(batch.node(index).dtype));
            may_fuse && !is_other_branch && join(batch, &mut groups[reader], index, only_reader)
        });
        group_of[index] = joined.unwrap_or_else(|| {
            let members = smallvec![index];
            let outputs =
                if item.kind == Kind::ChannelSums { smallvec![] } else { smallvec![index] };
            groups.push(Group {
                members,
                outputs,
                convolution: None,
                rectified: rectified(index),
                inputs: item.inputs,
                scalars: scalars(item),
            });
            groups.len() - 1
        });
    }
    groups.reverse();
    groups
}

/// The output of a training norm and its relu, if they can run in the norm's place. The norm cannot
/// wait for the relu, as a convolution does: Burn uses its statistics in between.
fn rectified(batch: &Batch, norm: usize) -> Option<[usize; 2]> {
    let items = &batch.items;
    let parts = (items[norm].kind == Kind::TrainingNorm).then_some(&items[norm].users)?;
    let &output = parts.iter().find(|&&part| items[part].kind == Kind::Part(0))?;
    sole_relu(batch, &items[output])
        .filter(|&relu| is_near(batch, output, relu))
        .map(|relu| [output, relu])
}

fn is_near(batch: &Batch, input: usize, user: usize) -> bool {
    let (input, user) = (batch.node(input), batch.node(user));
    Arc::ptr_eq(&user.lane, &input.lane) && user.position <= input.position + WINDOW
}

fn join(batch: &Batch, group: &mut Group, index: usize, only_reader: bool) -> bool {
    let (item, node) = (&batch.items[index], batch.node(index));
    let is_near = |&user: &usize| group.members.contains(&user) && is_near(batch, index, user);
    let ends_in_sums = batch.items[group.last()].kind == Kind::ChannelSums;
    if !(ends_in_sums || matches!(batch.items[group.last()].kind, Kind::Map { .. }))
        || !item.users.iter().any(is_near)
    {
        return false;
    }
    // A convolution in the group runs before its maps do.
    if group.convolution.is_some_and(|convolution| item.users.contains(&convolution)) {
        return false;
    }
    let has_group_shape = node.shape == batch.node(group.last()).shape;
    // A held value stays unwritten if its relu stands in for it, or if it is small and cheap to
    // compute again, like the deviation of a norm that autodiff has taken apart.
    let can_be_skipped = sole_relu(batch, item).is_some_and(|relu| group.outputs.contains(&relu))
        || (!has_group_shape && item.inputs == 1 && !item.is_wanted);
    // Skipped twice, a value that a loop keeps updating would grow into an ever longer chain.
    let is_written = item.was_skipped || !only_reader || (item.is_held && !can_be_skipped);
    match item.kind {
        Kind::Convolution
            if !is_written && !ends_in_sums && has_group_shape && group.convolution.is_none() =>
        {
            group.convolution = Some(index);
            true
        }
        // A smaller map is computed again for each element that it is broadcast to.
        Kind::Map { .. } if has_group_shape || !is_written => {
            let (inputs, scalars) = (group.inputs + item.inputs - 1, group.scalars + scalars(item));
            let operands = inputs.max(scalars).max(group.outputs.len() + 1);
            if operands > Program::MAX_OPERANDS || group.members.len() == Program::MAX_FUNCTIONS {
                return false;
            }
            (group.inputs, group.scalars) = (inputs, scalars);
            group.members.insert(0, index);
            if is_written {
                group.outputs.insert(0, index);
            }
            true
        }
        _ => false,
    }
}

/// The relu that alone reads a value for which no read is waiting.
fn sole_relu(batch: &Batch, item: &Item) -> Option<usize> {
    let &[user] = item.users.as_slice() else { return None };
    let is_relu = matches!(batch.items[user].kind, Kind::Map { function: Function::Relu, .. });
    (is_relu && !item.is_wanted).then_some(user)
}

fn scalars(item: &Item) -> usize {
    if let Kind::Map { scalars, .. } = item.kind { scalars } else { 0 }
}
