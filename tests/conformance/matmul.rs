use std::sync::LazyLock;

use burn::tensor::module::linear;
use burn::tensor::{DType, Device, Tensor};
use burn_miopen::explain;
use proptest::prelude::*;

use crate::harness::*;
use crate::read;

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn products_agree_in_any_layout_and_broadcast(
        [outer, inner, m, k, n] in [1..4_usize, 1..4_usize, 1..10_usize, 1..10_usize, 1..10_usize],
        keeps in any::<[bool; 4]>(),
        layouts in [views(), views()],
        dtype in prop::sample::select(&FLOATS[..]),
    ) {
        let batch = |at: usize, len| if keeps[at] { len } else { 1 };
        agree(|source| {
            let lhs = source.viewed(layouts[0]).float([batch(0, outer), batch(1, inner), m, k], dtype);
            read![lhs.matmul(source.viewed(layouts[1]).float([batch(2, outer), batch(3, inner), k, n], dtype))]
        });
    }

    #[test]
    fn small_products_agree_on_our_kernel_and_on_the_library(
        [m, k, n] in [1..70_usize, 1..70_usize, 1..70_usize],
        layouts in [views(), views()],
    ) {
        static DEVICES: LazyLock<[Device; 2]> = LazyLock::new(|| [|_: &mut _| {}, untuned].map(private));
        for device in &*DEVICES {
            agree_on(device, |source| {
                let lhs = source.viewed(layouts[0]).float([m, k], DType::F32);
                read![lhs.matmul(source.viewed(layouts[1]).float([k, n], DType::F32))]
            });
        }
    }
}

#[test]
fn the_integer_kernel_agrees() {
    for dtype in [DType::I32, DType::I64] {
        agree(|source| {
            let lhs = source.viewed(View::Transposed).int([3, 17, 9], dtype, -99..99);
            read![lhs.matmul(source.viewed(View::Flipped).int([1, 9, 21], dtype, -99..99))]
        });
    }
}

#[test]
fn gradients_agree() {
    agree_with_gradients(|source| {
        source.variable([3, 5, 70], DType::F32).matmul(source.variable([1, 70, 4], DType::F32))
    });
}

#[test]
fn transposed_broadcast_and_interleaved_operands_are_not_copied() {
    let device = private(|_| {});
    agree_on(&device, |source| {
        let heads = source.float([2, 8, 3, 4], DType::F32).swap_dims(1, 2);
        let shared = source.float([1, 1, 5, 4], DType::F32).transpose();
        read![heads.clone().matmul(heads.clone().transpose()), heads.matmul(shared)]
    });
    let stats = burn_miopen::stats(&device);
    assert_eq!((stats.launches, stats.vendor_calls.matmul), (0, 4), "{stats}");
}

#[test]
fn a_sum_of_no_terms_is_zero() {
    let device = miopen();
    let product = Tensor::<2>::ones([2, 0], &device).matmul(Tensor::ones([0, 3], &device));
    assert_eq!(numbers(&product.into_data()), [0.0; 6]);
}

#[test]
fn a_repeated_operand_is_never_copied_whichever_axes_it_repeats_on() {
    let cases = [
        ([1, 40, 3, 1, 32], [1, 1, 3, 32, 24]),
        ([20, 1, 3, 5, 32], [1, 18, 3, 32, 24]),
        ([1, 3, 1, 24, 32], [18, 3, 2, 32, 2]),
    ];
    for (shapes, view) in cases.into_iter().zip([View::Packed, View::Stepped, View::Transposed]) {
        let operands = |source: &mut Source| {
            [shapes.0, shapes.1].map(|it| source.viewed(view).float(it, DType::F32))
        };
        let device = private(untuned);
        agree_on(&device, |source| {
            let [lhs, rhs] = operands(source);
            read![lhs.matmul(rhs)]
        });
        let [lhs, rhs] = operands(&mut Source::new(device.clone()));
        device.sync().unwrap();
        let (product, explanation) = explain(&device, || lhs.clone().matmul(rhs.clone())).unwrap();
        let sizes = [lhs, rhs, product].map(|it| it.shape().num_elements());
        assert!(
            explanation.values().iter().all(|it| sizes.contains(&it.shape.iter().product())),
            "{explanation}"
        );
    }
}

/// The second pass is the first that could get a fusion plan.
#[test]
fn a_small_linear_layer_gives_the_bits_of_its_first_pass_again() {
    let source = &mut Source::new(private(|_| {}));
    let [x, weight] = [[20, 300], [300, 48]].map(|it| source.float(it, DType::F32));
    let bias = source.float([48], DType::F32);
    let passes =
        [(); 3].map(|()| linear(x.clone(), weight.clone(), Some(bias.clone())).into_data());
    assert!(passes[0] == passes[1] && passes[0] == passes[2]);
}

/// As when a spectrogram is computed while its sound arrives.
#[test]
fn a_small_product_in_pieces_of_rows_has_the_bits_of_the_whole() {
    let product = |mut source: Source, pieces: &[usize]| {
        let [frames, table] = [[600, 400], [400, 201]].map(|it| source.float(it, DType::F32));
        let pieces = frames.split_with_sizes(pieces.to_vec(), 0).into_iter();
        numbers(&Tensor::cat(pieces.map(|it| it.matmul(table.clone())).collect(), 0).into_data())
    };
    let exact = product(Source::exact(), &[600]);
    let error = |values: &[f64]| {
        values.iter().zip(&exact).map(|(got, want)| (got - want).powi(2)).sum::<f64>().sqrt()
    };
    let flexs = error(&product(Source::new(Device::flex()), &[600]));
    let [whole, joined] =
        [&[600][..], &[3, 48, 147, 402]].map(|it| product(Source::new(private(|_| {})), it));
    assert!(error(&whole) <= 2.0 * flexs, "an error of {}, where Flex has {flexs}", error(&whole));
    assert!(whole == joined);
}
