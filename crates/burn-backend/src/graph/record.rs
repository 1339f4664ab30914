//! Adding operations to the graph. Callers have checked the shapes, and say what the results are.

use std::sync::{Arc, OnceLock};

use burn_backend::{DType, Shape, TensorMetadata};
use burn_miopen_core::{Context, Result, Tensor, Tensors};
use smallvec::{SmallVec, smallvec};

use super::execute::{Extent, run_lane};
use super::node::{Inputs, Pending, State};
use super::{Engine, Node, Op};
use crate::MiopenTensor;

/// Defers a function of `N` tensors.
pub(crate) fn defer<const N: usize>(
    name: &'static str,
    inputs: [MiopenTensor; N],
    shape: impl Into<Shape>,
    dtype: impl Into<DType>,
    run: impl FnOnce(&mut Context, [Tensor; N]) -> Result<Tensor> + Send + 'static,
) -> MiopenTensor {
    defer_list(name, inputs, shape, dtype, |cx, tensors| run(cx, into_array(tensors)))
}

/// Defers a function of any number of tensors, at least one.
pub(crate) fn defer_list(
    name: &'static str,
    inputs: impl AsRef<[MiopenTensor]> + IntoIterator<Item = MiopenTensor>,
    shape: impl Into<Shape>,
    dtype: impl Into<DType>,
    run: impl FnOnce(&mut Context, Tensors) -> Result<Tensor> + Send + 'static,
) -> MiopenTensor {
    let op = Op::Call(Box::new(|cx, tensors| Ok(smallvec![run(cx, tensors)?])));
    record(name, inputs.as_ref()[0].engine(), op, inputs, shape.into(), dtype.into())
}

/// Defers a function of `N` tensors that has `M` results, at least two.
pub(crate) fn defer_many<const N: usize, const M: usize>(
    name: &'static str,
    inputs: [MiopenTensor; N],
    results: [(Shape, DType); M],
    run: impl FnOnce(&mut Context, [Tensor; N]) -> Result<[Tensor; M]> + Send + 'static,
) -> [MiopenTensor; M] {
    let run = |cx: &mut Context, tensors| Ok(run(cx, into_array(tensors))?.into_iter().collect());
    let mut parts = defer_parts(name, inputs, results, run).into_iter();
    std::array::from_fn(|_| parts.next().expect("one part per result"))
}

/// Defers a function of at least one tensor that has at least two results.
pub(crate) fn defer_parts(
    name: &'static str,
    inputs: impl AsRef<[MiopenTensor]> + IntoIterator<Item = MiopenTensor>,
    results: impl IntoIterator<Item = (Shape, DType)>,
    run: impl FnOnce(&mut Context, Tensors) -> Result<Tensors> + Send + 'static,
) -> SmallVec<[MiopenTensor; 8]> {
    record_parts(name, Op::Call(Box::new(run)), inputs, results)
}

/// [`record`], for an operation that has at least two results.
pub(crate) fn record_parts(
    name: &'static str,
    op: Op,
    inputs: impl AsRef<[MiopenTensor]> + IntoIterator<Item = MiopenTensor>,
    results: impl IntoIterator<Item = (Shape, DType)>,
) -> SmallVec<[MiopenTensor; 8]> {
    let engine = inputs.as_ref()[0].engine();
    let shape = inputs.as_ref()[0].shape();
    let all = record(name, engine, op, inputs, shape, DType::U8);
    let part = |(index, (shape, dtype))| {
        record(name, engine, Op::Part(index), [all.clone()], shape, dtype)
    };
    results.into_iter().enumerate().map(part).collect()
}

/// Defers a function of no tensor.
pub(crate) fn create(
    name: &'static str,
    engine: &'static Engine,
    shape: impl Into<Shape>,
    dtype: impl Into<DType>,
    run: impl FnOnce(&mut Context) -> Result<Tensor> + Send + 'static,
) -> MiopenTensor {
    let op = Op::Call(Box::new(|cx, _| Ok(smallvec![run(cx)?])));
    record(name, engine, op, [], shape.into(), dtype.into())
}

/// Queues an operation on the calling thread's lane, and runs a batch if one is due.
pub(crate) fn record(
    name: &'static str,
    engine: &'static Engine,
    op: Op,
    inputs: impl IntoIterator<Item = MiopenTensor>,
    shape: Shape,
    dtype: DType,
) -> MiopenTensor {
    let on_this_device = |input: MiopenTensor| {
        let (here, there) = (engine.handle, input.device());
        assert!(
            here == there,
            "{name}: the tensors are on different devices, {here:?} and {there:?}"
        );
        input.node
    };
    let (given, mut inputs) = (inputs, Inputs::new());
    given.into_iter().for_each(|input| inputs.push(on_this_device(input)));
    let bytes = shape.iter().fold(dtype.size(), |bytes, &len| bytes.saturating_mul(len));
    let lane = engine.lane();
    inputs.iter().for_each(|input| lane.script.note_operand(input));
    if let Op::Map(map) = &op {
        map.scalars.iter().for_each(|scalar| lane.script.note((scalar, shape.as_slice())));
    }
    let (node, batch_is_due) = lane.push(bytes, |position| {
        let state = State::Pending(Pending {
            op,
            inputs,
            rectified: None,
            was_skipped: false,
            is_parked: false,
        })
        .into();
        let sequence = engine.next_sequence();
        Node {
            engine,
            lane: lane.clone(),
            sequence,
            position,
            name,
            shape,
            dtype,
            state,
            origin: OnceLock::new(),
            place: 0.into(),
        }
    });
    engine.watch.add(&node);
    if batch_is_due {
        run_lane(engine, &lane, Extent::Closed, None);
    }
    MiopenTensor { node }
}

impl MiopenTensor {
    /// A tensor whose value, or failure, is known already.
    pub(crate) fn settled(
        name: &'static str,
        engine: &'static Engine,
        shape: Shape,
        dtype: DType,
        value: Result<Tensor>,
    ) -> Self {
        let lane = engine.lane();
        let state = match value.map_err(|error| error.during(name)) {
            Ok(tensor) => State::Ready(tensor),
            Err(error) => {
                lane.note_failure(&error);
                State::Failed(error)
            }
        };
        Self {
            node: Arc::new(Node {
                engine,
                lane,
                sequence: 0,
                position: 0,
                name,
                shape,
                dtype,
                state: state.into(),
                origin: OnceLock::new(),
                place: 0.into(),
            }),
        }
    }

    /// Another view of this tensor's computed value.
    pub(crate) fn viewed_as(&self, view: Tensor, dtype: DType) -> Self {
        let Node { engine, name, ref lane, .. } = *self.node;
        let (shape, state) = (Shape::from(view.shape()), State::Ready(view).into());
        Self {
            node: Arc::new(Node {
                engine,
                lane: lane.clone(),
                sequence: 0,
                position: 0,
                name,
                shape,
                dtype,
                state,
                origin: OnceLock::new(),
                place: 0.into(),
            }),
        }
    }
}

fn into_array<const N: usize>(tensors: Tensors) -> [Tensor; N] {
    let mut tensors = tensors.into_iter();
    std::array::from_fn(|_| tensors.next().expect("one tensor per recorded input"))
}
