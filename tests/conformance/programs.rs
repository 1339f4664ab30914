//! Random programs over all families of operations, judged against Flex in f64.

use burn::tensor::IndexingUpdateOp::Add;
use burn::tensor::activation::{relu, sigmoid, softmax};
use burn::tensor::module::{avg_pool2d, batch_norm, batch_norm_train, conv_transpose2d, conv2d};
use burn::tensor::ops::{AvgPoolOptions, ConvOptions, ConvTransposeOptions};
use burn::tensor::{DType, Device, Tensor, s};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::*;

/// Every value has this shape, so that any step fits any operands.
const SHAPE: [usize; 4] = [4; 4];
/// Keeps a constant channel from magnifying rounding errors.
const EPSILON: f64 = 0.1;

macro_rules! operations {
    (|$x:ident, $y:ident, $source:ident| $($name:ident => $value:expr,)*) => {
        #[derive(Clone, Copy, Debug)]
        enum Op { $($name,)* }

        impl Op {
            const ALL: &[Self] = &[$(Self::$name,)*];

            fn apply(self, $x: Tensor<4>, $y: Tensor<4>, $source: &mut Source) -> Tensor<4> {
                match self { $(Self::$name => $value,)* }
            }
        }
    };
}

operations! { |x, y, source|
    Sum => x + y,
    Product => x * y.tanh(),
    Scale => x * 0.75 - 0.125,
    // The shift keeps exact zeros away from the kink.
    Relu => relu(x - 0.013),
    Sigmoid => sigmoid(x),
    Choose => x.mask_where(source.mask(SHAPE), y),
    Permute => x.permute([0, 3, 1, 2]),
    Flip => x.flip([1, 3]),
    Reshape => x.reshape([16, 16]).transpose().reshape(SHAPE),
    Broadcast => x.narrow(2, 1, 1).expand(SHAPE),
    Join => Tensor::cat(vec![x.narrow(1, 1, 3), y.narrow(1, 0, 1)], 1),
    Assign => x.slice_assign(s![1..3], y.slice(s![..;2])),
    Mean => x - y.mean_dim(1),
    Total => x + y.sum_dims(&[0, 2, 3]) / 64.0,
    Scan => x.cumsum(3) / 4.0,
    Softmax => softmax(x, 3),
    Matmul => x.matmul(y.tanh()) / 2.0,
    Convolution => conv2d(x, filter(y.clone()), Some(vector(y)), ConvOptions::new([1; 2], [1; 2], [1; 2], 1)),
    Depthwise => conv2d(x, filter(y).narrow(1, 0, 1), None, ConvOptions::new([1; 2], [1; 2], [1; 2], 4)),
    Transposed => conv_transpose2d(x, filter(y), None, ConvTransposeOptions::new([1; 2], [1; 2], [0; 2], [1; 2], 1)),
    Pool => {
        let (kernel_size, stride, padding) = ([3; 2], [1; 2], [(1, 1); 2]);
        avg_pool2d(x, AvgPoolOptions { kernel_size, stride, padding, count_include_pad: true, ceil_mode: false })
    },
    TrainingNorm => batch_norm_train(x, vector(y.clone()), vector(y.flip([0])), EPSILON).output,
    FrozenNorm => {
        let it = vector(y);
        batch_norm(x, it.clone(), it.clone(), it.clone().neg(), it.square(), EPSILON)
    },
    Select => x.select(1, source.int([4], DType::I32, 0..4)),
    Gather => x.gather(3, source.int(SHAPE, DType::I32, 0..4)),
    Scatter => x.scatter(2, source.int(SHAPE, DType::I32, 0..4), y / 2.0, Add),
}

/// Without NaN, since algorithms differ in whether a tap that meets padding is multiplied at all.
fn filter(values: Tensor<4>) -> Tensor<4> {
    let taps = values.slice(s![.., .., 1.., 1..]).tanh() / 4.0;
    taps.clone().mask_fill(taps.is_nan(), 0.0)
}

fn vector(values: Tensor<4>) -> Tensor<1> {
    values.slice(s![0, 0, 0]).reshape([4]).tanh()
}

#[derive(Clone, Copy, Debug)]
enum Then {
    Nothing,
    Flush,
    Read,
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
    view: View,
    differentiates: bool,
    has_a_nan: bool,
}

