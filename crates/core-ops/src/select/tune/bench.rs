//! A second stream and library on the same GPU, where one thread compiles and times while the
//! others go on with the device itself. The two share only the plan store and the caches on disk.

use std::sync::Arc;
use std::time::Instant;

use super::Timed;
use crate::hal::{Problem, Search};
use crate::{Context, Device, Result, Winner};

impl Device {
    /// Holds the trials that are due. The caller must not have the device's context.
    pub fn tune(&self) {
        self.try_graphs();
        if self.options.search != Search::Auto || !self.tuner.lock().has_work() {
            return;
        }
        while let Some((problem, sample)) = self.with_ledger(|ledger| ledger.take_sample()) {
            let measured = || sample.and_then(|[start, end]| end.elapsed_since(&*start).ok());
            let run_time = self.scripted(&problem, Timed::Run).or_else(measured);
            self.tuner.lock().note_run_time(&problem, run_time.unwrap_or_default());
        }
        // Another thread that has the bench leaves the rest to a later batch.
        let Some(mut bench) = self.bench.try_lock() else { return };
        while let Some(problem) = self.with_ledger(|ledger| ledger.take_due()) {
            self.search_on(&mut bench, &problem);
        }
        self.clear(&mut bench);
    }

    fn search_on(&self, bench: &mut Option<Box<Device>>, problem: &Problem) {
        // A fusion plan's search, or another process, may have timed it meanwhile.
        let (known, _) = self.store.lock().get(problem);
        let outcome =
            known.winner.map_or_else(|| self.timed_search(bench, problem), |it| Ok(Some(it)));
        let cx = &mut self.context(Arc::default());
        match outcome {
            Ok(winner) => {
                self.tuner.lock().settle(problem, winner);
                let (stored, _) = self.store.lock().get(problem);
                let plans = &mut cx.caches.plans;
                if plans.peek(problem).map(|it| &it.record.choice) != Some(&stored.choice) {
                    plans.forget(problem);
                }
            }
            Err(error) => cx.give_up_search(problem, &error),
        }
    }

    fn timed_search(
        &self,
        bench: &mut Option<Box<Device>>,
        problem: &Problem,
    ) -> Result<Option<Winner>> {
        // What is still queued would disturb the timings, and is not the search's cost.
        self.runtime().synchronize()?;
        let start = Instant::now();
        let outcome = self.on_bench(bench, |cx| cx.search(problem));
        let took = self.scripted(problem, Timed::Trial).unwrap_or_else(|| start.elapsed());
        self.tuner.lock().note_search(took);
        outcome
    }

    fn on_bench<T>(
        &self,
        bench: &mut Option<Box<Device>>,
        work: impl FnOnce(&mut Context) -> Result<T>,
    ) -> Result<T> {
        let bench = self.opened(bench)?;
        let result = bench.context(Arc::default()).uncaptured(work);
        let stats = bench.context(Arc::default()).caches.stats.take_trials();
        self.context(Arc::default()).caches.stats.add_trials(&stats);
        result
    }

    pub(crate) fn opened<'b>(&self, bench: &'b mut Option<Box<Device>>) -> Result<&'b Device> {
        Ok(match bench {
            Some(bench) => bench,
            closed => closed.insert(Box::new(self.open_twin()?)),
        })
    }

    /// The program may need the memory.
    pub(crate) fn clear(&self, bench: &mut Option<Box<Device>>) {
        if let Some(Err(error)) = bench.as_ref().map(|it| it.allocator().release_cache()) {
            log::warn!("a search's memory could not be freed: {error}");
        }
    }

    fn with_ledger<T>(&self, work: impl FnOnce(&mut crate::runtime::plans::Ledger) -> T) -> T {
        work(&mut self.tuner.lock())
    }
}

impl Context<'_> {
    /// If other threads could use the device meanwhile, has the bench compile and check a problem's
    /// first guess. Planning it here then only loads what that left in the caches.
    pub(crate) fn rehearse(&mut self, problem: &Problem) {
        let device = self.device;
        let has_library = device.capabilities().layer_library.is_some();
        if self.can_step_aside() && has_library && device.settings().engines.is_empty() {
            self.aside(|| {
                let Some(mut bench) = device.bench.try_lock() else { return };
                // Whatever went wrong shows again when the device plans for itself.
                if let Err(error) = device.on_bench(&mut bench, |cx| cx.optional_plan(problem)) {
                    log::debug!("the bench could not prepare {problem}: {error}");
                }
                device.clear(&mut bench);
            });
        }
    }
}
