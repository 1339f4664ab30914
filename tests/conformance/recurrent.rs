//! Recurrent layers, whose gates share their products.

use std::collections::VecDeque;

use burn::module::Module;
use burn::nn::{BiLstmConfig, GruConfig, LstmConfig};
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::activation::{sigmoid, tanh};
use burn::tensor::{DType, Device, Distribution, Int, Tensor, TensorData};
use burn_miopen::amp::autocast;
use burn_miopen::explain::Explanation;
use burn_miopen::{Guards, explain, stats};
use proptest::prelude::*;

use crate::harness::*;

const BATCH: usize = 4;
const WIDTH: usize = 16;

type Layer = Box<dyn Fn(Tensor<3>) -> Tensor<3>>;

/// Guards would keep templates from being made.
fn repeating() -> Device {
    private(|it| {
        untuned(it);
        it.guards = Guards::Off;
    })
}

fn sequence(source: &mut Source, steps: usize) -> Tensor<3> {
    source.float([BATCH, steps, WIDTH], DType::F32).require_grad()
}

/// The outputs and gradients of three steps of training, each on the weights that the last one left.
#[track_caller]
fn trains<M: Module>(build: impl Fn(&Device) -> M, forward: fn(&M, Tensor<3>) -> Tensor<3>) {
    let device = repeating();
    agree_on(&device, |source| {
        source.device = source.device.clone().autodiff();
        let mut model = build(&source.device).map(source);
        let (mut optimizer, mut results) = (SgdConfig::new().init(), Vec::new());
        for _ in 0..3 {
            let x = sequence(source, 24);
            let y = forward(&model, x.clone());
            let gradients = (y.clone() * source.float(y.dims(), DType::F32)).sum().backward();
            results.extend([y.into_data(), x.grad(&gradients).unwrap().into_data()]);
            results.extend(gradients_of(&model, &gradients));
            let gradients = GradientsParams::from_grads(gradients, &model);
            model = optimizer.step(0.001, model, gradients);
        }
        results
    });
    let counted = stats(&device);
    assert!(counted.repeated_dispatches > 0 && !keeps_products_apart(&device), "{counted}");
}

fn keeps_products_apart(device: &Device) -> bool {
    stats(device).fallbacks.iter().any(|it| it.op == "join")
}

#[test]
fn an_lstm_trains() {
    for (bias, is_coupled) in [(true, false), (false, true)] {
        let config = LstmConfig::new(WIDTH, 8, bias).with_input_forget(is_coupled);
        trains(|device| config.init(device), |model, x| model.forward(x, None).0);
    }
}

#[test]
fn a_bidirectional_lstm_trains() {
    let config = BiLstmConfig::new(WIDTH, 8, true);
    trains(|device| config.init(device), |model, x| model.forward(x, None).0);
}

#[test]
fn a_gru_trains() {
    for resets_after in [true, false] {
        let config = GruConfig::new(WIDTH, 8, true).with_reset_after(resets_after);
        trains(|device| config.init(device), |model, x| model.forward(x, None));
    }
}

/// The launches that one more time step adds, forward and backward: products, cells, and then all.
fn launches_per_step(precision: DType, build: fn(&Device) -> Layer) -> [[f64; 2]; 3] {
    let device = private(untuned).autodiff();
    let layer = build(&device);
    let passes = |steps| -> [Explanation; 2] {
        let x = sequence(&mut Source::new(device.clone()), steps);
        autocast(precision, || {
            let (y, forward) = explain(&device, || layer(x.clone())).unwrap();
            let loss = y.square().sum();
            device.flush().unwrap();
            [forward, explain(&device, || loss.backward()).unwrap().1]
        })
    };
    let [_, short, long] = [1, 12, 28].map(passes);
    ["matmul", "Sigmoid", ""].map(|kind| {
        let count =
            |it: &Explanation| it.nodes().iter().filter(|it| it.name.contains(kind)).count() as f64;
        [0, 1].map(|pass| (count(&long[pass]) - count(&short[pass])) / 16.0)
    })
}

#[test]
fn a_time_step_takes_six_products_two_kernels_for_its_cell_and_few_other_launches() {
    let lstm = |device: &Device| -> Layer {
        let lstm = LstmConfig::new(WIDTH, WIDTH, true).init(device);
        Box::new(move |x| lstm.forward(x, None).0)
    };
    let bidirectional = |device: &Device| -> Layer {
        let lstm = BiLstmConfig::new(WIDTH, WIDTH, true).init(device);
        Box::new(move |x| lstm.forward(x, None).0)
    };
    let gru = |device: &Device| -> Layer {
        let gru = GruConfig::new(WIDTH, WIDTH, true).init(device);
        Box::new(move |x| gru.forward(x, None))
    };
    for (precision, build, directions, most) in [
        (DType::F32, lstm as fn(&Device) -> Layer, 1.0, [4.5, 14.5]),
        (DType::BF16, lstm, 1.0, [5.5, 15.5]),
        (DType::F32, gru, 1.0, [4.5, 14.5]),
        (DType::F32, bidirectional, 2.0, [4.5, 14.5]),
    ] {
        let launches = launches_per_step(precision, build);
        let [products, cells, all] = launches.map(|it| it.map(|it| it / directions));
        assert!(products[0] == 2.0 && (products[1] - 4.0).abs() < 0.25, "{launches:?}");
        // Autodiff may spread out the gradient of a sequence's first step.
        assert!(cells[0] == 1.0 && (1.0..1.1).contains(&cells[1]), "{launches:?}");
        assert!(all[0] <= most[0] && all[1] <= most[1], "{launches:?}");
    }
}

