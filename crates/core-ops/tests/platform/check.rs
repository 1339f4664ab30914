//! Plans a problem, runs it on poisoned memory, and compares it with the reference.

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn_miopen_core::hal::{
    Format, Library, OPERAND_ALIGNMENT, Operand, Operands, Plan, PlanOptions, PlatformKind,
    Problem, Role, Scratch, Search, Support,
};
use burn_miopen_core::{DType, Result};

use crate::device::{Buffer, DEVICE, Loans};
use crate::reference;
use crate::values::{Random, Tensors, decode, encode};

pub const FLOATS: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];
pub const FORMATS: [Format; 2] = [Format::ChannelsFirst, Format::ChannelsLast];

/// A NaN in every floating-point type.
const POISON: u8 = 0xff;
/// Poisoned bytes after each operand and the workspace.
const GUARD_BYTES: usize = 256;

/// What a platform has to say to a problem.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Accepts,
    Refuses,
}

impl Answer {
    pub fn accepts_if(condition: bool) -> Self {
        if condition { Self::Accepts } else { Self::Refuses }
    }
}

/// Each platform's answer. Those of `hip` are Debian's MIOpen's.
#[derive(Clone, Copy)]
pub struct Answers {
    pub hip: Answer,
    /// `None` until it has been recorded on a card. An accepted plan must be right all the same.
    pub cuda: Option<Answer>,
    pub host: Answer,
}

impl Answers {
    /// For a problem that only the GPU libraries know.
    pub fn gpus(hip: Answer, cuda: Answer) -> Self {
        Self { hip, cuda: Some(cuda), host: Answer::Refuses }
    }

    fn here(self) -> Option<Answer> {
        match DEVICE.runtime.properties().platform {
            PlatformKind::Hip => Some(self.hip),
            PlatformKind::Cuda => self.cuda,
            PlatformKind::Host => Some(self.host),
            other => panic!("no answer is stated for {other}"),
        }
    }
}

pub struct Case {
    pub problem: Problem,
    pub options: PlanOptions,
    pub answers: Answers,
    /// Replaces seeded inputs with values of the test's own.
    pub prepare: fn(&Problem, &mut Tensors),
}

/// Checks every case, so that one failure does not hide the next.
pub fn check_all(cases: impl IntoIterator<Item = Case>) {
    let passed: Vec<_> =
        cases.into_iter().map(|case| catch_unwind(AssertUnwindSafe(|| case.check()))).collect();
    let failures = passed.iter().filter(|outcome| outcome.is_err()).count();
    assert!(failures == 0 && !passed.is_empty(), "{failures} of {} cases failed", passed.len());
}

impl Case {
    pub fn new(problem: Problem, answers: Answers) -> Self {
        let options = PlanOptions {
            search: Search::Immediate,
            workspace_limit: 1 << 28,
            deterministic: false,
            tf32: false,
            solver: None,
        };
        Self { problem, options, answers, prepare: |_, _| () }
    }

    pub fn with(mut self, change: impl FnOnce(&mut PlanOptions)) -> Self {
        change(&mut self.options);
        self
    }

    pub fn check(&self) {
        let label = format!("{:?} with {:?}", self.problem, self.options);
        let expected = self.answers.here();
        let mut library = DEVICE.library.lock();
        let support = self.first_plan(&mut **library);
        let mut plan = match support.unwrap_or_else(|error| panic!("{label}: {error}")) {
            Support::Yes(plan) => plan,
            Support::No(reason) => {
                assert!(expected != Some(Answer::Accepts), "{label} was refused: {reason}");
                assert!(!reason.is_empty(), "{label} was refused without a reason");
                return println!("refused {label}: {reason}");
            }
        };
        assert!(expected != Some(Answer::Refuses), "{label} was accepted");
        assert!(plan.workspace_bytes() <= self.options.workspace_limit, "{label}: workspace");

        let mut tensors = self.inputs();
        let results = self.run(plan.as_mut(), &tensors, &label);
        if self.options.deterministic {
            assert!(results == self.run(plan.as_mut(), &tensors, &label), "{label} did not repeat");
        }
        reference::solve(&self.problem, &mut tensors);
        for (Operand { role, dtype, .. }, bytes) in self.operands(true).zip(results) {
            let error = relative_error(&decode(&bytes, dtype), tensors.get(role));
            assert!(error <= self.tolerance(), "{label}: {role:?} is off by {error:.1e}");
            println!("{role:?} within {error:.1e} in {label}");
        }
    }

