//! The vendor's library while it plans: kept apart from launches, and watched for long searches and broken guards.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Result;
use crate::hal::Choice;
use crate::hal::{Candidate, Library, Plan, PlanOptions, Problem, Scratch, Support};
use crate::runtime::memory::Allocator;
use crate::runtime::submission::SubmissionQueue;

pub(crate) type SharedLibrary = Arc<Mutex<Box<dyn Library>>>;

/// A library that plans uses the stream itself, so no launch is made meanwhile.
#[derive(Clone)]
pub(crate) struct Watched {
    pub(crate) library: SharedLibrary,
    pub(crate) submissions: Arc<SubmissionQueue>,
    pub(crate) allocator: Arc<Allocator>,
    pub(crate) long_search: Duration,
}

impl Watched {
    fn watch<T>(&self, what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let answer = report_if_long(what, self.long_search, |line| log::warn!("{line}"), work)?;
        self.allocator.check_guards()?;
        Ok(answer)
    }

    pub(crate) fn candidates(
        &self,
        problem: &Problem,
        options: &PlanOptions,
    ) -> Result<Support<Vec<Candidate>>> {
        self.submissions.overtake(|| self.library.lock().candidates(problem, options))
    }

    pub(crate) fn search(
        &self,
        problem: &Problem,
        options: &PlanOptions,
        scratch: &mut dyn Scratch,
    ) -> Result<Support<Vec<Candidate>>> {
        // Its scratch memory comes from the pool.
        self.submissions.drain();
        let what = format!("the {:?} search for {problem:?}", options.search);
        self.watch(&what, || self.library.lock().search(problem, options, scratch))
    }

    pub(crate) fn build(
        &self,
        problem: &Problem,
        options: &PlanOptions,
        choice: Option<&Choice>,
        code: Option<&[u8]>,
    ) -> Result<Support<Box<dyn Plan>>> {
        let build = || self.library.lock().build(problem, options, choice, code);
        if !matches!(problem, Problem::Convolution(..) | Problem::FusedConvolution(_)) {
            return self.submissions.overtake(build);
        }
        self.watch(&format!("the compilation for {problem}"), || self.submissions.overtake(build))
    }

    pub(crate) fn builder_source(&self) -> Option<&'static str> {
        self.library.lock().builder_source()
    }
}

/// The library blocks the calling thread, so another one speaks up when `patience` runs out.
fn report_if_long<T>(
    what: &str,
    patience: Duration,
    warn: impl Fn(String) + Sync,
    search: impl FnOnce() -> T,
) -> T {
    let (start, warn) = (Instant::now(), &warn);
    let outcome = thread::scope(|scope| {
        // Dropping the sender ends the wait, also when the search panics.
        let (_searching, ended) = mpsc::channel::<()>();
        let watcher = thread::Builder::new().spawn_scoped(scope, move || {
            if ended.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
                warn(format!("still running after {patience:?}: {what}"));
            }
        });
        if let Err(error) = watcher {
            log::debug!("no thread can watch {what}: {error}");
        }
        search()
    });
    let elapsed = start.elapsed();
    if elapsed >= patience {
        warn(format!("finished in {elapsed:.1?}: {what}"));
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_search_is_reported_while_it_runs_and_when_it_ends() {
        let (log, lines) = mpsc::channel();
        let warn = |line| log.send(line).unwrap();
        let search = || lines.recv_timeout(Duration::from_secs(600)).unwrap();
        let meanwhile = report_if_long("it", Duration::from_millis(1), warn, search);
        assert_eq!(meanwhile, "still running after 1ms: it");
        assert!(lines.try_recv().unwrap().starts_with("finished in "));
    }

    #[test]
    fn a_short_search_is_neither_reported_nor_held_up() {
        let warn = |line| panic!("{line}");
        assert_eq!(report_if_long("it", Duration::from_secs(3600), warn, || 7), 7);
    }
}
