//! `burn::tensor::capture`: a replay gives what running the closure again would.

use std::cell::{Cell, RefCell};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use burn::module::{Module, ModuleMapper, Param};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig};
use burn::tensor::activation::relu;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Device, Distribution, Graph, Int, Tensor, capture};
use burn_miopen::{Search, stats};
use burn_miopen_backend::core::{AllocatorMode, Guards};

use crate::endurance::model::Trainer;
use crate::harness::*;

fn replay<T, F: FnMut() -> T>(graph: &mut Graph<T, F>) -> &T {
    // SAFETY: this backend keeps a graph's memory alive, and has one stream.
    unsafe { graph.replay() }
}

fn assign<const D: usize>(old: Tensor<D>, new: Tensor<D>) -> Tensor<D> {
    let whole = new.dims().map(|len| 0..len);
    old.slice_assign(whole, new)
}

fn refresh<const D: usize>(tensor: &RefCell<Tensor<D>>, new: Tensor<D>) {
    tensor.borrow_mut().inplace(|old| assign(old, new));
}

fn floats(values: [f32; 2], device: &Device) -> Tensor<1> {
    Tensor::from_floats(values, device)
}

fn values<const D: usize>(tensor: &Tensor<D>) -> Vec<f64> {
    numbers(&tensor.to_data())
}

/// Flex reruns the closure, and anything else must not.
fn hardware<T, F: FnMut() -> T>(device: &Device, closure: F) -> Graph<T, F> {
    let graph = capture(device, closure);
    assert!(graph.is_hardware() || *device == Device::flex(), "{}", stats(device));
    graph
}

#[track_caller]
fn assert_counted(device: &Device, op: &str, reason: &str) {
    let stats = stats(device);
    let is_it = |it: &&burn_miopen::Fallback| it.op == op && it.reason.contains(reason);
    assert_eq!(stats.fallbacks.iter().find(is_it).map(|it| it.count), Some(1), "{stats}");
}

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

fn convolve(input: Tensor<4>, weight: Tensor<4>) -> Tensor<4> {
    conv2d(input, weight, None, ConvOptions::new([1; 2], [1; 2], [1; 2], 1))
}

#[test]
fn a_capture_succeeds_after_a_search_and_around_one() {
    agree_on(&private(|settings| settings.plans.search = Search::Find), |source| {
        let [input, weight] = [[1, 2, 6, 6], [3, 2, 3, 3]].map(|it| source.float(it, DType::F32));
        let mut results = vec![convolve(input, weight).into_data()];
        let shapes = [[1, 2, 7, 7], [3, 2, 3, 3]];
        let [input, weight] = shapes.map(|it| RefCell::new(source.float(it, DType::F32)));
        let runs = Cell::new(0);
        let mut graph = hardware(&source.device.clone(), || {
            // No warm-up plans this convolution, or compiles this kernel.
            let (input, weight) = (input.borrow().clone(), weight.borrow().clone());
            match runs.replace(runs.get() + 1) {
                ..3 => input.sum_dims(&[2, 3]) * weight.sum_dims(&[2, 3]),
                _ => convolve(input, weight).sin(),
            }
        });
        for _ in 0..2 {
            refresh(&input, source.float(shapes[0], DType::F32));
            refresh(&weight, source.float(shapes[1], DType::F32));
            results.push(replay(&mut graph).to_data());
        }
        results
    });
}

#[test]
fn a_long_graph_never_sees_a_stale_upload_and_replays_in_one_call() {
    let device = private(|settings| settings.fusion = false);
    let [input, weight] = [[0.0; 2]; 2].map(|it| RefCell::new(floats(it, &device)));
    let before = stats(&device).launches;
    let mut graph = hardware(&device, || {
        (0..200).fold(input.borrow().clone(), |sum, _| sum + weight.borrow().clone())
    });
    let captured = stats(&device);
    assert_eq!(captured.launches - before, 4 * 200);
    // Nothing waits until the end, and the copies are still pending when the next replay begins.
    let copies: Vec<_> = (0..50_u8)
        .map(f32::from)
        .map(|round| {
            refresh(&input, floats([round, -round], &device));
            refresh(&weight, floats([round, 1.0], &device));
            replay(&mut graph).clone() + 1.0
        })
        .collect();
    device.flush().unwrap();
    let now = stats(&device);
    assert_eq!((now.graph_replays, now.launches - captured.launches), (50, 3 * 50));
    assert_eq!(now.host_synchronizations, captured.host_synchronizations);
    for (round, copy) in (0..).map(f64::from).zip(&copies) {
        assert_eq!(values(copy), [201.0 * round + 1.0, 201.0 - round]);
    }
}

