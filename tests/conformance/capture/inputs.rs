//! A replay sees the latest values of its inputs.

use burn::module::{Module, ModuleMapper, Param};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, LstmConfig};
use burn::tensor::DType;
use burn::tensor::activation::relu;
use burn_miopen_backend::core::{AllocatorMode, Guards};

use super::*;

#[derive(Module, Debug)]
struct Network {
    convolution: Conv2d,
    norm: BatchNorm,
    head: Linear,
}

impl Network {
    fn new(device: &Device) -> Self {
        Self {
            convolution: Conv2dConfig::new([8, 8], [3, 3]).init(device),
            norm: BatchNormConfig::new(8).init(device),
            head: LinearConfig::new(8 * 4 * 4, 5).init(device),
        }
    }

    fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        self.head.forward(relu(self.norm.forward(self.convolution.forward(images))).flatten(1, 3))
    }
}

/// Gives every parameter new values, in place.
struct Refresher<'a>(&'a mut Source);

impl ModuleMapper for Refresher<'_> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|old| {
            let new = self.0.float_with(old.dims(), old.dtype(), |unit| unit + 0.1);
            assign(old, new)
        })
    }
}

fn refreshed_network(source: &mut Source) -> Vec<burn::tensor::TensorData> {
    let device = source.device.clone();
    let network = RefCell::new(Some(Network::new(&device).map(&mut Refresher(source))));
    let images = RefCell::new(Tensor::zeros([2, 8, 6, 6], &device));
    let forward = || network.borrow().as_ref().unwrap().forward(images.borrow().clone());
    let mut graph = hardware(&device, forward);
    let mut results = vec![graph.output().to_data()];
    for round in 0..4 {
        refresh(&images, source.float([2, 8, 6, 6], DType::F32));
        if round % 2 == 1 {
            network.replace(network.take().map(|it| it.map(&mut Refresher(source))));
        }
        results.push(replay(&mut graph).to_data());
        // Eager work in between sees the same weights, and leaves the graph alone.
        results.push(forward().into_data());
    }
    results
}

#[test]
fn replays_follow_new_inputs_and_weights_in_every_memory_mode() {
    agree(refreshed_network);
    agree_on(&private(|settings| settings.allocator = AllocatorMode::Exact), refreshed_network);
    agree_on(&private(|settings| settings.guards = Guards::Both), refreshed_network);
}

#[test]
fn a_refresh_keeps_its_address_though_earlier_work_on_the_old_value_could_wait() {
    type Later = fn(Tensor<1>) -> Tensor<1>;
    // That work would wait to share a launch, be set aside in a long batch, or join a later chain.
    let cases: [(usize, Later); 3] = [(0, |it| it), (200, |it| it), (0, |it| it + 1.0)];
    for (filler, later) in cases {
        for is_viewed in [false, true] {
            agree_on(&private(|_| {}), |source| {
                let device = source.device.clone();
                let input = RefCell::new(floats([1.0, 2.0], &device));
                let mut graph = hardware(&device, || input.borrow().clone() * 10.0);
                let old = input.borrow().clone();
                let earlier = if is_viewed { old.flip([0]) } else { old } * 2.0;
                refresh(&input, floats([3.0, 4.0], &device));
                let earlier = later(earlier);
                let sum = (0..filler).fold(floats([1.0; 2], &device), |sum, _| sum.sum());
                vec![replay(&mut graph).to_data(), earlier.into_data(), sum.into_data()]
            });
        }
    }
}

#[test]
fn captured_state_keeps_its_address_after_elementwise_work_has_read_it() {
    agree_on(&private(|_| {}), |source| {
        let device = source.device.clone();
        let [state, input] = [(); 2].map(|()| RefCell::new(floats([1.0, 2.0], &device)));
        let mut graph = hardware(&device, || {
            let doubled = state.borrow().clone() * 2.0;
            refresh(&state, input.borrow().clone());
            doubled
        });
        refresh(&input, floats([3.0, 4.0], &device));
        [(); 2].map(|()| replay(&mut graph).to_data()).into()
    });
}

/// One chain with two results, of which the first is made from the second's old value.
fn advance(pair: &RefCell<Vec<Tensor<1>>>) -> Tensor<1> {
    let [first, second] = pair.take().try_into().unwrap();
    let next = second * 2.0 + first;
    pair.replace(vec![next.clone(), next.clone() + 1.0]);
    next * 1.0
}

#[test]
fn one_of_several_results_never_lands_in_the_input_of_a_graph() {
    let pair =
        |device: &Device| RefCell::new(vec![floats([1.0; 2], device), floats([5.0; 2], device)]);
    agree_on(&private(|_| {}), |source| {
        let pair = pair(&source.device);
        let mut graph = capture(&source.device, || advance(&pair));
        [(); 3].map(|()| replay(&mut graph).to_data()).into()
    });

    let device = private(|_| {});
    let pair = pair(&device);
    let mut graph = hardware(&device, || pair.borrow()[0].clone() - pair.borrow()[1].clone());
    drop(advance(&pair));
    for _ in 0..2 {
        assert!(panic_text(|| _ = replay(&mut graph)).contains("was replaced or dropped"));
    }
}

#[test]
fn a_value_that_fusion_leaves_unwritten_is_right_inside_and_outside_a_graph() {
    let device = private(|_| {});
    let input = RefCell::new(floats([0.0; 2], &device));
    let with_relu = |x: Tensor<1>| [x.clone(), relu(x)];
    let mut graph = hardware(&device, || with_relu(input.borrow().clone() * 2.0));
    let mut kept = Vec::new();
    for round in [1.0, 2.0, 3.0] {
        refresh(&input, floats([round, -round], &device));
        let [doubled, _] = replay(&mut graph);
        kept.push([doubled.clone(), input.borrow().clone()].map(|it| with_relu(it - 1.0)));
        if round == 2.0 {
            device.flush().unwrap();
        }
    }
    for (round, [of_output, of_input]) in (1..).map(f64::from).zip(kept) {
        assert_eq!(values(&of_output[0]), [2.0 * round - 1.0, -2.0 * round - 1.0]);
        assert_eq!(values(&of_input[0]), [round - 1.0, -round - 1.0]);
    }
}

