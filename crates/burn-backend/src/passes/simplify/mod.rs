//! Algebra. Each rule looks at one recorded value, and may give other operations for it.

mod indexing;
mod quantized;
mod slices;
pub(super) mod sorts;
mod sums;
mod views;

use std::sync::Arc;

use burn_miopen_core::{DType, Function, Layout};

use crate::ir::{Graph, Id, Ids, Op, Value};

type Rule = fn(&mut Rewriter, Id) -> Option<Id>;

/// The first that matches wins. Each has its line for `explain`.
const FUSING_RULES: [(Rule, &str); 12] = [
    (sorts::start_of_sort, "simplify: only the first places of a sort are found"),
    (sorts::scatter_at_start, "simplify: only the first places of a sort get a gradient"),
    (
        quantized::product_with_packed,
        "simplify: a product reads its quantized operand as it is packed",
    ),
    (quantized::slices_of_packed, "simplify: only the selected slices are dequantized"),
    (sums::sum_of_sums, "simplify: a sum of sums is one sum"),
    (sums::sum_of_products, "simplify: a sum of products over a batch is one product"),
    (
        sums::sum_of_scaled_terms,
        "simplify: factors that a whole line shares are taken out of its sum",
    ),
    (indexing::gather_from_map, "simplify: only the gathered elements are computed"),
    (
        indexing::scatter_into_zeros,
        "simplify: one value for each line is placed by comparing positions",
    ),
    (indexing::locate_by_folds, "simplify: an extreme and its position are two folds"),
    (
        slices::add_padded_slice,
        "simplify: a slice is added where it lies, without the zeros around it",
    ),
    (
        slices::copy_before_update,
        "simplify: a slice is copied out, so that its tensor can be updated in place",
    ),
];

/// These also apply with fusion off.
const PLAIN_RULES: [Rule; 3] = [views::compose, sums::narrow_widened, sums::read_wide_sums];

pub(super) fn simplify(graph: &mut Graph) {
    let (users, new) = (graph.users(), Graph { values: Vec::new(), options: graph.options });
    let mut rewriter = Rewriter { old: graph, users, new, places: Vec::new() };
    for id in graph.ids() {
        let mut fusing = FUSING_RULES.iter().filter(|_| graph.options.fuses);
        let noted = fusing.find_map(|&(rule, note)| Some((rule(&mut rewriter, id)?, note)));
        noted.inspect(|&(place, note)| rewriter.new[place].note = Some(note));
        let place = noted
            .map(|it| it.0)
            .or_else(|| PLAIN_RULES.iter().find_map(|rule| rule(&mut rewriter, id)));
        let place = match place {
            Some(place) => rewriter.adopt(place),
            None => rewriter.new.push(rewriter.copy_of(id)),
        };
        rewriter.places.push(place);
    }
    *graph = rewriter.new;
}

/// Builds a new graph, value by value. Rules match on the old one, and build in the new.
struct Rewriter<'g> {
    old: &'g Graph,
    users: Vec<Ids>,
    new: Graph,
    /// Where each old value before the current one stands in the new graph.
    places: Vec<Id>,
}

impl<'g> Rewriter<'g> {
    fn current(&self) -> &'g Value {
        &self.old[self.places.len()]
    }

    /// Whether an old value exists only for its one user.
    fn is_private(&self, id: Id) -> bool {
        self.users[id].len() == 1 && !self.old[id].usage.is_needed
    }

    fn copy_of(&self, id: Id) -> Value {
        let inputs = self.old[id].inputs.iter().map(|&input| self.places[input]).collect();
        Value { inputs, ..self.old[id].clone() }
    }

    /// A new value on the way to the current one.
    fn add(&mut self, op: Op, inputs: &[Id], shape: &[usize], dtype: DType) -> Id {
        let name = if let Op::Map(function) = op { function.name() } else { self.current().name };
        let mut value = Value::new(name, op, inputs, shape, dtype);
        let usage = self.current().usage;
        (value.usage.age, value.usage.was_parked, value.usage.queue) =
            (usage.age, usage.was_parked, usage.queue);
        self.new.push(value)
    }

    fn map(&mut self, function: Function, inputs: &[Id], shape: &[usize], dtype: DType) -> Id {
        self.add(Op::Map(function), inputs, shape, dtype)
    }

    fn view(&mut self, base: Id, change: impl FnOnce(&Layout) -> Layout) -> Id {
        let index = change(&Layout::contiguous(&self.new[base].shape));
        self.indexed(base, &index)
    }

    fn reshape(&mut self, base: Id, shape: &[usize]) -> Id {
        self.indexed(base, &Layout::contiguous(shape))
    }

    /// Makes a new value the one that the current value's node takes.
    fn adopt(&mut self, mut place: Id) -> Id {
        let current = self.current();
        if self.new[place].node.is_some() {
            if !current.usage.is_needed {
                return place;
            }
            let identity = Op::View(Arc::new(Layout::identity(&current.shape)));
            place = self.add(identity, &[place], &current.shape, current.dtype);
        }
        let value = &mut self.new[place];
        (value.node, value.usage, value.note) =
            (current.node, current.usage, value.note.or(current.note));
        place
    }
}