#[test]
fn a_training_step_that_updates_in_place_is_replayed() {
    agree(|source| {
        let input = source.float([2, 2, 6, 6], DType::F32);
        let weight = RefCell::new(source.float([3, 2, 3, 3], DType::F32));
        let mut graph = hardware(&source.device.clone(), || {
            let variable = Tensor::from_inner(weight.borrow().clone()).require_grad();
            let output = relu(convolve(Tensor::from_inner(input.clone()), variable.clone()));
            let loss = output.square().mean();
            let gradient = variable.grad(&loss.backward()).unwrap();
            refresh(&weight, variable.inner() - gradient * 0.1);
            loss.inner()
        });
        let mut results: Vec<_> = (0..3).map(|_| replay(&mut graph).to_data()).collect();
        assert_ne!(results[0], results[2]);
        results.push(weight.borrow().to_data());
        results
    });
}

#[test]
fn replays_draw_the_random_numbers_that_reruns_would() {
    let device = private(|_| {});
    let draw = || {
        let uniform = Tensor::<1>::random([7], Distribution::Default, &device);
        Tensor::cat(vec![uniform, Tensor::random([5], Distribution::Normal(0.0, 1.0), &device)], 0)
    };
    let mut graph = hardware(&device, draw);
    for seed in [3, u64::MAX] {
        device.seed(seed);
        let expected = [(); 4].map(|()| values(&draw()));
        device.seed(seed);
        let mut next = |at| values(&if at == 2 { draw() } else { replay(&mut graph).clone() });
        assert_eq!([0, 1, 2, 3].map(&mut next), expected);
        assert_ne!(expected[0], expected[1]);
    }
}

