//! What a replay computes, and what it keeps alive.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use burn::tensor::activation::relu;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Distribution, Int};
use burn_miopen::Search;

use super::*;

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
    agree_on(&private(|_| {}), |source| {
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

#[test]
fn nothing_leaks_after_a_panic_in_the_closure() {
    let device = private(|_| {});
    let upload = || Tensor::<1>::from_floats(&vec![1.0; 1 << 16][..], &device) * 2.0;
    for failing_run in [1, 3] {
        let runs = Cell::new(0);
        let failing = || {
            let doubled = upload();
            device.flush().unwrap();
            assert!(runs.replace(runs.get() + 1) < failing_run, "in the closure");
            doubled
        };
        assert!(panic_text(|| capture(&device, failing)).contains("in the closure"));
        (0..8).for_each(|_| assert_eq!(values(&upload().sum()), [131_072.0]));
        device.memory_cleanup();
        assert_eq!(device.memory_pool_usage().unwrap(), Default::default());
    }
}
