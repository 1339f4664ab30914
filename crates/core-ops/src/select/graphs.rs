//! Checks a driver's graph where HIP's have failed: on launches that end in a partial block, and on
//! inputs that change between replays. The same launches show whether graphs are faster there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::tune::Timed;
use crate::hal::{Activation, Pointwise, Problem, Real};
use crate::ops::{activation, copy};
use crate::runtime::graphs::{RUN_LENGTHS, Standing};
use crate::{Context, DType, Device, Error, Graph, Result, Tensor};

/// A prime, so that no block size divides it.
const LEN: usize = 1021;
/// The shortest run, where a graph gains least.
const LAUNCHES: usize = *RUN_LENGTHS.start();
const REPLAYS: usize = 4;
/// One launch too few changes a negative value by 4e-3, and rounding in 256 of them by 2e-5.
const SLOPE: f64 = 1.0 - 1.0 / 256.0;
const ACTIVATION: Activation = Activation::LeakyRelu(Real::new(SLOPE));
const TOLERANCE: f64 = 1e-4;
const TIMINGS: usize = 8;

impl Device {
    /// Captures up to 256 launches, calls `on_captured`, and compares replays with the CPU's values.
    /// Gives the largest relative error.
    pub fn check_graph(&self, launches: usize, on_captured: impl FnOnce()) -> Result<f64> {
        let (input, faults) = (self.upload_values(0)?, Arc::default());
        let ((output, activations), mut graph) =
            self.capture(&faults, |cx| chain(cx, &input, launches))?;
        on_captured();

        // Capturing has run the work too. If that is wrong already, the graph is not at fault.
        let mut largest_error = self.compare(&output, &values(0), activations)?;
        for round in 1..=REPLAYS {
            let fresh = self.upload_values(round)?;
            copy::copy_into(&mut self.context(faults.clone()), &fresh, &input)?;
            graph.replay(&mut self.context(faults.clone()))?;
            largest_error = self.compare(&output, &values(round), activations)?.max(largest_error);
        }
        Ok(largest_error)
    }

    fn upload_values(&self, round: usize) -> Result<Tensor> {
        self.upload(bytemuck::cast_slice(&values(round)), &[LEN], DType::F32)
    }

    fn compare(&self, output: &Tensor, input: &[f32], activations: i32) -> Result<f64> {
        let (mut actual, mut largest) = (vec![0_f32; LEN], 0_f64);
        self.download(output, bytemuck::cast_slice_mut(&mut actual))?;
        for (at, (&x, &got)) in input.iter().zip(&actual).enumerate() {
            let want = f64::from(x) * if x < 0.0 { SLOPE.powi(activations) } else { 1.0 };
            let error = (f64::from(got) / want - 1.0).abs();
            if error.is_nan() || error > TOLERANCE {
                return Err(Error::Call(format!(
                    "wrong values in the output: element {at} is {got}, and should be {}",
                    want as f32
                )));
            }
            largest = largest.max(error);
        }
        Ok(largest)
    }

    /// Checks the driver's graphs before a program's capture relies on them, unless a setting or the
    /// driver's release decides. The caller must not have the device's context.
    pub fn vet_graphs(&self) {
        let graphs = &self.runtime.submissions.graphs;
        let is_open = self.settings().driver_graphs.is_none() && self.graph_obstacle().is_none();
        if is_open && !self.capabilities().is_cpu() && graphs.found_fault.get().is_none() {
            let mut bench = self.bench.lock();
            self.find_graph_fault(&mut bench);
            self.clear(&mut bench);
        }
    }

    /// Holds the check, once for each device.
    fn find_graph_fault(&self, bench: &mut Option<Box<Device>>) -> Option<&str> {
        let check = || {
            let checked = self.opened(bench).and_then(|it| it.check_graph(LAUNCHES, || ()));
            checked.err().map(|error| format!("the driver's graphs failed their check ({error})"))
        };
        self.runtime.submissions.graphs.found_fault.get_or_init(check).as_deref()
    }

    /// Decides on the bench whether repeated launches become graphs, if that is due.
    pub(super) fn try_graphs(&self) {
        let graphs = &self.runtime.submissions.graphs;
        if *graphs.standing.lock() != Standing::TrialIsDue {
            return;
        }
        let Some(mut bench) = self.bench.try_lock() else { return };
        let are_faster = match self.find_graph_fault(&mut bench) {
            Some(fault) => Err(fault.to_owned()),
            // What is still queued would disturb the timings.
            None => (self.runtime().synchronize())
                .and_then(|()| self.opened(&mut bench)?.is_graph_faster())
                .map_err(|error| format!("the driver's graphs could not be timed ({error})")),
        };
        self.clear(&mut bench);
        let are_faster = are_faster.unwrap_or_else(|failure| {
            let reason = format!("{failure}, so launches stay apart");
            self.context(Arc::default()).count_fallback("driver graph", &reason);
            false
        });
        log::info!(
            "repeated launches {} driver graphs",
            if are_faster { "become" } else { "do not become" }
        );
        let standing = &mut *graphs.standing.lock();
        if *standing == Standing::TrialIsDue {
            *standing = if are_faster { Standing::InUse(LAUNCHES) } else { Standing::Off };
        }
    }

    /// Than its launches one by one.
    fn is_graph_faster(&self) -> Result<bool> {
        let input = self.upload_values(0)?;
        let (_, mut graph) = self.capture(&Arc::default(), |cx| chain(cx, &input, LAUNCHES))?;
        let whole = self.time_replay(&mut graph, Timed::Graph)?;
        graph.take_apart();
        let apart = self.time_replay(&mut graph, Timed::Launches)?;
        log::debug!("a graph takes {whole:?}, and its launches one by one {apart:?}");
        Ok(whole < apart)
    }

    /// From the call to the end of its work, at best.
    fn time_replay(&self, graph: &mut Graph, timed: Timed) -> Result<Duration> {
        let problem = Pointwise { dtype: DType::F32, len: LEN, activation: ACTIVATION };
        if let Some(time) = self.scripted(&Problem::Activation(problem), timed) {
            return Ok(time);
        }
        (0..TIMINGS).try_fold(Duration::MAX, |best, _| {
            let start = Instant::now();
            graph.replay(&mut self.context(Arc::default()))?;
            self.runtime().synchronize().map(|()| best.min(start.elapsed()))
        })
    }
}

/// Leaky relus on the vendor's library, or copies where it has none. Also counts the former.
fn chain(cx: &mut Context, input: &Tensor, launches: usize) -> Result<(Tensor, i32)> {
    let (mut x, mut activations) = (input.clone(), 0);
    for _ in 0..launches {
        if let Some(y) = activation::forward(cx, &x, ACTIVATION)? {
            (x, activations) = (y, activations + 1);
        } else {
            let y = cx.empty(&[LEN], DType::F32)?;
            copy::copy_into(cx, &x, &y)?;
            x = y;
        }
    }
    Ok((x, activations))
}

/// Values of either sign, whose size is between 1 and 2. Each differs from round to round.
fn values(round: usize) -> Vec<f32> {
    let size = |at: usize| 1.0 + ((at * 7 + round * 13) % 64) as f32 / 64.0;
    (0..LEN).map(|at| if (at + round).is_multiple_of(3) { size(at) } else { -size(at) }).collect()
}