#[test]
fn an_upload_inside_the_closure_is_a_constant_of_the_graph() {
    let device = private(|_| {});
    let input = RefCell::new(floats([0.0; 2], &device));
    let mut graph = hardware(&device, || {
        let freed = (input.borrow().clone() + 7.0).flip([0]).sum();
        device.flush().unwrap();
        // Eagerly, this product would overwrite the upload.
        floats([2.0, 3.0], &device) * freed
    });
    for round in [1.0, 2.0] {
        refresh(&input, floats([round, 0.0], &device));
        let sum = f64::from(round) + 14.0;
        assert_eq!(values(replay(&mut graph)), [2.0 * sum, 3.0 * sum]);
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
fn state_whose_old_value_stays_alive_still_advances() {
    let running_means = |device: &Device| {
        let training = device.clone().autodiff();
        let norm = BatchNormConfig::new(2).init(&training);
        let batch = Tensor::<2>::from_floats([[10.0, 20.0], [12.0, 24.0]], &training);
        let mut graph = capture(device, || norm.forward(batch.clone()).inner());
        (0..6).for_each(|_| _ = replay(&mut graph));
        values(&norm.running_mean.value_sync())
    };
    let device = private(|_| {});
    for (mean, of_batch) in running_means(&device).into_iter().zip([11.0, 22.0]) {
        assert!((mean - of_batch * (1.0 - 0.9_f64.powi(10))).abs() < 1e-4, "{mean}");
    }

    let device = private(|_| {});
    let history = RefCell::new(vec![floats([0.0, 1.0], &device)]);
    let mut graph = capture(&device, || {
        let next = history.borrow().last().unwrap().clone() + 1.0;
        history.borrow_mut().push(next.clone());
        next
    });
    assert_eq!(values(replay(&mut graph)), [5.0, 6.0]);
    assert_counted(&device, "graph capture", "from the run before");
}

#[test]
fn work_that_no_replay_could_repeat_reruns_the_closure_and_says_why() {
    let device = private(|_| {});
    let state = RefCell::new(floats([0.0, 1.0], &device));
    let current = || state.borrow().clone();
    let mut inner = hardware(&device, || current() + 1.0);
    let steps: [(_, &mut dyn FnMut() -> Tensor<1>); 5] = [
        ("replays another graph", &mut || replay(&mut inner).clone()),
        ("another capture", &mut || capture(&device, || current() + 1.0).output().clone()),
        ("reads a tensor on the host", &mut || {
            floats([values(&current())[0] as f32 + 1.0; 2], &device)
        }),
        ("seeds the device", &mut || {
            device.seed(1);
            current() + 1.0
        }),
        ("replaced or dropped a tensor", &mut || {
            let next = current() + 1.0;
            device.flush().unwrap();
            state.replace(next.clone() + 0.0);
            next
        }),
    ];
    for (reason, step) in steps {
        let mut graph = capture(&device, step);
        assert!(!graph.is_hardware(), "{reason}");
        assert_counted(&device, "graph capture", reason);
        refresh(&state, floats([5.0; 2], &device));
        assert_eq!(values(replay(&mut graph)), [6.0; 2], "{reason}");
    }
}

#[test]
fn a_closure_that_does_other_work_in_each_run_is_rerun() {
    type Step = fn(&[Tensor<1>; 2], usize) -> Tensor<1>;
    let steps: [Step; 7] = [
        |[x, _], run| x.clone() * run as f32,
        |[x, _], run| x.clone() + floats([run as f32; 2], &x.device()),
        |[x, _], run| (x.clone() * 2.0).narrow(0, run % 2, 1),
        |[x, y], run| (x.clone() * 2.0).slice_assign(run % 2..run % 2 + 1, y.clone().sum()),
        |[x, _], run| Tensor::arange(run as i64..run as i64 + 2, &x.device()).float(),
        |pair, run| pair[run % 2].clone() * 2.0,
        |[x, _], _| thread::scope(|scope| scope.spawn(|| x.clone().exp()).join().unwrap()) + 1.0,
    ];
    for step in steps {
        agree_on(&private(|_| {}), |source| {
            let pair = [[1.0, 2.0], [3.0, 4.0]].map(|it| floats(it, &source.device));
            let mut runs = 0..;
            let mut graph = capture(&source.device, || step(&pair, runs.next().unwrap()));
            assert!(!graph.is_hardware());
            [(); 2].map(|()| replay(&mut graph).to_data()).into()
        });
    }
}

#[test]
fn a_result_of_another_thread_is_no_input_even_if_it_stays_alive() {
    let device = private(|_| {});
    let input = RefCell::new(floats([1.0, 2.0], &device));
    let mut graph = capture(&device, || {
        let x = input.borrow().clone();
        let doubled = thread::spawn(move || x * 2.0).join().unwrap();
        [doubled.clone() + 1.0, doubled]
    });
    refresh(&input, floats([3.0, 4.0], &device));
    assert_eq!(values(&replay(&mut graph)[0]), [7.0, 9.0]);
    assert_counted(&device, "graph capture", "another thread");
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
fn a_step_that_replaces_its_parameters_is_rerun_and_keeps_learning() {
    agree(|source| {
        let mut trainer = Trainer::new(&source.device);
        let mut graph = capture(&source.device, || trainer.step(4));
        assert!(!graph.is_hardware());
        (0..2).map(|_| replay(&mut graph).to_data()).collect()
    });
}

#[test]
fn a_graph_keeps_its_plans_and_memory_and_gives_them_back() {
    let device = private(|settings| settings.plan_capacity = 1.try_into().unwrap());
    let mut reserved = Vec::new();
    for _ in 0..3 {
        let weight = Tensor::<2>::full([2, 2], 3.0, &device);
        let mut graph = hardware(&device, || (weight.clone() + 1.0).matmul(weight.clone()).sum());
        // These evict the plan, and would take over any memory that the graph has freed.
        let others = [1, 2, 3].map(|len| Tensor::<2>::ones([len, len], &device));
        let products = others.clone().map(|it| it.clone().matmul(it));
        assert_eq!(values(replay(&mut graph)), [96.0]);
        for (len, (ones, product)) in (1..).zip(others.iter().zip(&products)) {
            assert_eq!(
                [values(ones), values(product)],
                [1, len].map(|it| vec![it as f64; len * len])
            );
        }
        device.memory_cleanup();
        assert_eq!(values(replay(&mut graph)), [96.0]);
        reserved.push(device.memory_pool_usage().unwrap().bytes_reserved);
    }
    assert_eq!(reserved, [reserved[0]; 3]);
    device.memory_cleanup();
    assert_eq!(device.memory_pool_usage().unwrap(), Default::default());
}

#[test]
fn a_bad_index_in_a_replay_is_reported() {
    let device = private(|_| {});
    let (table, index) = (floats([5.0, 6.0], &device), Mutex::new(floats([0.0; 2], &device)));
    let indices = || -> Tensor<1, Int> { index.lock().unwrap().clone().int() };
    let refresh =
        |index: &Mutex<Tensor<1>>, new| index.lock().unwrap().inplace(|old| assign(old, new));
    let mut graph = hardware(&device, || table.clone().select(0, indices()));
    device.sync().unwrap();
    refresh(&index, floats([1.0, 9.0], &device));
    let error = replay(&mut graph).clone().try_into_data().unwrap_err().to_string();
    assert!(error.contains("index 9 is out of range"), "{error}");
    let spoiled = graph.output().clone() + 1.0;
    refresh(&index, floats([1.0, 0.0], &device));
    let good = replay(&mut graph).clone() + 1.0;
    assert_eq!(values(graph.output()), [6.0, 5.0]);

    refresh(&index, floats([7.0, 0.0], &device));
    let replayer = || {
        replay(&mut graph);
        device.sync().unwrap_err().to_string()
    };
    let error = thread::scope(|scope| scope.spawn(replayer).join().unwrap());
    assert!(error.contains("index 7 is out of range"), "{error}");
    device.sync().unwrap();
    assert!(spoiled.try_into_data().unwrap_err().to_string().contains("index 9 "));
    assert_eq!(values(&good), [7.0, 6.0]);
}

#[test]
fn a_panic_in_the_closure_spares_the_device() {
    let device = private(|_| {});
    let (input, runs) = (floats([1.0, 2.0], &device), Cell::new(0));
    let failing = || {
        let sum = input.clone() + 1.0;
        device.flush().unwrap();
        assert!(runs.replace(runs.get() + 1) < 3, "in the captured run");
        sum
    };
    assert!(panic_text(|| capture(&device, failing)).contains("in the captured run"));
    assert_eq!(values(&(input.clone() * 2.0)), [2.0, 4.0]);
    assert_eq!(values(replay(&mut hardware(&device, || input.clone() * 3.0))), [3.0, 6.0]);
}

#[test]
fn other_threads_compute_wait_and_capture_meanwhile() {
    let device = private(|_| {});
    let bystander = |value: f32| {
        let sum = floats([value, 1.0], &device) + 1.0;
        device.sync().unwrap();
        device.memory_cleanup();
        assert_eq!(values(&sum), [f64::from(value) + 1.0, 2.0]);
    };
    let capturer = || {
        for round in (0..10_u8).map(f32::from) {
            let input = RefCell::new(floats([0.0; 2], &device));
            let mut graph = hardware(&device, || {
                let first = input.borrow().clone() + round;
                // Its sync launches this thread's work, and its own is no part of the graph.
                thread::scope(|scope| scope.spawn(|| bystander(round)).join().unwrap());
                (0..40).fold(first, |it, _| it.flip([0]) + 1.0)
            });
            for value in [1.0, 2.0] {
                refresh(&input, floats([value; 2], &device));
                assert_eq!(values(replay(&mut graph)), [f64::from(value + round) + 40.0; 2]);
            }
        }
    };
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                bystander(7.0);
            }
        });
        let outcomes = [(); 2].map(|()| scope.spawn(capturer)).map(|it| it.join());
        is_done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
}
