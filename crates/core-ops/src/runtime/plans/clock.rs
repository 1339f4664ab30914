//! What the autotuner times, and a stand-in for its clock.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Winner;
use crate::hal::{Choice, Problem};

/// One way to run a problem.
#[derive(Clone, Debug, PartialEq)]
pub struct Contender {
    /// Whose code it is.
    pub winner: Winner,
    /// The vendor's algorithm, if it has several and runs the problem in one call.
    pub choice: Option<Choice>,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.winner, &self.choice) {
            (Winner::Vendor, Some(choice)) => f.write_str(&choice.algorithm()),
            (Winner::Vendor, None) => f.write_str("vendor"),
            (Winner::Kernel, _) => f.write_str("our kernels"),
            (Winner::Unfolded, _) => f.write_str("unfolded"),
        }
    }
}

/// What a [`Clock`] is asked about.
#[derive(Clone, Copy, Debug)]
pub enum Timed<'a> {
    /// One of the program's own runs of the problem.
    Run,
    /// One run of a contender.
    Contender(&'a Contender),
    /// Compiling and timing one contender.
    Trial,
    /// Some launches of it, as a driver's graph.
    Graph,
    /// The same, one by one.
    Launches,
}

/// Gives the tuner its times in place of the GPU and the host's clock, for tests.
#[derive(Clone)]
pub struct Clock(pub(crate) Arc<Script>);

type Script = dyn Fn(&Problem, Timed) -> Duration + Send + Sync;

impl Clock {
    /// A clock that answers with `script`.
    pub fn scripted(script: impl Fn(&Problem, Timed) -> Duration + Send + Sync + 'static) -> Self {
        Self(Arc::new(script))
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a scripted clock")
    }
}
