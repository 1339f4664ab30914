//! The patterns that go to a vendor's library as a whole.

use burn::tensor::activation::{leaky_relu, relu, sigmoid, tanh};
use burn::tensor::module::{batch_norm, batch_norm_train, conv2d};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Tensor, TensorData};
use burn_miopen::explain::Route;
use burn_miopen::{Stats, explain, stats};

use crate::harness::*;
use crate::read;

const F32: DType = DType::F32;

fn convolve(x: Tensor<4>, weight: Tensor<4>, bias: Option<Tensor<1>>) -> Tensor<4> {
    let groups = x.dims()[1] / weight.dims()[1];
    conv2d(x, weight, bias, ConvOptions::new([1, 1], [1, 1], [1, 1], groups))
}

/// The counters after `case` has agreed with Flex on a fresh device.
fn counted(case: impl Fn(&mut Source) -> Vec<TensorData>) -> Stats {
    let device = private(untuned);
    agree_on(&device, case);
    stats(&device)
}

/// The pattern ran as one vendor plan on the architectures that start with one of these names. On any
/// other it was refused, and that was counted once. On `host` that is no fallback.
#[track_caller]
fn assert_fused(stats: &Stats, architectures: &[&str]) {
    let refusals: u64 =
        stats.fallbacks.iter().filter(|it| it.op.starts_with("fused")).map(|it| it.count).sum();
    let architecture = burn_miopen::info(&miopen()).architecture;
    if architectures.iter().any(|name| architecture.starts_with(name)) {
        assert_eq!((stats.fusion_plans, stats.vendor_calls.convolution_forward), (1, 0), "{stats}");
        assert!(refusals <= u64::from(platform() == Platform::Cuda), "{stats}");
    } else {
        let expected = (0, 0, on_a_gpu());
        assert_eq!((stats.fusion_plans, stats.fusion_checks, refusals), expected, "{stats}");
    }
}

#[test]
fn convolution_bias_and_relu_are_one_plan() {
    for bias_is_separate in [false, true] {
        let stats = counted(|source| {
            let (x, weight) = (source.float([2, 8, 9, 9], F32), source.float([8, 8, 3, 3], F32));
            let bias = source.float([8], F32);
            let y = if bias_is_separate {
                bias.reshape([1, 8, 1, 1]) + convolve(x, weight, None)
            } else {
                convolve(x, weight, Some(bias))
            };
            read![relu(y)]
        });
        assert_fused(&stats, &["gfx1030", "gfx90a", "sm_90"]);
    }
}

#[test]
fn convolution_bias_norm_and_relu_are_one_plan() {
    let stats = counted(|source| {
        let (x, weight) = (source.float([2, 8, 9, 9], F32), source.float([8, 8, 3, 3], F32));
        let [bias, scale, shift, mean] = [(); 4].map(|()| source.float([8], F32));
        let variance = source.float_with([8], F32, |unit| unit + 0.1);
        read![relu(batch_norm(convolve(x, weight, Some(bias)), scale, shift, mean, variance, 1e-5))]
    });
    assert_fused(&stats, &["gfx1030", "gfx90a", "sm_90"]);
}

#[test]
fn a_fused_relu_keeps_nan_and_infinity() {
    for dtype in [F32, DType::F16, DType::BF16] {
        let stats = counted(|source| {
            let [x, weight] = [[2, 8, 9, 9], [8, 8, 3, 3]].map(|it| source.float(it, dtype));
            let special = |unit| if unit < 0.5 { f64::NAN } else { f64::INFINITY };
            read![relu(convolve(x, weight, Some(source.float_with([8], dtype, special))))]
        });
        assert_fused(
            &stats,
            if dtype == F32 { &["gfx1030", "gfx90a", "sm_90"] } else { &["sm_90"] },
        );
    }
}

#[test]
fn a_grouped_convolution_is_never_given_to_a_miopen_fusion_plan() {
    let stats = counted(|source| {
        let (x, weight) = (source.float([2, 8, 9, 9], F32), source.float([8, 2, 3, 3], F32));
        read![relu(convolve(x, weight, Some(source.float([8], F32))))]
    });
    assert_fused(&stats, &["sm_90"]);
}

