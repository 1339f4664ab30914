//! Adding operations to the graph. Callers have checked the shapes, and say what the results are.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use burn_backend::{DType, Shape, TensorMetadata};
use burn_miopen_core::ops::fused::MOST_SHARED_ELEMENTS;
use burn_miopen_core::{Dims, Error, Number, Result, Tensor};
use foldhash::quality::FixedState;
use smallvec::SmallVec;

use super::batch::{Extent, run_queue};
use super::node::{Inputs, Pending, State};
use super::queue::CALL_EFFORT;
use super::{Executor, Node, Queue, dormant};
use crate::MiopenTensor;
use crate::convert::storage;
use crate::ir::{External, Op};

/// Defers an operation on at least one tensor, and no scalar.
pub(crate) fn defer(
    name: &'static str,
    op: impl Into<Op>,
    inputs: impl AsRef<[MiopenTensor]> + IntoIterator<Item = MiopenTensor>,
    shape: impl Into<Shape>,
    dtype: impl Into<DType>,
) -> MiopenTensor {
    let executor = inputs.as_ref()[0].executor();
    Operation { name, op: op.into(), scalars: &[] }.record(
        executor,
        inputs,
        &shape.into(),
        dtype.into(),
    )
}

/// [`defer`], for an operation that has several results. Each call of the closure gives the next.
pub(crate) fn defer_parts<
    R: IntoIterator<Item = (Shape, DType)>,
    I: AsRef<[MiopenTensor]> + IntoIterator<Item = MiopenTensor>,
    O: Into<Op>,
>(
    name: &'static str,
    op: O,
    inputs: I,
    results: R,
) -> impl FnMut() -> MiopenTensor + use<R, I, O> {
    Operation { name, op: op.into(), scalars: &[] }.record_parts(inputs, results)
}

fn parts(
    all: MiopenTensor,
    results: SmallVec<[(Shape, DType); 8]>,
) -> impl FnMut() -> MiopenTensor {
    let name = all.node.name;
    let part = |(index, (shape, dtype))| defer(name, Op::Part(index), [all.clone()], shape, dtype);
    let mut parts =
        results.into_iter().enumerate().map(part).collect::<SmallVec<[_; 8]>>().into_iter();
    move || parts.next().expect("one part per result")
}

pub(crate) struct Operation<'a> {
    /// Its name in errors.
    pub(crate) name: &'static str,
    pub(crate) op: Op,
    pub(crate) scalars: &'a [Number],
}

