//! A user's engine, ahead of the vendor's library.

#[path = "../../examples/engine/pointwise.rs"]
mod pointwise;

use std::sync::{Arc, Mutex};

use burn::tensor::DType::F32;
use burn::tensor::activation::relu;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{Device, Tensor};
use burn_miopen::engine::{Answer, Convolution, Direction, Engine, Failure, Planner};
use burn_miopen::{DeviceBuilder, Layout, stats};

use self::pointwise::Pointwise;
use crate::harness::*;

struct Scripted<F>(&'static str, F);

impl<F> Engine for Scripted<F>
where
    F: Fn(&Convolution, &mut Planner) -> Result<Answer, Failure> + Send + Sync + 'static,
{
    fn name(&self) -> &str {
        self.0
    }

    fn plan(&self, convolution: &Convolution, planner: &mut Planner) -> Result<Answer, Failure> {
        self.1(convolution, planner)
    }
}

fn with(
    name: &'static str,
    plan: impl Fn(&Convolution, &mut Planner) -> Result<Answer, Failure> + Send + Sync + 'static,
) -> DeviceBuilder {
    DeviceBuilder::new().engine(Scripted(name, plan))
}

fn open(builder: DeviceBuilder) -> Device {
    private(|settings| builder.layout(Layout::ChannelsFirst).apply(settings))
}

fn layer(source: &mut Source, side: usize) -> Tensor<4> {
    let [x, weight] = [[2, 8, 9, 7], [5, 8, side, side]].map(|it| source.variable(it, F32));
    let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    relu(conv2d(x, weight, Some(source.variable([5], F32)), options))
}

fn run(device: &Device, side: usize) {
    agree_on(device, |source| with_gradients(source, |source| layer(source, side)));
}

#[test]
fn engines_are_asked_in_order_and_once_and_what_they_decline_goes_on() {
    let offers = Arc::new(Mutex::new(Vec::new()));
    let seen = offers.clone();
    let first = with("first", move |convolution, _| {
        seen.lock().unwrap().push(convolution.clone());
        Ok(Answer::decline("it only watches"))
    });
    let device = open(first.engine(Pointwise));
    assert_eq!(burn_miopen::info(&device).engines[..2], ["first", "pointwise"]);
    run(&device, 1);
    let asked = offers.lock().unwrap().clone();
    run(&device, 1);
    assert_eq!(*offers.lock().unwrap(), asked);
    for direction in [Direction::Forward, Direction::BackwardData, Direction::BackwardWeight] {
        let it = asked.iter().find(|it| it.direction == direction).unwrap();
        assert_eq!(
            [&*it.input, &it.weight, &it.output],
            [[2, 8, 9, 7], [5, 8, 1, 1], [2, 5, 9, 7]]
        );
    }

    let (counted, on_a_gpu) = (stats(&device), 2 * u64::from(platform() != Platform::Host));
    let calls = &counted.vendor_calls;
    assert_eq!((counted.engine_calls, calls.convolution_backward_data), (on_a_gpu, on_a_gpu));
    assert_eq!((calls.convolution_forward, counted.fusion_plans), (0, 0), "{counted}");
    assert!(on_a_gpu == 0 || counted.fallbacks.is_empty(), "{counted}");
    run(&device, 3);
    assert_eq!(stats(&device).engine_calls, on_a_gpu);
}

/// Writes the first element of the two tensors that it reads, through the workspace.
const PROBE: &str = r#"
struct Args { const float *first, *second; float *result, *workspace; };
extern "C" __global__ void probe(const Args a) {
    a.workspace[0] = a.first[0];
    a.workspace[1] = a.second[0];
    a.result[0] = 100 * a.workspace[0] + a.workspace[1];
}"#;

#[test]
fn each_direction_gets_its_own_buffers_and_a_graph_replays_the_engine() {
    let device = open(with("probe", |convolution, planner| {
        let on_host = planner.stream().is_none();
        let kernel = planner.compile("probe", PROBE);
        assert_eq!(kernel.is_err(), on_host, "{kernel:?}");
        let direction = convolution.direction;
        Ok(Answer::accept(8, move |at| {
            let [first, second, result] = match direction {
                Direction::Forward => [at.input, at.weight, at.output],
                Direction::BackwardData => [at.weight, at.output, at.input],
                Direction::BackwardWeight => [at.input, at.output, at.weight],
            };
            let [x, y, z] = [first, second, result].map(|address| address as *mut f32);
            // SAFETY: each tensor is one `f32`, on the host if there is no kernel.
            unsafe {
                match &kernel {
                    Ok(kernel) => kernel.launch(1, 1, &[first, second, result, at.workspace])?,
                    Err(_) => *z = 100.0 * *x + *y,
                }
            }
            Ok(())
        }))
    }));
    let device = device.autodiff();
    let [x, weight] = [2.0, 3.0].map(|it| Tensor::<4>::full([1; 4], it, &device).require_grad());
    let y = conv2d(x.clone(), weight.clone(), None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
    let gradients = (y.clone() * 5.0).sum().backward();
    let results = [y.inner(), x.grad(&gradients).unwrap(), weight.grad(&gradients).unwrap()];
    assert_eq!(results.map(|it| numbers(&it.into_data())[0]), [203.0, 305.0, 205.0]);
    assert_eq!(stats(&device).engine_calls, 3);

    let (plain, weight) = (device.inner(), weight.inner());
    let x = std::cell::RefCell::new(Tensor::<4>::full([1; 4], 2.0, &plain));
    let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    let convolve = || conv2d(x.borrow().clone(), weight.clone(), None, options.clone());
    let mut graph = burn::tensor::capture(&plain, convolve);
    assert!(graph.is_hardware());
    x.borrow_mut()
        .inplace(|x| x.slice_assign([0..1, 0..1, 0..1, 0..1], Tensor::full([1; 4], 7.0, &plain)));
    // SAFETY: this backend keeps a graph's memory alive, and has one stream.
    assert_eq!(numbers(&unsafe { graph.replay() }.to_data()), [703.0]);
}

#[test]
fn a_failure_names_the_engine_and_the_device_goes_on() {
    for (builder, expected) in [
        (with("a", |_, _| Err("no licence".into())), "the engine \"a\" failed to plan: no licence"),
        (with("b", |_, _| Ok(Answer::accept(0, |_| Err("jammed".into())))), "\"b\" failed: jammed"),
        (with("c", |_, it| Err(it.compile("typo", "flaot x;").unwrap_err().into())), "typo"),
        (with("d", |it, _| panic!("{} group", it.groups)), "to plan: it panicked: 1 group"),
        (
            with("e", |_, _| Ok(Answer::accept(0, |_| panic!("stuck")))),
            "failed: it panicked: stuck",
        ),
    ] {
        let device = open(builder);
        let complaint = panic_text(|| run(&device, 1));
        assert!(complaint.replace("\\\"", "\"").contains(expected), "{complaint}");
        agree_on(&device, |source| vec![source.float([5], F32).exp().into_data()]);
    }
}

#[test]
fn a_panic_while_the_driver_captures_leaves_the_stream_usable() {
    let device = open(with("brittle", |_, _| {
        let mut runs = 0;
        // Burn warms the closure up three times, and it runs once more as it is recorded.
        Ok(Answer::accept(0, move |_| {
            runs += 1;
            assert!(runs != 5, "it broke in the driver's capture");
            Ok(())
        }))
    }));
    let [x, weight] = [(); 2].map(|()| Tensor::<4>::ones([1; 4], &device));
    let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    let convolve = || conv2d(x.clone(), weight.clone(), None, options.clone());
    let graph = burn::tensor::capture(&device, convolve);
    // Without a driver's graphs, or sound ones, the steps are replayed one by one.
    let is_faulty = stats(&device).fallbacks.iter().any(|it| it.op == "driver graph");
    assert_eq!(graph.is_hardware(), platform() == Platform::Host || is_faulty);
    agree_on(&device, |source| vec![source.float([5], F32).exp().into_data()]);
}

#[test]
fn a_plan_over_the_workspace_limit_is_a_counted_fallback() {
    let greedy = with("greedy", |_, _| Ok(Answer::accept(1 << 31, |_| Err("it ran".into()))));
    let device = open(greedy.workspace_limit(1 << 30));
    run(&device, 1);
    let counted = stats(&device);
    assert!(counted.fallbacks.iter().any(|it| it.reason.contains("\"greedy\" needs more")));
}

#[test]
fn an_open_device_takes_no_further_engine() {
    miopen();
    let error = DeviceBuilder::new().engine(Pointwise).open(0).unwrap_err().to_string();
    assert!(error.contains("engines set to [], and cannot change to [\"pointwise\"]"), "{error}");
}
