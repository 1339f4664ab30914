//! Which operations round, and what a half result is like outside its scope.

use std::cell::RefCell;

use burn::tensor::activation::{log_softmax, relu, softmax};
use burn::tensor::module::{conv2d, linear};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Device, Int, Tensor, TensorData, capture};
use burn_miopen::amp::autocast;
use burn_miopen::stats;

use super::HALVES;
use crate::harness::*;
use crate::read;

/// Two operands, and their product by hand in `half`.
fn operands(device: &Device, half: DType) -> [Tensor<2>; 3] {
    let mut source = Source::new(device.clone());
    let [lhs, rhs] = [(); 2].map(|()| source.float([8, 8], DType::F32));
    let product = lhs.clone().cast(half).matmul(rhs.clone().cast(half));
    [lhs, rhs, product.cast(DType::F32)]
}

#[test]
fn a_half_result_is_an_f32_tensor_to_every_operation_outside() {
    for half in HALVES {
        let device = private(untuned);
        let [lhs, rhs, by_hand] = operands(&device, half);
        let uses = |x: Tensor<2>| {
            let picks = Tensor::<1, Int>::from_ints([3, 1], &device);
            read![
                x.clone(),
                x.clone() * x.clone() + x.clone(),
                x.clone() + x.clone().transpose(),
                relu(x.clone()).flip([0]).select(1, picks),
                Tensor::cat(vec![x.clone(), x.clone()], 0),
                Tensor::cat(vec![x.clone(), lhs.clone()], 0),
                x.clone().slice_assign(0..1, lhs.clone().narrow(0, 0, 1)),
                x.clone().mask_where(lhs.clone().greater_elem(0.0), x.clone().transpose()),
                x.clone().sum_dim(0),
                x.clone().mean(),
                x.clone().argmax(1),
                x.clone().sort(1),
                x.clone().cast(half),
                softmax(x.clone(), 1),
                x.clone().to_device(&miopen()),
                x.to_device(&Device::flex()),
            ]
        };
        let mixed = autocast(half, || lhs.clone().matmul(rhs));
        for (at, (got, want)) in uses(mixed).iter().zip(uses(by_hand)).enumerate() {
            assert_agrees(got, &want, &format!("use {at}"));
        }
    }
}

#[test]
fn norms_softmax_and_losses_have_the_range_of_f32() {
    agree(|source| {
        let device = source.device.clone();
        autocast(DType::F16, || {
            // Exact in f16. Their squares and sums are not within its range.
            let rows = Tensor::<2>::from_floats([[30000.0, 20000.0, 60000.0, 0.0]], &device);
            let x = rows.matmul(Tensor::eye(4, &device));
            let scores = x.clone().reshape([1, 1, 1, 4]) / 1e4;
            read![
                x.clone().var(1),
                x.clone().sum(),
                x.clone() * x.clone(),
                log_softmax(x.clone(), 1).mean() * 65536.0,
                softmax(scores + Tensor::full([1, 1, 1, 4], -1e30, &device), 3),
                x.clone().mask_fill(x.greater_elem(25000.0), -1e9),
            ]
        })
    });
}

#[test]
fn a_mask_that_has_the_shape_of_a_bias_keeps_its_range() {
    for half in HALVES {
        agree(|source| {
            let device = source.device.clone();
            autocast(half, || {
                let mask = Tensor::<1>::from_floats([0.0, -1e9, f32::MIN], &device);
                read![linear(
                    Tensor::<2>::ones([2, 3], &device),
                    Tensor::eye(3, &device),
                    Some(mask)
                )]
            })
        });
    }
}

#[test]
fn the_gradients_of_a_weight_that_is_used_many_times_add_up_in_f32() {
    let device = miopen().autodiff();
    let (x, weight) =
        (Tensor::<2>::ones([1, 2], &device), Tensor::ones([2, 2], &device).require_grad());
    let gradients = autocast(DType::BF16, || {
        let uses = (0..300).map(|_| x.clone().matmul(weight.clone()).reshape([2]));
        let sum = uses.reduce(|sum, it| (sum + it).flip([0])).unwrap();
        assert_eq!(sum.to_data(), TensorData::from([600.0_f32; 2]));
        sum.sum().backward()
    });
    assert_eq!(weight.grad(&gradients).unwrap().into_data(), TensorData::from([[300.0_f32; 2]; 2]));
}

