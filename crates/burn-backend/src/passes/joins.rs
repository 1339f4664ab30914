//! The products of a recurrent layer's gates become one, and so do their gradients.
//!
//! No rule knows a layer. A weight *recurs* once several products of one batch have read it, and only
//! then is a joined copy worth its memory. Results are views of the joined one, so joining those is free.

use std::sync::Arc;

use burn_miopen_core::ops::concat::SMALL_PART;
use burn_miopen_core::ops::reduce::Reduction;
use burn_miopen_core::{DType, Dims, Function, Layout};

use crate::ir::{Graph, Id, Ids, Op, Usage, Value};

const MOST_PRODUCTS: usize = 8;
const MOST_SUMS: usize = 32;
/// Where operands are copied for each product, fewer would save no launch.
const LEAST_COPIED: usize = 3;
/// Of a weight or a result. Beyond this a product fills the device, and its launch does not count.
const MOST_ELEMENTS: usize = 1 << 22;

type Rule = fn(&mut Graph, &[Ids]);

pub(super) fn join_products(graph: &mut Graph) {
    if !(graph.options.fuses && graph.options.joins_products) {
        return;
    }
    let rules: [Rule; 4] =
        [products_of_one_input, sums_of_products, weight_gradients, bias_gradients];
    for rule in rules {
        let (users, recorded) = (graph.users(), graph.ids());
        rule(graph, &users);
        if graph.ids() != recorded {
            graph.restore_order();
            graph.prune();
        }
    }
}

/// `x·A` and `x·B` are the halves of `x·[A B]`.
fn products_of_one_input(graph: &mut Graph, users: &[Ids]) {
    let products = graph.ids().filter(|&id| has_recurring_weight(graph, users, id));
    let is_sibling = |&one: &Id, &other: &Id| share_their_input(graph, one, other);
    let admits = |group: &[Id], &next: &Id| {
        group.len() < MOST_PRODUCTS
            && graph.is_near(group[group.len() - 1], next)
            && group.iter().all(|&it| graph[it].inputs[1] != graph[next].inputs[1])
    };
    for group in groups(products, 2, is_sibling, admits) {
        let mut joiner = Joiner::new(graph, &group);
        let weights = joiner.join_weights(&group, 1);
        let product = joiner.widened(group[0], &[joiner.graph[group[0]].inputs[0], weights]);
        joiner.graph[product].note = Some("joins: products that share their input are one");
        joiner.split(product, &group);
    }
}

/// `a·A + b·B` is `[a b]` times the two weights stacked, as in the gradient of the gates' input.
fn sums_of_products(graph: &mut Graph, users: &[Ids]) {
    for sum in graph.ids() {
        let goes_on = is_private(graph, users, sum) && adds_to(graph, sum, users[sum][0]);
        if !adds_to(graph, sum, sum) || goes_on {
            continue;
        }
        let (mut terms, mut open) = (Vec::new(), graph[sum].inputs.to_vec());
        while let Some(term) = open.pop() {
            match is_private(graph, users, term) && adds_to(graph, term, sum) {
                true => open.extend(&graph[term].inputs),
                false => terms.push(term),
            }
        }
        terms.sort_unstable();
        // In f16, some of the terms alone could overflow.
        let product = |term: Id| {
            product_behind(graph, users, term, sum).filter(|&it| {
                has_recurring_weight(graph, users, it)
                    && graph[it].dtype != DType::F16
                    && graph.operand(it).len() <= SMALL_PART
            })
        };
        let Some(first) = terms.iter().find_map(|&it| product(it)) else { continue };
        let alike = |term| product(term).filter(|&it| have_alike_operands(graph, it, first));
        let group: Vec<_> = terms.iter().filter_map(|&it| alike(it)).collect();
        terms.retain(|&it| alike(it).is_none());
        let mut weights = operands(graph, &group, 1);
        weights.sort_unstable();
        weights.dedup();
        if weights.len() < group.len() || !(LEAST_COPIED..=MOST_PRODUCTS).contains(&group.len()) {
            continue;
        }

        let (Value { shape, dtype, .. }, model) = (graph[sum].clone(), graph[first].clone());
        let (inputs, mut joiner) = (operands(graph, &group, 0), Joiner::new(graph, &[sum]));
        let inputs = [joiner.join(&inputs, 1, false), joiner.join_weights(&group, 0)];
        let mut total = joiner.add(model.name, Op::Matmul, &inputs, &shape, model.dtype);
        joiner.graph[total].note = Some("joins: a sum of products is one product");
        let mut apply = |function: Function, inputs: &[Id]| {
            joiner.add(function.name(), Op::Map(function), inputs, &shape, dtype)
        };
        if model.dtype != dtype {
            total = apply(Function::Cast, &[total]);
        }
        total = terms.iter().fold(total, |total, &term| apply(Function::Add, &[total, term]));
        graph[sum] =
            Value { node: graph[sum].node, usage: graph[sum].usage, ..graph[total].clone() };
    }
}

