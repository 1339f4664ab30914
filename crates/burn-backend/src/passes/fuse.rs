//! Which roots share a kernel. Nothing else decides that.
//!
//! Each root starts as a *group* of its own. It merges with the groups whose results it reads, and
//! with its siblings: folds over the same tensor, or maps that compute some of the same values.

use burn_miopen_core::ops::fused::LONGEST_HELD_LINE;
use burn_miopen_core::{Function, Layout, Misfit};

use super::lower::{Member, Obstacle, Source, split_all};
use super::roles::{self, Role};
use super::schedule::{Kernel, Step, Work};
use super::{layouts, patterns, precision};
use crate::ir::{Graph, Id, Ids, Op};

/// Folds along different axes leave one partial result for each line of the axes that they share.
const SHORTEST_SHARED_LINE: usize = 64;
/// Columns cannot be spread over many blocks while they are held, so they, or all, must be small.
const LONGEST_HELD_COLUMN: usize = 256;
const SMALL_SPACE: usize = 1 << 15;
/// Siblings that share less are left to the vendor, or to share launches with their like.
const LEAST_SHARED_MAPS: usize = 4;

/// Whether a kernel should sweep these lines several times.
pub(super) fn holds_line(space: &[usize], is_folded: impl Fn(usize) -> bool) -> bool {
    let moving = || (0..space.len()).filter(|&axis| space[axis] > 1);
    let len: usize = moving().filter(|&axis| is_folded(axis)).map(|axis| space[axis]).product();
    let is_row = moving().map(&is_folded).is_sorted();
    len <= LONGEST_HELD_LINE
        && (is_row || len <= LONGEST_HELD_COLUMN || space.iter().product::<usize>() <= SMALL_SPACE)
}

/// The steps that compute a graph, in no particular order.
pub(super) fn form_steps(graph: &Graph) -> Vec<Step> {
    let users = graph.users();
    let (source, groups) = lone_groups(graph, &users);
    let mut fusion = Fusion { source, groups, homes: graph.ids().collect() };
    for id in graph.ids() {
        fusion.merge_with_neighbours(id);
    }
    for id in graph.ids().rev() {
        fusion.recompute_if_cheaper(id);
    }
    fusion.into_steps(&users)
}

#[derive(Clone, Default)]
struct Group {
    members: Vec<Member>,
    /// Where it reads and where it writes. A fold's result repeats along its line.
    loads: Vec<(Id, Layout)>,
    results: Vec<(Id, Layout)>,
    /// The maps that it computes, in their order.
    maps: Vec<Id>,
    folds: Vec<u64>,
    takes_one_sweep: bool,
    /// Why it did not merge with a group whose result it reads.
    refusal: Option<&'static str>,
}

impl Group {
    fn new(source: &Source, mut members: Vec<Member>) -> Result<Self, Obstacle> {
        members.sort_by_key(|it| it.value);
        let Kernel { program, space, loads, stores, computed: mut maps, .. } =
            source.lower(&mut members, |_| true)?;
        maps.retain(|&it| {
            matches!(source.graph[it].op, Op::Map(_)) && !source.graph[it].inputs.is_empty()
        });
        let results: Vec<_> = stores
            .into_iter()
            .map(|it| (it.value, it.output.index.unwrap_or_else(|| Layout::identity(&space))))
            .collect();
        Ok(Self {
            members,
            maps,
            loads: loads.into_iter().map(|it| (it.value, it.index)).collect(),
            folds: program.fold_axes().collect(),
            takes_one_sweep: program.takes_one_sweep(|output| !results[output].1.is_broadcast()),
            results,
            refusal: None,
        })
    }

    fn space(&self) -> &[usize] {
        self.members[0].index.shape()
    }

    fn accesses(&self) -> impl Iterator<Item = &(Id, Layout)> {
        self.results.iter().chain(&self.loads)
    }

