//! The stored form, version 1. Every later release must read it: add only optional fields.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::hal::Choice;

/// Everything besides its problem that a record depends on. The texts are compared, never parsed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// The platform and the GPU's model.
    pub gpu: String,
    /// The name and version of each library.
    pub libraries: String,
    /// The settings and the vendor's variables that shape a plan.
    pub settings: String,
}

/// What is known about one problem.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// The problem in words, which are compared and never parsed.
    pub problem: String,
    /// The outcome of a search.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub choice: Option<Choice>,
    /// The outcome of checking the plan that `choice` gives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The outcome of timing the problem's candidates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub winner: Option<Winner>,
}

/// How a plan compared with an independent result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It gave that result.
    Agrees,
    /// It did not, and must not run.
    Disagrees,
}

/// The faster way to run a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Winner {
    /// The vendor's plan.
    Vendor,
    /// A generated kernel.
    Kernel,
    /// A convolution as unfolded windows and a matrix product.
    Unfolded,
}

impl Record {
    pub(crate) fn is_empty(&self) -> bool {
        self.choice.is_none() && self.verdict.is_none() && self.winner.is_none()
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facts = [
            self.choice.as_ref().map(Choice::to_string),
            self.verdict.map(|verdict| verdict.to_string()),
            self.winner.map(|winner| winner.to_string()),
        ];
        write!(
            f,
            "{}: {}",
            self.problem,
            facts.into_iter().flatten().collect::<Vec<_>>().join("; ")
        )
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Agrees => "agrees with an independent result",
            Self::Disagrees => "disagrees with an independent result",
        })
    }
}

impl fmt::Display for Winner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vendor => "the vendor's plan is faster",
            Self::Kernel => "the generated kernel is faster",
            Self::Unfolded => "unfolding is faster",
        })
    }
}
