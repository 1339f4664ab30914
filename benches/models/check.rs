//! Compares a workload's first step with fusion on and off.

use std::cell::RefCell;

use burn::module::{Module, ModuleMapper, Param};
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::{DType, Distribution, Int, Tensor, capture};
use burn_miopen::amp::autocast;

use crate::device;
use crate::networks::Network;
use crate::workload::{Model, Parameters, Task, Truth, Workload, flat};

/// Lifts an update far above the rounding of its weight, so that it shows the gradient too.
const CHECKED_RATE: f64 = 16.0;

/// Panics unless a first step gives the same results with fusion off.
pub fn check(model: &Model, case: (Task, usize), dtype: DType) {
    // Fifty layers of rounding: to bf16, or to the ten bits of f16 and TF32.
    let tolerance = if [dtype, model.precision].contains(&DType::BF16) { 5e-2 } else { 1e-2 };
    let [fused, unfused] = [true, false].map(|fusion| {
        let (device, _) = device::open(dtype, |settings| {
            // Under `auto`, a first step gets no fusion plan.
            (settings.fusion, settings.plans.search) = (fusion, burn_miopen::Search::Immediate);
        });
        let results = results(Workload::new(model, case, &device));
        device.memory_cleanup();
        results
    });
    for ((what, fused), (_, unfused)) in fused.iter().zip(&unfused) {
        let length = |values: &mut dyn Iterator<Item = f32>| {
            values.map(|it| f64::from(it).powi(2)).sum::<f64>().sqrt()
        };
        let difference = length(&mut fused.iter().zip(unfused).map(|(ours, theirs)| ours - theirs));
        let error = difference / length(&mut unfused.iter().copied());
        eprintln!(
            "{}: the {what} differ by {error:.1e} of their length with fusion off",
            model.name
        );
        assert!(error <= tolerance, "that is more than {tolerance}");
    }
}

/// What a first step computes, each with its name.
fn results(workload: Workload) -> Vec<(&'static str, Vec<f32>)> {
    let Workload { network, optimizer, images, truth, precision, .. } = workload;
    let network = network.expect("no step is in progress");
    let results = match optimizer {
        Some(_) => autocast(precision, || trained(network, images, &truth)),
        None => inferred(network.map(&mut VaryVectors), images, &truth.labels),
    };
    let values = |it: Tensor<1>| it.into_data().as_slice().expect("f32").to_vec();
    results.into_iter().map(|(name, tensor)| (name, values(tensor))).collect()
}

type Results = Vec<(&'static str, Tensor<1>)>;

/// With plain gradient descent, since Adam's first update shows only the signs of the gradients.
fn trained(network: Network, images: Tensor<4>, truth: &Truth) -> Results {
    let before = Parameters::of(&network);
    let logits = network.forward(images, &truth.labels);
    let gradients = GradientsParams::from_grads(truth.loss(logits.clone()).backward(), &network);
    let network = SgdConfig::new().init().step(CHECKED_RATE, network, gradients);
    // This is where Burn settles the running statistics.
    drop(network.valid());
    let after = Parameters::of(&network);
    let change = |after, before| Tensor::cat(after, 0) - Tensor::cat(before, 0);
    let mut results =
        vec![("logits", flat(logits)), ("updates", change(after.learned, before.learned))];
    if !after.running.is_empty() {
        results.push(("running statistics", change(after.running, before.running)));
    }
    results
}

fn inferred(network: Network, images: Tensor<4>, labels: &Tensor<1, Int>) -> Results {
    let (device, batch) = (images.device(), images.dims()[0]);
    let logits = flat(network.forward(images.clone(), labels));
    let input = RefCell::new(images.clone().neg());
    let mut graph = capture(&device, || network.forward(input.borrow().clone(), labels));
    input.borrow_mut().inplace(|old| old.slice_assign(0..batch, images * 0.5));
    // SAFETY: the network and the input are alive, and only this thread uses them.
    let replayed = flat(unsafe { graph.replay() }.clone());
    assert!(graph.is_hardware(), "the network was not captured");
    vec![("logits", logits), ("replayed logits", replayed)]
}

/// A fresh norm changes nothing in inference, so leaving one out would go unseen.
struct VaryVectors;

impl ModuleMapper for VaryVectors {
    fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<D>>) -> Param<Tensor<D>> {
        parameter.map(|value| match D {
            1 => value.random_like(Distribution::Uniform(-0.2, 0.2)) + value,
            _ => value,
        })
    }
}
