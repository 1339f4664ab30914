//! Part of the stored form, version 1: add only optional fields.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An algorithm, in the numbers by which its library knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// MIOpen's solver, cuDNN's engine, or a place in the list of hipBLASLt or cuBLASLt.
    pub id: u32,
    /// The family of MIOpen's solver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<u32>,
    /// The type and value of each knob of cuDNN's engine.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub knobs: Vec<(u32, i64)>,
    /// The bytes of workspace that it needs.
    pub workspace: usize,
    /// Whether it came from a file, and no library here has accepted it yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
}

impl Choice {
    /// Its name, which tells it from the problem's other choices.
    pub(crate) fn algorithm(&self) -> String {
        let kind = if self.family.is_some() { "solver" } else { "engine" };
        let knobs = self.knobs.iter().map(|(knob, value)| format!(" k{knob}={value}"));
        format!("{kind} {}{}", self.id, knobs.collect::<String>())
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.algorithm())?;
        write!(f, " with {} bytes of workspace", self.workspace)?;
        f.write_str(if self.imported { " (imported)" } else { "" })
    }
}
