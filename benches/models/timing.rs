//! A workload on a device of its own, and the time of its steps.

use std::time::{Duration, Instant};

use burn::tensor::{DType, Device};
use burn_miopen_backend::MiopenDevice;
use burn_miopen_backend::core::Settings;

use crate::device;
use crate::workload::{Model, Task, Workload};

pub const ROUNDS: usize = 7;
const WARM_UP_STEPS: usize = 7;
/// A problem that takes microseconds in a slow step earns its search only after minutes.
const LONGEST_TUNING: Duration = Duration::from_secs(45);
/// The last search discards the launch templates, and all their graphs take about 80 steps to come.
const GRAPH_STEPS: usize = 120;
const LONGEST_GRAPHS: Duration = Duration::from_secs(2);

pub type Case<'m> = (&'m Model, (Task, usize), DType);

/// A workload whose tuning has settled.
pub struct Settled {
    pub device: Device,
    pub handle: MiopenDevice,
    pub workload: Workload,
    pub steps: usize,
    pub first_s: f64,
    /// Of the first round, before `auto` has timed anything.
    pub untuned_ms: f64,
    /// From the first step until every problem has had its search, or [`LONGEST_TUNING`] has passed.
    pub settle_s: f64,
}

/// Milliseconds for each step.
#[derive(Clone, Copy)]
pub struct Round {
    pub ms: f64,
    /// Until the step returns to its caller, who may have waited for the driver's queue.
    pub host_ms: f64,
}

impl Settled {
    pub fn new(case: Case, change: impl FnOnce(&mut Settings)) -> Self {
        Self::within(LONGEST_TUNING, case, change)
    }

    /// Takes the stored winners of an earlier run, and does not wait for more than that had.
    pub fn without_graphs(case: Case) -> Self {
        Self::within(Duration::ZERO, case, |it| it.driver_graphs = Some(false))
    }

    fn within(limit: Duration, case: Case, change: impl FnOnce(&mut Settings)) -> Self {
        let (model, case, dtype) = case;
        let (device, handle) = device::open(dtype, change);
        let mut workload = Workload::new(model, case, &device);
        device.sync().expect("the weights are drawn");
        let (start, steps) = (Instant::now(), case.0.steps_per_round());
        let mut run = |steps| Round::of(&device, steps, || workload.step()).ms;
        let first_s = run(1) / 1e3;
        run(WARM_UP_STEPS - 1);
        let (untuned_ms, mut untuned_runs) = (run(steps), 0);
        while untuned_runs < handle.core().untuned_runs() {
            if start.elapsed() > limit {
                eprintln!("{} is timed before its tuning has settled", model.name);
                break;
            }
            untuned_runs = handle.core().untuned_runs();
            run(steps);
        }
        let settle_s = start.elapsed().as_secs_f64();
        let settled = Instant::now();
        let rounds = 0..GRAPH_STEPS.div_ceil(steps);
        rounds.take_while(|_| settled.elapsed() < LONGEST_GRAPHS).for_each(|_| _ = run(steps));
        Self { device, handle, workload, steps, first_s, untuned_ms, settle_s }
    }

    pub fn round(&mut self) -> Round {
        Round::of(&self.device, self.steps, || self.workload.step())
    }

    /// Its time over a rival's. They take turns, since the host's speed drifts.
    pub fn over(&mut self, mut rival: Self) -> f64 {
        let mut ratios = [(); 2 * ROUNDS + 1].map(|()| self.round().ms / rival.round().ms);
        rival.close();
        ratios.sort_by(f64::total_cmp);
        ratios[ROUNDS]
    }

    pub fn close(self) {
        drop(self.workload);
        self.device.memory_cleanup();
    }
}

impl Round {
    /// The steps' results are held until the device has finished.
    pub fn of<T>(device: &Device, steps: usize, mut step: impl FnMut() -> T) -> Self {
        let start = Instant::now();
        let per_step = || start.elapsed().as_secs_f64() * 1e3 / steps as f64;
        let _results: Vec<_> = (0..steps).map(|_| step()).collect();
        let host_ms = per_step();
        device.sync().expect("the steps succeed");
        Self { ms: per_step(), host_ms }
    }

    pub fn median(mut round: impl FnMut() -> Self) -> Self {
        let mut rounds = [(); ROUNDS].map(|()| round());
        rounds.sort_by(|one, other| one.ms.total_cmp(&other.ms));
        rounds[ROUNDS / 2]
    }
}