/// `A + x·a` and `B + x·b` are the halves of `[A B] + x·[a b]`, which the product then adds itself.
fn weight_gradients(graph: &mut Graph, users: &[Ids]) {
    let all = graph.ids().filter_map(|id| Accumulation::of(graph, users, id));
    let is_sibling = |one: &Accumulation, other: &Accumulation| {
        share_their_input(graph, one.product, other.product)
            && form(graph, one.sum) == form(graph, other.sum)
    };
    // All can then happen where the last does.
    let admits = |group: &[Accumulation], next: &Accumulation| {
        group.len() < MOST_PRODUCTS
            && graph.is_near(group[group.len() - 1].sum, next.sum)
            && group.iter().flat_map(|it| &users[it.sum]).all(|&user| user > next.sum)
    };
    for group in groups(all, LEAST_COPIED, is_sibling, admits) {
        let each = |part: fn(&Accumulation) -> Id| Vec::from_iter(group.iter().map(part));
        let (first, sums) = (&group[0], each(|it| it.sum));
        let (input, parts) =
            (graph[first.product].inputs[0], operands(graph, &each(|it| it.product), 1));
        let mut joiner = Joiner::new(graph, &sums);
        let gradients = joiner.join(&parts, 1, false);
        let mut term = joiner.widened(first.product, &[input, gradients]);
        joiner.graph[term].note = Some("joins: the gradients of several weights are one product");
        if first.term != first.product {
            term = joiner.widened(first.term, &[term]);
        }
        let totals = joiner.join(&each(|it| it.total), 1, false);
        let sum = joiner.widened(first.sum, &[totals, term]);
        joiner.split(sum, &sums);
    }
}

/// `total + product`, where the `term` is that product or a cast of it.
struct Accumulation {
    product: Id,
    term: Id,
    total: Id,
    sum: Id,
}

impl Accumulation {
    fn of(graph: &Graph, users: &[Ids], sum: Id) -> Option<Self> {
        let &[one, other] = &graph[sum].inputs[..] else { return None };
        // The totals are copied together once, which only later terms make up for.
        let only_grows = users[sum].iter().all(|&user| adds_to(graph, user, sum));
        (adds_to(graph, sum, sum) && only_grows && !graph[sum].usage.is_kept).then_some(())?;
        [(other, one), (one, other)].into_iter().find_map(|(term, total)| {
            let product = product_behind(graph, users, term, sum)?;
            let fits = form(graph, total) == form(graph, sum)
                && graph[graph[product].inputs[1]].len() <= SMALL_PART;
            fits.then_some(Self { product, term, total, sum })
        })
    }
}

/// The sums of the columns of small matrices in memory, as a bias has one for each time step.
fn bias_gradients(graph: &mut Graph, _: &[Ids]) {
    let sums = graph.ids().filter(|&id| {
        matches!(&graph[id].op, Op::Reduce(Reduction::Sum, axes) if axes[..] == [0])
            && matches!(graph.operand(id), Value { op: Op::Input(_), shape, .. } if shape.len() == 2)
            && graph.is_fold(id)
            && graph.operand(id).len() <= SMALL_PART
            && graph[id].shape.last() == graph.operand(id).shape.last()
    });
    let is_sibling = |&one: &Id, &other: &Id| {
        have_alike_operands(graph, one, other) && form(graph, one) == form(graph, other)
    };
    let admits =
        |group: &[Id], &next: &Id| group.len() < MOST_SUMS && graph.is_near(group[0], next);
    for group in groups(sums, LEAST_COPIED, is_sibling, admits) {
        let (parts, mut joiner) = (operands(graph, &group, 0), Joiner::new(graph, &group));
        let terms = joiner.join(&parts, 1, false);
        let sum = joiner.widened(group[0], &[terms]);
        joiner.graph[sum].note = Some("joins: the columns of several matrices are summed at once");
        joiner.split(sum, &group);
    }
}

/// Each candidate goes into the latest group of its siblings, if that admits it.
fn groups<T>(
    candidates: impl Iterator<Item = T>,
    least: usize,
    is_sibling: impl Fn(&T, &T) -> bool,
    admits: impl Fn(&[T], &T) -> bool,
) -> Vec<Vec<T>> {
    let mut groups = Vec::<Vec<T>>::new();
    for next in candidates {
        match groups.iter_mut().rfind(|it| is_sibling(&it[0], &next)) {
            Some(group) if admits(group, &next) => group.push(next),
            _ => groups.push(vec![next]),
        }
    }
    groups.retain(|it| it.len() >= least);
    groups
}

/// Builds what stands for a group.
struct Joiner<'g> {
    graph: &'g mut Graph,
    members: usize,
    /// That of the youngest member, so that all wait while later operations may add another.
    usage: Usage,
}

impl<'g> Joiner<'g> {
    fn new(graph: &'g mut Graph, group: &[Id]) -> Self {
        let usages = group.iter().map(|&it| graph[it].usage);
        let Usage { age, queue, .. } = usages.min_by_key(|it| it.age).expect("it has members");
        Self { graph, members: group.len(), usage: Usage { age, queue, ..Usage::default() } }
    }

