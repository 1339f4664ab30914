//! Records as a file that can move between machines.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{MOST_RECORDS, Record, Target};
use crate::Result;
use crate::base::document::{self, Document, check_text};

const MOST_KNOBS: usize = 64;

/// Records, by what they were made on. It holds words and numbers, and no code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    format: String,
    version: u32,
    /// The records of each target.
    pub targets: Vec<Group>,
}

/// The records that share a target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// What they were made on.
    pub target: Target,
    /// One for each problem.
    pub plans: Vec<Record>,
}

impl Document for Archive {
    const FORMAT: &str = "burn-miopen plans";
    const VERSION: u32 = 1;

    fn check(&self) -> Result<(), String> {
        // An explanation holds an archive, with a header of its own.
        document::check_header::<Self>(&self.format, self.version)?;
        if self.records() > MOST_RECORDS {
            return Err(format!(
                "it has {} plans, and the limit is {MOST_RECORDS}",
                self.records()
            ));
        }
        let mut targets = BTreeSet::new();
        for (number, Group { target, plans }) in (1..).zip(&self.targets) {
            let texts = [&target.gpu, &target.libraries, &target.settings];
            let in_target = |cause| format!("target {number} {cause}");
            texts.into_iter().try_for_each(|text| check_text(text)).map_err(in_target)?;
            if !targets.insert(target) {
                return Err(in_target("repeats an earlier one".to_owned()));
            }
            let mut problems = BTreeSet::new();
            for (position, record) in (1..).zip(plans) {
                let in_plan = |cause| format!("plan {position} of target {number} {cause}");
                check_record(record).map_err(in_plan)?;
                if !problems.insert(&record.problem) {
                    return Err(in_plan("repeats an earlier one's problem".to_owned()));
                }
            }
        }
        Ok(())
    }
}

fn check_record(record: &Record) -> Result<(), String> {
    if record.choice.as_ref().is_some_and(|choice| choice.knobs.len() > MOST_KNOBS) {
        return Err(format!("has more than {MOST_KNOBS} knobs"));
    }
    if record.is_empty() {
        return Err("has no choice, verdict or winner".to_owned());
    }
    check_text(&record.problem)
}

impl Archive {
    /// How many records it has.
    pub fn records(&self) -> usize {
        self.targets.iter().map(|group| group.plans.len()).sum()
    }

    /// The form that people can read.
    pub fn to_json(&self) -> Vec<u8> {
        document::to_json(self).into_bytes()
    }

    /// The compact form.
    pub fn to_binary(&self) -> Vec<u8> {
        document::to_binary(self)
    }

    /// The one record in a file of the store.
    pub(super) fn from_stored(bytes: &[u8]) -> Option<(Target, Record)> {
        let Group { target, mut plans } = document::load::<Self>(bytes).ok()?.targets.pop()?;
        Some((target, plans.pop()?))
    }
}

impl FromIterator<(Target, Record)> for Archive {
    /// Sorted, so that equal stores give equal files.
    fn from_iter<I: IntoIterator<Item = (Target, Record)>>(records: I) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (target, record) in records {
            groups.entry(target).or_default().push(record);
        }
        let group = |(target, mut plans): (Target, Vec<Record>)| {
            plans.sort_by(|first, second| first.problem.cmp(&second.problem));
            Group { target, plans }
        };
        let targets = groups.into_iter().map(group).collect();
        Self { format: Self::FORMAT.to_owned(), version: Self::VERSION, targets }
    }
}
