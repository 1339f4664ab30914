//! Counters of what a device has done.

use std::fmt;

/// What a device has done since it was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Launches of generated kernels.
    pub launches: u64,
    /// Generated kernels that were compiled, rather than found in a cache.
    pub kernels_compiled: u64,
    /// Unfused calls into the vendor's libraries.
    pub vendor_calls: VendorCalls,
    /// Convolutions that ran on a user's engine.
    pub engine_calls: u64,
    /// Runs of a vendor's fusion plan.
    pub fusion_plans: u64,
    /// New fusion plans that were compared with the unfused path.
    pub fusion_checks: u64,
    /// Other new plans of the vendor's that were compared with a direct computation.
    pub plan_checks: u64,
    /// Problems whose candidates were timed.
    pub searches: u64,
    /// Launches and calls that checks and searches made. They are in no other counter.
    pub trial_dispatches: u64,
    /// Of the launches and calls, those that a repeated batch made without choosing them again.
    pub repeated_dispatches: u64,
    /// Replays of a captured graph, whose work is in no other counter, and launches of the driver
    /// graphs that repeated work becomes, whose work is.
    pub graph_replays: u64,
    /// Work that the vendor's libraries refused, and that took a slower route.
    pub fallbacks: Vec<Fallback>,
    /// Problems whose plan, or refusal, was already known.
    pub plan_hits: u64,
    /// Problems that had to be planned.
    pub plan_misses: u64,
    /// Those of them for which the plan store saved a search or a check.
    pub plan_store_hits: u64,
    /// Copies that put a tensor into another order in memory, for a vendor, a reshape or a read.
    pub transpositions: u64,
    /// Requests to the driver for device memory.
    pub driver_allocations: u64,
    /// Times that the host waited for the device.
    pub host_synchronizations: u64,
}

/// Unfused calls into the vendor's libraries, by kind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VendorCalls {
    /// Forward convolutions.
    pub convolution_forward: u64,
    /// Gradients of a convolution's input.
    pub convolution_backward_data: u64,
    /// Gradients of a convolution's weight.
    pub convolution_backward_weight: u64,
    /// Batch norms with given statistics.
    pub batch_norm_inference: u64,
    /// Batch norms that compute their statistics.
    pub batch_norm_training: u64,
    /// Gradients of a batch norm.
    pub batch_norm_backward: u64,
    /// Activations.
    pub activation_forward: u64,
    /// Gradients of an activation.
    pub activation_backward: u64,
    /// Matrix products.
    pub matmul: u64,
}

/// One reason for which one kind of work took a slower route.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fallback {
    /// The kind of work.
    pub op: &'static str,
    /// Why it was refused.
    pub reason: String,
    /// How often.
    pub count: u64,
}

/// The values of the counters that running an operation adds to, fallbacks aside.
pub(crate) type Work = [u64; 13];

impl Stats {
    /// Launches, calls of the vendor or an engine, and runs of fusion plans together.
    pub fn dispatches(&self) -> u64 {
        let calls = &self.vendor_calls;
        let convolutions = calls.convolution_forward
            + calls.convolution_backward_data
            + calls.convolution_backward_weight;
        let norms =
            calls.batch_norm_inference + calls.batch_norm_training + calls.batch_norm_backward;
        let activations = calls.activation_forward + calls.activation_backward;
        let unfused = convolutions + norms + activations + calls.matmul + self.engine_calls;
        self.launches + self.fusion_plans + unfused
    }

    fn work(&mut self) -> [&mut u64; 13] {
        let calls = &mut self.vendor_calls;
        [
            &mut self.launches,
            &mut self.fusion_plans,
            &mut self.plan_hits,
            &mut self.transpositions,
            &mut calls.convolution_forward,
            &mut calls.convolution_backward_data,
            &mut calls.convolution_backward_weight,
            &mut calls.batch_norm_inference,
            &mut calls.batch_norm_training,
            &mut calls.batch_norm_backward,
            &mut calls.activation_forward,
            &mut calls.activation_backward,
            &mut calls.matmul,
        ]
    }

    pub(crate) fn work_done(&mut self) -> Work {
        self.work().map(|it| *it)
    }

    pub(crate) fn add_repeated(&mut self, work: &Work) {
        let before = self.dispatches();
        self.work().into_iter().zip(work).for_each(|(counter, more)| *counter += more);
        self.repeated_dispatches += self.dispatches() - before;
    }

    /// Takes what a device that only runs trials has counted.
    pub(crate) fn take_trials(&mut self) -> Self {
        let fallbacks = std::mem::take(&mut self.fallbacks);
        // The plan cache points into the list of fallbacks.
        std::mem::replace(self, Self { fallbacks, ..Self::default() })
    }

    pub(crate) fn add_trials(&mut self, other: &Self) {
        self.kernels_compiled += other.kernels_compiled;
        self.fusion_checks += other.fusion_checks;
        self.plan_checks += other.plan_checks;
        self.searches += other.searches;
        self.trial_dispatches += other.trial_dispatches;
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = &self.vendor_calls;
        writeln!(f, "kernels: {} launches, {} compiled", self.launches, self.kernels_compiled)?;
        writeln!(
            f,
            "vendor convolutions: {} forward, {} backward data, {} backward weight",
            calls.convolution_forward,
            calls.convolution_backward_data,
            calls.convolution_backward_weight
        )?;
        writeln!(
            f,
            "vendor batch norms: {} inference, {} training, {} backward",
            calls.batch_norm_inference, calls.batch_norm_training, calls.batch_norm_backward
        )?;
        writeln!(
            f,
            "vendor activations: {} forward, {} backward",
            calls.activation_forward, calls.activation_backward
        )?;
        writeln!(f, "vendor matmuls: {}", calls.matmul)?;
        writeln!(f, "engine calls: {}", self.engine_calls)?;
        writeln!(f, "fusion plans: {} runs, {} checks", self.fusion_plans, self.fusion_checks)?;
        writeln!(
            f,
            "trials: {} checks of plain plans, {} searches, {} dispatches",
            self.plan_checks, self.searches, self.trial_dispatches
        )?;
        writeln!(f, "repeated dispatches: {}", self.repeated_dispatches)?;
        writeln!(f, "graph replays: {}", self.graph_replays)?;
        writeln!(f, "plan cache: {} hits, {} misses", self.plan_hits, self.plan_misses)?;
        writeln!(f, "plan store: {} hits", self.plan_store_hits)?;
        writeln!(f, "transpositions: {}", self.transpositions)?;
        writeln!(f, "driver allocations: {}", self.driver_allocations)?;
        writeln!(f, "host synchronizations: {}", self.host_synchronizations)?;
        write!(f, "fallbacks: {}", self.fallbacks.iter().map(|it| it.count).sum::<u64>())?;
        self.fallbacks
            .iter()
            .try_for_each(|it| write!(f, "\n  {} x {}: {}", it.count, it.op, it.reason))
    }
}