    /// Says why one kernel would be slower than two.
    fn check(&self, graph: &Graph) -> Result<(), &'static str> {
        let (space, common) = (self.space(), self.folds.iter().fold(u64::MAX, |all, it| all & it));
        let is_common = |axis: usize| common >> axis & 1 == 1;
        let is_total = |it: &Member| matches!(&graph[it.value].op, Op::Reduce(_, axes) if axes.len() == graph.operand(it.value).shape.len());
        if self.folds.iter().any(|&it| it != common) {
            let shared: usize =
                (0..space.len()).filter(|&it| is_common(it)).map(|it| space[it]).product();
            return if self.takes_one_sweep && shared >= SHORTEST_SHARED_LINE {
                Ok(())
            } else {
                Err("fusion: the reductions before it run along other axes")
            };
        }
        match () {
            () if self.takes_one_sweep => Ok(()),
            // As with the norm of each gradient, which can then share its launches.
            () if self.members.iter().any(is_total) => {
                Err("fusion: it needs the sum of a whole tensor first")
            }
            () if !holds_line(space, is_common) => {
                Err("fusion: the line of the reduction before it is too long to stay on the chip")
            }
            () => Ok(()),
        }
    }
}

/// One group for each root, with further roots wherever a kernel cannot take its operands in.
fn lone_groups<'g>(graph: &'g Graph, users: &[Ids]) -> (Source<'g>, Vec<Option<Group>>) {
    let mut source = Source { graph, roles: Vec::new(), is_unrounded: precision::unrounded(graph) };
    let mut cuts = Vec::new();
    loop {
        source.roles = roles::assign(graph, users, &cuts);
        let (known, mut groups) = (cuts.len(), Vec::new());
        for id in graph.ids() {
            let group = source.roles[id]
                .has_kernel()
                .then(|| Group::new(&source, vec![Member::alone(graph, id)]));
            let blocked: &[Id] = match &group {
                Some(Err(Obstacle::Tangled(it))) if *it != id => std::slice::from_ref(it),
                Some(Err(_)) => &[&graph[id].inputs[..], &[id]].concat(),
                _ => &[],
            };
            cuts.extend(
                blocked.iter().filter(|it| !cuts[..known].contains(it)).collect::<Vec<_>>(),
            );
            groups.push(group);
        }
        if cuts.len() == known {
            return (
                source,
                groups
                    .into_iter()
                    .map(|it| it.transpose().expect("one operation fits a kernel"))
                    .collect(),
            );
        }
    }
}

struct Fusion<'g> {
    source: Source<'g>,
    /// Each at the position of one of its members.
    groups: Vec<Option<Group>>,
    /// For each value, the position of its group, or else its own.
    homes: Vec<Id>,
}

