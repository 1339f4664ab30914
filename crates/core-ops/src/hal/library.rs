//! What a platform's libraries implement: they list algorithms and build them, and choose nothing.

pub use burn_miopen_ffi::Support;

use super::{Choice, DevicePtr, Operands, Problem};
use crate::Result;

/// How an operation's implementation is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Search {
    /// Start with the best guess, and time the candidates once a problem has run long enough to
    /// pay for that.
    Auto,
    /// Ask the library's database and heuristics, and time nothing.
    Immediate,
    /// Time the candidates before a problem's first run.
    Find,
    /// Also tune each candidate's parameters.
    Exhaustive,
}

/// The settings that shape a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PlanOptions {
    /// How to choose an algorithm.
    pub search: Search,
    /// The most workspace that a plan may ask for, in bytes.
    pub workspace_limit: usize,
    /// Whether results must repeat bit for bit.
    pub deterministic: bool,
    /// Whether `f32` products may round their operands to TF32.
    pub tf32: bool,
    /// The id of the one MIOpen solver that immediate mode may take, for `burn-miopen driver`.
    pub solver: Option<u64>,
}

/// How many of its algorithms for a matrix product a library is asked for.
pub(super) const MOST_PRODUCT_CANDIDATES: usize = 6;

/// One way in which a library could run a problem. Nothing has been compiled for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidate {
    /// Its algorithm, unless the library has only one.
    pub choice: Option<Choice>,
    /// Whether it is a reference implementation, which can be hundreds of times slower.
    pub is_naive: bool,
    /// Whether it launches its kernels once for each sample.
    pub loops_over_samples: bool,
    /// Whether listing it took long enough that a later process should be spared that.
    pub is_worth_storing: bool,
}

impl Candidate {
    /// The answer of a library that has one algorithm for a problem.
    pub fn only() -> Support<Vec<Self>> {
        Support::Yes(vec![Self::default()])
    }

    /// Algorithms that are known by their places in a list, from their workspaces.
    pub(super) fn ranked(workspaces: impl Iterator<Item = usize>) -> Support<Vec<Self>> {
        let candidate = |(id, workspace)| Self {
            choice: Some(Choice { id, workspace, ..Choice::default() }),
            ..Self::default()
        };
        match (0..).zip(workspaces).map(candidate).collect::<Vec<_>>() {
            none if none.is_empty() => Support::No("the library has no algorithm for it".into()),
            all => Support::Yes(all),
        }
    }

    /// The candidate that takes no choice, and then any others.
    pub(super) fn beside_default(others: Support<Vec<Self>>) -> Support<Vec<Self>> {
        let others = if let Support::Yes(others) = others { others } else { Vec::new() };
        Support::Yes([Self::default()].into_iter().chain(others).collect())
    }

    /// Whether its workspace, as far as that is known before it is built, is within the limit.
    pub fn fits(&self, options: &PlanOptions) -> bool {
        self.choice.as_ref().is_none_or(|choice| choice.workspace <= options.workspace_limit)
    }
}

/// Lends memory to a search, so that it never touches live data.
pub trait Scratch {
    /// Zeroed device memory that stays valid for all work queued before `search` returns.
    fn borrow(&mut self, bytes: usize) -> Result<DevicePtr>;
}

/// The vendor's libraries on one stream. Calls to it and to its plans never overlap.
pub trait Library: Send {
    /// What its databases and heuristics offer, best first, whatever workspace that needs. Nothing
    /// is compiled or launched.
    fn candidates(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
    ) -> Result<Support<Vec<Candidate>>>;

    /// The candidates that are worth timing. The library may compile and time to find them.
    fn search(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
        _scratch: &mut dyn Scratch,
    ) -> Result<Support<Vec<Candidate>>> {
        self.candidates(problem, options)
    }

    /// Builds a candidate, which may be another process's, with its [`Plan::new_code`] if there is
    /// any. Nothing is launched. An imported choice may hold any numbers.
    fn build(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
        choice: Option<&Choice>,
        code: Option<&[u8]>,
    ) -> Result<Support<Box<dyn Plan>>>;

    /// The source text that [`Plan::new_code`] depends on, if its plans have code.
    fn builder_source(&self) -> Option<&'static str> {
        None
    }
}

/// How a plan behaves, where that differs from what its problem says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// As [`Candidate::is_naive`].
    pub is_naive: bool,
    /// Whether it is the project's own dependency, which its tests cover, and needs no check.
    pub is_trusted: bool,
    /// Whether only a first run shows that the library takes this very shape.
    pub needs_trial: bool,
    /// Whether it sums a weight's gradient in the gradient itself, one sample after another. In a
    /// half type, such a sum loses more with each sample, and in the end stops growing.
    pub rounds_after_each_sample: bool,
    /// Whether a half-precision convolution that overflows upwards is written as the greatest
    /// finite value, instead of infinity.
    pub clamps_overflow: bool,
    /// Whether a convolution makes NaN of results near a non-finite operand, whose sums do not have it.
    pub spreads_non_finite: bool,
    /// Whether a convolution or its weight gradient is known to multiply padding, or a data gradient
    /// to have terms only where a tap lands. That decides where a non-finite factor gives NaN.
    pub has_exact_edges: bool,
    /// Whether an inference norm takes the root of the magnitude of a negative variance.
    pub ignores_variance_sign: bool,
    /// Whether a norm's gradient makes NaN of an infinite scale.
    pub loses_infinities: bool,
}

/// A problem's descriptors and algorithm. It may be dropped while its launches are still queued.
pub trait Plan: Send {
    /// Bytes of workspace that `run` needs.
    fn workspace_bytes(&self) -> usize;

    /// Its algorithm, as the library has accepted it.
    fn choice(&self) -> Option<Choice> {
        None
    }

    /// What the library has just compiled for it, if the library does not keep that itself.
    fn new_code(&self) -> Option<Vec<u8>> {
        None
    }

    /// How it behaves.
    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// Queues the work. Outputs are overwritten whole, whatever they and the workspace held.
    ///
    /// # Safety
    /// Every operand that [`Problem::operands`] lists is live memory of its stated size, aligned
    /// to [`OPERAND_ALIGNMENT`](super::OPERAND_ALIGNMENT); no output overlaps another operand;
    /// `workspace` has `workspace_bytes`.
    unsafe fn run(&mut self, operands: &Operands, workspace: DevicePtr) -> Result<()>;

    /// As [`run`](Self::run), for a first run, in which the library may still compile and refuse.
    ///
    /// # Safety
    /// As for `run`.
    unsafe fn try_run(&mut self, operands: &Operands, workspace: DevicePtr) -> Result<Support<()>> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.run(operands, workspace) }.map(Support::Yes)
    }
}
