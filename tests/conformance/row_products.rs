//! Products of one row, which start on a kernel of ours, alone and in gated pairs.

use std::sync::LazyLock;

use burn::tensor::DType::{BF16, F16, F32};
use burn::tensor::activation::{gelu, gelu_approximate, sigmoid, silu};
use burn::tensor::module::linear;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use burn_miopen::{explain, stats};
use burn_miopen_backend::core::Winner;
use proptest::prelude::*;

use crate::harness::*;
use crate::read;

/// More terms than a small product of f32 has.
const DEPTH: usize = 520;

type Gate = fn([Tensor<3>; 2], Tensor<3>) -> Tensor<3>;

const GATES: [Gate; 4] = [
    |[gate, up], _| silu(gate) * up,
    |[gate, up], _| up * gelu_approximate(gate),
    |[gate, up], bias| sigmoid(gate + bias.clone()) * (up - bias),
    |[gate, up], _| (gelu(gate) * up).cast(F16),
];

/// A row, two matrices that keep its products near one, and a bias.
fn operands(source: &mut Source, columns: usize, dtype: DType) -> [Tensor<3>; 4] {
    let [gate, up] = [(); 2].map(|()| source.float([1, DEPTH, columns], dtype));
    let row = source.float([1, 1, DEPTH], dtype) / 16;
    [row, gate, up, source.float([1, 1, columns], dtype)]
}

fn gated(gate: Gate, [row, first, second, bias]: [Tensor<3>; 4]) -> Tensor<3> {
    gate([first, second].map(|it| row.clone().matmul(it)), bias)
}

fn launches(device: &Device, work: impl FnOnce() -> Tensor<3>) -> usize {
    device.sync().unwrap();
    explain(device, work).unwrap().1.nodes().len()
}

fn on_gpu_or_host(gpu: usize, host: usize) -> usize {
    if platform() == Platform::Host { host } else { gpu }
}

proptest! {
    #![proptest_config(cases(24))]

    #[test]
    fn a_row_times_a_matrix_agrees_in_any_layout(
        depth in prop_oneof![1..40_usize, (1..300_usize).prop_map(|it| 8 * it)],
        pieces in 1..40_usize,
        spare in prop_oneof![Just(0), Just(4), Just(8)],
        view in views(),
        dtype in prop::sample::select(&[F32, F16, BF16][..]),
    ) {
        static DEVICE: LazyLock<Device> = LazyLock::new(|| private(|_| {}));
        agree_with_f64(&DEVICE, |source| {
            let matrix = source.float([depth, 8 * pieces + spare], dtype).narrow(1, 0, 8 * pieces);
            read![source.viewed(view).float([1, depth], dtype).matmul(matrix)]
        });
    }
}

#[test]
fn strips_of_every_width_agree() {
    let device = private(|_| {});
    for columns in [8, 136, 264, 520, 4104, 8200, 16392, 32776] {
        agree_with_f64(&device, |source| {
            read![source.float([1, 8], BF16).matmul(source.float([8, columns], BF16))]
        });
    }
    assert_eq!(stats(&device).vendor_calls.matmul as usize, on_gpu_or_host(0, 8));
}

#[test]
fn a_gated_pair_takes_one_launch() {
    let device = private(|_| {});
    for (gate, dtype) in GATES.into_iter().zip([BF16, F32, F16, F32]) {
        agree_with_f64(&device, |source| read![gated(gate, operands(source, 40, dtype))]);
        let given = operands(&mut Source::new(device.clone()), 40, dtype);
        assert_eq!(launches(&device, || gated(gate, given)), on_gpu_or_host(1, 3));
    }
}

#[test]
fn a_bias_and_a_residual_agree() {
    agree_with_f64(&private(|_| {}), |source| {
        let (row, weight) = (source.float([1, 1, DEPTH], F32), source.float([DEPTH, 40], F32));
        read![linear(row, weight, Some(source.float([40], F32))) + source.float([1, 1, 40], F32)]
    });
}

#[test]
fn non_finite_weights_reach_only_their_columns() {
    agree_on(&private(|_| {}), |source| {
        let [row, first, second, bias] = operands(source, 64, F32);
        let last = [0..1, DEPTH - 1..DEPTH, 0..64];
        let first = first.slice_assign(last, source.special([1, 1, 64], F32) * 0.0);
        read![gated(GATES[0], [row, first, second, bias])]
    });
}

#[test]
fn what_lies_between_the_products_and_their_gate_can_be_read_and_differentiated() {
    agree_with_f64(&private(|_| {}), |source| {
        let [row, first, second, _] = operands(source, 40, F32);
        let [gate, up] = [first, second].map(|it| row.clone().matmul(it));
        let opening = sigmoid(gate);
        read![opening.clone() * up, opening]
    });
    agree_with_gradients(|source| {
        let given = operands(source, 8, F32).map(|it| source.track(it.detach()));
        gated(GATES[2], given)
    });
}

#[test]
fn a_row_of_one_element_can_multiply_its_own_product() {
    agree(|source| {
        let [x, weight] = [(); 2].map(|()| source.float([1, 1], F32));
        read![x.clone().matmul(x.matmul(weight)) * 2.0]
    });
}

#[test]
fn a_repeated_gate_takes_each_steps_scalar_on_either_route() {
    for winner in [Winner::Kernel, Winner::Vendor] {
        let device = private(|settings| settings.clock = Some(favouring(winner)));
        agree_with_f64(&device, |source| {
            let [row, first, second, _] = operands(source, 8, F32);
            let step = |step: i32| {
                let [gate, up] = [&first, &second].map(|it| row.clone().matmul(it.clone()));
                (sigmoid(gate) * up * step).into_data()
            };
            (0..80).map(step).collect()
        });
        let given = operands(&mut Source::new(device.clone()), 8, F32);
        let expected = if winner == Winner::Kernel { on_gpu_or_host(1, 3) } else { 3 };
        assert_eq!(launches(&device, || gated(GATES[0], given)), expected);
        assert!(stats(&device).repeated_dispatches > 0);
    }
}

#[test]
fn bad_data_in_one_matrix_fails_the_gate_and_not_the_other_product() {
    let device = private(|_| {});
    let [row, first, second, bias] = operands(&mut Source::new(device.clone()), 8, F32);
    let indices = TensorData::from([0, 1, 2, 3, 4, 5, 6, 99]);
    let first = first.select(2, Tensor::<1, Int>::from_data(indices, &device));
    let gate = gated(GATES[0], [row.clone(), first, second.clone(), bias]);
    let alone = row.matmul(second);
    assert!(gate.try_into_data().unwrap_err().to_string().contains("99"));
    assert!(alone.try_into_data().is_ok());
}
