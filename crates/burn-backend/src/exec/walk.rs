//! The executor. It makes no choice: it hands each step its tensors, and each node its result.

use std::ops::Range;
use std::sync::{Arc, Weak};

use burn_miopen_core::ops::fused::{self, Job, Preference};
use burn_miopen_core::ops::{concat, copy};
use burn_miopen_core::{Context, Dims, Error, Number, Result, Suspicion, Tensor, Tensors};
use smallvec::SmallVec;

use super::snapshot::Snapshot;
use super::{Node, Queue, Rectified, call, vendor};
use crate::ir::{Id, Op, Scalar};
use crate::passes::{Kernel, Load, Schedule, Work};

pub(super) struct Walk<'s> {
    pub(super) schedule: &'s Schedule,
    /// For each value: its node until it has its result, and that result until its last read.
    nodes: Vec<Option<Arc<Node>>>,
    results: Vec<Option<Result<Tensor>>>,
    pub(super) reads_left: Vec<u32>,
    pub(super) numbers: Vec<Number>,
    /// The nodes of the steps before this one have been started.
    started: usize,
    queues: SmallVec<[&'static Queue; 1]>,
    /// Relus, each with the input for which it stands in.
    stand_ins: Vec<(Id, Weak<Node>)>,
    /// The queue and the name under which the current step reports.
    current: (usize, &'static str),
}

impl<'s> Walk<'s> {
    /// Keeps only the nodes that get a result, so that the others die with their last user.
    pub(super) fn new(
        schedule: &'s Schedule,
        Snapshot { nodes: recorded, mut tensors, numbers, queues, .. }: Snapshot,
    ) -> Self {
        let stand_ins = schedule
            .stand_ins
            .iter()
            .map(|&[input, relu]| (relu, Arc::downgrade(&recorded[input])))
            .collect();
        let mut recorded: Vec<_> = recorded.into_iter().map(Some).collect();
        let (graph, reads_left) = (&schedule.graph, schedule.reads.clone());
        let (mut nodes, mut results) = (vec![None; reads_left.len()], vec![None; reads_left.len()]);
        for (id, value) in graph.values.iter().enumerate() {
            match (value.node, &value.op) {
                (Some(node), Op::Input(_)) if reads_left[id] > 0 => {
                    results[id] = tensors[node].take().map(Ok)
                }
                (Some(node), _) if schedule.is_written[id] => nodes[id] = recorded[node].take(),
                _ => {}
            }
        }
        let (started, current) = (0, (0, ""));
        Self { schedule, nodes, results, reads_left, numbers, started, queues, stand_ins, current }
    }

    pub(super) fn run(&mut self, cx: &mut Context, steps: Range<usize>) {
        for at in steps {
            self.begin(cx, at);
            match &self.schedule.steps[at].work {
                Work::Call { value, results } => self.call(cx, *value, results),
                Work::Kernels(kernels) => self.kernels(cx, kernels),
                Work::Concat { value, kernels, preference } => {
                    let joined = self.concat(cx, *value, kernels, preference);
                    self.finish(*value, joined);
                }
            }
        }
    }

    fn begin(&mut self, cx: &mut Context, at: usize) {
        let step = &self.schedule.steps[at];
        for id in step.work.writes() {
            self.nodes[id].iter().filter(|_| at >= self.started).for_each(|node| node.start());
            self.current = (self.schedule.graph[id].usage.queue as usize, step.name);
        }
        cx.begin(step.name, &self.queues[self.current.0].faults);
        cx.trace_group(|| step.operations.clone());
        step.notes.iter().for_each(|&note| cx.trace_note(|| note.to_owned()));
    }

    /// Starts the nodes of the next steps up to `end`, which write `results`, and drops those that
    /// only later ones of them held. Says of each whether its node is left.
    pub(super) fn start_ahead(&mut self, end: usize, results: &[Id]) -> Vec<bool> {
        self.started = end;
        results.iter().flat_map(|&id| &self.nodes[id]).for_each(|node| node.start());
        let keep = |&id: &Id| {
            let is_alone = self.nodes[id].as_ref().is_some_and(|it| Arc::strong_count(it) == 1);
            if is_alone && self.rectified_input(id).is_none() {
                self.nodes[id] = self.nodes[id].take().and_then(|it| Arc::try_unwrap(it).err());
            }
            self.nodes[id].is_some()
        };
        results.iter().map(keep).collect()
    }

    /// A value that is still to be read, unless it has failed.
    pub(super) fn tensor(&self, id: Id) -> Option<&Tensor> {
        self.results[id].as_ref()?.as_ref().ok()
    }

    pub(super) fn skip_reads(&mut self, id: Id, count: u32) {
        self.reads_left[id] -= count;
        if self.reads_left[id] == 0 {
            self.results[id] = None;
        }
    }

    /// Whether a node or a later step needs a value that the walk does not have.
    pub(super) fn awaits(&self, id: Id) -> bool {
        self.nodes[id].is_some() || self.reads_left[id] > 0 && self.results[id].is_none()
    }

    /// Gives all results of a step this error. The batch has one queue.
    pub(super) fn fail(&mut self, at: usize, error: Error) {
        let step = &self.schedule.steps[at];
        let failure = self.queues[0].report(step.name, Err(error));
        step.work.writes().into_iter().for_each(|id| self.finish(id, failure.clone()));
    }

    fn call(&mut self, cx: &mut Context, id: Id, results: &[Id]) {
        let graph = &self.schedule.graph;
        let made = self.take_all(graph[id].inputs.iter().copied()).and_then(|inputs| {
            let scalars = self.numbers(&graph[id].scalars, graph[id].op.has_opaque_scalars());
            let inherited = Suspicion::of(&inputs);
            let made = self.report(call::run(cx, &graph[id], inputs, &scalars))?;
            let suspicion = cx.take_suspicion().join(&inherited);
            made.iter().for_each(|it| suspicion.attach_to(it));
            Ok(made)
        });
        for &result in results {
            let part = if let Op::Part(part) = graph[result].op { part } else { 0 };
            self.finish(result, made.as_ref().map(|it| it[part].clone()).map_err(Clone::clone));
        }
    }

    fn kernels(&mut self, cx: &mut Context, kernels: &'s [Kernel]) {
        let mut jobs = SmallVec::<[Job; 1]>::with_capacity(kernels.len());
        let mut started = SmallVec::<[_; 1]>::with_capacity(kernels.len());
        for kernel in kernels {
            let prepared = self.load(cx, kernel).and_then(|mut job| {
                let inherited = inherited(kernel, &job.inputs);
                let results = self.report(allocate_or_call(cx, kernel, &mut job))?;
                if !job.outputs.is_empty() {
                    jobs.push(job);
                }
                Ok((results, inherited))
            });
            started.push(prepared);
        }
        let ran = self.report(fused::run(cx, &kernels[0].program, &jobs));
        drop(jobs);
        let launched = cx.take_suspicion();
        for (kernel, prepared) in kernels.iter().zip(&started) {
            let prepared = prepared.as_ref().and_then(|it| ran.as_ref().map(|()| it));
            for (at, store) in kernel.stores.iter().enumerate() {
                let result = prepared.map_err(Clone::clone).map(|(results, inherited)| {
                    let own = if store.sources.1 { launched.clone() } else { Suspicion::default() };
                    own.join(&inherited[at]).attach_to(&results[at]);
                    results[at].clone()
                });
                self.finish(store.value, result);
            }
        }
    }

    fn concat(
        &mut self,
        cx: &mut Context,
        id: Id,
        kernels: &[Option<Kernel>],
        preference: &Preference,
    ) -> Result<Tensor> {
        let (graph, value) = (&self.schedule.graph, &self.schedule.graph[id]);
        let Op::Concat(axis) = value.op else { unreachable!("the step is a concatenation") };
        let (mut copied, mut computed, mut first) = (Vec::new(), Vec::new(), 0);
        for (&part, kernel) in value.inputs.iter().zip(kernels) {
            match kernel {
                Some(kernel) => computed.push((first, kernel, self.load(cx, kernel)?)),
                None => copied.push((first, self.take(part)?)),
            }
            first += graph[part].shape[axis];
        }
        let read = computed.iter().flat_map(|it| &it.2.inputs);
        let inherited = Suspicion::of(copied.iter().map(|it| &it.1).chain(read));
        let grown = match copied.first() {
            Some((0, first)) => {
                self.report(concat::grow(cx, first, axis, &value.shape, preference))?
            }
            _ => None,
        };
        let copied = &copied[usize::from(grown.is_some())..];
        let plain = computed.iter().filter(|it| it.1.stores[0].output.index.is_none());
        let models = copied.iter().map(|it| &it.1).chain(
            plain.flat_map(|(.., job)| job.inputs.iter().filter(|it| *it.shape() == job.space[..])),
        );
        let allocate = || concat::allocate(cx, models, (&value.shape, value.dtype), preference);
        let joined = self.report(grown.map_or_else(allocate, Ok))?;

        let mut computed = computed.into_iter().filter(|it| !it.2.space.contains(&0)).peekable();
        while let Some(program) = computed.peek().map(|it| &it.1.program) {
            let alike = std::iter::from_fn(|| computed.next_if(|it| it.1.program == *program));
            let job = |(first, kernel, mut job): (usize, &Kernel, Job)| {
                let output = &kernel.stores[0].output;
                job.outputs.push(
                    output.in_space(&joined.view(|it| it.narrow(axis, first, output.shape[axis]))),
                );
                job
            };
            self.report(fused::run(cx, program, &alike.map(job).collect::<Vec<_>>()))?;
        }
        self.report(concat::place(cx, copied, axis, &joined))?;
        cx.take_suspicion().join(&inherited).attach_to(&joined);
        Ok(joined)
    }

    /// A kernel's job, still without its outputs.
    fn load(&mut self, cx: &mut Context, kernel: &Kernel) -> Result<Job> {
        let mut inputs = self.take_all(kernel.loads.iter().map(|it| it.value))?;
        for (input, Load { index, .. }) in inputs
            .iter_mut()
            .zip(&kernel.loads)
            .filter(|(_, it)| !it.is_plain && !it.index.is_empty())
        {
            let viewed = self.report(copy::view(cx, input, &index.clone().without_repeats()))?;
            Suspicion::of([&*input]).attach_to(&viewed);
            *input = viewed;
        }
        Ok(Job {
            space: Dims::from_slice(&kernel.space),
            inputs,
            scalars: self.numbers(&kernel.scalars, kernel.has_opaque_scalars()),
            outputs: Tensors::new(),
        })
    }

    /// `are_opaque`: only a kernel reads them, so a template can take others in their place.
    fn numbers(&self, scalars: &[Scalar], are_opaque: bool) -> SmallVec<[Number; 8]> {
        let number = |scalar: &Scalar| match *scalar {
            Scalar::Parameter(at, _) if are_opaque => self.numbers[at as usize].as_parameter(at),
            Scalar::Parameter(at, _) => self.numbers[at as usize],
            Scalar::Constant(number) => number,
        };
        scalars.iter().map(number).collect()
    }

    fn take_all(&mut self, ids: impl Iterator<Item = Id>) -> Result<Tensors> {
        let mut tensors = Tensors::new();
        for id in ids {
            tensors.push(self.take(id)?);
        }
        Ok(tensors)
    }

    /// The last reader gets the only handle, and so may overwrite what no node holds.
    pub(super) fn take(&mut self, id: Id) -> Result<Tensor> {
        self.reads_left[id] -= 1;
        let result = if self.reads_left[id] == 0 {
            self.results[id].take()
        } else {
            self.results[id].clone()
        };
        result.expect("a value is written before it is read")
    }

    /// The unwritten value for which this one stands in, if anything still holds that.
    fn rectified_input(&self, id: Id) -> Option<Arc<Node>> {
        let node = self.schedule.graph[id].node?;
        self.stand_ins.iter().find(|it| it.0 == node)?.1.upgrade()
    }

    pub(super) fn finish(&mut self, id: Id, result: Result<Tensor>) {
        if let Some(node) = self.nodes[id].take() {
            if let (Some(input), Ok(tensor)) = (self.rectified_input(id), &result) {
                input.set_rectified(Rectified::Computed(tensor.clone()));
            }
            node.finish(result.clone());
        }
        self.results[id] = (self.reads_left[id] > 0).then_some(result);
    }

    fn report<T>(&self, result: Result<T>) -> Result<T> {
        self.queues[self.current.0].report(self.current.1, result)
    }
}

/// What may have poisoned the operands of each result. Those of one launch may differ.
fn inherited(kernel: &Kernel, inputs: &[Tensor]) -> SmallVec<[Suspicion; 4]> {
    let of = |sources: u32| {
        Suspicion::of(
            inputs.iter().enumerate().filter(|(at, _)| sources >> at & 1 == 1).map(|it| it.1),
        )
    };
    kernel.stores.iter().map(|store| of(store.sources.0)).collect()
}

/// A kernel's results. The job gets outputs only if it still has to run.
fn allocate_or_call(cx: &mut Context, kernel: &Kernel, job: &mut Job) -> Result<Tensors> {
    let outputs = || kernel.stores.iter().map(|it| &it.output);
    if job.space.contains(&0) {
        return outputs().map(|it| cx.empty(&it.shape, it.dtype)).collect();
    }
    if let Some(lone) = kernel.lone_activation
        && let Some(result) = vendor::activate(cx, lone, job)?
    {
        return Ok(Tensors::from_iter([result]));
    }
    let mut results = Tensors::new();
    for output in outputs() {
        let result = output.allocate(cx, &job.space, &job.inputs, kernel.stores.len() == 1)?;
        job.outputs.push(output.in_space(&result));
        results.push(result);
    }
    Ok(results)
}
