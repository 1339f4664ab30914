//! Non-finite values at hidden scores. The flash kernels skip whole tiles of those, and must still
//! be finite exactly where Burn's own steps are.

use burn::tensor::activation::softmax;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{Bool, DType, Device, Tensor};
use burn_miopen::nn;

use super::assert_flash;
use crate::harness::*;
use crate::read;

const LEN: usize = 140;
const CAUSAL: AttentionModuleOptions =
    AttentionModuleOptions { scale: None, softcap: None, is_causal: true };

/// Each head has one value in one row of a query, key, value or output gradient. The last has none.
const PLANTED: [(usize, usize, f32); 6] = [
    (0, 2, f32::NAN),
    (0, 133, f32::NEG_INFINITY),
    (1, 135, f32::INFINITY),
    (2, 137, f32::INFINITY),
    (2, 1, f32::NAN),
    (3, 3, f32::NEG_INFINITY),
];

fn operands(source: &mut Source, dtype: DType, columns: usize) -> [Tensor<4>; 4] {
    let mut all = [(); 4].map(|()| source.float([1, PLANTED.len() + 1, LEN, columns], dtype));
    for (head, (operand, row, value)) in PLANTED.into_iter().enumerate() {
        all[operand] =
            all[operand].clone().slice_fill([0, head, row, 2].map(|at| at..at + 1), value);
    }
    all
}

/// Compares the output with Flex's, and which elements of the gradients are finite. The gradient of
/// a softmax can be written in ways that give NaN or an infinity.
#[track_caller]
fn check(dtype: DType, attend: impl Fn(&mut Source, [Tensor<4>; 3]) -> Tensor<4>) {
    let device = private(|_| {});
    agree_with_f64(&device, |source| {
        source.device = source.device.clone().autodiff();
        let [q, k, v, grad] = operands(source, dtype, 8);
        let inputs = [q, k, v].map(|it| it.detach().require_grad());
        let output = attend(source, inputs.clone());
        let gradients = (output.clone() * grad).sum().backward();
        let [q, k, v] = inputs.map(|it| it.grad(&gradients).unwrap()).map(|it| it * 0.0);
        read![output, q, k, v]
    });
    assert_flash(&device);
}

/// Hides the last keys from every query, and every key from the last queries.
fn padding(device: &Device) -> Tensor<4, Bool> {
    let is_late = Tensor::arange(0..LEN as i64, device).greater_elem(63).reshape([1, 1, 1, LEN]);
    is_late.clone().expand([1, 1, LEN, LEN]).bool_or(is_late.transpose().expand([1, 1, LEN, LEN]))
}

#[test]
fn behind_a_causal_mask() {
    for dtype in [DType::F32, DType::BF16] {
        check(dtype, |_, [q, k, v]| attention(q, k, v, None, None, CAUSAL));
    }
}

#[test]
fn behind_padding() {
    check(DType::F32, |source, [q, k, v]| {
        attention(q, k, v, Some(padding(&source.device)), None, Default::default())
    });
}

/// As `MultiHeadAttention` writes it. A query that sees no key weighs all alike, or gives NaN.
#[test]
fn behind_a_fill() {
    for fill in [-1e4, f32::NEG_INFINITY] {
        check(DType::F32, |source, [q, k, v]| {
            let scores = q.matmul(k.transpose()).div_scalar(3.0);
            softmax(scores.mask_fill(padding(&source.device), fill), 3).matmul(v)
        });
    }
}

#[test]
fn in_a_bias() {
    check(DType::F32, |source, [q, k, v]| {
        let bias = source.float([1, 1, LEN, LEN], DType::F32);
        let bias = bias.slice_fill([0..1, 0..1, 5..6, 130..131], f32::NAN);
        let bias = bias.slice_fill([0..1, 0..1, 70..71, 71..72], f32::INFINITY);
        attention(q, k, v, None, Some(bias), CAUSAL)
    });
}

/// The widest heads take two products, which skip nothing.
#[test]
fn in_inference_with_shared_heads() {
    for columns in [8, 257] {
        agree(|source| {
            // There Flex takes Burn's steps. Its own kernel gives zeros for a query of NaN.
            if source.device == Device::flex() {
                source.device = Device::flex().autodiff();
            }
            let [q, k, v, _] = operands(source, DType::F32, columns);
            let [k, v] = [k, v].map(|it| it.narrow(1, 2, 3));
            let padding = padding(&source.device).narrow(2, 0, 1);
            let q = q.narrow(1, 0, 6);
            let last = q.clone().narrow(2, LEN - 1, 1);
            read![
                nn::attention(q, k.clone(), v.clone(), None, None, CAUSAL),
                nn::attention(last, k, v, Some(padding), None, Default::default()),
            ]
        });
    }
}
