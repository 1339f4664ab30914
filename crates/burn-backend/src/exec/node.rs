//! A value in the deferred graph.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use burn_backend::DType;
use burn_miopen_core::{Dims, Error, Number, Result, Tensor};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Executor, Origin, Queue};
use crate::ir::Op;

pub(crate) type Inputs = SmallVec<[Arc<Node>; 5]>;

pub(crate) struct Node {
    pub(crate) executor: &'static Executor,
    /// The queue of the thread that recorded it.
    pub(super) queue: &'static Queue,
    /// Grows with every operation of the queue.
    pub(crate) position: u64,
    /// The operation's name in errors.
    pub(crate) name: &'static str,
    pub(crate) shape: Dims,
    pub(crate) dtype: DType,
    pub(crate) state: Mutex<State>,
    pub(crate) origin: OnceLock<Origin>,
    /// Whether `slice_assign` has been given it to update.
    pub(crate) is_update_target: AtomicBool,
    /// Zero unless it is [dormant](super::dormant).
    pub(super) dormancy: AtomicU8,
    /// Its place in the last batch that gathered it. Only the holder of the context uses this.
    pub(super) place: AtomicUsize,
}

pub(crate) enum State {
    Pending(Pending),
    /// The thread that has the device's context is computing it.
    Running,
    Ready(Tensor),
    Failed(Error),
    /// It only [stands for](super::widened) a half tensor.
    Widened,
}

pub(crate) struct Pending {
    pub(super) op: Op,
    pub(super) inputs: Inputs,
    pub(super) scalars: SmallVec<[Number; 1]>,
    pub(super) rectified: Option<Rectified>,
    /// Whether a batch has left it unwritten.
    pub(super) was_skipped: bool,
    /// Whether it has left its queue, to wait for others like it.
    pub(super) is_parked: bool,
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
        match &*self.state.lock() {
            State::Ready(tensor) => Ok(tensor.clone()),
            other => Err(self.failure(other)),
        }
    }

    /// Why it has no value, though it has had its turn.
    #[cold]
    pub(super) fn failure(&self, state: &State) -> Error {
        match state {
            State::Failed(error) => error.clone(),
            State::Widened => unreachable!("its users take a cast instead"),
            _ => Error::Invalid("a panic interrupted it".to_owned()).during(self.name),
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        !matches!(*self.state.lock(), State::Pending(_) | State::Running)
    }

    pub(super) fn is_pending(&self) -> bool {
        matches!(*self.state.lock(), State::Pending(_))
    }

    /// Whether a batch of its queue would compute it unasked.
    pub(super) fn is_queued(&self) -> bool {
        matches!(&*self.state.lock(), State::Pending(pending) if !pending.was_skipped && !self.is_dormant())
    }

    pub(super) fn was_skipped(&self) -> bool {
        matches!(&*self.state.lock(), State::Pending(pending) if pending.was_skipped || self.is_dormant())
    }

    /// The memory that nothing but this node keeps alive.
    pub(super) fn own_bytes(&self) -> usize {
        match &*self.state.lock() {
            State::Ready(tensor) if tensor.owners() == 1 => tensor.buffer_bytes(),
            State::Pending(Pending { inputs, .. }) => {
                let uses = |input| inputs.iter().filter(|it| Arc::ptr_eq(it, input)).count();
                let own = inputs.iter().filter(|it| Arc::strong_count(it) == uses(it));
                own.map(|it| it.own_bytes() / uses(it)).sum()
            }
            _ => 0,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        crate::convert::storage(self.dtype).bytes_of(&self.shape)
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
        self.update(|pending| pending.rectified = Some(rectified));
    }

    /// The inputs, if it has not run.
    pub(crate) fn inputs(&self) -> Option<Inputs> {
        match &*self.state.lock() {
            State::Pending(pending) => Some(pending.inputs.clone()),
            _ => None,
        }
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Pending)) {
        if let State::Pending(pending) = &mut *self.state.lock() {
            change(pending);
        }
    }

    /// Lets go of its inputs, so that those which nothing else holds can be overwritten.
    pub(super) fn start(&self) {
        self.dormancy.store(0, Ordering::Relaxed);
        let state = &mut *self.state.lock();
        assert!(
            matches!(state, State::Pending(_)),
            "only the holder of the context starts nodes, each once"
        );
        *state = State::Running;
    }

    pub(super) fn finish(&self, tensor: Tensor) {
        assert!(
            tensor.shape().iter().eq(&self.shape)
                && tensor.dtype() == crate::convert::storage(self.dtype),
            "{} promised {:?} {:?}, and gave {tensor:?}",
            self.name,
            self.dtype,
            self.shape
        );
        *self.state.lock() = State::Ready(tensor);
    }

    pub(super) fn fail(&self, error: Error) {
        *self.state.lock() = State::Failed(error);
    }

    fn take_input(&mut self) -> Option<Arc<Self>> {
        if let State::Pending(pending) = self.state.get_mut() { pending.inputs.pop() } else { None }
    }
}

impl Drop for Node {
    /// In a loop, since a long chain would overflow the stack.
    fn drop(&mut self) {
        let mut released = Inputs::new();
        while let Some(input) = self.take_input().or_else(|| released.pop()) {
            if let Some(mut last_owner) = Arc::into_inner(input) {
                released.extend(std::iter::from_fn(|| last_owner.take_input()));
            }
        }
    }
}