#[test]
fn a_loop_runs_as_it_is_recorded_though_each_step_reads_an_old_product() {
    let device = private(untuned);
    let mut source = Source::new(device.clone());
    let weights = [(); 2].map(|()| source.float([WIDTH, WIDTH], DType::F32));
    let x = source.float([BATCH, WIDTH], DType::F32);
    let (mut state, mut delayed) = (x.clone(), VecDeque::from(vec![x; 2]));
    for _ in 0..300 {
        let [now, later] = weights.clone().map(|it| state.clone().matmul(it));
        delayed.push_back(later);
        state = tanh(now + delayed.pop_front().unwrap());
    }
    let queued = stats(&device).dispatches();
    device.sync().unwrap();
    let all = stats(&device).dispatches();
    assert!(all < 700 && all - queued < 100, "{queued} of {all}");
}

/// A cell as someone might write it, with what that program does along the way.
#[derive(Clone, Debug)]
struct Cell {
    gates: usize,
    /// The batch, the input's width and the state's.
    sizes: [usize; 3],
    view: View,
    /// Whether the gates' weights are slices of one.
    is_sliced: bool,
    has_bias: bool,
    /// Whether the last gate has the first one's weights.
    is_tied: bool,
    /// The time steps at which it holds a gate's product, and at which it reads the state.
    holds: usize,
    reads: usize,
}

impl Cell {
    fn weights(&self, source: &mut Source, rows: usize) -> Vec<Tensor<2>> {
        let columns = self.sizes[2];
        let mut draw = |columns| source.viewed(self.view).variable([rows, columns], DType::F32);
        let mut weights = match self.is_sliced {
            true => draw(self.gates * columns).chunk(self.gates, 1),
            false => (0..self.gates).map(|_| draw(columns)).collect(),
        };
        if self.is_tied {
            weights[self.gates - 1] = weights[0].clone();
        }
        weights
    }

    fn run(&self, source: &mut Source) -> Tensor<2> {
        let [batch, inputs, states] = self.sizes;
        let [of_input, of_state, biases] = [inputs, states, 1].map(|it| self.weights(source, it));
        let (mut state, mut outputs) = (source.variable([batch, states], DType::F32), Vec::new());
        for step in 0..10 {
            let (x, mut next) = (source.variable([batch, inputs], DType::F32), state.clone());
            for gate in 0..self.gates {
                let product = state.clone().matmul(of_state[gate].clone());
                if step == self.holds {
                    outputs.push(product.clone());
                }
                let sum = x.clone().matmul(of_input[gate].clone()) + product;
                let sum = if self.has_bias { sum + biases[gate].clone() } else { sum };
                next = next * 0.5 + tanh(sum * 0.1);
            }
            state = next;
            if step == self.reads {
                state.to_data();
            }
        }
        let unused = biases.into_iter().filter(|_| !self.has_bias);
        Tensor::cat(outputs.into_iter().chain([state]).chain(unused).collect(), 0)
    }
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn any_cell_agrees(
        gates in 2..10_usize,
        sizes in prop::array::uniform3(prop::sample::select(vec![1, 3, 8])),
        view in views(),
        (is_sliced, has_bias, is_tied) in any::<(bool, bool, bool)>(),
        (holds, reads) in (0..20_usize, 0..20_usize),
    ) {
        let cell = Cell { gates, sizes, view, is_sliced, has_bias, is_tied: is_tied && is_sliced, holds, reads };
        agree_with_gradients(|source| cell.run(source));
    }
}

/// Each of three gates on the same inputs, summed over some time steps.
fn gates(source: &mut Source, weights: &[Tensor<2>; 3]) -> [Tensor<2>; 3] {
    let inputs = [(); 4].map(|()| source.float([BATCH, WIDTH], DType::F32));
    let mut sums = [(); 3].map(|()| Tensor::zeros([BATCH, WIDTH], &source.device));
    for x in inputs {
        sums =
            [0, 1, 2].map(|it| sums[it].clone() + sigmoid(x.clone().matmul(weights[it].clone())));
    }
    sums
}