    /// The first of the library's candidates that builds and runs.
    fn first_plan(&self, library: &mut dyn Library) -> Result<Support<Box<dyn Plan>>> {
        let (problem, options, mut loans) = (&self.problem, &self.options, Loans::default());
        let listed = match options.search {
            Search::Immediate => library.candidates(problem, options)?,
            _ => library.search(problem, options, &mut loans)?,
        };
        let candidates = match listed {
            Support::Yes(candidates) => candidates,
            Support::No(reason) => return Ok(Support::No(reason)),
        };
        let mut last_reason = "it has no candidate".to_owned();
        for candidate in candidates {
            last_reason = match library.build(problem, options, candidate.choice.as_ref(), None)? {
                Support::No(reason) => reason,
                Support::Yes(mut plan) => {
                    let mut operands = Operands::default();
                    for operand in problem.operands() {
                        operands[operand.role] = loans.borrow(operand.bytes())?;
                    }
                    let workspace = loans.borrow(plan.workspace_bytes().max(1))?;
                    // SAFETY: each operand and the workspace was just borrowed at its full size.
                    match unsafe { plan.try_run(&operands, workspace) }? {
                        Support::Yes(()) => return Ok(Support::Yes(plan)),
                        Support::No(reason) => reason,
                    }
                }
            };
        }
        Ok(Support::No(last_reason))
    }

    fn operands(&self, written: bool) -> impl Iterator<Item = Operand> {
        self.problem.operands().into_iter().filter(move |operand| operand.written == written)
    }

    /// Seeded values, rounded to their type so that the reference starts from the same ones.
    fn inputs(&self) -> Tensors {
        let (mut tensors, mut random) = (Tensors::default(), Random(1));
        for Operand { role, len, .. } in self.operands(false) {
            let (low, high) = if role == Role::Variance { (0.25, 2.0) } else { (-1.0, 1.0) };
            tensors.set(role, random.uniform(len, low, high));
        }
        (self.prepare)(&self.problem, &mut tensors);
        for Operand { role, dtype, .. } in self.operands(false) {
            tensors.set(role, decode(&encode(tensors.get(role), dtype), dtype));
        }
        tensors
    }

    /// The bytes of each written operand. Nothing else may have changed.
    fn run(&self, plan: &mut dyn Plan, tensors: &Tensors, label: &str) -> Vec<Vec<u8>> {
        let mut operands = Operands::default();
        let mut placed = Vec::new();
        for operand in self.problem.operands() {
            let contents = match operand.written {
                true => vec![POISON; operand.bytes()],
                false => encode(tensors.get(operand.role), operand.dtype),
            };
            // An operand has the alignment that is promised, and no more.
            let memory = Guarded::new(OPERAND_ALIGNMENT, &contents);
            operands[operand.role] = memory.ptr();
            placed.push((operand, contents, memory));
        }
        let workspace = Guarded::new(GUARD_BYTES, &vec![POISON; plan.workspace_bytes()]);
        // SAFETY: each operand and the workspace is an allocation of its own, of the stated size.
        unsafe { plan.run(&operands, workspace.ptr()) }
            .unwrap_or_else(|error| panic!("{label}: {error}"));

        assert!(workspace.read().is_some(), "{label} wrote outside its workspace");
        let mut results = Vec::new();
        for (Operand { role, written, .. }, before, memory) in placed {
            let after = memory.read().unwrap_or_else(|| panic!("{label} wrote outside {role:?}"));
            if written {
                results.push(after);
            } else {
                assert!(after == before, "{label} changed {role:?}");
            }
        }
        results
    }

    /// For `f32` it is well under the error of TF32.
    fn tolerance(&self) -> f64 {
        match self.problem.operands()[0].dtype {
            DType::F64 => 1e-12,
            DType::F32 if !self.options.tf32 => 2e-5,
            DType::BF16 => 1.6e-2,
            _ => 2e-3,
        }
    }
}

/// The largest difference, over the largest expected value. NaN and infinity must match exactly.
fn relative_error(actual: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let finite = expected.iter().filter(|value| value.is_finite());
    let scale = finite.fold(f64::MIN_POSITIVE, |most, value| most.max(value.abs()));
    let difference = |(&actual, &expected): (&f64, &f64)| match (actual - expected).abs() {
        _ if actual == expected || (actual.is_nan() && expected.is_nan()) => 0.0,
        gap if gap.is_nan() => f64::INFINITY,
        gap => gap / scale,
    };
    actual.iter().zip(expected).map(difference).fold(0.0, f64::max)
}

/// Device memory between two poisoned margins.
struct Guarded {
    buffer: Buffer,
    margin: usize,
}

impl Guarded {
    fn new(margin: usize, contents: &[u8]) -> Self {
        let whole = [&vec![POISON; margin], contents, &[POISON; GUARD_BYTES]].concat();
        Self { buffer: Buffer::new(&whole), margin }
    }

    fn ptr(&self) -> u64 {
        self.buffer.ptr + self.margin as u64
    }

    /// The contents, unless a margin was written to.
    fn read(&self) -> Option<Vec<u8>> {
        let whole = self.buffer.read();
        let (before, rest) = whole.split_at(self.margin);
        let (contents, after) = rest.split_at(rest.len() - GUARD_BYTES);
        before.iter().chain(after).all(|&byte| byte == POISON).then(|| contents.to_vec())
    }
}