#[test]
fn a_value_left_unwritten_before_the_capture_does_not_hold_a_refresh_back() {
    let device = private(|_| {});
    let input = RefCell::new(floats([1.0, 2.0], &device));
    let held = input.borrow().clone() * 2.0;
    assert_eq!(values(&relu(held.clone())), [2.0, 4.0]);
    let mut graph = hardware(&device, || input.borrow().clone() * 10.0);
    refresh(&input, floats([3.0, 4.0], &device));
    assert_eq!([values(replay(&mut graph)), values(&held)], [[30.0, 40.0], [2.0, 4.0]]);
}

#[test]
fn a_refresh_reaches_the_graph_and_spares_a_clone() {
    agree_on(&private(|_| {}), |source| {
        let device = source.device.clone();
        let input = RefCell::new(floats([1.0, 2.0], &device));
        let mut graph = hardware(&device, || input.borrow().clone() * 10.0);
        let (mut clones, mut results) = (Vec::new(), Vec::new());
        for round in [3.0, 5.0, 7.0] {
            clones.push(input.borrow().clone());
            refresh(&input, floats([round, -round], &device));
            results.push(replay(&mut graph).to_data());
        }
        // One without a clone, after those with.
        results.extend(clones.into_iter().map(Tensor::into_data));
        refresh(&input, floats([9.0, 8.0], &device));
        results.push(replay(&mut graph).to_data());
        results
    });
}

#[test]
fn an_input_that_began_as_a_view_is_refreshed() {
    type Viewer = fn(Tensor<1>) -> Tensor<1>;
    let viewers: [Viewer; 2] = [|it| it.narrow(0, 1, 2), |it| it.narrow(0, 0, 2).flip([0])];
    for (view, keeps_base) in viewers.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        agree_on(&private(|_| {}), |source| {
            let base = source.float([4], DType::F32);
            let input = RefCell::new(view(base.clone()));
            let base = keeps_base.then_some(base);
            let mut graph = hardware(&source.device.clone(), || input.borrow().clone() * 10.0);
            let mut results = Vec::from([(); 2].map(|()| {
                refresh(&input, source.float([2], DType::F32));
                replay(&mut graph).to_data()
            }));
            results.extend(base.map(Tensor::into_data));
            results
        });
    }
}

#[test]
fn an_input_that_was_replaced_gives_its_new_values_or_an_error() {
    let device = private(|_| {});
    let input = RefCell::new(floats([1.0, 2.0], &device));
    let mut graph = hardware(&device, || input.borrow().clone() * 10.0);
    input.borrow_mut().inplace(|old| old + 1.0);
    assert_eq!(values(replay(&mut graph)), [20.0, 30.0]);
    input.borrow_mut().inplace(|old| old.cumsum(0));
    assert!(panic_text(|| _ = replay(&mut graph)).contains("was replaced or dropped"));

    let input = RefCell::new(floats([1.0, 2.0], &device).narrow(0, 0, 1).expand([2]));
    let mut graph = hardware(&device, || input.borrow().clone() * 10.0);
    refresh(&input, floats([3.0, 4.0], &device));
    assert!(panic_text(|| _ = replay(&mut graph)).contains("repeats its elements"));
}

#[test]
fn a_graph_keeps_one_copy_of_a_weight_however_often_it_reads_it() {
    const WIDTH: usize = 128;
    let device = private(untuned);
    agree_on(&device, |source| {
        let device = source.device.clone();
        let lstm =
            RefCell::new(Some(LstmConfig::new(WIDTH, WIDTH, true).init(&device).map(source)));
        let x = source.float([1, 40, WIDTH], DType::F32) / 8.0;
        let forward = || lstm.borrow().as_ref().unwrap().forward(x.clone(), None).0;
        let mut graph = hardware(&device, forward);
        let first = replay(&mut graph).to_data();
        lstm.replace(lstm.take().map(|it| it.map(&mut Refresher(source))));
        vec![first, replay(&mut graph).to_data()]
    });
    let (peak, weights) = (burn_miopen::peak_memory(&device), 8 * WIDTH * WIDTH * size_of::<f32>());
    assert!(peak < 8 * weights, "{peak} bytes, for weights of {weights}");
}

#[test]
fn weights_that_a_graph_writes_are_not_joined() {
    let device = private(untuned);
    agree_on(&device, |source| {
        let weights = [(); 2].map(|()| RefCell::new(source.float([8, 8], DType::F32)));
        let inputs = [(); 3].map(|()| source.float([2, 8], DType::F32));
        let halve = |weight: &RefCell<Tensor<2>>| {
            let half = weight.borrow().clone() / 2;
            refresh(weight, half);
        };
        let mut graph = hardware(&source.device, || weights.iter().for_each(halve));
        replay(&mut graph);
        let [one, other] = weights.each_ref().map(|it| it.borrow().clone());
        let gated = |x: Tensor<2>| x.clone().matmul(one.clone()) * x.matmul(other.clone());
        vec![Tensor::cat(inputs.map(gated).into(), 0).into_data()]
    });
    let counted = stats(&device);
    assert!(
        counted.fallbacks.iter().any(|it| it.reason.contains("writes these weights")),
        "{counted}"
    );
}
