//! The executor. It makes no choice: it hands each step its tensors, and each node its result.

use std::ops::Range;
use std::sync::{Arc, Weak};

use burn_miopen_core::ops::fused::{self, Job, Preference};
use burn_miopen_core::ops::{concat, copy};
use burn_miopen_core::{Context, Dims, Error, Number, Result, Suspicion, Tensor, Tensors};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::snapshot::{Entry, Snapshot};
use super::{Node, Queue, Rectified, call, vendor};
use crate::ir::{Id, Op, Scalar};
use crate::passes::{Kernel, Load, Schedule, Work};

pub(super) struct Walk<'s> {
    pub(super) schedule: &'s Schedule,
    slots: Vec<Slot>,
    /// Those of the values that have no result.
    failures: HashMap<Id, Error>,
    pub(super) numbers: Vec<Number>,
    /// The nodes of the steps before this one have been started.
    started: usize,
    queues: SmallVec<[&'static Queue; 1]>,
    /// The queue and the name under which the current step reports.
    current: (usize, &'static str),
}

/// What the walk has of one value.
struct Slot {
    /// Until it has its result.
    node: Option<Arc<Node>>,
    /// Until its last read.
    result: Option<Tensor>,
    reads_left: u32,
    /// The input for which a relu stands in.
    stands_for: Option<Weak<Node>>,
}

impl<'s> Walk<'s> {
    /// Keeps only the nodes that get a result, so that the others die with their last user.
    pub(super) fn new(
        schedule: &'s Schedule,
        Snapshot { mut entries, numbers, queues, .. }: Snapshot,
    ) -> Self {
        let slot = |(node, &reads_left): (&Option<u32>, _)| {
            let entry = node.map(|it| &mut entries[it as usize]);
            let (node, result) = match entry {
                Some(Entry { node, tensor: None, .. }) => (Some(node.clone()), None),
                input => (None, input.and_then(|it| it.tensor.take())),
            };
            Slot { node, result, reads_left, stands_for: None }
        };
        let mut slots: Vec<_> = schedule.nodes.iter().zip(&schedule.reads).map(slot).collect();
        for &[input, relu] in &schedule.stand_ins {
            slots[relu].stands_for.get_or_insert_with(|| Arc::downgrade(&entries[input].node));
        }
        let (failures, started, current) = Default::default();
        Self { schedule, slots, failures, numbers, started, queues, current }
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
            self.slots[id].node.iter().filter(|_| at >= self.started).for_each(|node| node.start());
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
        results.iter().flat_map(|&id| &self.slots[id].node).for_each(|node| node.start());
        let keep = |&id: &Id| {
            let Slot { node, stands_for, .. } = &mut self.slots[id];
            let is_alone = node.as_ref().is_some_and(|it| Arc::strong_count(it) == 1);
            if is_alone && stands_for.as_ref().is_none_or(|it| it.strong_count() == 0) {
                *node = node.take().and_then(|it| Arc::try_unwrap(it).err());
            }
            node.is_some()
        };
        results.iter().map(keep).collect()
    }

    /// A value that is still to be read, unless it has failed.
    pub(super) fn tensor(&self, id: Id) -> Option<&Tensor> {
        self.slots[id].result.as_ref()
    }

    pub(super) fn reads_left(&self, id: Id) -> u32 {
        self.slots[id].reads_left
    }

    pub(super) fn add_reads(&mut self, id: Id, count: u32) {
        self.slots[id].reads_left += count;
    }

    pub(super) fn skip_reads(&mut self, id: Id, count: u32) {
        let Slot { reads_left, result, .. } = &mut self.slots[id];
        *reads_left -= count;
        if *reads_left == 0 {
            *result = None;
        }
    }

    /// Whether a node or a later step needs a value that the walk does not have.
    pub(super) fn awaits(&self, id: Id) -> bool {
        let Slot { node, reads_left, result, .. } = &self.slots[id];
        node.is_some() || *reads_left > 0 && result.is_none()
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
        let Slot { reads_left, result, .. } = &mut self.slots[id];
        *reads_left -= 1;
        let result = if *reads_left == 0 { result.take() } else { result.clone() };
        result.ok_or_else(|| {
            self.failures.get(&id).expect("a value is written before it is read").clone()
        })
    }

    pub(super) fn finish(&mut self, id: Id, result: Result<Tensor>) {
        let error = match result {
            Ok(tensor) => return self.succeed(id, tensor),
            Err(error) => error,
        };
        self.slots[id].node.take().inspect(|node| node.fail(error.clone()));
        self.failures.insert(id, error);
    }

    pub(super) fn succeed(&mut self, id: Id, tensor: Tensor) {
        let Slot { node, result, reads_left, stands_for } = &mut self.slots[id];
        *result = (*reads_left > 0).then(|| tensor.clone());
        let Some(node) = node.take() else { return };
        if let Some(input) = stands_for.take().and_then(|it| it.upgrade()) {
            input.set_rectified(Rectified::Computed(tensor.clone()));
        }
        node.finish(tensor);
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