#[test]
fn autodiff_does_not_prevent_the_plan() {
    let stats = counted(|source| {
        with_gradients(source, |source| {
            let (x, weight) =
                (source.variable([2, 8, 9, 9], F32), source.variable([8, 8, 3, 3], F32));
            let y = relu(convolve(x, weight, Some(source.variable([8], F32))));
            // The forward pass runs while autodiff holds the relu's input.
            source.device.sync().unwrap();
            y
        })
    });
    assert_fused(&stats, &["gfx1030", "gfx90a", "sm_90"]);
    assert!(stats.fallbacks.iter().all(|it| it.op != "recomputation"), "{stats}");
}

#[test]
fn a_value_that_was_fused_away_survives_an_update_of_its_inputs() {
    let stats = counted(|source| {
        let (x, weight) = (source.float([2, 8, 9, 9], F32), source.float([8, 8, 3, 3], F32));
        let bias = source.float([8], F32);
        let before_relu = convolve(x, weight.clone(), Some(bias.clone()));
        let mut results = read![relu(before_relu.clone())];
        results.extend(read![weight - 1.0, bias - 1.0]);
        results.extend(read![before_relu]);
        results
    });
    assert!(stats.fallbacks.iter().any(|it| it.op == "recomputation" && it.count == 1), "{stats}");
}

fn on_a_gpu() -> u64 {
    u64::from(platform() != Platform::Host)
}

fn statistics(source: &mut Source, channels: usize) -> [Tensor<1>; 4] {
    let [scale, shift, mean] = [(); 3].map(|()| source.float([channels], F32));
    [scale, shift, mean, source.float_with([channels], F32, |unit| unit + 0.1)]
}

#[test]
fn an_inference_norm_and_its_activation_are_one_plan() {
    for activation in [relu, sigmoid, tanh, |x| leaky_relu(x, 0.2)] {
        let stats = counted(|source| {
            let [scale, shift, mean, variance] = statistics(source, 5);
            read![activation(batch_norm(
                source.float([2, 5, 6, 4], F32),
                scale,
                shift,
                mean,
                variance,
                1e-5
            ))]
        });
        assert_fused(&stats, &["gfx"]);
    }
}

#[test]
fn a_training_norm_and_its_relu_are_one_plan_in_each_direction() {
    for syncs in [false, true] {
        let stats = counted(|source| {
            with_gradients(source, |source| {
                let x = source.variable([4, 3, 6, 6], F32);
                let [scale, shift] = [(); 2].map(|()| source.variable([3], F32));
                let y = relu(batch_norm_train(x, scale, shift, 1e-5).output);
                if syncs {
                    source.device.sync().unwrap();
                }
                y
            })
        });
        let (calls, fused) = (&stats.vendor_calls, u64::from(platform() == Platform::Hip));
        let unfused = on_a_gpu() - fused;
        assert_eq!((stats.fusion_plans, stats.fusion_checks), (2 * fused, 2 * fused), "{stats}");
        assert_eq!(
            (calls.batch_norm_training, calls.batch_norm_backward),
            (unfused, unfused),
            "{stats}"
        );
        assert!(stats.fallbacks.iter().all(|it| it.op != "recomputation"), "{stats}");
    }
}

#[test]
fn the_output_of_a_rectified_training_norm_can_still_be_read() {
    counted(|source| {
        let [scale, shift, ..] = statistics(source, 3);
        let norm = batch_norm_train(source.float([4, 3, 6, 6], F32), scale, shift, 1e-5);
        read![relu(norm.output.clone()), norm.output, norm.mean, norm.variance]
    });
}

fn residual_block(source: &mut Source) -> Tensor<4> {
    let (x, weight) = (source.float([2, 8, 9, 9], F32), source.float([8, 8, 3, 3], F32));
    let ([scale, shift, mean, variance], bias) = (statistics(source, 8), source.float([8], F32));
    relu(
        batch_norm(convolve(x.clone(), weight, Some(bias)), scale, shift, mean, variance, 1e-5) + x,
    )
}

