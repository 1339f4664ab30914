//! Inputs on which running Burn's operations one by one is wrong, or wasteful.

use burn::nn::LinearConfig;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::tensor::activation::{log_softmax, relu, silu, softmax};
use burn::tensor::module::layer_norm;
use burn::tensor::{DType, Device, Int, Tensor, s};
use burn_miopen::{explain, stats};
use proptest::prelude::*;

use crate::harness::*;

const F32: DType = DType::F32;
const MIB: u64 = 1 << 20;

fn in_use(device: &Device) -> u64 {
    device.sync().unwrap();
    device.memory_pool_usage().unwrap().bytes_in_use
}

#[test]
fn a_long_f16_softmax_under_autodiff_sums_to_one_and_has_its_gradient() {
    let x = Tensor::<2>::zeros([1, 100_000], (&miopen().autodiff(), DType::F16)).require_grad();
    let total = |it: Tensor<2>| numbers(&it.into_data()).iter().sum::<f64>();
    assert!((total(softmax(x.clone(), 1)) - 1.0).abs() < 0.01);
    assert!((total(log_softmax(x.clone(), 1)) / 1e5 + 1e5_f64.ln()).abs() < 0.01);
    // The weights always sum to 1, so nothing moves that sum.
    let gradients = (softmax(x.clone(), 1) * 1024.0).sum().backward();
    assert!(total(x.grad(&gradients).unwrap()).abs() < 2.0);
}

#[test]
fn a_weight_gradient_is_one_product_whatever_the_sequence_length() {
    let device = private(untuned);
    for len in [32, 7] {
        agree_on(&device, |source| {
            with_gradients(source, |source| {
                source.variable([2, 3, len, 8], F32).matmul(source.variable([1, 1, 8, 5], F32))
            })
        });
    }
    let device = device.autodiff();
    let (layer, x) = (
        LinearConfig::new(64, 48).init(&device),
        Source::new(device.clone()).float([4, 32, 64], F32),
    );
    let loss = layer.forward(x).square().sum();
    let (_gradients, explanation) = explain(&device, || loss.backward()).unwrap();
    let text = explanation.to_string();
    assert!(text.contains("is one product") && !text.contains("[4, 64, 48]"), "{text}");
}

#[test]
fn many_small_tensors_are_stacked_in_a_few_launches() {
    let device = private(|_| {});
    agree_on(&device, |source| {
        vec![
            Tensor::stack::<3>((0..512).map(|_| source.float([3, 5], F32)).collect(), 1)
                .into_data(),
        ]
    });
    assert_eq!(stats(&device).launches, 4);
}

#[test]
fn producers_write_into_a_concatenation() {
    let device = private(|_| {});
    agree_on(&device, |source| {
        let [x, y] = [3, 5].map(|len| source.float([4, len, 6], F32));
        vec![Tensor::cat(vec![x.exp() + 1.0, y.abs() * 2.0], 1).into_data()]
    });
    assert_eq!(stats(&device).launches, 2);
}

#[test]
fn what_short_threads_hand_on_takes_flat_memory() {
    let device = private(|_| {});
    let mut sum = Tensor::<1>::zeros([1 << 18], &device);
    for _ in 0..100 {
        let add = || sum + Tensor::from_floats(&vec![1.0; 1 << 18][..], &device);
        sum = std::thread::scope(|scope| scope.spawn(add).join().unwrap());
        let used = device.memory_pool_usage().unwrap().bytes_in_use;
        assert!(used <= 4 * MIB, "{used}");
    }
    assert_eq!(numbers(&sum.into_data())[0], 100.0);
}