    fn add(
        &mut self,
        name: &'static str,
        op: Op,
        inputs: &[Id],
        shape: &[usize],
        dtype: DType,
    ) -> Id {
        self.graph.push(Value { usage: self.usage, ..Value::new(name, op, inputs, shape, dtype) })
    }

    /// Several groups read the same gradients. Each joins its weights, which is only a look-up, so
    /// that no step ties the whole batch together.
    fn join(&mut self, parts: &[Id], axis: usize, is_kept: bool) -> Id {
        let (op, Value { mut shape, dtype, .. }) =
            (Op::Join { axis, is_kept }, self.graph[parts[0]].clone());
        let is_it = |it: &Value| !is_kept && it.op == op && it.inputs[..] == *parts;
        shape[axis] *= parts.len();
        let known = self.graph.values.iter().position(is_it);
        known.unwrap_or_else(|| self.add("join", op, parts, &shape, dtype))
    }

    fn join_weights(&mut self, products: &[Id], axis: usize) -> Id {
        self.join(&operands(self.graph, products, 1), axis, true)
    }

    /// One member's step, for the columns of all.
    fn widened(&mut self, step: Id, inputs: &[Id]) -> Id {
        let Value { name, op, mut shape, dtype, .. } = self.graph[step].clone();
        *shape.last_mut().expect("it has columns") *= self.members;
        self.add(name, op, inputs, &shape, dtype)
    }

    /// Makes each member a view of its columns.
    fn split(&mut self, joined: Id, group: &[Id]) {
        let whole = Layout::contiguous(&self.graph[joined].shape);
        let axis = whole.shape().len() - 1;
        for (at, &id) in group.iter().enumerate() {
            let member = &mut self.graph[id];
            let columns = whole.narrow(axis, at * member.shape[axis], member.shape[axis]);
            (member.name, member.op, member.inputs) =
                ("slice", Op::View(Arc::new(columns)), Ids::from_slice(&[joined]));
        }
    }
}

fn is_product(graph: &Graph, id: Id) -> bool {
    let product = &graph[id];
    let is_plain = |it: &Value| it.shape.len() == 2 && it.dtype == product.dtype && it.len() > 0;
    product.op == Op::Matmul
        && product.dtype.is_float()
        && product.len() <= MOST_ELEMENTS
        && product.inputs.iter().all(|&it| is_plain(&graph[it]))
}

fn has_recurring_weight(graph: &Graph, users: &[Ids], id: Id) -> bool {
    is_product(graph, id) && {
        let weight = graph[id].inputs[1];
        let reads_it = |&&it: &&Id| graph[it].op == Op::Matmul && graph[it].inputs[1] == weight;
        matches!(graph[weight].op, Op::Input(_))
            && graph[weight].len() <= MOST_ELEMENTS
            && (graph[weight].usage.recurs || users[weight].iter().filter(reads_it).count() > 1)
    }
}

/// The product that a term of `sum` is, or widens, if nothing else reads that.
fn product_behind(graph: &Graph, users: &[Ids], term: Id, sum: Id) -> Option<Id> {
    let is_cast = graph[term].op.is_map(Function::Cast);
    let product = if is_cast { *graph[term].inputs.first()? } else { term };
    let fits = is_product(graph, product)
        && [term, product].iter().all(|&it| is_private(graph, users, it))
        && form(graph, term) == form(graph, sum)
        && graph[product].shape == graph[sum].shape
        && (!is_cast || graph[product].bytes() < graph[sum].bytes())
        && graph.is_near(product, sum);
    fits.then_some(product)
}

/// Whether it adds two tensors, in the shape and type of `sum`.
fn adds_to(graph: &Graph, id: Id, sum: Id) -> bool {
    let is_addition = |id: Id| {
        graph[id].op.is_map(Function::Add)
            && matches!(graph[id].inputs[..], [one, other] if one != other)
    };
    is_addition(id) && is_addition(sum) && form(graph, id) == form(graph, sum)
}

fn is_private(graph: &Graph, users: &[Ids], id: Id) -> bool {
    // What a rule has just added is not listed.
    users.get(id).is_some_and(|it| it.len() == 1)
        && !graph[id].usage.is_needed
        && !graph[id].usage.is_kept
}

fn share_their_input(graph: &Graph, one: Id, other: Id) -> bool {
    graph[one].inputs[0] == graph[other].inputs[0] && have_alike_operands(graph, one, other)
}

fn have_alike_operands(graph: &Graph, one: Id, other: Id) -> bool {
    let forms = |id: Id| graph[id].inputs.iter().map(|&it| form(graph, it));
    graph[one].usage.queue == graph[other].usage.queue && forms(one).eq(forms(other))
}

fn form(graph: &Graph, id: Id) -> (&Dims, DType) {
    (&graph[id].shape, graph[id].dtype)
}

fn operands(graph: &Graph, group: &[Id], position: usize) -> Vec<Id> {
    group.iter().map(|&it| graph[it].inputs[position]).collect()
}