#[test]
fn a_norm_with_a_residual_and_a_relu_is_one_epilogue() {
    let device = private(untuned);
    let run = || agree_on(&device, |source| read![residual_block(source)]);
    let (explanation, stats) = (explain(&device, run).unwrap().1, stats(&device));
    let kernels = explanation.nodes().iter().filter(|it| it.route == Route::Kernel);
    // cuDNN's f32 engines may skip padding, which a kernel then makes up for.
    let kernels = kernels.filter(|it| platform() != Platform::Cuda || it.name != "padding_nan");
    // On `host`, two more unfold the input and put the product in place.
    assert_eq!(
        (stats.vendor_calls.convolution_forward, kernels.count() as u64),
        (on_a_gpu(), 3 - 2 * on_a_gpu()),
        "{explanation}"
    );
}

#[test]
fn with_channels_last_the_vendor_is_offered_the_residual_too() {
    let device = private(|settings| {
        untuned(settings);
        settings.format = Some(burn_miopen_backend::core::hal::Format::ChannelsLast);
    });
    agree_on(&device, |source| read![residual_block(source.viewed(View::ChannelsLast))]);
    let stats = stats(&device);
    assert_fused(&stats, &["sm_90"]);
    // Debian builds MIOpen without Composable Kernel, which has the solvers.
    let was_asked = stats.fallbacks.iter().any(|it| it.reason.contains("BiasActivationForward"));
    assert!(platform() != Platform::Hip || was_asked, "{stats}");
}

#[test]
fn what_autodiff_takes_apart_is_still_one_kernel() {
    type Layer = fn(Tensor<4>, [Tensor<1>; 4]) -> Tensor<4>;
    let layers: [Layer; 3] = [
        |x, _| x.clamp(0.0, 6.0),
        |x, _| leaky_relu(x, 0.1),
        |x, [scale, shift, mean, variance]| relu(batch_norm(x, scale, shift, mean, variance, 1e-5)),
    ];
    for layer in layers {
        let device = private(|_| {});
        agree_on(&device, |source| {
            let is_ours = source.device == device;
            with_gradients(source, |source| {
                let [scale, shift, mean, variance] = statistics(source, 5);
                let parameters = [source.track(scale), source.track(shift), mean, variance];
                let x = source.float_with([2, 5, 4, 4], F32, |unit| 16.0 * unit - 8.0);
                let x = source.track(x);
                // Clamp and leaky relu have no parameter to have a gradient.
                let unused = (parameters[0].clone(), parameters[1].clone());
                let y = layer(x, parameters);
                source.device.sync().unwrap();
                assert!(!is_ours || stats(&device).launches == 1, "{}", stats(&device));
                y + (unused.0 + unused.1).reshape([1, 5, 1, 1])
            })
        });
    }
}

#[test]
fn a_lone_activation_runs_on_the_vendor_and_agrees_on_special_values() {
    for dtype in [F32, DType::F16] {
        let stats = counted(|source| {
            let activations = [relu, sigmoid, tanh, |x| leaky_relu(x, 0.2)];
            activations
                .map(|activation| activation(source.special([5, 24], dtype)).into_data())
                .into()
        });
        // cuDNN has no leaky relu of its own, and MIOpen's sigmoid is too coarse in f16.
        let expected =
            if platform() == Platform::Cuda || dtype != F32 { 3 } else { 4 } * on_a_gpu();
        assert_eq!(stats.vendor_calls.activation_forward, expected, "{stats}");
    }
}

#[test]
fn a_lone_gradient_runs_on_the_vendor_and_its_kernel_repairs_special_values() {
    for (activation, dtype) in [(relu as fn(_) -> _, F32), (relu, DType::F16), (sigmoid, F32)] {
        let stats = counted(|source| {
            source.device = source.device.clone().autodiff();
            let x = source.special([12, 24], dtype).require_grad();
            // The selection keeps the neighbouring maps out of the gradient's kernel.
            let y: Tensor<2> = activation(x.clone());
            let rows = Tensor::arange(0..12, &source.device).flip([0]);
            let loss = (y.select(0, rows) * source.special([12, 24], dtype)).sum();
            source.device.sync().unwrap();
            read![x.grad(&loss.backward()).unwrap()]
        });
        assert!(stats.vendor_calls.activation_backward == on_a_gpu(), "{stats}");
    }
}
