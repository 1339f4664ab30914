//! The engines that can run an operation graph, and the plan of one.

use cudarc::cudnn::sys;
use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendBehaviorNote_t::CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnBackendHeurMode_t::{self, *};
use cudarc::cudnn::sys::cudnnBackendNumericalNote_t::*;

use super::descriptor::{Behavior, Descriptor, Note};
use super::{Graph, choice};
use crate::hal::Choice;
use crate::hal::cuda::status::{Attempt, Failure, Status, support, warn_on_drop};
use crate::hal::{
    Candidate, DevicePtr, Direction, Operands, Plan, PlanOptions, Problem, Search, Support, Traits,
};
use crate::{DType, Error, Result};

/// How many of the heuristic's first choices are candidates, unless the search is exhaustive.
const CANDIDATES: usize = 10;
/// More than cuDNN has notes on behavior.
const BEHAVIOR_SLOTS: usize = 16;

/// A graph and one engine for it.
pub(in crate::hal::cuda) struct GraphPlan {
    engine: Engine,
    choice: Choice,
    traits: Traits,
    /// What the engine's configuration was made from.
    _parts: Vec<Descriptor>,
    graph: Graph,
}

/// Asks no heuristic, and compiles nothing if cuDNN takes `code`.
pub(in crate::hal::cuda) fn build_engine(
    problem: &Problem,
    graph: Graph,
    options: &PlanOptions,
    choice: &Choice,
    code: Option<&[u8]>,
) -> Attempt<GraphPlan> {
    let (configuration, _parts) = choice::configure(&graph, choice)?;
    let engine = Engine::new(&graph, configuration, options, code)?;
    let choice = Choice { workspace: engine.workspace_bytes, imported: false, ..choice.clone() };
    let notes = numerical_notes(&engine.configuration)?;
    let has = |note| notes.contains(&Note(note as u32));
    let spreads_non_finite = has(CUDNN_NUMERICAL_NOTE_WINOGRAD) || has(CUDNN_NUMERICAL_NOTE_FFT);
    // These multiply whole tiles, whatever lies under them.
    let has_exact_edges = (spreads_non_finite || has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE))
        && !matches!(problem, Problem::Convolution(_, Direction::BackwardData));
    let traits = Traits { spreads_non_finite, has_exact_edges, ..Traits::default() };
    Ok(GraphPlan { engine, choice, traits, _parts, graph })
}

/// The engines that `options` allow, in the heuristic's order.
pub(in crate::hal::cuda) fn candidates(
    graph: &Graph,
    options: &PlanOptions,
) -> Attempt<Vec<Candidate>> {
    let wanted = if options.search == Search::Exhaustive { usize::MAX } else { CANDIDATES };
    let mut last_reason = "it offers none".to_owned();
    for mode in [CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK] {
        let mut allowed = match configurations(graph, mode) {
            Err(Failure::Refused(reason)) => {
                last_reason = reason;
                continue;
            }
            other => other?,
        };
        allowed.retain(|configuration| {
            let checked = check_engine(graph, configuration, options);
            checked.map_err(|failure| last_reason = Error::from(failure).to_string()).is_ok()
        });
        // Compiling an engine takes a second or so, which only a last resort is worth.
        let is_precompiled = |it: &Descriptor| !is_compiled(it).unwrap_or(false);
        if matches!(options.search, Search::Auto | Search::Find) {
            match allowed.iter().any(is_precompiled) {
                true => allowed.retain(is_precompiled),
                false => allowed.truncate(1),
            }
        }
        if !allowed.is_empty() {
            let candidate = |configuration| {
                let choice = Some(choice::describe(configuration)?);
                Ok(Candidate { choice, is_worth_storing: true, ..Candidate::default() })
            };
            return allowed.iter().take(wanted).map(candidate).collect();
        }
    }
    Err(Failure::Refused(format!("no engine of cuDNN fits: {last_reason}")))
}

fn check_engine(graph: &Graph, configuration: &Descriptor, options: &PlanOptions) -> Attempt<()> {
    check_numerics(configuration, graph.dtype, options)?;
    if Some(choice::engine_id(configuration)?) == graph.faulty_engine {
        return Err(Failure::Refused("the last one is known to give wrong numbers".to_owned()));
    }
    Ok(())
}

fn configurations(graph: &Graph, mode: cudnnBackendHeurMode_t) -> Attempt<Vec<Descriptor>> {
    let heuristic = Descriptor::new(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
        .with(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &graph.descriptor)?
        .with(CUDNN_ATTR_ENGINEHEUR_MODE, &mode)?
        .finalize()?;
    let slots = (0..heuristic.count::<Descriptor>(CUDNN_ATTR_ENGINEHEUR_RESULTS)?)
        .map(|_| Descriptor::new(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR))
        .collect::<Attempt<Vec<_>>>()?;
    if slots.is_empty() { Ok(slots) } else { heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, slots) }
}

