//! Which launches may have poisoned a value.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use crate::{Error, Tensor};

/// Beyond this, the nearest runs are joined. That can fail a good value, but never pass a bad one.
const MOST_RUNS: usize = 32;

/// Consecutive launches that can meet bad data, numbered within their period.
pub(super) type Tickets = RangeInclusive<u32>;

/// The time between two looks at the device's record. It ends with the faults that were found.
pub(super) type Period = OnceLock<Vec<(Tickets, Error)>>;

/// The launches whose bad data would make a value wrong. The default is none.
#[derive(Clone, Default)]
pub struct Suspicion(Option<Arc<Launches>>);

struct Launches {
    period: Arc<Period>,
    /// Sorted, and apart.
    runs: SmallVec<[Tickets; 2]>,
}

pub(super) enum Verdict<'a> {
    Sound,
    /// The host has not looked since those launches.
    Open,
    Poisoned(&'a Error),
}

impl Suspicion {
    pub(super) fn of_launch(period: &Arc<Period>, ticket: u32) -> Self {
        Self(Some(Arc::new(Launches { period: period.clone(), runs: smallvec![ticket..=ticket] })))
    }

    /// That of whatever is computed from these tensors.
    pub fn of<'t>(tensors: impl IntoIterator<Item = &'t Tensor>) -> Self {
        tensors.into_iter().fold(Self::default(), |all, it| it.buffer().stain.joined_to(all))
    }

    /// Zero for none.
    fn identity(&self) -> usize {
        self.0.as_ref().map_or(0, |it| Arc::as_ptr(it).addr())
    }

    /// Makes it that of a tensor which has just been computed, and of all its views.
    pub fn attach_to(&self, tensor: &Tensor) {
        tensor.buffer().stain.set(self);
    }

    /// That of a value which depends on both.
    #[must_use]
    pub fn join(self, other: &Self) -> Self {
        if self.identity() == other.identity() {
            return self;
        }
        // A device has one open period, so one that is seen to be open first is never the later.
        match (self.verdict(), other.verdict()) {
            (Verdict::Sound, Verdict::Sound) => return Self::default(),
            (Verdict::Poisoned(_), _) | (_, Verdict::Sound) => return self,
            (Verdict::Sound, _) | (_, Verdict::Poisoned(_)) => return other.clone(),
            (Verdict::Open, Verdict::Open) => {}
        }
        let [own, others] = [&self, other].map(|it| it.0.as_deref().expect("it is open"));
        if !Arc::ptr_eq(&own.period, &others.period) {
            return self.join(other);
        }
        match () {
            () if covers(&own.runs, &others.runs) => self,
            () if covers(&others.runs, &own.runs) => other.clone(),
            () => {
                let (period, runs) = (own.period.clone(), union(&own.runs, &others.runs));
                Self(Some(Arc::new(Launches { period, runs })))
            }
        }
    }

    /// Whether a value with the one fails exactly if a value with the other does.
    pub fn has_same_fate(&self, other: &Self) -> bool {
        let runs = |it: &Self| it.0.as_ref().map(|it| it.runs.clone());
        self.identity() == other.identity()
            || match (self.verdict(), other.verdict()) {
                (Verdict::Sound, Verdict::Sound) | (Verdict::Poisoned(_), Verdict::Poisoned(_)) => {
                    true
                }
                (Verdict::Open, Verdict::Open) => runs(self) == runs(other),
                _ => false,
            }
    }

    pub(super) fn verdict(&self) -> Verdict<'_> {
        let Some(launches) = &self.0 else { return Verdict::Sound };
        let Some(faults) = launches.period.get() else { return Verdict::Open };
        let is_among = |bad: &Tickets| {
            launches.runs.iter().any(|run| run.start() <= bad.end() && bad.start() <= run.end())
        };
        let first = faults.iter().find(|(tickets, _)| is_among(tickets));
        first.map_or(Verdict::Sound, |(_, error)| Verdict::Poisoned(error))
    }
}

fn covers(outer: &[Tickets], inner: &[Tickets]) -> bool {
    let mut outer = outer.iter().peekable();
    inner.iter().all(|run| {
        while outer.next_if(|it| it.end() < run.end()).is_some() {}
        outer.peek().is_some_and(|it| it.start() <= run.start())
    })
}

fn union(first: &[Tickets], second: &[Tickets]) -> SmallVec<[Tickets; 2]> {
    let mut runs: SmallVec<[_; 2]> = first.iter().chain(second).cloned().collect();
    runs.sort_unstable_by_key(|run| *run.start());
    runs.dedup_by(|next, run| {
        let touches = *next.start() <= run.end().saturating_add(1);
        if touches {
            *run = *run.start()..=*run.end().max(next.end());
        }
        touches
    });
    while runs.len() > MOST_RUNS {
        let gap = |&at: &usize| runs[at].start() - runs[at - 1].end();
        let at = (1..runs.len()).min_by_key(gap).expect("there are several");
        let absorbed = runs.remove(at);
        runs[at - 1] = *runs[at - 1].start()..=*absorbed.end();
    }
    runs
}