fn has_joined(explanation: &Explanation) -> bool {
    explanation.to_string().contains("joins:")
}

#[test]
fn a_weight_that_is_written_is_joined_anew() {
    let device = repeating();
    agree_on(&device, |source| {
        let mut weights = [(); 3].map(|()| source.float([WIDTH, WIDTH], DType::F32));
        let mut results = Vec::<TensorData>::new();
        for round in 0..12 {
            results.extend(gates(source, &weights).map(Tensor::into_data));
            if round >= 6 {
                weights[round % 3].inplace(|it| it * 0.5);
                source.device.sync().unwrap();
            }
        }
        results
    });
    assert!(stats(&device).repeated_dispatches > 0);
}

#[test]
fn bad_data_in_one_gate_fails_no_other() {
    for row in [0, WIDTH as i32] {
        let device = private(untuned);
        let mut source = Source::new(device.clone());
        let mut weights = [(); 3].map(|()| source.float([WIDTH, WIDTH], DType::F32));
        let rows = Tensor::<1, Int>::from_ints([row; WIDTH], &device);
        weights[1].inplace(|it| it.select(0, rows));
        device.flush().unwrap();
        let fails = gates(&mut source, &weights).map(|it| it.try_into_data().is_err());
        assert_eq!(fails, [false, row > 0, false]);
        assert!(keeps_products_apart(&device));
    }
}

#[test]
fn weights_are_copied_only_if_they_recur_and_the_bits_may_vary() {
    for is_deterministic in [false, true] {
        let device = private(|it| it.plans.deterministic = is_deterministic);
        let mut source = Source::new(device.clone());
        let weights = [(); 3].map(|()| source.float([WIDTH, WIDTH], DType::F32));
        let x = source.float([BATCH, WIDTH], DType::F32);
        let once = || weights.clone().map(|it| x.clone().matmul(it));
        assert!(!has_joined(&explain(&device, once).unwrap().1));
        let (_, often) = explain(&device, || gates(&mut source, &weights)).unwrap();
        assert_eq!(has_joined(&often), !is_deterministic);
    }
}

#[test]
fn noise_on_each_gate_keeps_no_products_apart() {
    let device = private(untuned);
    let mut source = Source::new(device.clone());
    let weights = [(); 3].map(|()| source.float([WIDTH, WIDTH], DType::F32));
    let inputs = [(); 2].map(|()| source.float([BATCH, WIDTH], DType::F32));
    let sum = |x: Tensor<2>| {
        let noisy = |it| x.random_like(Distribution::Default).matmul(it);
        weights.clone().map(noisy).into_iter().reduce(|sum, it| sum + it)
    };
    let (_, explanation) = explain(&device, || inputs.map(sum)).unwrap();
    assert!(has_joined(&explanation) && !keeps_products_apart(&device), "{explanation}");
}

#[test]
fn a_replay_finds_a_joined_weight_whatever_the_order_of_its_readers() {
    let device = repeating();
    agree_on(&device, |source| {
        let [one, other, p, v] = [(); 4].map(|()| source.float([WIDTH, WIDTH], DType::F32));
        let mut results = Vec::<TensorData>::new();
        for _ in 0..10 {
            let u = tanh(p.clone());
            let [a, b] = [&one, &other].map(|it| u.clone().matmul(it.clone()));
            let y = u * v.clone().matmul(one.clone()) + v.clone().matmul(other.clone());
            source.device.sync().unwrap();
            results.extend([a, b, y].map(Tensor::into_data));
        }
        results
    });
    assert!(stats(&device).repeated_dispatches > 0);
}

#[test]
fn a_joined_sum_of_half_products_can_be_broadcast() {
    agree(|source| {
        let mut draw = |shape| source.float_with(shape, DType::BF16, |it| (it * 4.0).floor());
        let pairs = [(); 3].map(|()| (draw([1, 8]), draw([8, 8])));
        let rows = source.float([BATCH, 8], DType::F32);
        let sum = || {
            let products = pairs.clone().map(|(x, weight)| x.matmul(weight).cast(DType::F32));
            products.into_iter().reduce(|sum, it| sum + it).unwrap() + rows.clone()
        };
        vec![(sum() * sum()).into_data()]
    });
}

#[test]
fn a_residual_is_not_copied_to_join_products() {
    let device = private(untuned);
    let mut source = Source::new(device.clone());
    let mut draw = || source.float([WIDTH, WIDTH], DType::F32);
    let (x, branches) = (draw(), [(); 3].map(|()| [draw(), draw()]));
    let branch = |[residual, weight]: [Tensor<2>; 2]| residual + x.clone().matmul(weight);
    let (_, explanation) = explain(&device, || branches.clone().map(branch).map(tanh)).unwrap();
    let products = explanation.nodes().iter().filter(|it| it.name.contains("matmul"));
    assert_eq!(products.count(), 3, "{explanation}");
}
