//! Repeated launches become HIP graphs by themselves.

use std::time::Duration;

use burn::tensor::activation::relu;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Device, FloatDType, Tensor, TensorData, capture};
use burn_miopen::stats;
use burn_miopen_backend::core::tune::{Clock, Timed};

use crate::child::{is_child, rerun, rerun_on};
use crate::harness::{Source, assert_agrees, private, untuned};
use crate::miopen_log::{LOGGING, functions};
use crate::workload::{MODELS, Task, Workload};

const SOUND: (&str, &str) = ("BURN_MIOPEN_EMULATOR_HIP_VERSION", "7.2.4");
const LAYERS: usize = 16;

/// All else takes two microseconds, which earns no search.
fn graphs_take(microseconds: u64) -> Clock {
    Clock::scripted(move |_, timed| {
        Duration::from_micros(if let Timed::Graph = timed { microseconds } else { 2 })
    })
}

/// The results of some steps of inference, each on a new input.
fn inference(device: &Device) -> impl FnMut(usize) -> Vec<TensorData> + use<> {
    let mut source = Source::new(device.clone());
    let weight = source.float([8, 8, 3, 3], DType::F32) / 8.0;
    let bias = source.float([8], DType::F32);
    let mut step = move |_| {
        let options = ConvOptions::new([1; 2], [1; 2], [1; 2], 1);
        let layer = |x, _| relu(conv2d(x, weight.clone(), Some(bias.clone()), options.clone()));
        let x: Tensor<4> = source.float([1, 8, 10, 10], DType::F32);
        (0..LAYERS).fold(x, layer).into_data()
    };
    move |steps| (0..steps).map(&mut step).collect()
}

#[test]
fn fusion_plans_are_replayed_without_miopen_and_give_the_same_bits() {
    if is_child() {
        let devices = [true, false].map(|graphs| {
            private(|it| {
                untuned(it);
                it.driver_graphs = Some(graphs);
            })
        });
        let [mut whole, mut apart] = devices.each_ref().map(inference);
        let expected = apart(20);
        assert_eq!(whole(16), expected[..16]);
        let before = stats(&devices[0]);
        eprintln!("the steady steps begin");
        assert_eq!(whole(4), expected[16..]);
        let [after, without] = devices.each_ref().map(stats);
        assert_eq!([after.graph_replays - before.graph_replays, without.graph_replays], [4, 0]);
        assert_eq!([after.fusion_plans, without.fusion_plans], [20 * LAYERS as u64; 2]);
        return;
    }
    let log = rerun(&[LOGGING, SOUND]);
    let (before, after) = log.split_once("the steady steps begin").unwrap();
    assert!(functions(before).contains_key("miopenExecuteFusionPlan"));
    assert!(functions(after).is_empty(), "{after}");
}

/// Such graphs would keep coming for thousands of steps, each with host memory of the driver's.
#[test]
fn addresses_that_come_back_only_now_and_then_get_no_graph() {
    if !is_child() {
        return drop(rerun(&[SOUND]));
    }
    let graphs_in_eighth = |period: usize| {
        let device = private(|it| {
            untuned(it);
            it.driver_graphs = Some(true);
        });
        let upload = || Tensor::<2>::from_floats([[1.0; 8]; 8], &device);
        let x = upload();
        let step = || {
            let before = stats(&device).graph_replays;
            x.clone().matmul(x.clone()).matmul(x.clone()).into_data();
            stats(&device).graph_replays - before
        };
        let [.., last] = [(); 8].map(|()| {
            (1..period).for_each(|_| _ = step());
            let _in_the_way = upload();
            step()
        });
        last
    };
    assert_eq!([8, 300].map(graphs_in_eighth), [1, 0]);
}

#[test]
fn by_default_a_driver_is_tried_first_and_a_faulty_one_is_not_used() {
    if is_child() {
        let device = private(|it| it.clock = Some(graphs_take(1)));
        let results = inference(&device)(48);
        let expected = inference(&private(|it| it.driver_graphs = Some(false)))(48);
        results.iter().zip(&expected).for_each(|(got, want)| assert_agrees(got, want, "a step"));
        let counted = stats(&device);
        let has_failed = counted.fallbacks.iter().any(|it| it.op == "driver graph");
        return println!("used: {}, failed: {has_failed}", counted.graph_replays > 0);
    }
    let stale = ("BURN_MIOPEN_EMULATOR_STALE_REPLAY", "2");
    for (variables, outcome) in [
        (&[SOUND][..], "used: true, failed: false"),
        (&[SOUND, stale], "used: false, failed: true"),
        (&[(SOUND.0, "7.2.1")], "used: false, failed: false"),
    ] {
        let output = rerun(variables);
        assert!(output.contains(outcome), "{variables:?}: {output}");
    }
}

#[test]
fn the_check_before_a_capture_stands_for_the_trial_too() {
    if is_child() {
        let device = private(|it| it.clock = Some(graphs_take(1)));
        let x = Tensor::<1>::ones([4], &device);
        assert!(capture(&device, || x.clone().exp()).is_hardware());
        inference(&device)(48);
        let counted = stats(&device);
        let failures = counted.fallbacks.iter().filter(|it| it.reason.contains("their check"));
        return println!("used: {}, failures: {}", counted.graph_replays > 0, failures.count());
    }
    let stale = ("BURN_MIOPEN_EMULATOR_STALE_REPLAY", "2");
    for (variables, outcome) in
        [(&[SOUND][..], "used: true, failures: 0"), (&[SOUND, stale], "used: false, failures: 2")]
    {
        let output = rerun(variables);
        assert!(output.contains(outcome), "{variables:?}: {output}");
    }
}

#[test]
fn none_is_made_where_it_is_slower_or_once_the_stream_is_shared() {
    if !is_child() {
        return drop(rerun(&[SOUND]));
    }
    let slower = private(|it| it.clock = Some(graphs_take(3)));
    let shared = private(|it| it.driver_graphs = Some(true));
    burn_miopen::stream(&shared).unwrap();
    for device in [slower, shared] {
        inference(&device)(48);
        assert!(stats(&device).repeated_dispatches > 0 && stats(&device).graph_replays == 0);
    }
}

/// The graphs in the last five of forty steps, on gfx942 with no kernel run.
fn a_step_launches_graphs(model: &str, case: (Task, usize), least: u64) {
    if !is_child() {
        let skipping = ("BURN_MIOPEN_EMULATOR_SKIP_EXECUTION", "on");
        return print!("{}", rerun_on("gfx942", &[skipping, SOUND]));
    }
    let mut device = private(|it| {
        untuned(it);
        it.driver_graphs = Some(true);
    });
    device.configure(FloatDType::BF16).unwrap();
    let mut workload =
        Workload::new(MODELS.iter().find(|it| it.name == model).unwrap(), case, &device);
    let [.., before, after] = [(); 8].map(|()| {
        let _results = [(); 5].map(|()| workload.step());
        device.sync().unwrap();
        stats(&device)
    });
    let graphs = after.graph_replays - before.graph_replays;
    println!(
        "{graphs} graphs in five steps of {} launches",
        (after.dispatches() - before.dispatches()) / 5
    );
    assert!(graphs >= 5 * least, "{graphs} graphs in five steps");
}

#[test]
fn a_training_step_gets_its_addresses_back_and_so_its_graphs() {
    a_step_launches_graphs("resnet50", (Task::Train, 64), 6);
}

#[test]
fn attention_without_dropout_joins_a_graph() {
    a_step_launches_graphs("decode", (Task::Infer, 1), 2);
}
