//! Refreshing a graph's input that has a clone or another view.
//!
//! `slice_assign` must leave the old values to those, so it writes a copy: the input's *heir*. A
//! replay lends the heir's values to the address that the graph reads, and puts the old ones back.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Graph;
use crate::runtime::memory::{Buffer, Lease};
use crate::runtime::template::Origin;
use crate::{Context, Error, Layout, Result, Suspicion, Tensor};

/// Copies the first tensor into the second.
type Copier = fn(&mut Context, &Tensor, &Tensor) -> Result<()>;

/// The inputs of a device's graphs that have an heir.
#[derive(Default)]
pub(crate) struct Successions(Mutex<Vec<Succession>>);

struct Succession {
    original: Tensor,
    heir: Weak<Buffer>,
    layout: Layout,
    copy_into: Copier,
    /// Marks the heir as a graph's input.
    _lease: Arc<Lease>,
}

/// An input that holds its heir's values for one replay.
pub(super) struct Loan {
    original: Tensor,
    heir: Tensor,
    /// The old values, if anything still sees them.
    saved: Option<Tensor>,
    suspicion: Suspicion,
    copy_into: Copier,
}

impl Successions {
    /// Forgets the inputs that have lost their heir or their last graph.
    pub(super) fn prune(&self) {
        self.0.lock().retain(|it| it.heir.strong_count() > 0 && it.original.buffer().is_leased());
    }

    /// Puts the heirs' values where a graph reads them.
    pub(super) fn lend(
        &self,
        cx: &mut Context,
        graph: &Graph,
        loans: &mut Vec<Loan>,
    ) -> Result<()> {
        let pair = |it: &Succession| {
            let heir = Tensor::new(it.heir.upgrade()?, it.layout.clone(), it.original.dtype());
            let is_seen = it.original.owners() > 1;
            (graph.binding(it.original.buffer())?.origin == Origin::Input)
                .then(|| (it.original.clone(), heir, is_seen, it.copy_into))
        };
        let pairs: Vec<_> = self.0.lock().iter().filter_map(pair).collect();
        for (original, heir, is_seen, copy_into) in pairs {
            if !original.layout().is_injective() {
                return Err(Error::Invalid(
                    "a refreshed input repeats its elements, as an expanded tensor does, so the graph \
                     cannot read its new values: capture with a tensor that has memory of its own".into(),
                ));
            }
            cx.count_fallback("graph replay", "an input had a clone or was a view when it was refreshed, so each replay copies it");
            let saved = is_seen
                .then(|| cx.empty_like(&original, original.shape(), original.dtype()))
                .transpose()?;
            saved.iter().try_for_each(|saved| copy_into(cx, &original, saved))?;
            let suspicion = Suspicion::of([&original]);
            Suspicion::of([&heir]).attach_to(&original);
            let loan = loans.push_mut(Loan { original, heir, saved, suspicion, copy_into });
            copy_into(cx, &loan.heir, &loan.original)?;
        }
        Ok(())
    }
}

impl Loan {
    /// Hands what the graph wrote to the heir, and restores the old values.
    pub(super) fn end(self, cx: &mut Context, graph: &Graph) -> Result<()> {
        let copy_into = self.copy_into;
        if graph.binding(self.original.buffer()).is_some_and(|it| it.is_written) {
            copy_into(cx, &self.original, &self.heir)?;
            Suspicion::of([&self.original]).attach_to(&self.heir);
        }
        self.suspicion.attach_to(&self.original);
        self.saved.iter().try_for_each(|saved| copy_into(cx, saved, &self.original))
    }
}

impl Context<'_> {
    /// Notes that `slice_assign` made `copy` because it could not write `original`.
    pub(crate) fn note_succession(&self, original: &Tensor, copy: &Tensor, copy_into: Copier) {
        if self.is_capturing() || !original.buffer().is_leased() {
            return;
        }
        let successor = |original: &Tensor| Succession {
            original: original.clone(),
            heir: Arc::downgrade(copy.buffer()),
            layout: copy.layout().clone(),
            copy_into,
            _lease: copy.buffer().lease(),
        };
        let all = &mut *self.device.recordings.successions.0.lock();
        for it in all.iter_mut().filter(|it| {
            it.heir.as_ptr() == Arc::as_ptr(original.buffer()) && it.layout == *original.layout()
        }) {
            *it = successor(&it.original);
        }
        if original.buffer().is_leased() {
            all.retain(|it| {
                !it.original.shares_memory_with(original)
                    || it.original.layout() != original.layout()
            });
            all.push(successor(original));
        }
    }
}
