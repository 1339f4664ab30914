//! What the passes end in, and the executor walks.

use burn_miopen_core::ops::fused::{Output, Preference};
use burn_miopen_core::{Dims, Function, Layout, Program};
use smallvec::SmallVec;

use crate::ir::{Graph, Id, Ids, Op, Scalar};

pub(crate) struct Schedule {
    /// As the passes left it. Steps refer to its values, and the lists below to recorded nodes.
    pub(crate) graph: Graph,
    pub(crate) has_joins: bool,
    pub(crate) steps: Vec<Step>,
    /// How often the steps read each value.
    pub(crate) reads: Vec<u32>,
    /// For each value, the recorded node that the steps take it from or give it to.
    pub(crate) nodes: Vec<Option<u32>>,
    /// What goes back into the queue, since later operations may still fuse with it.
    pub(crate) open: Vec<Id>,
    /// Small results that wait to share their launches, and the bytes that those keep alive.
    pub(crate) parked: (Vec<Id>, usize),
    /// What stays pending, since nothing needs it, each with whether it is held itself.
    pub(crate) skipped: Vec<(Id, bool)>,
    /// Skipped values, each with the relu of it that shows its sign, as a value of the steps.
    pub(crate) stand_ins: Vec<[Id; 2]>,
}

pub(crate) struct Step {
    pub(crate) work: Work,
    /// Its name in errors.
    pub(crate) name: &'static str,
    /// What it computes, and what the passes did to that, for `explain`.
    pub(crate) operations: Vec<&'static str>,
    pub(crate) notes: Vec<&'static str>,
}

pub(crate) enum Work {
    /// An operation on its own. Its results are itself or its parts.
    Call { value: Id, results: Ids },
    /// Kernels with one program, of which none reads what another writes.
    Kernels(Vec<Kernel>),
    /// Each part is either copied into the result, or computed there by its kernel.
    Concat { value: Id, kernels: Vec<Option<Kernel>>, preference: Preference },
}

pub(crate) struct Kernel {
    pub(crate) program: Program,
    pub(crate) space: Dims,
    pub(crate) loads: Vec<Load>,
    pub(crate) scalars: SmallVec<[Scalar; 4]>,
    pub(crate) stores: Vec<Store>,
    /// The values that it computes, in their order.
    pub(crate) computed: Vec<Id>,
    pub(crate) lone_activation: Option<LoneActivation>,
}

pub(crate) struct Load {
    pub(crate) value: Id,
    /// Its element at each point of the space.
    pub(crate) index: Layout,
    /// Whether that is what broadcasting gives.
    pub(crate) is_plain: bool,
}

pub(crate) struct Store {
    pub(crate) value: Id,
    pub(crate) output: Output,
    /// A bit for each load that it depends on, and whether it can meet bad data itself.
    pub(crate) sources: (u32, bool),
}

/// A whole kernel that the vendor has a call for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LoneActivation {
    Forward(Function),
    /// Of the activation's output and that one's gradient.
    Backward(Function),
    /// Of a sigmoid's input and its output's gradient.
    SigmoidAgain,
}

impl Step {
    pub(super) fn new(graph: &Graph, work: Work, refusal: Option<&'static str>) -> Self {
        let values: Vec<_> = match &work {
            Work::Call { value, results } => {
                [value].into_iter().chain(results.iter().filter(|it| *it != value)).collect()
            }
            Work::Kernels(kernels) => kernels[0].computed.iter().collect(),
            Work::Concat { value, kernels, .. } => {
                kernels.iter().flatten().flat_map(|it| &it.computed).chain([value]).collect()
            }
        };
        let values = || values.iter().map(|&&id| &graph[id]);
        let mut operations = Vec::new();
        for value in values() {
            match &value.op {
                Op::Composite(composite) => operations.extend(composite.decomposition()),
                Op::FusedMatmul(it) => {
                    let steps = [
                        (true, "matmul"),
                        (it.bias, "add"),
                        (it.residual, "add"),
                        (it.gelu, "gelu"),
                        (it.bias_gradient, "sum"),
                    ];
                    operations.extend(steps.iter().filter(|it| it.0).map(|it| it.1));
                }
                Op::GatedMatmul(program) => {
                    operations.extend(["matmul"; 2].into_iter().chain(program.function_names()));
                }
                Op::Map(Function::Narrow) if !operations.is_empty() => {}
                Op::Part(_) if operations[0] == value.name => {}
                _ => operations.push(value.name),
            }
        }
        let faulting =
            values().find(|it| matches!(it.op, Op::Map(function) if function.can_fault(it.dtype)));
        let name = faulting.map_or(operations[operations.len() - 1], |it| it.name);
        let notes = values().filter_map(|it| it.note).chain(refusal).collect();
        Self { work, name, operations, notes }
    }
}

