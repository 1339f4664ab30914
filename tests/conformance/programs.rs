//! Random programs over all families of operations, judged against Flex in f64.

use std::cell::Cell;

use burn::tensor::IndexingUpdateOp::Add;
use burn::tensor::activation::{log_softmax, relu, sigmoid, softmax};
use burn::tensor::module::{
    avg_pool2d, batch_norm, batch_norm_train, conv_transpose2d, conv2d, layer_norm, max_pool2d,
};
use burn::tensor::ops::{AvgPoolOptions, ConvOptions, ConvTransposeOptions, MaxPoolOptions};
use burn::tensor::{DType, Device, Tensor, s};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::*;
use crate::repeated::{WARM_UP, has_graphs, with_and_without};

/// All four axes of every value have one length, so that any step fits any operands. Only at the
/// longer one do values stay unwritten.
const SIDES: [usize; 2] = [4, 12];
/// Keeps a constant channel from magnifying rounding errors.
const EPSILON: f64 = 0.1;

macro_rules! operations {
    (|$x:ident, $y:ident, $side:ident, $source:ident| $($name:ident => $value:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        enum Op { $($name,)* }

        impl Op {
            const ALL: &[Self] = &[$(Self::$name,)*];

            fn apply(self, $x: Tensor<4>, $y: Tensor<4>, $source: &mut Source) -> Tensor<4> {
                let [$side, ..] = $x.dims();
                match self { $(Self::$name => $value,)* }
            }
        }
    };
}

operations! { |x, y, side, source|
    Sum => x + y,
    Product => x * y.tanh(),
    Scale => x * source.fraction() - 0.125,
    // The shift keeps exact zeros away from the kink.
    Relu => relu(x - 0.013),
    KinklessRelu => relu(x).square().tanh(),
    Sigmoid => sigmoid(x),
    Silu => sigmoid(x.clone()) * x,
    Choose => x.mask_where(source.mask([side; 4]), y),
    Permute => x.permute([0, 3, 1, 2]),
    Flip => x.flip([1, 3]),
    Reshape => x.reshape([side * side; 2]).transpose().reshape([side; 4]),
    Broadcast => x.narrow(2, 1, 1).expand([side; 4]),
    Join => Tensor::cat(vec![x.narrow(1, 1, side - 1), y.narrow(1, 0, 1)], 1),
    Assign => x.slice_assign(s![1..1 + side / 2], y.slice(s![..;2])),
    Mean => x - y.mean_dim(1),
    Total => x + y.sum_dims(&[0, 2, 3]) / side.pow(3) as f64,
    Range => x + y.clone().max_dim(3) - y.min_dim(1),
    Scan => x.cumsum(3) / side as f64,
    Softmax => softmax(x, 3),
    LogSoftmax => log_softmax(x, 1) / 4.0,
    LayerNorm => layer_norm(x, vector(y.clone()), Some(vector(y.flip([0]))), EPSILON),
    GroupNorm => {
        let grouped = x.reshape([side, 2, side.pow(3) / 2]);
        let centered = grouped.clone() - grouped.mean_dim(2);
        (centered.clone() / (centered.square().mean_dim(2) + EPSILON).sqrt()).reshape([side; 4])
    },
    Matmul => x.matmul(y.tanh()) / (side / 2) as f64,
    Linear => x.matmul(y.slice(s![0, 0]).tanh()) / (side / 2) as f64,
    Convolution => conv2d(x, filter(y.clone()), Some(vector(y)), ConvOptions::new([1; 2], [1; 2], [1; 2], 1)),
    Depthwise => conv2d(x, filter(y).narrow(1, 0, 1), None, ConvOptions::new([1; 2], [1; 2], [1; 2], side)),
    Strided => conv2d(x, filter(y), None, ConvOptions::new([2; 2], [1; 2], [1; 2], 1)).repeat(&[1, 1, 2, 2]),
    Transposed => conv_transpose2d(x, filter(y), None, ConvTransposeOptions::new([1; 2], [1; 2], [0; 2], [1; 2], 1)),
    Pool => {
        let (kernel_size, stride, padding) = ([3; 2], [1; 2], [(1, 1); 2]);
        avg_pool2d(x, AvgPoolOptions { kernel_size, stride, padding, count_include_pad: true, ceil_mode: false })
    },
    MaxPool => max_pool2d(x, MaxPoolOptions { stride: [2; 2], ..MaxPoolOptions::new([2; 2]) }).repeat(&[1, 1, 2, 2]),
    // In steps, since Flex's own `attention` makes zeros of NaN.
    Attention => {
        let scores = x.clone().tanh().matmul(y.tanh().transpose()) / 2.0;
        softmax(scores.mask_fill(source.mask([side; 4]), -1e4), 3).matmul(x)
    },
    TrainingNorm => batch_norm_train(x, vector(y.clone()), vector(y.flip([0])), EPSILON).output,
    FrozenNorm => {
        let it = vector(y);
        batch_norm(x, it.clone(), it.clone(), it.clone().neg(), it.square(), EPSILON)
    },
    Select => x.select(1, source.int([side], DType::I32, 0..side as i64)),
    Gather => x.gather(3, source.int([side; 4], DType::I32, 0..side as i64)),
    Pick => x + y.tanh().gather(3, source.int([side, side, side, 1], DType::I32, 0..side as i64)),
    Scatter => x.scatter(2, source.int([side; 4], DType::I32, 0..side as i64), y / 2.0, Add),
}

impl Op {
    fn smoothed(self) -> Self {
        match self {
            Self::Relu => Self::KinklessRelu,
            Self::Range => Self::Mean,
            Self::MaxPool => Self::Pool,
            smooth => smooth,
        }
    }
}

fn filter(values: Tensor<4>) -> Tensor<4> {
    let [side, ..] = values.dims();
    values.slice(s![.., .., 1..4, 1..4]).tanh() / side as f64
}

fn vector(values: Tensor<4>) -> Tensor<1> {
    values.slice(s![0, 0, 0]).reshape([-1]).tanh()
}

#[derive(Clone, Copy, Debug)]
enum Then {
    Nothing,
    /// Enough other work that a batch may start by itself.
    Interlude,
    Flush,
    Read,
    /// Another thread reads a result of its own from it.
    Share,
}

#[derive(Clone, Debug)]
struct Step {
    op: Op,
    /// Counted back from the latest value.
    operands: [usize; 2],
    /// Otherwise the step uses its first operand up, and may overwrite it.
    holds_operand: bool,
    then: Then,
}

#[derive(Clone, Debug)]
struct Program {
    steps: Vec<Step>,
    side: usize,
    dtype: DType,
    view: View,
    differentiates: bool,
    /// What about one element of each input is.
    non_finite: Option<f64>,
}

fn programs() -> impl Strategy<Value = Program> {
    use prop::sample::select;
    let then = prop_oneof![8 => Just(Then::Nothing), 2 => Just(Then::Interlude), 1 => Just(Then::Flush), 1 => Just(Then::Read)];
    let step = (select(Op::ALL), [0..2_usize, 0..8], prop::bool::weighted(0.3), then)
        .prop_map(|(op, operands, holds_operand, then)| Step { op, operands, holds_operand, then });
    let side = prop::bool::weighted(0.25).prop_map(|is_long| SIDES[usize::from(is_long)]);
    let dtype = select(vec![DType::F32, DType::F32, DType::BF16, DType::F16]);
    let non_finite = prop::option::weighted(0.3, select(&SPECIALS[..3]));
    (prop::collection::vec(step, 1..14), side, dtype, views(), any::<bool>(), non_finite).prop_map(
        |(mut steps, side, dtype, view, differentiates, non_finite)| {
            // Among many or coarse values, rounding would put one on the other side of a kink.
            if differentiates && (side, dtype) != (SIDES[0], DType::F32) {
                steps.iter_mut().for_each(|it| it.op = it.op.smoothed());
            }
            Program { steps, side, dtype, view, differentiates, non_finite }
        },
    )
}

impl Program {
    /// What it reads on the way, the values that it ends with, and its inputs' gradients.
    fn run(&self, source: &mut Source) -> Vec<Vec<f64>> {
        let (device, shape, dtype) = (source.device.clone(), [self.side; 4], self.dtype);
        if self.differentiates {
            source.device = device.clone().autodiff();
        }
        let inputs = [View::Packed, self.view].map(|view| {
            let input = source.viewed(view).float_with(shape, dtype, |unit| {
                let is_rare = unit * (self.side.pow(4) as f64) < 1.0;
                self.non_finite.filter(|_| is_rare).unwrap_or(2.0 * unit - 1.0)
            });
            if self.differentiates { input.detach().require_grad() } else { input }
        });
        let variables = self.differentiates.then(|| inputs.clone());
        let (mut values, mut results) = (Vec::from(inputs), Vec::new());
        for step in &self.steps {
            let [first, second] = step.operands.map(|back| values.len() - 1 - back % values.len());
            let y = values[second].clone();
            let x = if step.holds_operand { values[first].clone() } else { values.remove(first) };
            let result = step.op.apply(x, y, source);
            match step.then {
                Then::Nothing => {}
                Then::Interlude => {
                    drop((0..24).fold(Tensor::<1>::ones([1], &device), |it, _| it.cumsum(0)))
                }
                Then::Flush => device.flush().unwrap(),
                Then::Read => results.push(result.to_data()),
                Then::Share => {
                    let shared = result.clone().without_autodiff();
                    results.push(std::thread::spawn(|| shared.neg().into_data()).join().unwrap());
                }
            }
            values.push(result);
        }
        let mut results: Vec<_> = results.iter().map(numbers).collect();
        if let Some(variables) = variables {
            let weighted = |it: &Tensor<4>| it.clone() * source.float(shape, dtype);
            let terms = values.iter().chain(&variables).map(weighted);
            let gradients = terms.reduce(|sum, term| sum + term).unwrap().sum().backward();
            // Whether a spoilt gradient is NaN or infinite depends on how its formula is factored.
            let spoilt = |it: f64| if it.is_finite() { it } else { f64::NAN };
            let gradients = variables.map(|it| numbers(&it.grad(&gradients).unwrap().into_data()));
            results.extend(gradients.map(|it| it.into_iter().map(spoilt).collect()));
        }
        results.extend(values.into_iter().map(|it| numbers(&it.into_data())));
        source.device = device;
        results
    }

    /// The same, but for what one step holds or does afterwards.
    fn varied(&self, random: &mut fastrand::Rng) -> Self {
        let mut varied = self.clone();
        let step = &mut varied.steps[random.usize(..self.steps.len())];
        match random
            .choice([None, Some(Then::Flush), Some(Then::Read), Some(Then::Share)])
            .flatten()
        {
            Some(then) => step.then = then,
            None => step.holds_operand ^= true,
        }
        varied
    }
}

/// The largest error as a share of the largest value, or of 1. A misplaced NaN or infinity is an
/// infinite one.
fn error(results: &[Vec<f64>], exact: &[Vec<f64>]) -> f64 {
    let of_tensor = |(result, exact): (&Vec<f64>, &Vec<f64>)| {
        let distances = result.iter().zip(exact).map(|(got, want)| match () {
            () if got == want || got.is_nan() && want.is_nan() => 0.0,
            () if got.is_finite() && want.is_finite() => (got - want).abs(),
            () => f64::INFINITY,
        });
        let finite = exact.iter().filter(|it| it.is_finite());
        distances.fold(0.0, f64::max) / finite.map(|it| it.abs()).fold(1.0, f64::max)
    };
    results.iter().zip(exact).map(of_tensor).fold(0.0, f64::max)
}

/// A test takes one in `stride` of the programs that are asked for.
fn for_each_program(stride: u32, test: impl Fn(Program) -> Result<(), TestCaseError>) {
    let variable =
        |name, default: u32| std::env::var(name).map_or(default, |it| it.parse().expect(name));
    let (count, seed) =
        (variable("RANDOM_PROGRAMS", 16).div_ceil(stride), variable("RANDOM_SEED", 1));
    let rng_seed = RngSeed::Fixed(seed.into());
    let mut runner = TestRunner::new(Config { rng_seed, max_shrink_iters: 200, ..cases(count) });
    let outcome = runner.run(&programs(), test);
    outcome.unwrap_or_else(|failure| panic!("with RANDOM_SEED={seed}: {failure}"));
}

#[test]
fn a_random_program_is_as_exact_as_on_flex() {
    // The first has the default's routes, and the second its fusion plans at first sight.
    let devices = [private(|_| {}), private(untuned)];
    let totals = Cell::new([0.0; 2]);
    for_each_program(1, |program| {
        let device = &devices[program.steps.len() % 2];
        let exact = program.run(&mut Source::exact());
        let [ours, flex] = [device.clone(), Device::flex()]
            .map(|it| error(&program.run(&mut Source::new(it)), &exact));
        // Otherwise the type itself decides what is finite, as when a weight rounds to zero.
        prop_assume!(flex.is_finite());
        // Two orders of summation differ by chance, so a step may add one more rounding than Flex's.
        let chance = program.steps.len() as f64 * program.dtype.finfo().unwrap().epsilon;
        // In a half type, the error comes from where we round. In f32, from a library's order of summation.
        if program.dtype != DType::F32 {
            totals.update(|[mine, theirs]| [mine + ours / chance, theirs + flex / chance]);
        }
        prop_assert!(ours <= 2.0 * flex + chance, "an error of {ours:e}, and Flex has {flex:e}");
        Ok(())
    });
    // Over many programs, chance evens out.
    let [ours, flex] = totals.get();
    println!("errors of {ours} roundings for each step in half types, and Flex has {flex}");
    assert!(ours <= flex);
}

#[test]
fn a_random_program_in_a_loop_has_the_same_bits_with_templates_and_graphs() {
    let devices = with_and_without();
    for_each_program(4, |program| {
        let mut sources = devices.clone().map(Source::new);
        let random = &mut fastrand::Rng::with_seed(program.steps.len() as u64);
        for round in 0..WARM_UP + 6 {
            let is_varied = round >= WARM_UP + 2 && round % 2 == 0;
            let program = if is_varied { program.varied(random) } else { program.clone() };
            let [repeated, anew] = sources.each_mut().map(|source| {
                program.run(source).concat().into_iter().map(f64::to_bits).collect::<Vec<_>>()
            });
            prop_assert!(repeated == anew, "round {round} differs: {program:?}");
        }
        Ok(())
    });
    let counted = burn_miopen::stats(&devices[0]);
    assert!(counted.repeated_dispatches > 0, "{counted}");
    assert_eq!(counted.graph_replays > 0, has_graphs(), "{counted}");
}
