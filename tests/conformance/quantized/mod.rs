mod packed;

use burn::tensor::module::linear;
use burn::tensor::quantization::QuantValue::{self, Q2F, Q2S, Q4F, Q4S, Q8F, Q8S};
use burn::tensor::quantization::ScaleDtype::{self, BF16, F16, F32, UE4M3, UE8M0};
use burn::tensor::quantization::{QuantMode, QuantScheme, QuantStore, QuantizationParameters};
use burn::tensor::{DType, Device, Int, Tensor, TensorData, s};
use proptest::prelude::*;

use crate::harness::*;
use crate::read;

const SCALE_TYPES: [ScaleDtype; 5] = [F32, F16, BF16, UE4M3, UE8M0];

fn symmetric() -> QuantScheme {
    QuantScheme::default().with_value(Q8S)
}

fn schemes() -> impl Strategy<Value = QuantScheme> {
    let values = prop::sample::select(vec![Q8F, Q8S, Q4F, Q4S, Q2F, Q2S]);
    let blocks = prop::sample::select(vec![vec![], vec![4], vec![2, 1], vec![2, 3, 2]]);
    (values, prop::sample::select(&SCALE_TYPES), blocks, any::<bool>()).prop_map(
        |(value, dtype, block, has_global)| {
            let scheme = QuantScheme::default().with_value(value);
            match dtype {
                _ if block.is_empty() => scheme.per_tensor(dtype),
                F16 | UE4M3 if has_global => scheme.per_block(block, dtype).per_tensor(F32),
                _ => scheme.per_block(block, dtype),
            }
        },
    )
}

/// Both the stored bytes and the dequantized values must be Flex's, bit for bit.
#[track_caller]
fn same_as_flex<const D: usize>(case: impl Fn(&mut Source) -> Tensor<D>) {
    let [actual, expected] = [miopen(), Device::flex()].map(|device| {
        let tensor = case(&mut Source::new(device));
        let data = read![tensor.clone(), tensor.dequantize()].into_iter();
        data.map(|it| (it.dtype(), it.shape().clone(), it.as_bytes().to_vec())).collect::<Vec<_>>()
    });
    assert_eq!(actual, expected);
}

proptest! {
    #![proptest_config(cases(80))]

    #[test]
    fn every_scheme_gives_the_bytes_of_flex(
        scheme in schemes(),
        [planes, rows, columns] in prop::array::uniform3(1..4_usize),
        magnitude in prop::sample::select(vec![0.0, 1e-6, 1.0, 1e9]),
        view in views(),
    ) {
        let shape = [2 * planes, 6 * rows, 4 * columns];
        same_as_flex(|source| {
            let x = source.viewed(view).float_with(shape, DType::F32, |it| (it - 0.6) * magnitude);
            let quantized = x.quantize_dynamic(&scheme);
            Tensor::<3>::from_data(quantized.into_data(), &source.device)
        });
    }
}

#[test]
fn every_float_type_is_quantized() {
    for dtype in FLOATS {
        let scheme = symmetric().per_block([4], F32);
        same_as_flex(|source| source.float([9, 16], dtype).quantize_dynamic(&scheme));
    }
    same_as_flex(|source| source.float([300, 256], DType::F32).quantize_dynamic(&symmetric()));
    same_as_flex(|source| {
        let scales = Tensor::ones([1], &source.device);
        let parameters = QuantizationParameters { scales, global: None };
        Tensor::<2>::zeros([0, 4], &source.device).quantize(&symmetric(), parameters)
    });
}

#[test]
fn given_scales_round_up_and_ties_leave_zero() {
    let near_ties = [0.5, -0.5, 1.5, 2.5, -2.5, 0.499_999_97, 300.0, -300.0];
    let given = |device: &Device, scheme: QuantScheme, scales: &[f32], global: Option<f32>| {
        let vector = |values: &[f32]| Tensor::<1>::from_floats(values, device);
        let (scales, global) = (vector(scales), global.map(|it| vector(&[it])));
        vector(&near_ties).quantize(&scheme, QuantizationParameters { scales, global })
    };
    let rounded = given(&miopen(), symmetric(), &[1.0], None).dequantize().into_data();
    assert_eq!(numbers(&rounded), [1.0, -1.0, 2.0, 3.0, -3.0, 0.0, 127.0, -127.0]);
    let scales = [0.013, 0.0, 1e-7, 7e4];
    for dtype in SCALE_TYPES {
        same_as_flex(|source| {
            given(&source.device, symmetric().per_block([2], dtype), &scales, None)
        });
    }
    let two_levels = symmetric().per_block([2], UE4M3).per_tensor(F32);
    same_as_flex(|source| given(&source.device, two_levels, &scales, Some(0.3)));

    let text = panic_text(|| given(&miopen(), two_levels, &[1.0], Some(1.0)));
    assert!(text.contains("takes 4 scales"), "{text}");
}

