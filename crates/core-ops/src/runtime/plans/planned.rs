//! A built plan, and the one place where plans run and are counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::kind;
use crate::base::exit;
use crate::explain::Route;
use crate::hal::{Activation, NormMode, Operands, Plan, Problem, Role, Support, Traits};
use crate::runtime::capture;
use crate::runtime::profiler::Label;
use crate::runtime::step::{Callee, Step};
use crate::runtime::trace;
use crate::store::Record;
use crate::{Context, DType, Error, Result, Tensor, Variation};

const NAIVE: &str = "only the vendor's naive solver fits, which can be hundreds of times slower: \
                     a higher workspace limit may admit another";
const UNCHECKED: &str = "there was no memory to check its plan";

/// A problem that the vendor's library, or a user's engine, has agreed to run.
pub(crate) struct Planned {
    pub(crate) problem: Problem,
    /// Kept here, since the thread that launches may have the plan locked.
    workspace_bytes: usize,
    pub(crate) traits: Traits,
    pub(crate) route: Route,
    /// Why it takes that route.
    pub(crate) reason: String,
    /// What the store would keep of it.
    pub(crate) record: Record,
    /// Whether it runs although its check could not.
    pub(crate) is_unchecked: bool,
    has_run: AtomicBool,
    pub(crate) plan: Arc<Mutex<Box<dyn Plan>>>,
}

impl Planned {
    pub(crate) fn new(problem: Problem, route: Route, reason: String, plan: Box<dyn Plan>) -> Self {
        Self {
            record: Record {
                problem: problem.to_string(),
                choice: plan.choice(),
                ..Record::default()
            },
            problem,
            route,
            reason,
            workspace_bytes: plan.workspace_bytes(),
            traits: plan.traits(),
            is_unchecked: false,
            has_run: AtomicBool::new(false),
            plan: Arc::new(plan.into()),
        }
    }

    pub(crate) fn is_an_engines(&self) -> bool {
        self.route == Route::Engine
    }

    /// Why each of its runs counts as a fallback.
    pub(crate) fn drawback(&self) -> Option<&'static str> {
        self.traits.is_naive.then_some(NAIVE).or(self.is_unchecked.then_some(UNCHECKED))
    }

    fn label(&self) -> Label {
        Label {
            name: self.record.problem.clone(),
            route: self.route,
            solver: self.record.choice.as_ref().map(|it| it.algorithm()),
            bytes: self.problem.operands().iter().map(|it| it.len * it.dtype.size()).sum(),
        }
    }

    /// Queues the plan. Each tensor is laid out as the problem says; roles it lacks are ignored.
    pub(crate) fn run(&self, cx: &mut Context, tensors: &[(Role, &Tensor)]) -> Result<()> {
        match self.try_run(cx, tensors)? {
            Support::Yes(()) => Ok(()),
            Support::No(reason) => Err(Error::Call(reason)),
        }
    }

    /// As [`run`](Self::run). The library may refuse a plan's first run.
    pub(crate) fn try_run(
        &self,
        cx: &mut Context,
        tensors: &[(Role, &Tensor)],
    ) -> Result<Support<()>> {
        let (mut operands, mut written) = (Operands::default(), SmallVec::<[_; 8]>::new());
        let mut traced = trace::Operands::default();
        for operand in self.problem.operands() {
            let given = tensors.iter().find(|(role, _)| *role == operand.role);
            let (_, tensor) = given.unwrap_or_else(|| panic!("{operand:?} is missing"));
            assert!(
                tensor.dtype() == operand.dtype
                    && tensor.is_aligned()
                    && tensor.layout().offset() + operand.len <= tensor.buffer_len(),
                "{tensor:?} cannot serve as {operand:?}"
            );
            operands[operand.role] = tensor.address();
            traced.push(tensor, operand.written);
            written.extend(operand.written.then(|| tensor.buffer()));
        }
        let workspace = cx.empty(&[self.workspace_bytes], DType::U8)?;
        let mut words = [workspace.address(); Operands::ROLES + 1];
        words[..Operands::ROLES].copy_from_slice(&operands.0);
        let step = Step { callee: &Callee::Plan(self.plan.clone()), words: &words };
        let (buffers, is_first) =
            (tensors.iter().map(|it| it.1.buffer()), !self.has_run.load(Relaxed));
        if is_first {
            cx.note_variation(Variation::Passing);
        }
        let timing = cx.start_timing(|| self.label())?;
        // A user's engine runs on the user's thread, and a first run may compile.
        if cx.prepare_launch(buffers, !self.is_an_engines() && !is_first)? {
            cx.defer(step, written);
        } else if is_first {
            let _outside_captures = capture::planning();
            // SAFETY: each operand was checked above, and callers pass fresh tensors as outputs.
            let answer = unsafe { self.plan.lock().try_run(&operands, workspace.address()) };
            exit::precede_destructors();
            if let refusal @ Support::No(_) = answer? {
                return Ok(refusal);
            }
            self.has_run.store(true, Relaxed);
        } else {
            // SAFETY: as above.
            unsafe { step.queue() }?;
        }
        cx.end_timing(timing)?;
        cx.tell_recorder(|recorder| {
            let of = |role| tensors.iter().find(|it| it.0 == role).expect("it was checked").1;
            let given = self.problem.operands();
            let given = given.iter().map(|it| (it.role as usize, of(it.role), it.written));
            let scratch = (!workspace.is_empty()).then_some((Operands::ROLES, &workspace, true));
            let pointers = given.chain(scratch);
            let pointers =
                pointers.map(|(word, it, writes)| (word, it.buffer(), it.address(), writes));
            recorder.note_launch(step, pointers, Vec::new());
        });
        cx.device.allocator().check_guards()?;
        let of = |role| tensors.iter().find(|it| it.0 == role).map(|it| it.1);
        if leaves_negative_zeros(&self.problem, of(Role::Input)) {
            of(Role::Output).inspect(|output| output.mark_unsigned_zeros());
        }
        match self.route {
            Route::Engine => cx.caches.stats.engine_calls += 1,
            _ => *kind(&mut cx.caches.stats, &self.problem).1 += 1,
        }
        cx.trace_launch(self.route, &self.record.problem, Some(&self.reason), &traced);
        Ok(Support::Yes(()))
    }
}

/// Whether the output may have -0.0 for 0.0. MIOpen's relu multiplies a negative value by zero, and
/// other activations keep the sign.
fn leaves_negative_zeros(problem: &Problem, input: Option<&Tensor>) -> bool {
    match problem {
        Problem::Activation(flat) => {
            flat.activation == Activation::Relu || input.is_some_and(Tensor::has_unsigned_zeros)
        }
        Problem::FusedConvolution(fused) => fused.activation == Some(Activation::Relu),
        Problem::FusedNorm(_, mode, activation) => {
            *mode != NormMode::Backward && *activation == Activation::Relu
        }
        _ => false,
    }
}