/// A buffer's suspicion.
#[derive(Default)]
pub(crate) struct Stain {
    /// That of the suspicion. It spares most reads the lock.
    identity: AtomicUsize,
    suspicion: Mutex<Suspicion>,
}

impl Stain {
    pub(crate) fn joined_to(&self, other: Suspicion) -> Suspicion {
        match [0, other.identity()].contains(&self.identity.load(Ordering::Acquire)) {
            true => other,
            false => other.join(&self.suspicion.lock()),
        }
    }

    pub(crate) fn set(&self, suspicion: &Suspicion) {
        if suspicion.identity() != self.identity.load(Ordering::Acquire) {
            let mut kept = self.suspicion.lock();
            kept.clone_from(suspicion);
            self.identity.store(suspicion.identity(), Ordering::Release);
        }
    }
}

/// Those of a sequence of values. Most are alike, so each is a position in a list of the others.
pub(crate) struct Suspicions {
    /// The first is none.
    distinct: Vec<Suspicion>,
    /// Empty if all are none.
    positions: Vec<u32>,
}

impl Suspicions {
    pub(crate) fn of<'t>(tensors: impl Iterator<Item = &'t Tensor> + Clone) -> Self {
        let mut all = Self { distinct: vec![Suspicion::default()], positions: Vec::new() };
        let stains = tensors.map(|it| &it.buffer().stain);
        let identity = |stain: &Stain| stain.identity.load(Ordering::Acquire);
        if stains.clone().any(|it| identity(it) != 0) {
            let position = |stain| match identity(stain) {
                0 => 0,
                identity => {
                    all.recent(identity).unwrap_or_else(|| all.add(stain.suspicion.lock().clone()))
                }
            };
            all.positions = stains.map(position).collect();
        }
        all
    }

    /// Adds values, each computed from some earlier ones.
    pub(crate) fn derive<'s>(&mut self, sources: impl Iterator<Item = &'s [u32]>) {
        if self.positions.is_empty() {
            return;
        }
        let mut last_join = ([0; 2], 0);
        for sources in sources {
            let position = sources.iter().fold(0, |joined, &source| {
                let pair @ [_, next] = [joined, self.positions[source as usize]];
                if joined == next || pair.contains(&0) {
                    return joined.max(next);
                }
                if pair != last_join.0 {
                    let both =
                        self.distinct[joined as usize].clone().join(&self.distinct[next as usize]);
                    last_join =
                        (pair, self.recent(both.identity()).unwrap_or_else(|| self.add(both)));
                }
                last_join.1
            });
            self.positions.push(position);
        }
    }

    pub(crate) fn get(&self, value: usize) -> &Suspicion {
        &self.distinct[self.positions.get(value).map_or(0, |&it| it as usize)]
    }

    /// Looks only among the last few, since a duplicate does no harm.
    fn recent(&self, identity: usize) -> Option<u32> {
        let mut latest = self.distinct.iter().enumerate().rev().take(8);
        latest.find(|it| it.1.identity() == identity).map(|it| it.0 as u32)
    }

    fn add(&mut self, suspicion: Suspicion) -> u32 {
        self.distinct.push(suspicion);
        self.distinct.len() as u32 - 1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(128))]

        #[test]
        fn a_fault_poisons_whatever_joined_its_launch_and_within_the_limit_nothing_else(
            tickets in prop::collection::vec(1..150_u32, 0..80),
            bad in 1..150_u32,
        ) {
            let period = Arc::default();
            let launches = tickets.iter().map(|&ticket| Suspicion::of_launch(&period, ticket));
            let all = launches.fold(Suspicion::default(), |all, it| all.join(&it));
            prop_assert!(all.0.iter().all(|it| it.runs.len() <= MOST_RUNS));
            period.get_or_init(|| vec![(bad..=bad, Error::Invalid("bad".into()))]);
            let is_poisoned = |it: &Suspicion| matches!(it.verdict(), Verdict::Poisoned(_));
            if tickets.contains(&bad) || tickets.len() <= MOST_RUNS {
                prop_assert_eq!(is_poisoned(&all), tickets.contains(&bad));
            }
            let later = Suspicion::of_launch(&Arc::default(), bad).join(&all);
            prop_assert_eq!(is_poisoned(&later), is_poisoned(&all));
        }
    }
}
