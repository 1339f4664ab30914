//! What a stretch of work launched, on which route, and why.

mod render;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::base::document::{self, Document, check_text};
use crate::store::Archive;
use crate::{Error, Result};

/// The most launches in an explanation.
pub(crate) const MOST_NODES: usize = 16_384;

/// A graph after fusion, and the plans that it ran. `Display` gives it as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation(pub(crate) Stored);

/// The stored form, version 1. Every later release must read it: add only optional fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stored {
    pub(crate) format: String,
    pub(crate) version: u32,
    pub(crate) values: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) plans: Archive,
}

/// What a tensor's memory holds from one write to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Value {
    /// Its element type, such as `f32`.
    pub dtype: String,
    /// Its shape, as the first launch that touched it saw it.
    pub shape: Vec<usize>,
}

/// One launch of a kernel, or one call into a library.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Node {
    /// The tensor operations that fusion grouped. A group may take several nodes.
    pub operations: Vec<String>,
    /// Whose code ran.
    pub route: Route,
    /// The kernel's name, or the problem that a plan solves.
    pub name: String,
    /// What was tried before and why it was passed over, and then why this ran.
    pub reasons: Vec<String>,
    /// The positions in [`Explanation::values`] of what it reads, or writes over.
    pub inputs: Vec<usize>,
    /// Those of what it writes.
    pub outputs: Vec<usize>,
}

/// Whose code a [`Node`] runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Route {
    /// Several operations as one plan of the vendor's library.
    FusionPlan,
    /// One call into the vendor's library.
    Vendor,
    /// A user's engine.
    Engine,
    /// A generated kernel.
    Kernel,
    /// A captured graph.
    Replay,
}

impl Explanation {
    /// The launches, in order.
    pub fn nodes(&self) -> &[Node] {
        &self.0.nodes
    }

    /// The edges. One that no node writes came from outside, or from the host.
    pub fn values(&self) -> &[Value] {
        &self.0.values
    }

    /// The graph and its plans as JSON.
    pub fn to_json(&self) -> String {
        document::to_json(&self.0)
    }

    /// The same in a compact binary form.
    pub fn to_binary(&self) -> Vec<u8> {
        document::to_binary(&self.0)
    }

    /// Reads what [`to_json`](Self::to_json) or [`to_binary`](Self::to_binary) gave, in this
    /// release or an earlier one.
    ///
    /// # Errors
    /// If it is anything else, is damaged, or holds more than 32 MiB.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let refusal = |cause| Error::Invalid(format!("cannot load an explanation: {cause}"));
        document::load(bytes).map(Self).map_err(refusal)
    }
}

impl Archive {
    /// Reads and checks a file in either form: an archive, or an explanation with its plans.
    pub fn read(path: &std::path::Path) -> Result<Self> {
        let bytes = std::fs::File::open(path).and_then(document::read_to_limit);
        let load = |it: Vec<u8>| match document::is::<Stored>(&it) {
            true => document::load::<Stored>(&it).map(|it| it.plans),
            false => document::load(&it),
        };
        let archive = bytes.map_err(|error| error.to_string()).and_then(load);
        archive.map_err(|cause| Error::Invalid(format!("cannot import {path:?}: {cause}")))
    }
}

impl Document for Stored {
    const FORMAT: &str = "burn-miopen graph";
    const VERSION: u32 = 1;

    fn check(&self) -> Result<(), String> {
        if self.nodes.len() > MOST_NODES {
            return Err(format!(
                "it has {} nodes, and the limit is {MOST_NODES}",
                self.nodes.len()
            ));
        }
        for (number, value) in self.values.iter().enumerate() {
            check_text(&value.dtype).map_err(|cause| format!("value {number} {cause}"))?;
        }
        let mut is_touched = vec![false; self.values.len()];
        for (number, node) in self.nodes.iter().enumerate() {
            let mut texts = node.operations.iter().chain(&node.reasons).chain([&node.name]);
            texts.try_for_each(|it| check_text(it)).map_err(|it| format!("node {number} {it}"))?;
            for (values, is_write) in [(&node.inputs, false), (&node.outputs, true)] {
                for &value in values {
                    let fault =
                        match is_touched.get_mut(value).map(|it| std::mem::replace(it, true)) {
                            None => "does not exist",
                            Some(true) if is_write => "was read or written before",
                            Some(_) => continue,
                        };
                    return Err(format!("value {value} of node {number} {fault}"));
                }
            }
        }
        self.plans.check()
    }
}
