//! A thread's autocast type, and the half copies that its products share.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};

use burn_backend::{DType, TensorMetadata};
use foldhash::HashMap;

use crate::MiopenTensor;
use crate::exec::Node;

thread_local! {
    static PRECISION: Cell<Option<DType>> = const { Cell::new(None) };
    static OPERANDS: RefCell<Operands> = RefCell::default();
}

/// Runs `work` with the products of f32 tensors in `dtype`, which is f16, bf16 or f32.
pub fn autocast<T>(dtype: DType, work: impl FnOnce() -> T) -> T {
    struct Outer(Option<DType>);
    impl Drop for Outer {
        fn drop(&mut self) {
            PRECISION.set(self.0);
            if self.0.is_none() {
                OPERANDS.take();
            }
        }
    }
    if dtype == DType::F32 && precision().is_none() {
        return work();
    }
    let _outer = Outer(PRECISION.replace(Some(dtype)));
    work()
}

/// `None` outside any scope.
pub(super) fn precision() -> Option<DType> {
    PRECISION.get()
}

/// The half type of the innermost scope, if it has one.
pub(super) fn half_type() -> Option<DType> {
    precision().filter(|&it| it != DType::F32)
}

/// How a product took an f32 tensor. Its gradient's products take it the same way.
#[derive(Clone)]
pub(super) enum Taken {
    Rounded(MiopenTensor),
    /// In an inner scope of f32.
    Whole,
    /// The transpose of such a tensor, as the gradient of a matrix product makes it.
    WholeTransposed,
}

#[derive(Default)]
struct Operands {
    /// By the tensor's address, which no other takes while the `Weak` is here.
    known: HashMap<*const Node, Entry>,
    elements: usize,
    /// Of the entries that were alive at the last look.
    alive_elements: usize,
}

struct Entry {
    source: Weak<Node>,
    taken: Taken,
    elements: usize,
    /// A replay changes values under their nodes, and a capture has to make its own copies.
    epoch: [u64; 2],
}

impl Entry {
    fn is_useful(&self) -> bool {
        let Taken::Rounded(copy) = &self.taken else { return self.source.strong_count() > 0 };
        let is_source = |input: &Arc<Node>| Arc::as_ptr(input) == self.source.as_ptr();
        let holds_source = copy.node.inputs().is_some_and(|it| it.iter().any(is_source));
        self.source.strong_count() > usize::from(holds_source)
    }
}

pub(super) fn recall(tensor: &MiopenTensor) -> Option<Taken> {
    precision()?;
    OPERANDS.with_borrow(|operands| {
        let entry = operands.known.get(&Arc::as_ptr(&tensor.node))?;
        (entry.epoch == tensor.executor().graph_epoch()).then(|| entry.taken.clone())
    })
}

/// Keeps a copy for about as long as its source lives, and at most until the outermost scope ends.
pub(super) fn remember(tensor: &MiopenTensor, taken: Taken) {
    // Even an empty tensor's entry takes memory.
    let elements = tensor.shape().num_elements() + 256;
    let entry = Entry {
        source: tensor.identity(),
        taken,
        elements,
        epoch: tensor.executor().graph_epoch(),
    };
    OPERANDS.with_borrow_mut(|operands| {
        if operands.elements > operands.alive_elements + operands.alive_elements / 8 {
            operands.known.retain(|_, it| it.is_useful());
            operands.elements = operands.known.values().map(|it| it.elements).sum();
            operands.alive_elements = operands.elements;
        }
        operands.elements += elements;
        operands.known.insert(Arc::as_ptr(&tensor.node), entry);
    });
}

pub(super) fn forget(source: &Weak<Node>) {
    OPERANDS.with_borrow_mut(|operands| operands.known.remove(&source.as_ptr()));
}
