//! Which fusion plans MIOpen has on each architecture. A refused one runs unfused, and is counted.

use burn::tensor::DType::{BF16, F16, F32};
use burn::tensor::Tensor;
use burn::tensor::activation::{leaky_relu, relu, sigmoid, tanh};
use burn::tensor::module::{conv1d, conv2d, conv3d};
use burn::tensor::ops::ConvOptions;

use crate::child::{is_child, rerun_on};
use crate::harness::{miopen, numbers};
use crate::layers::{CONV, Conv, inference_norm};
use crate::route::{Route, UNSUPPORTED, first, forward};

/// A kernel makes a checked copy of the variance, which is kept.
const PLAN_WITH_A_NORM: &str = "plan, kernel";

#[track_caller]
fn assert_fused_unless(route: Route, refusal: Option<&str>) {
    match refusal {
        None => route.is("plan", &[]),
        Some(reason) => route.is("convolution, kernel", &[reason]),
    }
}

/// `refusal` is how MIOpen answers a 3×3 convolution with a bias and a relu, if it has no plan.
fn check(architecture: &str, refusal: Option<&str>) {
    if !is_child() {
        return drop(rerun_on(architecture, &[]));
    }
    assert_eq!(burn_miopen::info(&miopen()).architecture, architecture);
    let plain = |conv: Conv| forward(first, |source| relu(conv.of(source)));
    let normed =
        |conv: Conv| forward(first, |source| relu(inference_norm(conv.of(source), source, F32)));
    assert_fused_unless(plain(CONV), refusal);
    assert_fused_unless(plain(Conv { kernel: 7, ..CONV }), refusal);
    assert_fused_unless(plain(Conv { kernel: 1, ..CONV }), Some(UNSUPPORTED));
    // A norm that is refused is folded into the weights, for a plan without it.
    match refusal {
        None => normed(CONV).is(PLAN_WITH_A_NORM, &[]),
        refusal => assert_fused_unless(normed(CONV), refusal),
    }
    assert_fused_unless(normed(Conv { kernel: 1, ..CONV }), Some(UNSUPPORTED));
    // Some would accept this one, and ignore its groups.
    assert_fused_unless(plain(Conv { groups: 2, ..CONV }), Some("fused-groups"));

    let norm = |dtype| {
        forward(first, |source| {
            relu(inference_norm(source.float([2, 3, 4, 4], dtype), source, dtype))
        })
    };
    norm(F32).is(PLAN_WITH_A_NORM, &[]);
    // Four kernels widen the parameters, since MIOpen refuses them in a half type.
    norm(F16).is("plan, kernel, kernel, kernel, kernel", &[]);
    norm(BF16).is("kernel", &["fused-norm-bf16"]);
}

#[test]
fn a_fused_convolution_may_be_strided_and_lack_a_bias_but_must_be_planar() {
    if !is_child() {
        return drop(rerun_on("gfx1030", &[]));
    }
    let plain = |conv: Conv| forward(first, |source| relu(conv.of(source)));
    let unbiased = Conv { bias: false, ..CONV };
    assert_fused_unless(plain(Conv { stride: 2, ..CONV }), None);
    assert_fused_unless(plain(unbiased), None);
    let normed = forward(first, |source| relu(inference_norm(unbiased.of(source), source, F32)));
    normed.is(PLAN_WITH_A_NORM, &[]);
    for activation in [sigmoid, tanh, |x| leaky_relu(x, 0.2)] {
        assert_fused_unless(forward(first, |source| activation(CONV.of(source))), None);
    }
    let line = forward(first, |source| {
        let [x, weight] = [[1, 2, 9], [4, 2, 3]].map(|it| source.float(it, F32));
        let options = ConvOptions::new([1], [1], [1], 1);
        relu(conv1d(x, weight, Some(source.float([4], F32)), options))
    });
    assert_fused_unless(line, Some(UNSUPPORTED));
    let volume = forward(first, |source| {
        let [x, weight] = [[1, 2, 5, 5, 5], [4, 2, 3, 3, 3]].map(|it| source.float(it, F32));
        let options = ConvOptions::new([1; 3], [1; 3], [1; 3], 1);
        relu(conv3d(x, weight, Some(source.float([4], F32)), options))
    });
    assert_fused_unless(volume, Some(UNSUPPORTED));
}

#[test]
fn gfx90a_fuses_convolutions_and_norms() {
    check("gfx90a", None);
}

#[test]
fn gfx90a_convolves_a_subnormal_f16() {
    if !is_child() {
        return drop(rerun_on("gfx90a", &[]));
    }
    let [x, weight] =
        [-20, 10].map(|it| Tensor::<4>::full([2; 4], 2_f32.powi(it), (&miopen(), F16)));
    let y = conv2d(x, weight, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
    assert_eq!(numbers(&y.into_data()), [2_f64.powi(-7); 4]);
}

#[test]
fn gfx1030_fuses_convolutions_and_norms() {
    check("gfx1030", None);
}

#[test]
fn gfx942_fuses_only_norms() {
    check("gfx942", Some(UNSUPPORTED));
}

#[test]
fn gfx1100_fuses_only_norms() {
    check("gfx1100", Some(UNSUPPORTED));
}

#[test]
fn gfx1201_fuses_only_norms() {
    check("gfx1201", Some(UNSUPPORTED));
}