#[test]
fn blocks_that_a_move_breaks_are_quantized_again_as_on_flex() {
    type Move = fn(Tensor<2>, &mut Source) -> Tensor<2>;
    let moves: [Move; 3] = [
        |x, _| x.slice(s![1..5, 2..6]),
        |x, source| x.select(1, source.int([4], DType::I32, 0..8)),
        |x, source| x.gather(1, source.int([6, 4], DType::I32, 0..8)),
    ];
    for scheme in [symmetric(), symmetric().per_block([4], F32)] {
        for change in moves {
            same_as_flex(|source| {
                change(source.float([6, 8], DType::F32).quantize_dynamic(&scheme), source)
            });
        }
    }
}

#[test]
fn reordering_axes_loses_nothing() {
    let reorder = |x: Tensor<3>| x.permute([2, 0, 1]).flip([0, 2]).swap_dims(0, 1);
    let blocks = QuantScheme::default().per_block([3, 4], F16);
    for scheme in [symmetric(), blocks, blocks.per_tensor(F32)] {
        let x = Source::new(miopen()).float([2, 6, 8], DType::F32).quantize_dynamic(&scheme);
        let (moved, expected) = (reorder(x.clone()), reorder(x.dequantize()).into_data());
        assert_eq!(moved.clone().dequantize().into_data(), expected);
        assert_eq!(moved.clone().to_device(&private(|_| {})).dequantize().into_data(), expected);
        assert_eq!(moved.to_device(&Device::flex()).dequantize().into_data(), expected);
    }
}

#[test]
fn arithmetic_works_on_the_dequantized_values() {
    agree(|source| {
        let mut quantized = |shape| source.float(shape, DType::F32).quantize_dynamic(&symmetric());
        let (x, weight): (Tensor<2>, _) = (quantized([5, 8]), quantized([8, 3]));
        read![
            x.clone().matmul(weight),
            x.clone() * 3.0,
            x.clone().sum_dim(1),
            x.max_dim(1).dequantize()
        ]
    });
}

fn from_words(words: &[u32], shape: [usize; 2], value: QuantValue, axis: usize) -> Vec<f64> {
    let scheme = QuantScheme::default().with_value(value).with_store(QuantStore::PackedU32(axis));
    let bytes = words.iter().chain([&2_f32.to_bits()]).flat_map(|it| it.to_ne_bytes()).collect();
    let data = TensorData::from_bytes_vec(bytes, shape, DType::QFloat(scheme));
    numbers(&(Tensor::<2>::from_data(data, &miopen()).dequantize() / 2.0).into_data())
}

#[test]
fn packed_words_are_unpacked() {
    let expected = [1.0, -1.0, 0.0, -2.0, 1.0, 1.0];
    assert_eq!(from_words(&[0x0f1, 0x11e], [2, 3], Q4F, 0), expected);
    assert_eq!(from_words(&[0x11_e0f1], [2, 3], Q4F, 0), expected);
    assert_eq!(from_words(&[0xe1, 0x1f, 0x10], [2, 3], Q4F, 1), expected);
    assert_eq!(from_words(&[0b00_11_01, 0b01_01_10], [2, 3], Q2F, 0), expected);
    assert_eq!(from_words(&[0x00_ff01, 0x01_01fe], [2, 3], Q8F, 0), expected);
    let text = panic_text(|| from_words(&[0; 5], [2, 3], Q8F, 0));
    assert!(text.contains("q_from_data: 24 bytes are not"), "{text}");
}

#[test]
fn partial_blocks_are_read_but_not_made() {
    let scheme = symmetric().per_block([2, 4], F32);
    same_as_flex(|source| {
        let data = TensorData::quantized(
            (0..15_i8).collect(),
            [3, 5],
            scheme,
            &[1.0, 2.0, 3.0, 4.0],
            None,
        );
        Tensor::<2>::from_data(data, &source.device)
    });
    let parameters = QuantizationParameters { scales: Tensor::ones([4], &miopen()), global: None };
    let text = panic_text(|| Tensor::<2>::ones([3, 5], &miopen()).quantize(&scheme, parameters));
    assert!(text.contains("not a whole number of [2, 4] blocks"), "{text}");
}

#[test]
fn schemes_that_cannot_be_held_are_declined() {
    let x = Tensor::<1, Int>::arange(0..8, &miopen()).float();
    for scheme in [
        symmetric().with_value(QuantValue::E4M3),
        symmetric().with_mode(QuantMode::Lookup),
        symmetric().per_block([4], F16).per_tensor(F16),
    ] {
        let text = panic_text(|| x.clone().quantize_dynamic(&scheme));
        assert!(text.contains("is not supported"), "{text}");
    }
}

