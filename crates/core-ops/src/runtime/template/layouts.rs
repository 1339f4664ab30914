//! The layouts that templates have. Equal ones are shared, so that a template knows another's result
//! by a pointer.

use std::sync::Arc;

use foldhash::HashSet;

use crate::Layout;

#[derive(Default)]
pub(crate) struct Layouts(HashSet<Arc<Layout>>);

impl Layouts {
    pub(super) fn share(&mut self, layout: &Layout) -> Arc<Layout> {
        if let Some(known) = self.0.get(layout) {
            return known.clone();
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|it| Arc::strong_count(it) > 1);
            self.0.reserve(self.0.len());
        }
        let shared = Arc::new(layout.clone());
        self.0.insert(shared.clone());
        shared
    }
}
