//! A value in the deferred graph.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock, Weak};

use burn_backend::{DType, Shape};
use burn_miopen_core::ops::convolution::Geometry;
use burn_miopen_core::{Context, Error, Function, Number, Result, Tensor, Tensors};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Engine, Lane};
use crate::fusion::Origin;

pub(crate) type Inputs = SmallVec<[Arc<Node>; 5]>;
pub(crate) type Call = Box<dyn FnOnce(&mut Context, Tensors) -> Result<Tensors> + Send>;

pub(crate) struct Node {
    pub(crate) engine: &'static Engine,
    /// The lane of the thread that recorded it.
    pub(crate) lane: Arc<Lane>,
    /// Grows with every node of the device, so inputs come before their users. Zero if it was never pending.
    pub(crate) sequence: u64,
    /// Grows with every operation of the lane.
    pub(crate) position: u64,
    /// The operation's name in errors.
    pub(crate) name: &'static str,
    pub(crate) shape: Shape,
    pub(crate) dtype: DType,
    pub(crate) state: Mutex<State>,
    pub(crate) origin: OnceLock<Origin>,
    /// Its place in the last batch that gathered it. Only the holder of the context uses this.
    pub(super) place: AtomicUsize,
}

pub(crate) enum State {
    Pending(Pending),
    /// The thread that has the device's context is computing it.
    Running,
    Ready(Tensor),
    /// The results of one operation, for its [`Op::Part`] nodes.
    Several(Tensors),
    Failed(Error),
}

pub(crate) struct Pending {
    pub(crate) op: Op,
    pub(crate) inputs: Inputs,
    pub(crate) rectified: Option<Rectified>,
    /// Whether a chain has computed it already, without writing it.
    pub(crate) was_skipped: bool,
    /// Whether it has left its lane's queue, to wait for others like it.
    pub(crate) is_parked: bool,
}

pub(crate) enum Op {
    Map(Map),
    /// Of an input and a weight.
    Convolution(Arc<Geometry>),
    /// Of an input, a scale and a shift. Its parts are the output and then the moments.
    TrainingNorm {
        epsilon: f64,
    },
    /// Of two tensors that have the node's shape. Its parts are their sums over each channel, in
    /// this type, and then their means.
    ChannelSums(burn_miopen_core::DType),
    /// One of its input's several results.
    Part(usize),
    /// Anything that fusion need not look into.
    Call(Call),
}

/// An elementwise function of the inputs, and then of these scalars.
#[derive(Clone)]
pub(crate) struct Map {
    pub(crate) function: Function,
    pub(crate) scalars: SmallVec<[Number; 2]>,
}

/// The relu of a pending value. Autodiff keeps a relu's input only to see its sign, which the
/// output shows as well, so the input need never be written.
#[derive(Clone)]
pub(crate) enum Rectified {
    Recorded(Weak<Node>),
    Computed(Tensor),
}

impl Node {
    /// The value, if it has been computed.
    pub(crate) fn ready(&self) -> Option<Tensor> {
        match &*self.state.lock() {
            State::Ready(tensor) => Some(tensor.clone()),
            _ => None,
        }
    }

    /// The value of a node that has had its turn.
    pub(crate) fn result(&self) -> Result<Tensor> {
        self.part(0)
    }

    pub(crate) fn part(&self, index: usize) -> Result<Tensor> {
        match &*self.state.lock() {
            State::Ready(tensor) => Ok(tensor.clone()),
            State::Several(tensors) => Ok(tensors[index].clone()),
            State::Failed(error) => Err(error.clone()),
            State::Pending(_) | State::Running => {
                Err(Error::Invalid("a panic interrupted it".to_owned()).during(self.name))
            }
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        !matches!(*self.state.lock(), State::Pending(_) | State::Running)
    }

    pub(super) fn is_pending(&self) -> bool {
        matches!(*self.state.lock(), State::Pending(_))
    }

    /// The bytes that its computed inputs keep alive, if it has not run.
    pub(super) fn input_bytes(&self) -> usize {
        let State::Pending(pending) = &*self.state.lock() else { return 0 };
        let bytes = |input: &Arc<Node>| match &*input.state.lock() {
            State::Ready(tensor) => tensor.buffer_bytes(),
            _ => 0,
        };
        pending.inputs.iter().map(bytes).sum()
    }

    /// A pending value will get memory of its own.
    pub(crate) fn owns_its_memory(&self) -> bool {
        match &*self.state.lock() {
            State::Ready(tensor) => tensor.is_writable(),
            _ => true,
        }
    }

    pub(crate) fn rectified(&self) -> Option<Rectified> {
        match &*self.state.lock() {
            State::Pending(pending) => pending.rectified.clone(),
            _ => None,
        }
    }

    pub(crate) fn set_rectified(&self, rectified: Rectified) {
        if let State::Pending(pending) = &mut *self.state.lock() {
            pending.rectified = Some(rectified);
        }
    }

    /// The inputs, if it has not run.
    pub(crate) fn inputs(&self) -> Option<Inputs> {
        match &*self.state.lock() {
            State::Pending(pending) => Some(pending.inputs.clone()),
            _ => None,
        }
    }

    pub(super) fn park(&self) {
        if let State::Pending(pending) = &mut *self.state.lock() {
            pending.is_parked = true;
        }
    }

    /// Gives a pending node another way to the same value.
    pub(super) fn redefine(&self, op: Op, inputs: Inputs) {
        if let State::Pending(pending) = &mut *self.state.lock() {
            (pending.op, pending.inputs) = (op, inputs);
        }
    }

    /// Takes the operation out, to run it.
    pub(super) fn start(&self) -> Pending {
        match std::mem::replace(&mut *self.state.lock(), State::Running) {
            State::Pending(pending) => pending,
            _ => unreachable!("only the holder of the context starts nodes, each once"),
        }
    }

    pub(super) fn finish(&self, results: Result<Tensors>) {
        *self.state.lock() = match results {
            Ok(mut tensors) if tensors.len() == 1 => {
                let tensor = tensors.remove(0);
                assert!(
                    tensor.shape() == self.shape.as_slice()
                        && tensor.dtype() == crate::convert::storage(self.dtype),
                    "{} promised {:?} {:?}, and gave {tensor:?}",
                    self.name,
                    self.dtype,
                    self.shape
                );
                State::Ready(tensor)
            }
            Ok(tensors) => State::Several(tensors),
            Err(error) => State::Failed(error),
        };
    }

    fn take_inputs(&mut self) -> Inputs {
        match self.state.get_mut() {
            State::Pending(pending) => std::mem::take(&mut pending.inputs),
            _ => Inputs::new(),
        }
    }
}

impl Drop for Node {
    /// In a loop, since a long chain would overflow the stack.
    fn drop(&mut self) {
        let mut released = self.take_inputs();
        while let Some(input) = released.pop() {
            if let Some(mut last_owner) = Arc::into_inner(input) {
                released.extend(last_owner.take_inputs());
            }
        }
    }
}