#[test]
fn an_operand_of_an_inner_scope_is_still_rounded_outside_it() {
    let device = private(untuned);
    let (x, eye) = (Tensor::<2>::full([1, 1], 1.001, &device), || Tensor::eye(1, &device));
    let products = autocast(DType::BF16, || {
        [autocast(DType::F32, || x.clone().matmul(eye())), x.clone().matmul(eye())]
    });
    assert_eq!(products.map(Tensor::into_scalar::<f32>), [1.001, 1.0]);
    assert!(stats(&device).fallbacks.iter().any(|it| it.op == "autocast"), "{}", stats(&device));
}

#[test]
fn an_inner_scope_of_f32_holds_for_its_gradients_too() {
    agree_with_gradients(|source| {
        let [x, weight] = [(); 2].map(|()| source.variable([4, 4], DType::F32));
        autocast(DType::BF16, || autocast(DType::F32, || linear(x, weight, None)))
    });
    agree(|source| {
        autocast(DType::BF16, || {
            with_gradients(source, |source| {
                let [x, weight] = [(); 2].map(|()| source.variable([2, 2, 3, 3], DType::F32));
                let options = ConvOptions::new([1; 2], [1; 2], [1; 2], 1);
                autocast(DType::F32, || conv2d(x.matmul(weight.clone()), weight, None, options))
            })
        })
    });
}

#[test]
fn a_scope_ends_with_a_panic_and_leaves_other_types_and_threads_alone() {
    assert!(panic_text(|| autocast(DType::I32, || ())).contains("BF16, F16 or F32, not I32"));
    panic_text(|| autocast(DType::BF16, || panic!("in the model")));
    agree(|source| {
        let [x, wide] = [DType::F32, DType::F64].map(|it| source.float([4, 4], it));
        let square = |x: &Tensor<2>| x.clone().matmul(x.clone());
        let (wide, elsewhere) = autocast(DType::BF16, || {
            (square(&wide), std::thread::scope(|it| it.spawn(|| square(&x)).join().unwrap()))
        });
        read![square(&x), wide, elsewhere]
    });
}

#[test]
fn a_backward_pass_outside_is_counted() {
    let device = private(untuned).autodiff();
    let [lhs, rhs, _] = operands(&device, DType::BF16).map(|it| it.detach().require_grad());
    let loss = autocast(DType::BF16, || lhs.matmul(rhs.clone()).matmul(rhs.clone()).sum());
    rhs.grad(&loss.backward()).unwrap().into_data();
    assert!(stats(&device).fallbacks.iter().any(|it| it.op == "autocast"), "{}", stats(&device));
}

#[test]
fn a_replay_inside_a_scope_sees_a_refreshed_weight_and_so_do_its_readers() {
    let device = private(untuned);
    let (x, weight) = (Tensor::<2>::eye(2, &device), RefCell::new(Tensor::ones([2, 2], &device)));
    device.sync().unwrap();
    autocast(DType::BF16, || {
        let mut graph = capture(&device, || x.clone().matmul(weight.borrow().clone()).exp().log());
        assert!(graph.is_hardware(), "{}", stats(&device));
        for value in [2.0_f32, 3.0] {
            let fresh = Tensor::full([2, 2], value, &device);
            weight.borrow_mut().inplace(|it| it.slice_assign(0..2, fresh));
            // SAFETY: its inputs are alive, and only this thread uses them.
            let output = unsafe { graph.replay() };
            let again = output.clone().matmul(x.clone()).into_data();
            assert_agrees(&again, &TensorData::from([[value; 2]; 2]), "a product of the output");
        }
    });
}

#[test]
fn a_long_scope_keeps_no_copy_of_what_is_gone() {
    let device = private(untuned);
    let weight = Source::new(device.clone()).float([64, 64], DType::F32);
    let in_use: Vec<_> = autocast(DType::BF16, || {
        let step = |step| {
            let x = Tensor::<2>::full([64, 64], step, &device).sin();
            (x.clone().matmul(weight.clone()) + x).into_data();
            bytes_in_use(&device)
        };
        (0..60).map(step).collect()
    });
    assert!(in_use[30..].iter().max() <= in_use[..10].iter().max(), "{in_use:?}");
}