impl Fusion<'_> {
    fn group(&self, id: Id) -> Option<&Group> {
        self.groups[self.homes[id]].as_ref().filter(|_| self.source.roles[id] != Role::Placed)
    }

    fn reads(&self, home: Id) -> Vec<Id> {
        match &self.groups[home] {
            Some(group) => group.loads.iter().map(|it| it.0).collect(),
            None => self.source.graph[home].inputs.to_vec(),
        }
    }

    fn merge_with_neighbours(&mut self, id: Id) {
        let graph = self.source.graph;
        let Some(own) =
            self.group(id).filter(|_| graph.options.fuses || graph[id].op.is_map(Function::Narrow))
        else {
            return;
        };
        let mut producers: Vec<_> =
            self.reads(id).into_iter().filter(|&it| self.group(it).is_some()).collect();
        producers.sort_unstable();
        let maps_alike = |&other: &Id| {
            self.group(other).is_some_and(|it| {
                let shared = it.maps.iter().filter(|map| own.maps.contains(map)).count();
                // As a gradient that is summed for a bias, and rounded for a product.
                let is_cast_of_terms = || {
                    graph[id].op.is_map(Function::Cast)
                        && shared > 0
                        && shared + 1 == own.maps.len()
                };
                if it.folds.is_empty() { shared >= LEAST_SHARED_MAPS } else { is_cast_of_terms() }
            })
        };
        let siblings = match graph.is_fold(id) {
            true => self.folds_alike(id),
            false => {
                recent(graph, id).filter(|it| own.folds.is_empty() && maps_alike(it)).collect()
            }
        };
        let is_small = own.space().iter().product::<usize>() <= SMALL_SPACE;

        let refusals: Vec<_> =
            producers.iter().rev().filter_map(|&it| self.merge(it, id).err().flatten()).collect();
        siblings.into_iter().for_each(|it| _ = self.merge(it, id));
        // Where the launch is most of the cost, it is enough that the work before them shares a read.
        if graph.is_fold(id) && is_small {
            self.folds_alike(id).into_iter().for_each(|it| _ = self.merge(it, id));
        }
        let own = self.groups[self.homes[id]].as_mut().expect("it has a group");
        own.refusal = own.refusal.or(refusals.first().copied());
    }

    /// The recent folds whose groups read a tensor that this one's group reads whole.
    fn folds_alike(&self, id: Id) -> Vec<Id> {
        let (graph, own) = (self.source.graph, self.group(id).expect("it has a group"));
        let reads_whole = |tensor: Id| {
            own.loads.iter().any(|it| it.0 == tensor && it.1.is_permutation_of(graph[tensor].len()))
        };
        let is_alike = |other: &Group| other.loads.iter().any(|load| reads_whole(load.0));
        recent(graph, id)
            .filter(|&it| graph.is_fold(it) && self.group(it).is_some_and(is_alike))
            .collect()
    }

    fn merge(&mut self, earlier: Id, later: Id) -> Result<(), Option<&'static str>> {
        let (graph, homes) = (self.source.graph, [earlier, later].map(|it| self.homes[it]));
        if homes[0] == homes[1] {
            return Ok(());
        }
        let [first, second] = [earlier, later].map(|it| self.group(it).expect("both have groups"));
        if !graph.is_near(earlier, later) || graph[earlier].usage.queue != graph[later].usage.queue
        {
            return Err(None);
        }
        let members =
            align(graph, first, second).or_else(|| align(graph, second, first)).ok_or(None)?;
        if self.has_detour(homes[0], homes[1]) || self.has_detour(homes[1], homes[0]) {
            return Err(None);
        }
        let mut merged = Group::new(&self.source, members).map_err(|obstacle| match obstacle {
            Obstacle::TooLarge => "fusion: with the work before it, one kernel would be too large",
            _ => "fusion: it reads the result before it in another order",
        })?;
        merged.check(graph)?;
        merged.refusal = first.refusal.or(second.refusal);
        merged.members.iter().for_each(|it| self.homes[it.value] = homes[0]);
        (self.groups[homes[0]], self.groups[homes[1]]) = (Some(merged), None);
        Ok(())
    }

    /// Whether `to` depends on `from` by way of a third step.
    fn has_detour(&self, from: Id, to: Id) -> bool {
        let mut is_seen = vec![false; self.homes.len()];
        let mut open: Vec<_> =
            self.reads(to).into_iter().map(|it| self.homes[it]).filter(|&it| it != from).collect();
        while let Some(home) = open.pop() {
            if !std::mem::replace(&mut is_seen[home], true) {
                open.extend(self.reads(home).into_iter().map(|it| self.homes[it]));
            }
        }
        is_seen[from]
    }

    /// Stops storing a shared value if its readers have most of its operands at hand.
    fn recompute_if_cheaper(&mut self, id: Id) {
        if self.source.roles[id] != Role::Shared {
            return;
        }
        let (graph, home) = (self.source.graph, self.homes[id]);
        let loads_it = |&it: &Id| {
            self.groups[it]
                .as_ref()
                .is_some_and(|group| group.loads.iter().any(|load| load.0 == id))
        };
        let readers: Vec<_> = graph.ids().filter(loads_it).collect();
        let traffic = |group: &Group| -> usize {
            // What another kernel would now have to store counts twice.
            let bytes = |&(it, _): &(Id, Layout)| {
                graph[it].bytes()
                    * (1 + usize::from(it != id && self.source.roles[it] == Role::Shared))
            };
            group.loads.iter().map(bytes).sum()
        };
        let old = |it: &Id| self.groups[*it].as_ref().expect("it has a group");
        let before = graph[id].bytes()
            + readers.iter().chain([&home]).map(|it| traffic(old(it))).sum::<usize>();
        let mut source = Source {
            graph,
            roles: self.source.roles.clone(),
            is_unrounded: self.source.is_unrounded.clone(),
        };
        source.roles[id] = Role::Inline;
        let without = |it: &Id| {
            let members: Vec<_> =
                old(it).members.iter().filter(|member| member.value != id).cloned().collect();
            let group = (!members.is_empty()).then(|| Group::new(&source, members)).transpose();
            group
                .ok()
                .filter(|it| it.iter().all(|group| group.check(graph).is_ok()))
                .map(|group| (*it, group))
        };
        let Some(changed) = readers.iter().chain([&home]).map(without).collect::<Option<Vec<_>>>()
        else {
            return;
        };
        if changed.iter().flat_map(|it| &it.1).map(traffic).sum::<usize>() <= before {
            for (home, group) in changed {
                let refusal = self.groups[home].as_ref().and_then(|it| it.refusal);
                self.groups[home] = group.map(|it| Group { refusal, ..it });
            }
            self.source = source;
        }
    }

    fn into_steps(self, users: &[Ids]) -> Vec<Step> {
        let (graph, roles) = (self.source.graph, &self.source.roles);
        let mut is_stored: Vec<_> = graph.values.iter().map(|it| it.usage.is_needed).collect();
        let homes = graph.ids().filter(|&id| self.groups[id].is_some() || roles[id] == Role::Call);
        homes.flat_map(|id| self.reads(id)).for_each(|it| is_stored[it] = true);
        let kernel = |group: &Group| {
            let mut kernel = self
                .source
                .lower(&mut group.members.clone(), |it| is_stored[it])
                .expect("it was lowered before");
            kernel.stores.iter_mut().for_each(|it| {
                it.output.preference = layouts::preference(graph, users, roles, it.value)
            });
            kernel.lone_activation = patterns::lone_activation(graph, &kernel);
            kernel
        };
        let step = |id: Id| match (&self.groups[id], roles[id], &graph[id].op) {
            (_, Role::Placed, _) | (_, _, Op::Input(_) | Op::Part(_)) => None,
            (Some(group), ..) => {
                Some(Step::new(graph, Work::Kernels(vec![kernel(group)]), group.refusal))
            }
            (_, Role::Call, Op::Concat(_)) => {
                let placed = |&part: &Id| {
                    self.groups[part].as_ref().filter(|_| roles[part] == Role::Placed).map(kernel)
                };
                let (kernels, preference) = (
                    graph[id].inputs.iter().map(placed).collect(),
                    layouts::preference(graph, users, roles, id),
                );
                Some(Step::new(graph, Work::Concat { value: id, kernels, preference }, None))
            }
            (_, Role::Call, op) => {
                let results =
                    if op.has_parts() { users[id].clone() } else { Ids::from_slice(&[id]) };
                Some(Step::new(graph, Work::Call { value: id, results }, None))
            }
            _ => None,
        };
        graph.ids().filter_map(step).filter(|it| !it.work.writes().is_empty()).collect()
    }
}

