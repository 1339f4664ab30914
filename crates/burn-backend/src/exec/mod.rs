//! The deferred graph, and running it.
//!
//! An operation is checked and recorded in its thread's [`Queue`], and runs later in a batch, where
//! the passes see it beside its neighbours. Any pending [`Node`] can be computed at any time from
//! its inputs, so the passes only ever save work: a value that they skipped is still there to read.

mod batch;
mod cache;
mod call;
mod capture;
mod dormant;
mod executor;
mod explain;
mod external;
mod joins;
mod key;
mod node;
mod novelty;
mod origin;
mod queue;
mod record;
mod repeat;
mod script;
mod snapshot;
mod turns;
mod vendor;
mod walk;
mod widened;

pub(crate) use capture::CapturedGraph;
pub(crate) use executor::Executor;
pub(crate) use node::{Node, Rectified};
pub(crate) use origin::{Attended, Contents, Norm, Origin, Pieces};
use queue::Queue;
pub(crate) use record::{Operation, defer, defer_parts};