impl Operation<'_> {
    /// [`Self::record`], as [`defer_parts`] is to [`defer`].
    pub(crate) fn record_parts<
        R: IntoIterator<Item = (Shape, DType)>,
        I: AsRef<[MiopenTensor]> + IntoIterator<Item = MiopenTensor>,
    >(
        self,
        inputs: I,
        results: R,
    ) -> impl FnMut() -> MiopenTensor + use<R, I> {
        self.record_parts_on(inputs.as_ref()[0].executor(), inputs, results)
    }

    pub(crate) fn record_parts_on<
        R: IntoIterator<Item = (Shape, DType)>,
        I: IntoIterator<Item = MiopenTensor>,
    >(
        self,
        executor: &'static Executor,
        inputs: I,
        results: R,
    ) -> impl FnMut() -> MiopenTensor + use<R, I> {
        let results: SmallVec<[_; 8]> = results.into_iter().collect();
        parts(self.record(executor, inputs, &results[0].0, results[0].1), results)
    }

    /// Puts it in the calling thread's queue, and runs a batch if one is due.
    pub(crate) fn record(
        self,
        executor: &'static Executor,
        tensors: impl IntoIterator<Item = MiopenTensor>,
        shape: &[usize],
        dtype: DType,
    ) -> MiopenTensor {
        let (Self { name, op, scalars }, queue, mut inputs) =
            (self, executor.queue(), Inputs::new());
        if queue.novelty.take_cut() {
            run_queue(executor, queue, Extent::Layer, None);
        }
        for input in tensors.into_iter().map(MiopenTensor::computable) {
            let (here, there) = (executor.handle, input.device());
            assert!(
                here == there,
                "{name}: the tensors are on different devices, {here:?} and {there:?}"
            );
            // Another thread's work fuses with that thread's, so that no race picks the kernels.
            if !std::ptr::eq(input.node.queue, queue) && input.node.is_queued() {
                executor.launch(&input.node);
            }
            queue.script.note_operand(queue, &input.node);
            executor.note_use(queue, &input.node);
            inputs.push(input.node);
        }
        if executor.device.settings().does_nothing {
            let state = State::Failed(Error::Invalid(String::new()));
            return MiopenTensor {
                node: Node::new(name, (executor, queue, 0), (shape, dtype), state),
            };
        }
        if let Op::Map(_) = op {
            scalars.iter().for_each(|scalar| queue.script.note((scalar, shape)));
        }
        // Where a batch ends may change how it rounds.
        if matches!(&op, Op::External(it) if matches!(**it, External::Attention(_)))
            && !executor.device.settings().plans.deterministic
        {
            queue.novelty.note_attention(&inputs[0], &inputs[1]);
        }
        let dormancy = dormant::inherit(&op, &inputs, shape);
        let element = storage(dtype);
        let bytes = element.bytes_of(shape);
        // The queue places its cuts by these.
        let effort = effort(&op, bytes <= MOST_SHARED_ELEMENTS * element.size());
        let signature = FixedState::default().hash_one((name, bytes));
        let (node, batch_is_due) = queue.push(effort, signature, |position| {
            let scalars = SmallVec::from_slice(scalars);
            let (rectified, was_skipped, is_parked) = Default::default();
            let state =
                State::Pending(Pending { op, inputs, scalars, rectified, was_skipped, is_parked });
            Node::new(name, (executor, queue, position), (shape, dtype), state)
        });
        match dormancy {
            0 => executor.watch.add(&node),
            depth => node.lull(depth),
        }
        if batch_is_due {
            run_queue(executor, queue, Extent::Closed, None);
        }
        MiopenTensor { node }
    }
}

/// About how much work an operation gives the device. Small ones fuse, and share their launches.
fn effort(op: &Op, is_small: bool) -> u64 {
    match op {
        Op::View(_) | Op::Part(_) => 1,
        Op::Map(_) if is_small => 1,
        Op::Map(_) | Op::Reduce(..) => 11,
        _ => CALL_EFFORT,
    }
}

impl Node {
    /// Inlined, so that it is built where it stays.
    #[inline(always)]
    pub(super) fn new(
        name: &'static str,
        (executor, queue, position): (&'static Executor, &'static Queue, u64),
        (shape, dtype): (&[usize], DType),
        state: State,
    ) -> Arc<Self> {
        let (origin, is_update_target, place) = (OnceLock::new(), false.into(), 0.into());
        Arc::new(Self {
            executor,
            queue,
            position,
            name,
            shape: Dims::from_slice(shape),
            dtype,
            state: state.into(),
            origin,
            is_update_target,
            dormancy: 0.into(),
            place,
        })
    }
}

impl MiopenTensor {
    /// A tensor whose value, or failure, is known already.
    pub(crate) fn settled(
        name: &'static str,
        executor: &'static Executor,
        shape: Shape,
        dtype: DType,
        value: Result<Tensor>,
    ) -> Self {
        let queue = executor.queue();
        let state = queue.report(name, value).map_or_else(State::Failed, State::Ready);
        Self { node: Node::new(name, (executor, queue, 0), (&shape, dtype), state) }
    }

    /// Another view of this tensor's computed value.
    pub(crate) fn viewed_as(&self, view: Tensor, dtype: DType) -> Self {
        let (Node { executor, name, queue, .. }, shape) = (&*self.node, Dims::from(view.shape()));
        Self { node: Node::new(name, (executor, queue, 0), (&shape, dtype), State::Ready(view)) }
    }
}
