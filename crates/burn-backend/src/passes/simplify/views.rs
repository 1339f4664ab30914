//! Views of views.

use std::sync::Arc;

use burn_miopen_core::Layout;

use super::Rewriter;
use crate::ir::{Id, Op};

pub(super) fn compose(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let Op::View(index) = &rewriter.old[id].op else { return None };
    Some(rewriter.indexed(rewriter.places[rewriter.old[id].inputs[0]], index))
}

impl Rewriter<'_> {
    /// The elements of a new value that `index` picks, through as few views as will do.
    pub(super) fn indexed(&mut self, base: Id, index: &Layout) -> Id {
        let value = &self.new[base];
        if *index.shape() == value.shape[..] && index.is_contiguous() {
            return base;
        }
        if let Op::View(inner) = &value.op
            && !value.usage.is_needed
            && let Ok(composed) = index.through(inner)
        {
            return self.indexed(value.inputs[0], &composed);
        }
        self.add(Op::View(Arc::new(index.clone())), &[base], index.shape(), value.dtype)
    }
}
