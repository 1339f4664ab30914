//! What hipBLASLt and cuBLASLt take in after a product. Other devices must give the same values.

use burn::nn::transformer::PositionWiseFeedForwardConfig;
use burn::tensor::activation::{gelu_approximate, relu};
use burn::tensor::module::linear;
use burn::tensor::{DType, Device, Tensor};
use burn_miopen::{explain, info, stats};

use crate::harness::*;
use crate::read;

/// Whether the device has the library, and whether that has a bias's gradient too.
fn has_epilogues(device: &Device) -> [bool; 2] {
    let is_named =
        |it| std::env::var("BURN_MIOPEN_EMULATOR_ARCH").is_ok_and(|arch| arch.starts_with(it));
    match info(device).platform {
        Platform::Host => [false; 2],
        _ if is_named("gfx10") => [false; 2],
        _ => [true, !is_named("gfx1")],
    }
}

type Steps = fn(Tensor<3>, Tensor<3>) -> Tensor<3>;

/// The plans that take in the `steps` after a linear layer, which also get a residual.
fn fused_after_linear(dtype: DType, steps: Steps) -> Vec<String> {
    let device = private(untuned);
    let operands = |source: &mut Source| {
        (
            source.float([2, 32, 24], dtype),
            source.float([24, 40], dtype),
            source.float([40], dtype),
            source.float([2, 32, 40], dtype),
        )
    };
    let layer = |(x, weight, bias, residual)| steps(linear(x, weight, Some(bias)), residual);
    agree_with_f64(&device, |source| read![layer(operands(source))]);
    let given = operands(&mut Source::new(device.clone()));
    assert!(stats(&device).fallbacks.is_empty(), "{}", stats(&device));
    fused(&device, || layer(given))
}

fn fused<T>(device: &Device, work: impl FnOnce() -> T) -> Vec<String> {
    device.sync().unwrap();
    let explanation = explain(device, work).unwrap().1;
    let names = explanation.nodes().iter().filter(|it| it.name.starts_with("fused matmul"));
    names.map(|it| it.name.rsplit_once("/0 ").unwrap().1.to_owned()).collect()
}

#[test]
fn bias_residual_and_the_tanh_form_of_gelu_join_the_product() {
    let cases: [(Steps, &str); 3] = [
        (|x, _| x, "bias"),
        (|x, residual| residual + x, "bias residual"),
        (|x, _| gelu_approximate(x), "bias tanh-gelu"),
    ];
    for (steps, name) in cases {
        for dtype in [DType::F32, DType::BF16] {
            let is_fused =
                has_epilogues(&miopen())[0] && (dtype == DType::BF16 || !name.contains("gelu"));
            assert_eq!(fused_after_linear(dtype, steps), Vec::from_iter(is_fused.then_some(name)));
        }
    }
}

#[test]
fn relu_and_a_formula_that_only_looks_like_gelu_stay_in_a_kernel() {
    let lookalike: Steps =
        |x, _| x.clone() * (((x.clone() + x.powf_scalar(3.0) * 0.5) * 0.25).tanh() + 1) * 0.5;
    for steps in [lookalike, |x, _| relu(x)] {
        assert_eq!(fused_after_linear(DType::BF16, steps), [""; 0]);
    }
}

#[test]
fn non_finite_biases_and_residuals_land_where_they_do_on_flex() {
    agree_on(&private(untuned), |source| {
        let (x, weight) = (source.float([16, 8], DType::F32), source.float([8, 24], DType::F32));
        let biased = linear(x, weight, Some(source.special([24], DType::F32)));
        read![biased + source.special([16, 24], DType::F32)]
    });
}

#[test]
fn the_product_for_a_weights_gradient_also_gives_that_of_the_bias() {
    let two_layers = |source: &mut Source| {
        let first = linear(
            source.float([2, 32, 24], DType::F32),
            source.variable([24, 40], DType::F32),
            Some(source.variable([40], DType::F32)),
        );
        linear(first, source.variable([40, 16], DType::F32), None)
    };
    let device = private(untuned);
    agree_on(&device, |source| with_gradients(source, two_layers));
    let loss = two_layers(&mut Source::new(device.clone().autodiff())).square().sum();
    assert_eq!(
        fused(&device, || loss.backward()),
        Vec::from_iter(has_epilogues(&device)[1].then_some("bias-gradient"))
    );
}

#[test]
fn a_feed_forward_block_with_its_residual_makes_at_most_four_launches() {
    let device = private(|_| {});
    // Wide enough to start on the library.
    let block = PositionWiseFeedForwardConfig::new(576, 640).init(&device);
    let x = Source::new(device.clone()).float([2, 32, 576], DType::F32);
    let step = || x.clone() + block.forward(x.clone());
    drop(step().into_data());
    let explanation = explain(&device, step).unwrap().1;
    assert_eq!(
        explanation.nodes().len(),
        if has_epilogues(&device)[0] { 3 } else { 4 },
        "{explanation}"
    );
}
