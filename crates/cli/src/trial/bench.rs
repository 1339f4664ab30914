//! Runs, times and verifies one pass of some work.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use burn_miopen_core::ops::copy;
use burn_miopen_core::{Context, DType, Device, FaultLog, Number, Tensor};
use serde::Serialize;

use super::Route;
use super::compare::Expected;
use super::values::{self, Operand, Order};

/// How each pass is run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Procedure {
    /// Runs after the first, which plans and compiles.
    pub iterations: u32,
    pub verify: bool,
    pub time: bool,
    pub wall: bool,
    /// Whether those runs are replays of a captured graph.
    pub graph: bool,
}

/// How one pass went.
pub struct Report {
    pub pass: &'static str,
    /// Empty if the first run failed.
    pub route: Route,
    pub outcome: Result<Outcome>,
}

/// What was measured of a pass that did not fail.
pub struct Outcome {
    /// The largest error and its limit, if the results were verified.
    pub error: Option<(f64, f64)>,
    /// The mean and the least time between device events, if the runs were timed.
    pub device_time: Option<(Duration, Duration)>,
    /// The mean time on the host's clock.
    pub wall_time: Duration,
}

pub struct Bench<'a> {
    device: &'a Device,
    procedure: Procedure,
    /// The type of the data. Statistics are always `f32`.
    pub(super) dtype: DType,
    seed: u64,
    reports: Vec<Report>,
}

type Run<'a> = &'a dyn Fn(&mut Context) -> burn_miopen_core::Result<Vec<Tensor>>;

impl<'a> Bench<'a> {
    pub fn new(device: &'a Device, dtype: DType, procedure: Procedure) -> Self {
        Self { device, procedure, dtype, seed: 0, reports: Vec::new() }
    }

    pub fn into_reports(self) -> Vec<Report> {
        self.reports
    }

    /// Seeded data.
    pub(super) fn data(&mut self, shape: &[usize], order: Order, most: f32) -> Result<Operand> {
        self.seeded(shape, (self.dtype, order), -most..most)
    }

    /// Seeded `f32` parameters or statistics.
    pub(super) fn statistic(&mut self, shape: &[usize], range: Range<f32>) -> Result<Operand> {
        self.seeded(shape, (DType::F32, Order::ChannelsFirst), range)
    }

    fn seeded(
        &mut self,
        shape: &[usize],
        kind: (DType, Order),
        range: Range<f32>,
    ) -> Result<Operand> {
        // The device refuses an impossible size at once, where the host would start to fill it.
        drop(self.context().empty(shape, kind.0)?);
        self.seed += 1;
        self.upload(values::random(shape.iter().product(), range, self.seed)?, shape, kind)
    }

    pub(super) fn upload(
        &self,
        values: Vec<f32>,
        shape: &[usize],
        kind: (DType, Order),
    ) -> Result<Operand> {
        Operand::upload(self.device, values, shape, kind)
    }

    /// Tries `run`, whose results are those of `reference`, and adds its report.
    pub(super) fn pass(
        &mut self,
        pass: &'static str,
        run: impl Fn(&mut Context) -> burn_miopen_core::Result<Vec<Tensor>>,
        reference: impl FnOnce() -> Vec<Expected>,
    ) {
        let mut route = Route::default();
        let outcome = self.prepare(&run).and_then(|taken| {
            route = taken;
            let replays = self.device.stats().graph_replays;
            let (results, mut outcome) = self.repeat(&run)?;
            route.replayed = self.device.stats().graph_replays > replays;
            if self.procedure.verify {
                outcome.error = Some(self.verify(&results, &reference())?);
            }
            Ok(outcome)
        });
        self.reports.push(Report { pass, route, outcome });
    }

    fn context(&self) -> Context<'a> {
        self.device.context(FaultLog::default().into())
    }

    /// The first run, which plans and compiles.
    fn prepare(&self, run: Run) -> Result<Route> {
        let before = self.device.stats();
        let results = run(&mut self.context())?;
        let route =
            Route::between(&before, &self.device.stats(), self.device.properties().platform);
        self.poison(&results)?;
        Ok(route)
    }

    /// The next run gets this memory, and must not find the right answer in it.
    fn poison(&self, results: &[Tensor]) -> Result<()> {
        for result in results {
            copy::fill(&mut self.context(), result, Number::float(f64::NAN, result.dtype()))?;
        }
        Ok(self.device.synchronize()?)
    }

    fn repeat(&self, run: Run) -> Result<(Vec<Tensor>, Outcome)> {
        if self.procedure.graph {
            let (results, mut graph) = self.device.capture(&Default::default(), run)?;
            // Capturing has run the work too.
            self.poison(&results)?;
            return Ok((results, self.measure(|| Ok(graph.replay(&mut self.context())?))?));
        }
        let mut results = Vec::new();
        let outcome = self.measure(|| {
            results.clear();
            results = run(&mut self.context())?;
            Ok(())
        })?;
        Ok((results, outcome))
    }

    fn measure(&self, mut once: impl FnMut() -> Result<()>) -> Result<Outcome> {
        let Procedure { iterations, time, .. } = self.procedure;
        let (runtime, started) = (self.device.runtime(), Instant::now());
        let (mut total, mut least) = (Duration::ZERO, Duration::MAX);
        for _ in 0..iterations {
            let start = time.then(|| runtime.record_event()).transpose()?;
            once()?;
            if let Some(start) = start {
                let elapsed = runtime.record_event()?.elapsed_since(&*start)?;
                (total, least) = (total + elapsed, least.min(elapsed));
            }
        }
        self.device.synchronize()?;
        Ok(Outcome {
            error: None,
            device_time: time.then_some((total / iterations, least)),
            wall_time: started.elapsed() / iterations,
        })
    }

    fn verify(&self, results: &[Tensor], expected: &[Expected]) -> Result<(f64, f64)> {
        assert_eq!(results.len(), expected.len(), "every result has a reference");
        let limit = self.device.tolerance(self.dtype, true);
        let mut largest = 0.0;
        for (result, expected) in results.iter().zip(expected) {
            let actual = values::download(self.device, result)?;
            let error = expected.compare(&actual, result.dtype(), limit);
            largest = error.map_err(|wrong| anyhow!(wrong))?.max(largest);
        }
        Ok((largest, limit))
    }
}
