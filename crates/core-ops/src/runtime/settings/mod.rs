//! How a device is set up.

mod variables;

use std::ffi::OsString;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;

use crate::hal::{Format, PlanOptions, PlatformKind, RawStream, Search};
use crate::{Engine, Error, Result};

/// How device memory is obtained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AllocatorMode {
    /// Tensors share cached segments.
    Caching,
    /// One driver allocation of the exact size per tensor, so that a memory checker sees overruns.
    Exact,
}

/// Where each allocation gets a guard buffer, which no operation may write to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Guards {
    /// Nowhere.
    Off,
    /// Before its first byte.
    Before,
    /// After its last byte.
    After,
    /// On both sides.
    Both,
}

/// How a device is set up.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The platform to use, or `None` for the first that has a device.
    pub platform: Option<PlatformKind>,
    /// How device memory is obtained.
    pub allocator: AllocatorMode,
    /// Where allocations are guarded.
    pub guards: Guards,
    /// Whether neighbouring operations may run as one.
    pub fusion: bool,
    /// Whether each new fused plan of the vendor is checked once against the unfused path.
    pub verify_fusion: bool,
    /// Whether a second thread may make the calls into the driver.
    pub launch_thread: bool,
    /// Whether captures and repeated launches become driver graphs, or `None` for where that is sound.
    pub driver_graphs: Option<bool>,
    /// The layout for convolution and batch norm, or `None` for the best of each type.
    pub format: Option<Format>,
    /// The caller's stream, or `None` for one of the device's own.
    pub stream: Option<RawStream>,
    /// Where compiled kernels and plans are kept between runs.
    pub cache_dir: Option<PathBuf>,
    /// Where a Chrome trace is written.
    pub trace: Option<PathBuf>,
    /// Whether search results and verdicts are kept there, and taken from there.
    pub plan_store: bool,
    /// The user's convolution engines, in the order in which they are asked.
    pub engines: Vec<Arc<dyn Engine>>,
    /// What shapes the vendor's plans.
    pub plans: PlanOptions,
    /// How long a rank waits for the others.
    pub collective_timeout: Duration,
    /// How long a search may take before it is reported.
    pub long_search: Duration,
    /// How many plans and refusals are kept.
    pub plan_capacity: NonZeroUsize,
    /// The most elements in one call's input or output. A larger convolution's batch is split.
    pub largest_convolution: usize,
    /// Gives every kernel the 64-bit indices that only huge tensors need, so that tests reach them.
    pub wide_indices: bool,
    /// Whether a repeated batch runs from templates. Tests compare that with running it anew.
    pub templates: bool,
    /// Drops every operation, so that a benchmark can time Burn alone. Each result is an error.
    pub does_nothing: bool,
    /// Settles the choice of vendor or kernel without a timing, for tools and tests of one route.
    pub default_winner: Option<crate::Winner>,
    /// Gives the tuner scripted times, for tests.
    pub clock: Option<crate::runtime::plans::Clock>,
}

impl Settings {
    /// The defaults, as changed by the environment.
    pub fn from_env() -> Result<Self> {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            for (_, warning) in Self::misspelt_variables() {
                // Not to the log, which many programs never show. A closed stream is no error.
                _ = writeln!(std::io::stderr(), "burn-miopen: {warning}");
            }
        });
        variables::read(|name| std::env::var_os(name))
    }

    /// The variables that look like ours and are none, each with its warning.
    pub fn misspelt_variables() -> impl Iterator<Item = (OsString, String)> {
        let names = std::env::vars_os().filter(|it| !it.1.is_empty()).map(|it| it.0);
        names
            .filter_map(|name| variables::misspelling(&name.to_string_lossy()).map(|it| (name, it)))
    }

    /// Fails if two settings contradict each other.
    pub(crate) fn check(&self) -> Result<()> {
        if self.plans.deterministic
            && matches!(self.plans.search, Search::Find | Search::Exhaustive)
        {
            return Err(Error::Invalid(format!(
                "deterministic mode needs the auto or immediate search policy: {:?} chooses by the clock, \
                 so two runs could take different algorithms",
                self.plans.search
            )));
        }
        Ok(())
    }

    /// The options that plans are made with. Deterministic mode times nothing.
    pub(crate) fn plan_options(&self) -> PlanOptions {
        let search = if self.plans.deterministic { Search::Immediate } else { self.plans.search };
        PlanOptions { search, ..self.plans }
    }

    /// Fails if `wanted` differs from these, the settings of the open device `index`, in anything
    /// that a caller can choose.
    pub(crate) fn check_same(&self, wanted: &Self, index: usize) -> Result<()> {
        let mut pairs = self.choices().into_iter().zip(wanted.choices());
        match pairs.find(|(current, wanted)| current != wanted) {
            Some(((setting, current), (_, wanted))) => {
                Err(Error::AlreadyOpen { index, setting, current, wanted })
            }
            None => Ok(()),
        }
    }

    fn choices(&self) -> [(&'static str, String); 11] {
        fn given(value: Option<impl std::fmt::Debug>) -> String {
            value.map_or("its default".into(), |value| format!("{value:?}"))
        }
        [
            ("search", format!("{:?}", self.plans.search)),
            ("workspace_limit", self.plans.workspace_limit.to_string()),
            ("deterministic", self.plans.deterministic.to_string()),
            ("tf32", self.plans.tf32.to_string()),
            ("fusion", self.fusion.to_string()),
            ("verify_fusion", self.verify_fusion.to_string()),
            ("layout", given(self.format)),
            ("allocator", format!("{:?}", self.allocator)),
            ("guards", format!("{:?}", self.guards)),
            ("engines", format!("{:?}", self.engines)),
            ("stream", given(self.stream.map(RawStream::as_ptr))),
        ]
    }
}
