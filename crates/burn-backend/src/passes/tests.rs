//! Graphs in, schedules out.

use std::sync::Arc;

use burn_miopen_core::ops::reduce::Reduction;
use burn_miopen_core::{DType, Function, Layout, broadcast};

use super::{Schedule, Work, compile};
use crate::ir::{Graph, Id, Op, Options, Value};

const ROWS: [usize; 2] = [256, 128];

struct Recorder(Graph);

impl Recorder {
    fn new() -> Self {
        Self(Graph { values: Vec::new(), options: Options { fuses: true, ..Options::default() } })
    }

    fn add(&mut self, name: &'static str, op: Op, inputs: &[Id], shape: &[usize]) -> Id {
        inputs.iter().for_each(|&it| self.0[it].usage.is_read_soon = true);
        let node = Some(self.0.values.len());
        self.0.push(Value { node, ..Value::new(name, op, inputs, shape, DType::F32) })
    }

    fn input(&mut self, shape: &[usize]) -> Id {
        self.add("input", Op::Input(4 * shape.iter().product::<usize>()), &[], shape)
    }

    fn map(&mut self, function: Function, inputs: &[Id]) -> Id {
        let shapes = inputs.iter().map(|&it| self.0[it].shape.clone());
        let shape = shapes.reduce(|all, it| broadcast(&all, &it).unwrap()).unwrap();
        self.add(function.name(), Op::Map(function), inputs, &shape)
    }

    fn sum(&mut self, input: Id, axis: usize) -> Id {
        let mut shape = self.0[input].shape.clone();
        shape[axis] = 1;
        self.add("sum", Op::Reduce(Reduction::Sum, [axis].into()), &[input], &shape)
    }

    fn view(&mut self, input: Id, change: impl Fn(Layout) -> Layout) -> Id {
        let index = change(Layout::contiguous(&self.0[input].shape));
        self.add("view", Op::View(Arc::new(index.clone())), &[input], index.shape())
    }

    /// Each line divided by its sum.
    fn shares(&mut self, input: Id, axis: usize) -> Id {
        let weights = self.map(Function::Exp, &[input]);
        let total = self.sum(weights, axis);
        self.map(Function::Div, &[weights, total])
    }

    fn hold(&mut self, id: Id) -> Id {
        self.0[id].usage.is_held = true;
        id
    }

    fn compile(mut self, wanted: &[Id]) -> Schedule {
        wanted.iter().for_each(|&it| self.0[it].usage.is_wanted = true);
        compile(&self.0)
    }
}

fn steps(schedule: &Schedule) -> Vec<String> {
    schedule.steps.iter().map(|it| it.operations.join(" ")).collect()
}

fn has_note(schedule: &Schedule, text: &str) -> bool {
    schedule.steps.iter().flat_map(|it| &it.notes).any(|it| it.contains(text))
}

#[test]
fn a_row_that_fits_is_one_kernel_and_a_longer_one_says_why_not() {
    for (len, count) in [(128, 1), (50_000, 2)] {
        let mut graph = Recorder::new();
        let x = graph.input(&[4, len]);
        let shares = graph.shares(x, 1);
        let schedule = graph.compile(&[shares]);
        assert_eq!(schedule.steps.len(), count, "{:?}", steps(&schedule));
        assert_eq!(has_note(&schedule, "too long to stay on the chip"), count > 1);
    }
}

#[test]
fn a_reduction_fuses_through_permutes_and_reshapes() {
    let mut graph = Recorder::new();
    let x = graph.input(&[2, 6, 5, 4]);
    let doubled = graph.map(Function::Add, &[x, x]);
    let grouped = graph.view(doubled, |_| Layout::contiguous(&[2, 3, 40]));
    let turned = graph.view(grouped, |it| it.permute(&[1, 0, 2]));
    let shares = graph.shares(turned, 2);
    assert_eq!(graph.compile(&[shares]).steps.len(), 1);
}

#[test]
fn with_fusion_off_each_operation_is_a_step() {
    let mut graph = Recorder::new();
    graph.0.options.fuses = false;
    let x = graph.input(&ROWS);
    let shares = graph.shares(x, 1);
    assert_eq!(steps(&graph.compile(&[shares])), ["Exp", "sum", "Div"]);
}

#[test]
fn what_nothing_wants_or_holds_is_dropped() {
    let mut graph = Recorder::new();
    let x = graph.input(&ROWS);
    graph.shares(x, 1);
    let negated = graph.map(Function::Neg, &[x]);
    assert_eq!(steps(&graph.compile(&[negated])), ["Neg"]);
}

#[test]
fn a_held_value_stays_unwritten_only_if_that_keeps_no_more_memory() {
    for (other, is_skipped) in [([1, ROWS[1]], true), (ROWS, false)] {
        let mut graph = Recorder::new();
        let (x, y) = (graph.input(&ROWS), graph.input(&other));
        let sum = graph.map(Function::Add, &[x, y]);
        let held = graph.hold(sum);
        let result = graph.map(Function::Exp, &[held]);
        let schedule = graph.compile(&[result]);
        assert_eq!(schedule.skipped.contains(&(held, true)), is_skipped);
        assert_eq!(schedule.steps[0].work.writes().len(), if is_skipped { 1 } else { 2 });
    }
}