#[test]
fn a_scale_survives_the_ends_of_f16_and_a_non_finite_value_spoils_its_block() {
    let round_trip = |values: [f32; 8], dtype, scheme: &QuantScheme| {
        let x = Tensor::<1>::from_data(values, (&miopen(), dtype)).quantize_dynamic(scheme);
        numbers(&Tensor::<1>::from_data(x.into_data(), &miopen()).dequantize().into_data())
    };
    for scheme in [symmetric(), symmetric().per_block([4], F32)] {
        for peak in [40000.0, 2_f32.powi(-20), 11.0 * 2_f32.powi(-20)] {
            let first =
                round_trip([peak, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], DType::F16, &scheme)[0];
            assert!((first / f64::from(peak) - 1.0).abs() < 1e-3, "{first} for {peak}");
        }
    }
    for bad in [f32::NAN, f32::INFINITY] {
        for (dtype, scale) in FLOATS.into_iter().flat_map(|it| SCALE_TYPES.map(|scale| (it, scale)))
        {
            let values = [bad, 1.0, 2.0, 3.0, 127.0, 0.0, 0.0, 0.0];
            let values = round_trip(values, dtype, &symmetric().per_block([4], scale));
            assert!(values[..4].iter().all(|it| it.is_nan()), "{dtype:?} {scale:?}: {values:?}");
            assert_eq!(values[4], 127.0);
        }
    }
}

#[test]
fn a_small_scale_that_is_given_for_f16_data_is_kept() {
    let step = 2_f64.powi(-22);
    let vector = |values: &[f64]| Tensor::<1>::from_data(values, (&miopen(), DType::F16));
    let parameters = QuantizationParameters { scales: vector(&[step]), global: None };
    let x = vector(&[200.0 * step, 1.25 * step]).quantize(&symmetric(), parameters);
    assert_eq!(numbers(&x.dequantize().into_data()), [127.0 * step, step]);
}

#[test]
fn two_levels_of_scales_survive_the_ends_of_f16() {
    let tiny = 2_f32.powi(-20);
    for dtype in [F16, UE4M3] {
        let scheme = symmetric().per_block([2], dtype).per_tensor(F32);
        for peaks in [
            [65504.0, -3000.0],
            [-40000.0, 40000.0],
            [tiny, -tiny / 2.0],
            [11.0 * tiny, 27.0 * tiny],
            [0.01, tiny],
            [0.0; 2],
        ] {
            let values = [[peaks[0], 0.0], [0.0, peaks[1]]];
            let x =
                Tensor::<2>::from_data(values, (&miopen(), DType::F16)).quantize_dynamic(&scheme);
            let found =
                numbers(&Tensor::<2>::from_data(x.into_data(), &miopen()).dequantize().into_data());
            for (found, &value) in found.iter().zip(values.as_flattened()) {
                let value = f64::from(value);
                assert!(
                    (found - value).abs() <= value.abs() / 127.0,
                    "{found} in {peaks:?}, {dtype:?}"
                );
            }
        }
    }
}

#[test]
fn a_move_that_keeps_blocks_whole_loses_nothing_and_no_move_panics() {
    type Move = fn(Tensor<2>) -> Tensor<2>;
    let whole: [Move; 6] = [
        |x| x.reshape([12, 16]),
        |x| x.reshape([2, 96]),
        |x| x.unsqueeze::<3>().reshape([192]).reshape([3, 64]),
        |x| x.slice(s![..;-2, 32..]),
        |x| x.slice(s![1..2, ..]).expand([5, 64]),
        |x| x.select(0, Tensor::from_ints([2, 0, 2], &miopen())),
    ];
    let broken: [Move; 3] =
        [|x| x.slice(s![.., ..10]), |x| x.reshape([64, 3]), |x| x.slice(s![.., 1..;3])];
    let blocks = symmetric().per_block([32], F16);
    for scheme in [blocks, blocks.per_tensor(F32)] {
        let x = Source::new(miopen())
            .float_with([3, 64], DType::F32, |unit| unit)
            .quantize_dynamic(&scheme);
        let both = |change: Move| [change(x.clone()).dequantize(), change(x.clone().dequantize())];
        for change in whole {
            let [moved, expected] = both(change).map(Tensor::into_data);
            assert_eq!(moved, expected);
        }
        for change in broken {
            let [moved, expected] = both(change);
            assert!((moved - expected).abs().max().into_scalar::<f32>() < 1.0 / 250.0);
        }
    }
}

#[test]
fn a_layer_with_a_quantized_weight_gives_one_answer_at_any_rank() {
    let mut source = Source::new(miopen());
    let weight =
        source.float([64, 32], DType::F32).quantize_dynamic(&symmetric().per_block([32], F16));
    let x = source.float([7, 64], DType::F32);
    let flat = linear(x.clone(), weight.clone(), None).unsqueeze::<3>().into_data();
    assert_agrees(&linear(x.unsqueeze::<3>(), weight, None).into_data(), &flat, "the output");
}
