//! Which code did the work, read from a device's counters.

use std::fmt;

use burn_miopen_core::Stats;
use burn_miopen_core::hal::PlatformKind;
use serde::{Deserialize, Serialize};

type Counter = fn(&Stats) -> u64;

/// What one run was made of.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Route {
    /// Such as `MIOpen` or `2 generated kernels`.
    pub steps: Vec<String>,
    /// Why a faster route was not taken. On `host` there is none to miss.
    pub fallbacks: Vec<String>,
    /// Whether the later runs were replays of a graph of those steps.
    pub replayed: bool,
}

impl Route {
    pub fn between(before: &Stats, after: &Stats, platform: PlatformKind) -> Self {
        let (layers, products) = match platform {
            PlatformKind::Hip => ("MIOpen", "rocBLAS"),
            PlatformKind::Cuda => ("cuDNN", "cuBLAS"),
            _ => ("host", "gemm"),
        };
        let counters: [(String, Counter); 4] = [
            (format!("{layers} fusion plan"), |stats| stats.fusion_plans),
            (format!("{layers} call"), layer_calls),
            (format!("{products} call"), |stats| stats.vendor_calls.matmul),
            ("generated kernel".into(), |stats| stats.launches),
        ];
        let steps = counters.into_iter().filter_map(|(name, counter)| {
            match counter(after) - counter(before) {
                0 => None,
                1 => Some(format!("1 {name}")),
                count => Some(format!("{count} {name}s")),
            }
        });
        let fallbacks = after
            .fallbacks
            .iter()
            .filter(|it| platform != PlatformKind::Host && !before.fallbacks.contains(it))
            .map(|it| format!("{}: {}", it.op, it.reason));
        Self { steps: steps.collect(), fallbacks: fallbacks.collect(), replayed: false }
    }
}

/// The command has no engines.
fn layer_calls(stats: &Stats) -> u64 {
    stats.dispatches() - stats.launches - stats.fusion_plans - stats.vendor_calls.matmul
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.steps.join(" + "))?;
        f.write_str(if self.replayed { ", replayed as a graph" } else { "" })
    }
}
