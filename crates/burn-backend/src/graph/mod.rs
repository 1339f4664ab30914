//! The deferred graph.
//!
//! An operation is checked and recorded on its thread's [`Lane`], and runs later in a batch, where
//! the fusion pass sees it beside its neighbours. Any pending [`Node`] can be computed at any time
//! from its inputs, so fusion only ever saves work: a value that it skipped is still there to read.

mod batch;
mod capture;
mod chains;
mod engine;
mod execute;
mod lane;
mod node;
mod record;
mod script;
mod sheaves;
mod turns;

pub(crate) use batch::{Batch, Item, Kind};
pub(crate) use capture::CapturedGraph;
pub(crate) use engine::Engine;
pub(crate) use lane::{Lane, WINDOW};
pub(crate) use node::{Map, Node, Op, Rectified};
pub(crate) use record::{create, defer, defer_list, defer_many, defer_parts, record, record_parts};
