//! What a device has learnt about its problems, kept between runs in the cache folder.
//!
//! Each record is a file of its own, so running programs share the folder without waiting for each other.

mod archive;
mod describe;
mod folder;
mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

pub use archive::{Archive, Group};
pub(crate) use describe::check_of;
pub(crate) use folder::Folder;
pub use record::{Record, Target, Verdict, Winner};

use crate::{Error, Result};

/// The format version is part of a record's file name, so releases never overwrite each other's.
const FAMILY: &str = "v1";

/// The most records that a store holds.
pub const MOST_RECORDS: usize = 16_384;

/// The records of every GPU under one cache folder.
pub struct Store {
    pub(crate) plans: Folder,
    pub(crate) kernels: Folder,
}

/// What an import did with a file's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Imported {
    /// New to the store.
    pub added: usize,
    /// Left out, since the store has its own record of the problem.
    pub known: usize,
    /// Left out, since they hold nothing but a verdict.
    pub only_verdicts: usize,
}

impl Store {
    /// The store under this folder, which need not exist.
    pub fn at(cache_dir: &Path) -> Self {
        let budget = MOST_RECORDS as u64 * folder::BLOCK;
        Self { plans: Folder::new(cache_dir, "plans", budget), kernels: Folder::kernels(cache_dir) }
    }

    /// Every intact record, and how many files were damaged or from a later release.
    pub fn archive(&self) -> Result<(Archive, usize)> {
        let files = self.plans.contents().map_err(|error| failure("read", &self.plans, &error))?;
        let intact = files.iter().filter_map(|file| Archive::from_stored(file.as_deref()?));
        let records: Vec<_> = intact.collect();
        let unreadable = files.len() - records.len();
        Ok((records.into_iter().collect(), unreadable))
    }

    /// Adds records from elsewhere. Their verdicts are dropped, and their choices marked, so that
    /// a device checks both before it relies on them. If they do not all fit, none is added.
    pub fn import(&mut self, archive: Archive) -> Result<Imported> {
        let (mut outcome, mut new) = (Imported::default(), BTreeMap::new());
        let lock = self.plans.take_over().map_err(|it| failure("write to", &self.plans, &it))?;
        let mut free = self.plans.free_bytes().map_err(|it| failure("read", &self.plans, &it))?;
        for Group { target, plans } in archive.targets {
            for mut record in plans {
                record.verdict = None;
                record.choice.iter_mut().for_each(|choice| choice.imported = true);
                if record.is_empty() {
                    outcome.only_verdicts += 1;
                    continue;
                }
                let name = file_name(&target, &record.problem);
                if new.contains_key(&name) || self.get(&target, &record.problem).is_some() {
                    outcome.known += 1;
                    continue;
                }
                let file = stored(&target, record);
                free = free.checked_sub(Folder::cost(&file)).ok_or_else(|| {
                    Error::Invalid(format!(
                        "nothing was imported, since {} has room for only {} of these plans: \
                         import fewer, or clear it first",
                        self.plans.path().display(),
                        new.len()
                    ))
                })?;
                new.insert(name, file);
            }
        }
        let written =
            new.iter().try_for_each(|(name, file)| self.plans.write_under(&lock, name, file));
        written.map_err(|error| failure("write to", &self.plans, &error))?;
        Ok(Imported { added: new.len(), ..outcome })
    }

    /// Fails if new plans or kernels cannot be kept.
    pub fn check_writable(&self) -> Result<()> {
        let check = |it: &Folder| it.check_writable().map_err(|why| failure("write to", it, &why));
        check(&self.plans).and_then(|()| check(&self.kernels))
    }

    /// Removes every record and compiled kernel, and nothing else. Returns the files removed.
    pub fn clear(&self) -> Result<usize> {
        let clear = |folder: &Folder| folder.clear().map_err(|it| failure("clear", folder, &it));
        Ok(clear(&self.plans)? + clear(&self.kernels)?)
    }

    pub(crate) fn get(&self, target: &Target, problem: &str) -> Option<Record> {
        let file = self.plans.read(&file_name(target, problem))?;
        let (stored, record) = Archive::from_stored(&file)?;
        (stored == *target && record.problem == problem).then_some(record)
    }

    pub(crate) fn put(&mut self, target: &Target, record: Record) -> io::Result<()> {
        let name = file_name(target, &record.problem);
        self.plans.write(&name, &stored(target, record))
    }
}

fn stored(target: &Target, record: Record) -> Vec<u8> {
    Archive::from_iter([(target.clone(), record)]).to_json()
}

fn file_name(target: &Target, problem: &str) -> String {
    Folder::name(FAMILY, &[&target.gpu, &target.libraries, &target.settings, problem], "plan")
}

fn failure(verb: &str, folder: &Folder, error: &io::Error) -> Error {
    Error::Invalid(format!("cannot {verb} {}: {error}", folder.path().display()))
}