#[test]
fn a_sum_of_products_over_the_batch_is_one_product() {
    let mut graph = Recorder::new();
    let (x, gradient) = (graph.input(&[8, 32, 5]), graph.input(&[8, 32, 7]));
    let turned = graph.view(x, |it| it.permute(&[0, 2, 1]));
    let products = graph.add("matmul", Op::Matmul, &[turned, gradient], &[8, 5, 7]);
    let sum = graph.sum(products, 0);
    let Schedule { graph, .. } = graph.compile(&[sum]);
    let product = graph.ids().find(|&it| graph[it].op == Op::Matmul).unwrap();
    assert_eq!(graph.operand(product).shape[..], [1, 5, 256]);
    assert!(graph.ids().all(|it| !graph.is_fold(it)));
}

#[test]
fn a_product_takes_in_its_bias_only_where_no_kernel_follows() {
    for (goes_on, steps) in [(false, 1), (true, 2)] {
        let mut graph = Recorder::new();
        graph.0.options.fuses_products = true;
        let [x, weight, bias] = [[256, 64], [64, 128], [1, 128]].map(|it| graph.input(&it));
        let product = graph.add("matmul", Op::Matmul, &[x, weight], &ROWS);
        let biased = graph.map(Function::Add, &[product, bias]);
        let last = if goes_on { graph.map(Function::Exp, &[biased]) } else { biased };
        let schedule = graph.compile(&[last]);
        let is_fused = schedule.graph.values.iter().any(|it| matches!(it.op, Op::FusedMatmul(_)));
        assert_eq!((is_fused, schedule.steps.len()), (!goes_on, steps));
    }
}

#[test]
fn weight_gradients_are_joined_unless_one_needs_the_total_of_another() {
    for (is_chained, products) in [(false, 1), (true, 3)] {
        let mut graph = Recorder::new();
        (graph.0.options.joins_products, graph.0.options.fuses_products) = (true, true);
        let (x, mut totals) = (graph.input(&[256, 8]), Vec::new());
        for _ in 0..3 {
            let gradient = graph.input(&[8, 128]);
            let product = graph.add("matmul", Op::Matmul, &[x, gradient], &ROWS);
            let total = totals.last().copied().filter(|_| is_chained);
            let total = total.unwrap_or_else(|| graph.input(&ROWS));
            totals.push(graph.map(Function::Add, &[total, product]));
        }
        let steps = steps(&graph.compile(&totals));
        assert_eq!(steps.iter().filter(|it| *it == "matmul add").count(), products, "{steps:?}");
    }
}

#[test]
fn a_sum_of_products_is_one_only_if_nothing_else_reads_a_term() {
    for (is_read, products) in [(false, 2), (true, 4)] {
        let mut graph = Recorder::new();
        graph.0.options.joins_products = true;
        let (weights, mut wanted) = ([(); 3].map(|()| graph.input(&[64, 128])), Vec::new());
        for step in 0..2 {
            let [first, second, third] = weights.map(|weight| {
                let gradient = graph.input(&[256, 64]);
                graph.add("matmul", Op::Matmul, &[gradient, weight], &ROWS)
            });
            let partial = graph.map(Function::Add, &[first, second]);
            wanted.push(graph.map(Function::Add, &[partial, third]));
            wanted.extend((is_read && step == 0).then_some(second));
        }
        let steps = steps(&graph.compile(&wanted));
        assert_eq!(steps.iter().filter(|it| *it == "matmul").count(), products, "{steps:?}");
    }
}

#[test]
fn producers_are_placed_in_their_concatenation() {
    let mut graph = Recorder::new();
    let (x, y) = (graph.input(&ROWS), graph.input(&ROWS));
    let computed = graph.map(Function::Exp, &[x]);
    let joined = graph.add("cat", Op::Concat(0), &[computed, y], &[2 * ROWS[0], ROWS[1]]);
    let schedule = graph.compile(&[joined]);
    let [step] = &schedule.steps[..] else { panic!("{:?}", steps(&schedule)) };
    let Work::Concat { kernels, .. } = &step.work else { panic!("no concatenation") };
    assert!(matches!(kernels[..], [Some(_), None]));
}

#[test]
fn alike_small_kernels_share_a_step_unless_one_reads_another() {
    let mut graph = Recorder::new();
    let results = [3, 50, 700].map(|len| {
        let x = graph.input(&[len]);
        let squares = graph.map(Function::Mul, &[x, x]);
        let total = graph.sum(squares, 0);
        graph.map(Function::Div, &[x, total])
    });
    let schedule = graph.compile(&results);
    let jobs = |work: &Work| if let Work::Kernels(it) = work { it.len() } else { 0 };
    assert_eq!(schedule.steps.iter().map(|it| jobs(&it.work)).collect::<Vec<_>>(), [3, 3]);
}

#[test]
fn the_verifiers_notice_a_wrong_shape_and_an_early_read() {
    let mut graph = Recorder::new();
    let x = graph.input(&[4, 50_000]);
    let shares = graph.shares(x, 1);
    let mut wrong = graph.0.clone();
    wrong[shares].shape[0] = 3;
    assert!(wrong.verify().unwrap_err().contains("does not suit its inputs"));

    let mut schedule = graph.compile(&[shares]);
    schedule.steps.reverse();
    assert!(schedule.verify().unwrap_err().contains("too early"));
}
