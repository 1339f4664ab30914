//! Counts the work that takes a slower route, and warns of each reason once.

use crate::diagnostics::stats::Fallback;
use crate::hal::{Direction, NormMode, Problem};
use crate::{Context, Stats};

/// A reason can quote a size, so ever new shapes could bring ever new reasons, each with a warning.
const REASONS_PER_OP: usize = 8;
const FURTHER_REASONS: &str = "further reasons, which the debug log lists";

impl Context<'_> {
    /// Counts, and at first logs, a slow route that no refusal caused.
    pub fn count_fallback(&mut self, op: &'static str, reason: &str) {
        let counter = fallback_counter(&mut self.caches.stats, op, reason);
        self.count_at(counter);
        self.trace_reason(|| format!("{op} takes a fallback route: {reason}"));
    }

    pub(crate) fn count_at(&mut self, counter: usize) {
        // What a check or a search runs is not the program's work.
        if !self.is_paused() {
            self.count_now(counter);
        }
    }

    pub(crate) fn count_now(&mut self, counter: usize) {
        self.recorder.iter_mut().for_each(|it| it.note_fallback(counter));
        let Fallback { op, reason, count } = &mut self.caches.stats.fallbacks[counter];
        *count += 1;
        if *count == 1 {
            // Without a vendor's library, the fallback is the normal route.
            let is_normal = self.device.capabilities().layer_library.is_none();
            let level = if is_normal { log::Level::Debug } else { log::Level::Warn };
            log::log!(level, "{op} takes a fallback route: {reason}");
        }
    }
}

/// The position of a reason's counter.
pub(crate) fn fallback_counter(stats: &mut Stats, op: &'static str, reason: &str) -> usize {
    let position =
        |reason: &str| stats.fallbacks.iter().position(|it| it.op == op && it.reason == reason);
    if let Some(known) = position(reason) {
        return known;
    }
    let is_full = stats.fallbacks.iter().filter(|it| it.op == op).count() >= REASONS_PER_OP;
    let reason = if is_full { FURTHER_REASONS } else { reason };
    position(reason).unwrap_or_else(|| {
        stats.fallbacks.push(Fallback { op, reason: reason.to_owned(), count: 0 });
        stats.fallbacks.len() - 1
    })
}

/// The name of a problem's kind, and the counter of its runs.
pub(crate) fn kind<'s>(stats: &'s mut Stats, problem: &Problem) -> (&'static str, &'s mut u64) {
    let calls = &mut stats.vendor_calls;
    match problem {
        Problem::Convolution(_, Direction::Forward) => {
            ("convolution", &mut calls.convolution_forward)
        }
        Problem::Convolution(_, Direction::BackwardData) => {
            ("convolution backward data", &mut calls.convolution_backward_data)
        }
        Problem::Convolution(_, Direction::BackwardWeight) => {
            ("convolution backward weight", &mut calls.convolution_backward_weight)
        }
        Problem::BatchNorm(_, NormMode::Inference) => {
            ("batch norm inference", &mut calls.batch_norm_inference)
        }
        Problem::BatchNorm(_, NormMode::Training) => {
            ("batch norm training", &mut calls.batch_norm_training)
        }
        Problem::BatchNorm(_, NormMode::Backward) => {
            ("batch norm backward", &mut calls.batch_norm_backward)
        }
        Problem::Activation(_) => ("activation", &mut calls.activation_forward),
        Problem::ActivationBackward(_) => ("activation backward", &mut calls.activation_backward),
        Problem::FusedConvolution(_) => ("fused convolution", &mut stats.fusion_plans),
        Problem::FusedNorm(_, NormMode::Inference, _) => {
            ("fused batch norm inference", &mut stats.fusion_plans)
        }
        Problem::FusedNorm(_, NormMode::Training, _) => {
            ("fused batch norm training", &mut stats.fusion_plans)
        }
        Problem::FusedNorm(_, NormMode::Backward, _) => {
            ("fused batch norm backward", &mut stats.fusion_plans)
        }
        Problem::Matmul(_) => ("matmul", &mut calls.matmul),
        Problem::FusedMatmul(..) => ("fused matmul", &mut calls.matmul),
    }
}

impl Context<'_> {
    /// Runs a check or a search, whose launches and calls count only as trial dispatches.
    pub(crate) fn as_trial<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = Stats {
            fallbacks: Vec::new(),
            vendor_calls: self.caches.stats.vendor_calls.clone(),
            ..self.caches.stats
        };
        let result = work(self);
        let stats = &mut self.caches.stats;
        stats.trial_dispatches += stats.dispatches() - before.dispatches();
        stats.launches = before.launches;
        stats.transpositions = before.transpositions;
        stats.vendor_calls = before.vendor_calls;
        stats.engine_calls = before.engine_calls;
        stats.fusion_plans = before.fusion_plans;
        result
    }
}
