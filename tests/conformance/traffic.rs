//! What composites cost under autodiff. A *pass* is the traffic of reading or writing the input once.

use burn::grad_clipping::GradientClippingConfig;
use burn::module::Param;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{GroupNormConfig, InstanceNormConfig, LayerNormConfig, LstmConfig, RmsNormConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::activation::{log_softmax, silu, softmax};
use burn::tensor::{DType, Device, FloatDType, Tensor};
use burn_miopen::amp::autocast;
use burn_miopen::explain::Explanation;
use burn_miopen::{explain, stats};

use crate::harness::*;

const BF16: DType = DType::BF16;

fn bf16_device() -> Device {
    let mut device = private(untuned);
    device.configure(FloatDType::BF16).unwrap();
    device.autodiff()
}

/// The bytes of every launch's operands. A gather reads as much as it writes.
fn traffic(explanation: &Explanation) -> usize {
    let bytes = |&value: &usize| {
        let value = &explanation.values()[value];
        let bits = value.dtype.trim_start_matches(char::is_alphabetic).parse().unwrap_or(8);
        value.shape.iter().product::<usize>() * bits / 8
    };
    let launches = explanation.nodes().iter();
    let operands = launches.flat_map(|it| {
        [if it.name.starts_with("gather") { &it.outputs } else { &it.inputs }, &it.outputs]
    });
    operands.flatten().map(bytes).sum()
}

/// The passes of a forward call and then of its gradients, whose output and whose output's gradient
/// are in memory, as they are between two layers.
#[track_caller]
fn assert_passes<const D: usize>(
    most: f64,
    (shape, view): ([usize; D], View),
    layer: impl Fn(Tensor<D>) -> Tensor<D>,
    device: &Device,
) {
    let mut source = Source::new(device.clone());
    let [x, upstream] = [(); 2].map(|()| source.viewed(view).float(shape, BF16));
    let x = x.detach().require_grad();
    // Draws the parameters.
    drop(layer(x.clone()).into_data());
    let (y, forward) = explain(device, || layer(x.clone())).unwrap();
    let loss = (y * upstream).sum();
    device.flush().unwrap();
    let (_gradients, backward) = explain(device, || loss.backward()).unwrap();
    let passes =
        (traffic(&forward) + traffic(&backward)) as f64 / (2 * x.shape().num_elements()) as f64;
    assert!(passes <= most, "{passes} passes:\n{forward}\n{backward}");
}

#[test]
fn norms_over_rows_take_eight_passes() {
    let (device, rows) = (bf16_device(), ([2, 48, 256], View::Packed));
    let (layer, rms) =
        (LayerNormConfig::new(256).init(&device), RmsNormConfig::new(256).init(&device));
    assert_passes(8.0, rows, |x| layer.forward(x), &device);
    assert_passes(8.0, rows, |x| rms.forward(x), &device);
    let by_hand = |x: Tensor<3>| {
        let centered = x.clone() - x.mean_dim(2);
        centered.clone() / (centered.abs().mean_dim(2) + 1e-3)
    };
    assert_passes(8.0, rows, by_hand, &device);
}

#[test]
fn a_norm_between_permutes_copies_nothing() {
    let device = bf16_device();
    let norm = LayerNormConfig::new(128).init(&device);
    let layer = |x: Tensor<4>| norm.forward(x.permute([0, 2, 3, 1])).permute([0, 3, 1, 2]);
    assert_passes(8.0, ([2, 128, 8, 12], View::ChannelsLast), layer, &device);
}

#[test]
fn group_and_instance_norms_with_silu_take_ten_passes() {
    let device = bf16_device();
    let (group, instance) =
        (GroupNormConfig::new(2, 16).init(&device), InstanceNormConfig::new(16).init(&device));
    // Groups that stay on the chip, and groups that do not.
    for (side, view) in [(24, View::Packed), (40, View::Packed), (40, View::ChannelsLast)] {
        assert_passes(10.0, ([2, 16, side, side], view), |x| silu(group.forward(x)), &device);
    }
    assert_passes(
        10.0,
        ([2, 16, 24, 24], View::ChannelsLast),
        |x| silu(instance.forward(x)),
        &device,
    );
}

#[test]
fn a_softmax_takes_six_passes() {
    let (device, rows) = (bf16_device(), ([96, 256], View::Packed));
    assert_passes(6.0, rows, |x| softmax(x, 1), &device);
    assert_passes(6.0, rows, |x| log_softmax(x, 1), &device);
}

#[test]
fn cross_entropy_over_a_vocabulary_takes_four_passes() {
    let (device, shape) = (bf16_device(), [16, 50_304]);
    let mut source = Source::new(device.clone());
    let (logits, labels) =
        (source.float(shape, BF16).require_grad(), source.int([16], DType::I32, 0..50_304));
    let criterion = CrossEntropyLossConfig::new().init(&device);
    let (_held, explanation) = explain(&device, || {
        let loss = criterion.forward(logits.clone(), labels);
        (loss.backward(), loss)
    })
    .unwrap();
    // Beside the four, a row of class numbers is written, and read twice.
    let budget = 4 * 2 * shape[0] * shape[1] + 3 * 4 * shape[1] + 4096;
    assert!(traffic(&explanation) <= budget, "{} bytes:\n{explanation}", traffic(&explanation));
}

#[test]
fn adamw_with_clipping_updates_a_hundred_parameters_in_twenty_launches() {
    let device = bf16_device();
    let mut source = Source::new(device.clone());
    let sizes = || (0..100).map(|it| [1 + it % 7, 3 + it * it]);
    let mut model: Vec<_> =
        sizes().map(|shape| Param::from_tensor(source.float(shape, BF16))).collect();
    let mut optimizer =
        AdamWConfig::new().with_grad_clipping(Some(GradientClippingConfig::Norm(1.0))).init();
    for step in 0..3 {
        let mut gradients = GradientsParams::new();
        model
            .iter()
            .for_each(|it| gradients.register(it.id, source.float(it.dims(), BF16).inner()));
        let before = stats(&device).launches;
        model = optimizer.step(1e-3, model, gradients);
        device.sync().unwrap();
        let launches = stats(&device).launches - before;
        assert!(launches <= 20, "{launches} launches in step {step}");
    }
}

#[test]
fn an_lstm_costs_what_its_length_says() {
    let device = private(untuned).autodiff();
    let lstm = LstmConfig::new(8, 8, true).init(&device);
    let cost = |steps, precision| {
        let x = Source::new(device.clone()).float([16, steps, 8], DType::F32).require_grad();
        let step = || autocast(precision, || lstm.forward(x, None).0.sum().backward());
        traffic(&explain(&device, step).unwrap().1) as f64
    };
    for precision in [DType::F32, BF16] {
        let [_, short, long] = [1, 16, 64].map(|steps| cost(steps, precision));
        assert!(long <= 4.3 * short, "{} times the traffic in {precision:?}", long / short);
    }
}
