//! One device's part of the store.

use lru::LruCache;

use crate::Settings;
use crate::hal::Choice;
use crate::hal::{Problem, Properties};
use crate::store::{Folder, Record, Store, Target, Verdict};

pub(crate) struct DeviceStore {
    store: Option<Store>,
    target: Target,
    /// What this process has learnt, by the records' problems. It is kept without a store too.
    learnt: LruCache<String, Record, foldhash::fast::RandomState>,
}

impl DeviceStore {
    pub(crate) fn new(properties: &Properties, settings: &Settings) -> Self {
        Self {
            store: settings.cache_dir.as_deref().filter(|_| settings.plan_store).map(Store::at),
            target: Target::new(properties, &settings.plan_options(), std::env::vars_os()),
            learnt: crate::lru(settings.plan_capacity),
        }
    }

    /// The problem's record, which is empty if nothing is known, and whether another process wrote it.
    pub(crate) fn get(&mut self, problem: &Problem) -> (Record, bool) {
        self.record(problem.to_string())
    }

    /// As [`get`](Self::get), for what [`check_of`](super::check_of) names.
    pub(crate) fn verdict(&mut self, check: &str) -> (Option<Verdict>, bool) {
        let (record, is_inherited) = self.record(check.to_owned());
        (record.verdict, is_inherited)
    }

    fn record(&mut self, problem: String) -> (Record, bool) {
        if let Some(learnt) = self.learnt.get(&problem) {
            return (learnt.clone(), false);
        }
        match self.store.as_ref().and_then(|store| store.get(&self.target, &problem)) {
            Some(stored) => (stored, true),
            None => (Record { problem, ..Record::default() }, false),
        }
    }

    pub(crate) fn put(&mut self, record: Record) {
        if let Some(store) = &mut self.store
            && !record.is_empty()
        {
            let written = store.put(&self.target, record.clone());
            store.plans.tolerate(written);
        }
        self.remember(record);
    }

    /// Keeps a record for this process only.
    pub(crate) fn remember(&mut self, record: Record) {
        self.learnt.put(record.problem.clone(), record);
    }

    /// Has this process pass over what is stored for the problem.
    pub(crate) fn forget(&mut self, problem: &Problem) {
        self.remember(Record { problem: problem.to_string(), ..Record::default() });
    }

    /// What the library compiled for a choice. It lies with the kernels, and is never exported.
    pub(crate) fn code(&self, problem: &str, choice: &Choice, builder: &str) -> Option<Vec<u8>> {
        self.store.as_ref()?.kernels.read(&self.code_name(problem, choice, builder))
    }

    pub(crate) fn put_code(&mut self, problem: &str, choice: &Choice, builder: &str, code: &[u8]) {
        let name = self.code_name(problem, choice, builder);
        if let Some(store) = &mut self.store {
            let written = store.kernels.write(&name, code);
            store.kernels.tolerate(written);
        }
    }

    pub(crate) fn target(&self) -> &Target {
        &self.target
    }

    fn code_name(&self, problem: &str, choice: &Choice, builder: &str) -> String {
        let Target { gpu, libraries, settings } = &self.target;
        let algorithm = format!("{} {:?}", choice.id, choice.knobs);
        Folder::name("vendor", &[gpu, libraries, settings, problem, &algorithm, builder], "bin")
    }
}
