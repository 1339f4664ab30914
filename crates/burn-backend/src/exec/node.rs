//! A value in the deferred graph.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use burn_backend::{DType, Shape};
use burn_miopen_core::{Error, Number, Result, Tensor};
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
    pub(crate) shape: Shape,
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
        self.outcome().unwrap_or_else(|| Err(self.interruption()))
    }

    /// [`Self::result`], unless it is pending.
    pub(super) fn outcome(&self) -> Option<Result<Tensor>> {
        match &*self.state.lock() {
            State::Pending(_) => None,
            State::Running => Some(Err(self.interruption())),
            State::Ready(tensor) => Some(Ok(tensor.clone())),
            State::Failed(error) => Some(Err(error.clone())),
            State::Widened => unreachable!("its users take a cast instead"),
        }
    }

    fn interruption(&self) -> Error {
        Error::Invalid("a panic interrupted it".to_owned()).during(self.name)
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
        self.shape.iter().fold(self.dtype.size(), |bytes, &len| bytes.saturating_mul(len))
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
        let before = std::mem::replace(&mut *self.state.lock(), State::Running);
        assert!(
            matches!(before, State::Pending(_)),
            "only the holder of the context starts nodes, each once"
        );
    }

    pub(super) fn finish(&self, result: Result<Tensor>) {
        if let Ok(tensor) = &result {
            assert!(
                tensor.shape() == self.shape.as_slice()
                    && tensor.dtype() == crate::convert::storage(self.dtype),
                "{} promised {:?} {:?}, and gave {tensor:?}",
                self.name,
                self.dtype,
                self.shape
            );
        }
        *self.state.lock() = result.map_or_else(State::Failed, State::Ready);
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