/// The values before one that it may fuse with, from the latest back.
fn recent(graph: &Graph, id: Id) -> impl Iterator<Item = Id> {
    (0..id).rev().take_while(move |&it| graph.is_near(it, id))
}

/// The members of both groups in the space of the first, lined up by a value that both touch.
fn align(graph: &Graph, host: &Group, guest: &Group) -> Option<Vec<Member>> {
    let covers = |(id, index): &&(Id, Layout)| {
        !index.is_empty() && index.is_permutation_of(graph[*id].len())
    };
    // What needs more than the folds, as an optimizer does, is better off among its like.
    let is_epilogue = guest.folds.is_empty()
        && guest.loads.iter().all(|load| host.results.iter().any(|it| it.0 == load.0));
    let (mut link, order) = guest.accesses().filter(covers).find_map(|(id, own)| {
        let whole = host.accesses().filter(covers);
        let per_line = host.results.iter().filter(|it| is_epilogue && it.1.is_broadcast());
        whole.chain(per_line).find(|it| it.0 == *id).map(|it| (it.1.clone(), own.axis_order()))
    })?;
    let mut members = host.members.clone();
    for Member { value, index } in &guest.members {
        // With the guest's axes in this order, its points count the elements of that value.
        let index = loop {
            match link.through(&index.permute(&order)) {
                Ok(index) => break index,
                Err(Misfit::Split { axis, inner }) => {
                    split_all(&mut members, axis, inner);
                    link = link.split(axis, inner);
                }
                Err(Misfit::Tangled) => return None,
            }
        };
        members.push(Member { value: *value, index });
    }
    Some(members)
}