fn programs() -> impl Strategy<Value = Program> {
    let then = prop_oneof![8 => Just(Then::Nothing), 1 => Just(Then::Flush), 1 => Just(Then::Read)];
    let step = (prop::sample::select(Op::ALL), [0..2_usize, 0..8], prop::bool::weighted(0.3), then)
        .prop_map(|(op, operands, holds_operand, then)| Step { op, operands, holds_operand, then });
    (prop::collection::vec(step, 1..14), views(), any::<bool>(), prop::bool::weighted(0.2))
        .prop_map(|(steps, view, differentiates, has_a_nan)| Program {
            steps,
            view,
            differentiates,
            has_a_nan: has_a_nan && !differentiates,
        })
}

impl Program {
    /// What it reads on the way, the values that it ends with, and its inputs' gradients.
    fn run(&self, device: &Device, dtype: DType) -> Vec<Vec<f64>> {
        let mut source = Source::new(device.clone());
        if self.differentiates {
            source.device = device.clone().autodiff();
        }
        let inputs = [View::Packed, self.view].map(|view| {
            let input = source.viewed(view).float_with(SHAPE, dtype, |unit| match unit {
                ..0.004 if self.has_a_nan => f64::NAN,
                _ => f64::from(2.0 * unit as f32 - 1.0),
            });
            if self.differentiates { input.detach().require_grad() } else { input }
        });
        let variables = self.differentiates.then(|| inputs.clone());
        let (mut values, mut results) = (Vec::from(inputs), Vec::new());
        for step in &self.steps {
            let [first, second] = step.operands.map(|back| values.len() - 1 - back % values.len());
            let y = values[second].clone();
            let x = if step.holds_operand { values[first].clone() } else { values.remove(first) };
            let result = step.op.apply(x, y, &mut source);
            match step.then {
                Then::Nothing => {}
                Then::Flush => device.flush().unwrap(),
                Then::Read => results.push(result.to_data()),
            }
            values.push(result);
        }
        if let Some(variables) = variables {
            let weighted = |it: &Tensor<4>| {
                it.clone() * source.float_with(SHAPE, dtype, |unit| f64::from(unit as f32))
            };
            let terms = values.iter().chain(&variables).map(weighted);
            let gradients = terms.reduce(|sum, term| sum + term).unwrap().sum().backward();
            results.extend(variables.map(|it| it.grad(&gradients).unwrap().into_data()));
        }
        results.extend(values.into_iter().map(Tensor::into_data));
        results.iter().map(numbers).collect()
    }
}

/// The largest error as a share of the largest value, or of 1. A misplaced NaN is an infinite one.
fn error(results: &[Vec<f64>], exact: &[Vec<f64>]) -> f64 {
    let of_tensor = |(result, exact): (&Vec<f64>, &Vec<f64>)| {
        let distances =
            result.iter().zip(exact).map(|(got, want)| match got.is_nan() == want.is_nan() {
                true => (got - want).abs(),
                false => f64::INFINITY,
            });
        distances.fold(0.0, f64::max) / exact.iter().map(|it| it.abs()).fold(1.0, f64::max)
    };
    results.iter().zip(exact).map(of_tensor).fold(0.0, f64::max)
}

#[test]
fn a_random_program_is_as_exact_as_on_flex() {
    let variable =
        |name, default| std::env::var(name).map_or(default, |it| it.parse().expect(name));
    let (count, seed) = (variable("RANDOM_PROGRAMS", 16), variable("RANDOM_SEED", 1));
    let rng_seed = RngSeed::Fixed(seed.into());
    let mut runner = TestRunner::new(Config { rng_seed, max_shrink_iters: 200, ..cases(count) });
    let device = private(untuned);
    let outcome = runner.run(&programs(), |program| {
        let exact = program.run(&Device::flex(), DType::F64);
        let [ours, flex] =
            [&device, &Device::flex()].map(|it| error(&program.run(it, DType::F32), &exact));
        prop_assert!(flex.is_finite(), "Flex has NaN in other places in f32 than in f64");
        // Two orders of summation differ by chance, so a step may add one more rounding than Flex's.
        let chance = program.steps.len() as f64 * f64::from(f32::EPSILON);
        prop_assert!(ours <= 2.0 * flex + chance, "an error of {ours:e}, and Flex has {flex:e}");
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("with RANDOM_SEED={seed}: {failure}"));
}
