//! `burn::tensor::capture`: a replay gives what running the closure again would.

mod inputs;
mod refusals;
mod replays;

use std::cell::RefCell;

use burn::tensor::{Device, Graph, Tensor, capture};
use burn_miopen::stats;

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
