//! A replay is HIP's work alone: it does not call MIOpen again.

use std::cell::RefCell;

use burn::tensor::activation::relu;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Tensor, capture};
use burn_miopen::{DeviceBuilder, stats};

use crate::child::{is_child, rerun};
use crate::harness::{Source, assert_agrees, miopen};
use crate::miopen_log::{LOGGING, functions};

const RELEASE: &str = "BURN_MIOPEN_EMULATOR_HIP_VERSION";

#[test]
fn a_fusion_plan_is_replayed_without_miopen() {
    if is_child() {
        let (device, mut source) = (miopen(), Source::new(miopen()));
        let input = RefCell::new(source.float([1, 8, 10, 10], DType::F32));
        let (weight, bias) =
            (source.float([8, 8, 3, 3], DType::F32), source.float([8], DType::F32));
        let layer = || {
            let options = ConvOptions::new([1; 2], [1; 2], [1; 2], 1);
            relu(conv2d(input.borrow().clone(), weight.clone(), Some(bias.clone()), options))
        };
        let mut graph = capture(&device, layer);
        // The first of Burn's four runs gets no plan.
        assert!(graph.is_hardware() && stats(&device).fusion_plans == 3);
        let new = source.float([1, 8, 10, 10], DType::F32);
        input.borrow_mut().inplace(|old| old.slice_assign([0..1, 0..8], new));
        let expected = layer().into_data();
        eprintln!("the replay begins");
        // SAFETY: its tensors are alive, and only this thread uses them.
        return assert_agrees(&unsafe { graph.replay() }.to_data(), &expected, "the replay");
    }
    let log = rerun(&[LOGGING, (RELEASE, "7.1.0")]);
    let (before, after) = log.split_once("the replay begins").unwrap();
    assert!(functions(before).contains_key("miopenExecuteFusionPlan"));
    assert!(functions(after).is_empty(), "{after}");
}

#[test]
fn a_driver_with_faulty_graphs_replays_launch_by_launch() {
    const LEN: usize = 1031;
    if is_child() {
        let device = miopen();
        let input = RefCell::new(Tensor::<1>::ones([LEN], &device));
        let mut graph = capture(&device, || relu(input.borrow().clone()));
        let new = Tensor::<1>::from_floats([2.0; LEN], &device);
        input.borrow_mut().inplace(|old| old.slice_assign(0..LEN, new));
        // SAFETY: its tensors are alive, and only this thread uses them.
        let replayed = unsafe { graph.replay() }.to_data();
        let is_right = replayed.as_slice::<f32>().unwrap() == [2.0; LEN];
        let is_counted = stats(&device).fallbacks.iter().any(|it| it.op == "driver graph");
        return println!("right: {is_right}, counted: {is_counted}");
    }
    let stale = ("BURN_MIOPEN_EMULATOR_STALE_REPLAY", "1");
    let forced = ("BURN_MIOPEN_DRIVER_GRAPHS", "on");
    for (variables, outcome) in [
        (&[(RELEASE, "6.4.3")][..], "right: true, counted: true"),
        (&[(RELEASE, "6.4.3"), forced], "right: false, counted: false"),
        (&[(RELEASE, "7.2.1"), stale], "right: true, counted: true"),
        (&[(RELEASE, "7.2.1"), stale, forced], "right: false, counted: false"),
        (&[(RELEASE, "7.2.4")], "right: true, counted: false"),
        (&[(RELEASE, "7.2.4"), stale], "right: true, counted: true"),
        (&[(RELEASE, "7.2.4"), stale, (forced.0, "off")], "right: true, counted: false"),
    ] {
        let output = rerun(variables);
        assert!(output.contains(outcome), "{variables:?}: {output}");
    }
}

#[test]
fn a_capture_on_the_null_stream_replays_launch_by_launch() {
    if is_child() {
        // SAFETY: the default stream is always valid.
        let device = unsafe { DeviceBuilder::new().stream(std::ptr::null_mut()) }.open(0).unwrap();
        let mut source = Source::new(device.clone());
        let input = RefCell::new(source.float([4, 4], DType::F32));
        let weight = source.float([4, 4], DType::F32);
        let layer = || input.borrow().clone().matmul(weight.clone()).exp();
        let mut graph = capture(&device, layer);
        for _ in 0..2 {
            let new = source.float([4, 4], DType::F32);
            input.borrow_mut().inplace(|old| old.slice_assign(0..4, new));
            // SAFETY: its tensors are alive, and only this thread uses them.
            assert_eq!(unsafe { graph.replay() }.to_data(), layer().into_data());
        }
        let counted = stats(&device);
        assert!(graph.is_hardware() && counted.graph_replays == 2, "{counted}");
        let mut fallbacks = counted.fallbacks.iter().filter(|it| it.op == "driver graph");
        return assert!(fallbacks.any(|it| it.reason.contains("null stream")), "{counted}");
    }
    rerun(&[(RELEASE, "7.2.4")]);
    rerun(&[(RELEASE, "7.2.4"), ("BURN_MIOPEN_DRIVER_GRAPHS", "on")]);
}