/// Whether cuDNN compiles the engine's kernels at run time.
fn is_compiled(configuration: &Descriptor) -> Attempt<bool> {
    let slots = vec![Behavior(u32::MAX); BEHAVIOR_SLOTS];
    let notes = choice::engine_of(configuration)?.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, slots)?;
    Ok(notes.contains(&Behavior(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION as u32)))
}

/// Refuses an engine whose arithmetic is looser than `options` allow.
fn check_numerics(configuration: &Descriptor, dtype: DType, options: &PlanOptions) -> Attempt<()> {
    let (notes, true_f32) = (numerical_notes(configuration)?, dtype == DType::F32 && !options.tf32);
    for (note, forbidden, fault) in [
        (CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, true, "narrows its inputs"),
        (CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, true, "sums in a narrow type"),
        (CUDNN_NUMERICAL_NOTE_TENSOR_CORE, true_f32, "rounds to TF32"),
        (CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, options.deterministic, "is not deterministic"),
    ] {
        if forbidden && notes.contains(&Note(note as u32)) {
            return Err(Failure::Refused(format!("the last one {fault}")));
        }
    }
    Ok(())
}

fn numerical_notes(configuration: &Descriptor) -> Attempt<Vec<Note>> {
    let slots = vec![Note::default(); CUDNN_NUMERICAL_NOTE_TYPE_COUNT as usize];
    choice::engine_of(configuration)?.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, slots)
}

/// An engine, built for one graph.
struct Engine {
    plan: Descriptor,
    configuration: Descriptor,
    /// Whether `plan` was read from stored code.
    is_loaded: bool,
    workspace_bytes: usize,
}

impl Engine {
    fn new(
        graph: &Graph,
        configuration: Descriptor,
        options: &PlanOptions,
        code: Option<&[u8]>,
    ) -> Attempt<Self> {
        check_engine(graph, &configuration, options)?;
        let start = || Descriptor::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        let finish = |plan: Descriptor| {
            plan.with(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, &graph.handle.raw)?.finalize()
        };
        let load = |code: &[u8]| {
            finish(start()?.with_all(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, code)?)
        };
        let loaded = code.and_then(|code| optional("load a stored plan", load(code)));
        let is_loaded = loaded.is_some();
        let plan = match loaded {
            Some(plan) => plan,
            None => {
                finish(start()?.with(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &configuration)?)?
            }
        };
        let sizes = plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, vec![0i64])?;
        let workspace_bytes = sizes.iter().sum::<i64>() as usize;
        if workspace_bytes > options.workspace_limit {
            let reason = format!("the last one needs {workspace_bytes} bytes of workspace");
            return Err(Failure::Refused(reason));
        }
        Ok(Self { plan, configuration, is_loaded, workspace_bytes })
    }

    /// The plan with its kernels, if cuDNN compiled any for it.
    fn serialize(&self) -> Attempt<Option<Vec<u8>>> {
        if !is_compiled(&self.configuration)? {
            return Ok(None);
        }
        let name = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
        self.plan.read(name, vec![0u8; self.plan.count::<u8>(name)?]).map(Some)
    }

    /// # Safety
    /// As for [`Plan::run`], and `graph` is the one that this engine was built for.
    unsafe fn launch(
        &self,
        graph: &Graph,
        operands: &Operands,
        workspace: DevicePtr,
    ) -> Attempt<()> {
        graph.handle.stream.bind()?;
        let addresses = graph.bind(operands, workspace)?;
        // SAFETY: the caller vouches for the addresses.
        unsafe { sys::cudnnBackendExecute(graph.handle.raw, self.plan.raw(), addresses.raw()) }
            .check("cudnnBackendExecute")
    }
}

/// For what only saves a later start some time.
fn optional<T>(what: &str, attempt: Attempt<T>) -> Option<T> {
    attempt.map_err(|it| log::info!("cuDNN did not {what}: {}", Error::from(it))).ok()
}

impl Plan for GraphPlan {
    fn choice(&self) -> Option<Choice> {
        Some(self.choice.clone())
    }

    fn traits(&self) -> Traits {
        self.traits
    }

    fn new_code(&self) -> Option<Vec<u8>> {
        if self.engine.is_loaded { None } else { optional("save a plan", self.engine.serialize())? }
    }

    fn workspace_bytes(&self) -> usize {
        self.engine.workspace_bytes
    }

    unsafe fn try_run(&mut self, operands: &Operands, workspace: DevicePtr) -> Result<Support<()>> {
        // SAFETY: the caller's promise is the same, and the engine was built for this graph.
        let launched = unsafe { self.engine.launch(&self.graph, operands, workspace) };
        support(launched.map_err(Failure::into_refusal))
    }

    unsafe fn run(&mut self, operands: &Operands, workspace: DevicePtr) -> Result<()> {
        // SAFETY: the caller's promise is the same, and the engine was built for this graph.
        Ok(unsafe { self.engine.launch(&self.graph, operands, workspace) }?)
    }
}

impl Drop for GraphPlan {
    fn drop(&mut self) {
        // An engine may own kernels that cuDNN compiled for it.
        warn_on_drop(self.graph.handle.stream.synchronize());
    }
}
