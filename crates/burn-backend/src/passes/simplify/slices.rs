//! Slices, their gradients and their updates cost what they touch.

use burn_miopen_core::Function;

use super::Rewriter;
use crate::ir::{Id, Op};

/// `sum + assign(zeros, part)`, which is how autodiff gathers the gradients of slices.
pub(super) fn add_padded_slice(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let old = rewriter.old;
    let (padded, sum) = addends(rewriter, id)?.into_iter().find(|&(padded, sum)| {
        matches!(old[padded].op, Op::Assign(_))
            && rewriter.is_private(padded)
            && old.operand(padded).is_zeros()
            && old[padded].shape == old[sum].shape
    })?;
    let Op::Assign(ranges) = &old[padded].op else { return None };
    let inputs = [sum, old[padded].inputs[1]].map(|it| rewriter.places[it]);
    Some(rewriter.add(Op::Accumulate(ranges.clone()), &inputs, &old[id].shape, old[id].dtype))
}

/// A small view of a tensor that is updated. It would share the memory, and force a copy of all.
pub(super) fn copy_before_update(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let (old, value) = (rewriter.old, &rewriter.old[id]);
    let (Op::View(index), &[base]) = (&value.op, &value.inputs[..]) else { return None };
    let updates = |&user: &Id| old[user].op.updates_in_place() && old[user].inputs[0] == base;
    let is_worthwhile =
        value.len() <= old[base].len() / 2 && rewriter.users[base].iter().any(updates);
    is_worthwhile.then(|| {
        rewriter.add(Op::Copy(index.clone()), &[rewriter.places[base]], &value.shape, value.dtype)
    })
}

/// The two different tensors that a value adds, in both orders.
fn addends(rewriter: &Rewriter, id: Id) -> Option<[(Id, Id); 2]> {
    let value = &rewriter.old[id];
    let &[one, other] = &value.inputs[..] else { return None };
    (value.op.is_map(Function::Add) && one != other).then_some([(one, other), (other, one)])
}
