//! Values stay packed, and what reads them reads them so.

use burn::tensor::module::{embedding, linear};
use burn::tensor::quantization::QuantScheme;
use burn::tensor::quantization::QuantValue::{Q2S, Q4F, Q4S, Q8S};
use burn::tensor::quantization::ScaleDtype::{F16, F32};
use burn::tensor::{DType, Device, FloatDType, Tensor, s};
use burn_miopen::explain;
use proptest::prelude::*;

use super::same_as_flex;
use crate::harness::*;
use crate::read;

fn four_bits() -> QuantScheme {
    QuantScheme::default().with_value(Q4S).per_block([32], F32)
}

/// The most elements in a tensor of floats that `work` touches.
fn largest_floats<T>(device: &Device, work: impl FnOnce() -> T) -> usize {
    let explanation = explain(device, work).unwrap().1;
    let floats = explanation.values().iter().filter(|it| it.dtype.contains('f'));
    floats.map(|it| it.shape.iter().product()).max().unwrap()
}

proptest! {
    #![proptest_config(cases(24))]

    /// With 9 rows or more, the vendor multiplies.
    #[test]
    fn products_agree_for_any_scheme_side_and_rows(
        value in prop::sample::select(vec![Q8S, Q4F, Q2S]),
        (block, [lines, len]) in prop::sample::select(vec![
            (vec![], [37, 21]), (vec![], [300, 320]), (vec![32], [150, 96]), (vec![3], [8, 45]), (vec![16, 1], [48, 40]), (vec![4, 8], [20, 1072]),
        ]),
        [has_global, is_turned, is_left] in any::<[bool; 3]>(),
        [batch, rows] in [1..3_usize, 1..11_usize],
        (dtype, view) in (prop::sample::select(&[DType::F32, DType::BF16][..]), views()),
    ) {
        let scheme = QuantScheme::default().with_value(value);
        let scheme = match (block.is_empty(), has_global) {
            (true, _) => scheme,
            (_, true) => scheme.per_block(block, F16).per_tensor(F32),
            _ => scheme.per_block(block, F32),
        };
        let record = Source::new(Device::flex()).float([lines, len], DType::F32).quantize_dynamic(&scheme).into_data();
        agree_with_f64(&miopen(), |source| {
            let stored = Tensor::<2>::from_data(record.clone(), &source.device);
            // Flex would quantize again as it reshapes.
            let stored = if source.device == miopen() { stored } else { stored.dequantize().cast(FloatDType::F64) };
            let weights = if is_turned { stored.transpose() } else { stored }.unsqueeze::<3>();
            let [_, tall, wide] = weights.dims();
            let shape = if is_left { [batch, wide, rows] } else { [batch, rows, tall] };
            let x = source.viewed(view).float(shape, dtype);
            read![if is_left { weights.matmul(x) } else { x.matmul(weights) }]
        });
    }
}

#[test]
fn four_bits_take_half_a_byte_and_a_few_rows_read_them_so() {
    let device = private(|_| {});
    let mut source = Source::new(device.clone());
    let record = Source::new(Device::flex())
        .float([512, 1024], DType::F32)
        .quantize_dynamic(&four_bits())
        .into_data();
    let weights = [
        Tensor::<2>::from_data(record, &device),
        source.float([512, 1024], DType::F32).quantize_dynamic(&four_bits()),
    ];
    device.sync().unwrap();
    assert_eq!(bytes_in_use(&device), 2 * (512 * 1024 / 2 + 512 * 1024 / 32 * 4));
    for (weight, rows) in weights.into_iter().zip([1, 4]) {
        let x = source.float([2, rows, 512], DType::F32);
        assert!(largest_floats(&device, || linear(x, weight, None)) <= 512 * 1024 / 8);
    }
}

#[test]
fn many_rows_take_a_large_matrix_in_bands() {
    const SHAPE: [usize; 2] = [4096, 4096 + 64];
    let device = private(|_| {});
    let mut source = Source::new(device.clone());
    let weight = (source.float([SHAPE[0], 1], DType::F32)
        * source.float([1, SHAPE[1]], DType::F32))
    .quantize_dynamic(&four_bits());
    let x = source.float([17, SHAPE[0]], DType::F32);
    device.sync().unwrap();
    let mut product = None;
    assert!(
        largest_floats(&device, || product = Some(x.clone().matmul(weight.clone())))
            < SHAPE[0] * SHAPE[1]
    );
    assert_agrees(
        &product.unwrap().slice(s![16..]).into_data(),
        &x.slice(s![16..]).matmul(weight).into_data(),
        "the last row",
    );
}

#[test]
fn only_the_selected_rows_of_a_table_are_dequantized() {
    let whole = QuantScheme::default().with_value(Q4S);
    for scheme in [four_bits(), whole, whole.per_block([8, 16], F32)] {
        let rows = |source: &mut Source| {
            (
                source.float([256, 64], DType::F32).quantize_dynamic(&scheme),
                source.int([1, 2], DType::I32, 0..256),
            )
        };
        same_as_flex(|source| {
            let (table, tokens) = rows(source);
            embedding(table, tokens)
        });
        let device = private(|_| {});
        let (table, tokens) = rows(&mut Source::new(device.clone()));
        device.sync().unwrap();
        let scales = 256 * 64 / 32;
        assert!(largest_floats(&device, || embedding(table.clone(), tokens.clone())) <= scales);
        assert!(
            largest_floats(&device, || table.select(0, tokens.flatten(0, 1)).dequantize())
                <= scales
        );
    }
}

#[test]
fn lines_that_end_inside_a_byte_move_whole() {
    for value in [Q4S, Q2S] {
        let stored = |source: &mut Source| {
            source
                .float([4, 3, 5], DType::F32)
                .quantize_dynamic(&QuantScheme::default().with_value(value))
        };
        same_as_flex(|source| stored(source).permute([2, 0, 1]).slice(s![.., 1..3]).flip([2]));
        same_as_flex(|source| stored(source).swap_dims(0, 2).slice(s![1..4]).reshape([9, 4]));
        same_as_flex(|source| stored(source).reshape([12, 1, 5]).expand([12, 2, 5]).flip([2]));
    }
}
