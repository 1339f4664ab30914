//! A repeated batch runs from templates, and gives the bits that running it anew would.

use std::thread;

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{BatchNorm, BatchNormConfig, DropoutConfig, GruConfig, Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::activation::{leaky_relu, relu};
use burn::tensor::module::{batch_norm, conv2d};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use burn_miopen::{Guards, Stats, explain, stats};
use burn_miopen_backend::MiopenDevice;
use burn_miopen_backend::core::Winner;

use crate::harness::*;

/// Two runs to find what repeats, one to record it, and then some.
pub const WARM_UP: usize = 6;

/// Whether the driver has graphs that can be trusted.
pub fn has_graphs() -> bool {
    let capabilities = &MiopenDevice::open(0).unwrap().properties().capabilities;
    capabilities.graph_fault.is_none() && platform() != Platform::Host
}

/// Deterministic devices: with templates and any such graphs, and without.
pub fn with_and_without() -> [Device; 2] {
    [true, false].map(|templates| {
        private(|it| {
            (it.plans.deterministic, it.templates, it.guards) = (true, templates, Guards::Off);
            it.driver_graphs = Some(templates && has_graphs());
        })
    })
}

fn work(device: &Device) -> Stats {
    let mut work = stats(device);
    (work.repeated_dispatches, work.graph_replays) = (0, 0);
    (work.kernels_compiled, work.driver_allocations) = (0, 0);
    work
}

/// Also checks that the counters agree, and that templates made this share of the launches.
#[track_caller]
fn same_bits(least_share: f64, program: impl Fn(&Device) -> Vec<TensorData>) -> [Device; 2] {
    let devices = with_and_without();
    let [repeated, anew] = devices.each_ref().map(program);
    for (at, (repeated, anew)) in repeated.iter().zip(&anew).enumerate() {
        assert!(repeated.as_bytes() == anew.as_bytes(), "result {at}: {repeated} and {anew}");
    }
    assert_eq!(work(&devices[0]), work(&devices[1]));
    let counted = stats(&devices[0]);
    assert!(
        counted.repeated_dispatches as f64 >= least_share * counted.dispatches() as f64,
        "{counted}"
    );
    devices
}

#[derive(Module, Debug)]
struct Network {
    convolution: Conv2d,
    norm: BatchNorm,
    head: Linear,
}

#[test]
fn training_repeats_whatever_one_step_holds_reads_or_shares() {
    let devices = same_bits(0.4, |device| {
        device.seed(1);
        let mut source = Source::new(device.clone().autodiff());
        let mut network = Network {
            convolution: Conv2dConfig::new([3, 4], [3, 3]).init(&source.device),
            norm: BatchNormConfig::new(4).init(&source.device),
            head: LinearConfig::new(4 * 6 * 6, 5).init(&source.device),
        };
        let (mut optimizer, mut held, mut results) =
            (AdamConfig::new().init(), Vec::new(), Vec::new());
        for step in 0..40 {
            let images = source.float([2, 3, 8, 8], DType::F32);
            let features = relu(network.norm.forward(network.convolution.forward(images)));
            match step {
                12 | 13 => held.push(network.convolution.weight.val().inner()),
                17 => held.push(features.clone().inner()),
                20 => results.push(features.to_data()),
                25 => {
                    let shared = features.clone().inner();
                    results.push(thread::spawn(|| shared.exp().into_data()).join().unwrap());
                }
                _ => {}
            }
            let logits = network
                .head
                .forward(DropoutConfig::new(0.25).init().forward(features).flatten(1, 3));
            let criterion = CrossEntropyLossConfig::new().init(&source.device);
            let loss = criterion.forward(logits, source.int([2], DType::I32, 0..5));
            let gradients = GradientsParams::from_grads(loss.backward(), &network);
            network = optimizer.step(0.01 / f64::from(1 + step), network, gradients);
            results.push(loss.into_data());
        }
        results.push(network.norm.running_var.value().into_data());
        results.into_iter().chain(held.into_iter().map(Tensor::into_data)).collect()
    });
    assert_eq!(stats(&devices[0]).graph_replays > 0, has_graphs());
    let [repeated, anew] = devices.map(|it| it.memory_pool_usage().unwrap().bytes_reserved);
    assert!(10 * repeated <= 11 * anew, "{repeated} and {anew} bytes");
}

/// As `burn-train` does, whose metrics thread gets to a step's results whenever it is scheduled.
#[test]
fn the_moment_at_which_another_thread_measures_a_step_compiles_nothing() {
    let device = private(|it| (it.plans.deterministic, it.cache_dir) = (true, None));
    let mut source = Source::new(device.clone().autodiff());
    let mut head = LinearConfig::new(8, 5).init(&source.device);
    let mut optimizer = AdamConfig::new().init();
    let mut step = |is_reader_first: bool| {
        let (logits, labels) =
            (head.forward(source.float([4, 8], DType::F32)), source.int([4], DType::I32, 0..5));
        let criterion = CrossEntropyLossConfig::new().init(&source.device);
        let loss = criterion.forward(logits.clone(), labels);
        let gradients = GradientsParams::from_grads(loss.backward(), &head);
        head = optimizer.step(0.01, head.clone(), gradients);
        let (logits, loss) = (logits.inner(), loss.inner());
        if !is_reader_first {
            device.flush().unwrap();
        }
        let measure = || (logits.argmax(1).sum().into_data(), loss.mean().into_data());
        thread::spawn(measure).join().unwrap();
        device.flush().unwrap();
        stats(&device).kernels_compiled
    };
    let warm = [false; 3].map(&mut step)[2];
    assert_eq!([true, false, true].map(step), [warm; 3]);
}

#[test]
fn another_threads_read_runs_only_what_it_needs() {
    let device = private(untuned);
    let x = Source::new(device.clone()).float([4, 4], DType::F32);
    let (earlier, wanted) = (x.clone().matmul(x.clone()), x.clone().exp());
    let later = (0..60).fold(x.clone().matmul(x), |it, _| it.sin());
    thread::spawn(|| wanted.into_data()).join().unwrap();
    assert_eq!(stats(&device).dispatches(), 1);
    let again = (0..60).fold(earlier, |it, _| it.sin());
    assert_agrees(&later.into_data(), &again.into_data(), "the rest");
}

#[test]
fn an_operand_is_overwritten_only_while_nothing_else_sees_it() {
    same_bits(0.4, |device| {
        let (mut source, mut results) = (Source::new(device.clone()), Vec::new());
        for round in 0..8 * WARM_UP {
            let x = source
                .viewed([View::Packed, View::Transposed][round / (4 * WARM_UP)])
                .float([4, 4], DType::F32);
            let y = if round % 11 == 10 {
                x.clone().transpose()
            } else {
                source.float([4, 4], DType::F32)
            };
            let view = (round % 7 == 6).then(|| x.clone().narrow(0, 1, 2));
            device.flush().unwrap();
            let sum = (x + y).cumsum(0);
            let on_the_way = (round % 9 == 8).then(|| sum.clone());
            results.push((sum * round as f64).into_data());
            results.extend(view.into_iter().chain(on_the_way).map(Tensor::into_data));
        }
        results
    });
}

#[test]
fn a_scalar_that_picks_a_plan_is_no_parameter() {
    same_bits(0.4, |device| {
        let mut source = Source::new(device.clone());
        let round = |round| {
            let x = source.float([2, 4, 6, 6], DType::F32);
            leaky_relu(x.cumsum(0), [0.125, 0.5][round / WARM_UP % 2]).into_data()
        };
        (0..4 * WARM_UP).map(round).collect()
    });
}

#[test]
fn a_repacked_weight_follows_its_source() {
    same_bits(0.4, |device| {
        let mut source = Source::new(device.clone());
        let mut weights =
            [(); 2].map(|()| source.viewed(View::Transposed).float([8, 8, 3, 3], DType::F32));
        let vector = source.viewed(View::Packed).float_with([8], DType::F32, |unit| unit + 0.2);
        let round = |round: usize| {
            if round == 3 * WARM_UP {
                weights[0].inplace(|old| old * -2.0);
            }
            device.flush().unwrap();
            let (x, weight) = (source.float([1, 8, 6, 6], DType::F32), weights[round % 2].clone());
            let y = conv2d(x, weight, None, ConvOptions::new([1; 2], [1; 2], [1; 2], 1));
            let [scale, shift, mean, variance] = [(); 4].map(|()| vector.clone());
            relu(batch_norm(y, scale, shift, mean, variance, 1e-5)).into_data()
        };
        (0..8 * WARM_UP).map(round).collect()
    });
}

#[test]
fn bad_data_fails_what_a_template_computes_from_it_and_nothing_else() {
    let [device, _] = with_and_without();
    let table = Tensor::<1>::from_floats([1.0, 2.0], &device);
    let round = |index: i32| {
        let picked = table.clone().select(0, Tensor::<1, Int>::from_ints([0, index], &device));
        let (tainted, sound) = (picked.cumsum(0) + 1.0, table.clone().cumsum(0) + 1.0);
        let before = stats(&device).repeated_dispatches;
        let results = [tainted, sound].map(|it| it.try_into_data().map(|it| numbers(&it)));
        (results, stats(&device).repeated_dispatches - before)
    };
    (0..WARM_UP).for_each(|_| drop(round(1)));
    let ([tainted, sound], repeated) = round(7);
    assert!(tainted.unwrap_err().to_string().contains("index 7 is out of range"));
    assert!(sound.unwrap() == [2.0, 4.0] && repeated > 0);
    assert_eq!(round(1).0.map(Result::unwrap), [[2.0, 4.0]; 2]);
}

#[test]
fn a_repeated_batch_is_tuned_and_explained_like_any_other() {
    let device =
        private(|it| (it.clock, it.guards) = (Some(favouring(Winner::Kernel)), Guards::Off));
    let x = Source::new(device.clone()).float([2, 4, 6, 6], DType::F32);
    let step = || relu(x.clone());
    let on_vendor = |runs| {
        let before = stats(&device).vendor_calls.activation_forward;
        (0..runs).for_each(|_| drop(step().into_data()));
        stats(&device).vendor_calls.activation_forward - before
    };
    assert_eq!(on_vendor(40), if platform() == Platform::Host { 0 } else { 40 });
    assert!(stats(&device).repeated_dispatches >= 25);
    on_vendor(40);
    let before = stats(&device).repeated_dispatches;
    assert_eq!((on_vendor(10), stats(&device).repeated_dispatches - before), (0, 10));
    assert_eq!(explain(&device, step).unwrap().1.nodes().len(), 1);
}

#[test]
fn a_time_step_that_a_product_cannot_read_is_copied_once() {
    let device = private(untuned);
    let gru = GruConfig::new(1, 8, true).init(&device);
    let x = Source::new(device.clone()).float([6, 4, 1], DType::F32);
    let (_, explanation) = explain(&device, || gru.forward(x, None)).unwrap();
    let is_a_step =
        |&value: &usize| explanation.values()[value].shape.iter().product::<usize>() == 6;
    let copies = explanation.nodes().iter().filter(|it| it.outputs.iter().all(is_a_step));
    // The first of the four steps is aligned.
    assert_eq!(copies.count(), 3);
}