impl Kernel {
    /// As [`Op::has_opaque_scalars`]. The vendor's plan for an activation goes by its slope.
    pub(crate) fn has_opaque_scalars(&self) -> bool {
        self.lone_activation.is_none()
    }

    fn reads(&self) -> impl Iterator<Item = Id> {
        self.loads.iter().map(|load| load.value)
    }
}

impl Work {
    /// Once for each time that it takes a value.
    pub(crate) fn reads(&self, graph: &Graph) -> Vec<Id> {
        match self {
            Self::Call { value, .. } => graph[*value].inputs.to_vec(),
            Self::Kernels(kernels) => kernels.iter().flat_map(Kernel::reads).collect(),
            Self::Concat { value, kernels, .. } => {
                let copied = graph[*value].inputs.iter().zip(kernels).filter(|it| it.1.is_none());
                kernels
                    .iter()
                    .flatten()
                    .flat_map(Kernel::reads)
                    .chain(copied.map(|it| *it.0))
                    .collect()
            }
        }
    }

    /// For each value that it writes, those whose bad data would make that wrong.
    pub(crate) fn sources(&self, graph: &Graph) -> Vec<Vec<Id>> {
        let Self::Kernels(kernels) = self else {
            return vec![self.reads(graph); self.writes().len()];
        };
        let stores = kernels.iter().flat_map(|it| it.stores.iter().map(move |store| (it, store)));
        let of_store = |(kernel, store): (&Kernel, &Store)| {
            let reads = kernel.reads().enumerate();
            reads.filter(|(at, _)| store.sources.0 >> at & 1 == 1).map(|it| it.1).collect()
        };
        stores.map(of_store).collect()
    }

    pub(crate) fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        let (whole, placed): (&[_], &[_]) = match self {
            Self::Call { .. } => (&[], &[]),
            Self::Kernels(kernels) => (kernels, &[]),
            Self::Concat { kernels, .. } => (&[], kernels),
        };
        whole.iter().chain(placed.iter().flatten())
    }

    pub(crate) fn writes(&self) -> Ids {
        match self {
            Self::Call { results, .. } => results.clone(),
            Self::Kernels(kernels) => {
                kernels.iter().flat_map(|it| &it.stores).map(|it| it.value).collect()
            }
            Self::Concat { value, .. } => Ids::from_slice(&[*value]),
        }
    }
}

impl Schedule {
    /// Says what is read before it is written, written twice, or wanted and never written.
    pub(super) fn verify(&self) -> Result<(), String> {
        let graph = &self.graph;
        let mut is_ready: Vec<_> =
            graph.values.iter().map(|it| matches!(it.op, Op::Input(_))).collect();
        for step in &self.steps {
            if let Some(&early) = step.work.reads(graph).iter().find(|&&id| !is_ready[id]) {
                return Err(format!("{} reads {:?} too early", step.name, graph[early]));
            }
            if let Some(&twice) =
                step.work.writes().iter().find(|&&id| std::mem::replace(&mut is_ready[id], true))
            {
                return Err(format!("{:?} is written twice", graph[twice]));
            }
        }
        let missing = graph.ids().find(|&id| graph[id].usage.is_wanted && !is_ready[id]);
        missing.map_or(Ok(()), |id| Err(format!("{:?} is never written", graph[id])))
    }
}