#[test]
fn an_unwritten_sum_never_keeps_its_operands_alive() {
    for drops_late in [false, true] {
        let device = private(|_| {});
        let mut source = Source::new(device.clone());
        let operands: Vec<_> = (0..5).map(|_| source.float([1 << 18], F32)).collect();
        let sum = operands.iter().cloned().reduce(|sum, it| sum + it).unwrap();
        let rectified = relu(sum.clone());
        if drops_late {
            assert_eq!(in_use(&device), 6 * MIB);
        }
        drop(operands);
        assert_eq!(in_use(&device), 2 * MIB);
        let expected: Vec<_> =
            numbers(&sum.into_data()).into_iter().map(|it| it.max(0.0)).collect();
        assert_eq!(numbers(&rectified.into_data()), expected);
    }
}

#[test]
fn what_autodiff_holds_of_a_norm_and_its_activation_takes_no_memory() {
    let device = private(|_| {}).autodiff();
    let mut source = Source::new(device.clone());
    let (x, gamma) =
        (source.float([512, 512], F32).require_grad(), source.float([512], F32).require_grad());
    let _y = silu(layer_norm(x.clone(), gamma, None, 1e-5));
    assert!(in_use(&device) < 2 * MIB + MIB / 16, "{}", in_use(&device));
}

#[test]
fn a_bad_label_fails_the_loss_and_its_gradient() {
    let device = private(|_| {}).autodiff();
    let logits = Source::new(device.clone()).float([2, 10_000], F32).require_grad();
    let labels = Tensor::<1, Int>::from_ints([3, 10_000], &device);
    let loss = CrossEntropyLossConfig::new().init(&device).forward(logits.clone(), labels);
    let gradient = logits.grad(&loss.backward()).unwrap();
    for text in [panic_text(|| gradient.to_data()), panic_text(|| loss.to_data())] {
        assert!(text.contains("index 10000 is out of range"), "{text}");
    }
}

#[test]
fn slices_and_windows_have_their_gradients() {
    agree_with_gradients(|source| {
        let x = source.variable([3, 40], F32).tanh();
        let updated = (0..5).fold(x.clone() * 2.0, |all, at| {
            all.slice_assign(
                s![.., 3 * at..3 * at + 4],
                x.clone().slice(s![.., 8 * at..8 * at + 4]).exp(),
            )
        });
        updated.unfold::<3, _>(1, 6, 4)
    });
}

#[test]
fn a_relu_has_no_negative_zero_on_any_route() {
    let device = private(on_vendor);
    let rectified = relu(Tensor::<1>::from_floats([-1.0, 2.0, 0.0, -3.0], &device));
    device.sync().unwrap();
    let at = Tensor::<1, Int>::from_ints([3, 0], &device);
    let moved = [
        rectified.clone(),
        rectified.clone().recip(),
        rectified.clone().tanh(),
        rectified.clone().select(0, at),
        rectified.clone().sort(0),
        Tensor::cat(vec![rectified.clone(); 5], 0),
        Tensor::ones([5], &device).slice_assign(1..5, rectified),
    ];
    for values in moved.map(|it| numbers(&it.into_data())) {
        assert!(values.iter().all(|it| it.is_sign_positive()), "{values:?}");
    }
}

proptest! {
    #![proptest_config(cases(6))]

    /// Lines that are short, held and cut into parts, over any axes of any layout.
    #[test]
    fn a_norm_in_pieces_has_its_gradients(
        side in prop::sample::select(vec![3, 20, 48]),
        groups in prop::sample::select(vec![1, 2, 8]),
        view in views(),
    ) {
        agree_with_f64(&miopen(), |source| {
            with_gradients(source, |source| {
                let shape = [3, 8, side, side];
                let grouped = source.viewed(view).variable(shape, F32).reshape([3, groups, 8 / groups * side * side]);
                let centered = grouped.clone() - grouped.mean_dim(2);
                let normalized = centered.clone() / (centered.square().mean_dim(2) + 1e-5).sqrt();
                silu(normalized.reshape(shape) * source.variable([1, 8, 1, 1], F32) + source.variable([1, 8, 1, 1], F32))
            })
        });
    }
}
