//! Burn's `attention` under autodiff, against f64.

use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{Bool, DType, Tensor};
use burn_miopen::stats;

use super::assert_flash;
use crate::harness::*;
use crate::read;

const CAUSAL: AttentionModuleOptions =
    AttentionModuleOptions { scale: None, softcap: None, is_causal: true };

/// With `[batch, heads, queries, keys]` scores, and `[depth, width]` columns.
#[track_caller]
fn check(
    ([batch, heads, queries, keys], [depth, width]): ([usize; 4], [usize; 2]),
    (dtype, view): (DType, View),
    attend: impl Fn(&mut Source, [Tensor<4>; 3]) -> Tensor<4>,
) {
    let device = private(|_| {});
    agree_with_f64(&device, |source| {
        with_gradients(source, |source| {
            let operands =
                [[queries, depth], [keys, depth], [keys, width]].map(|[rows, columns]| {
                    source.viewed(view).variable([batch, heads, rows, columns], dtype)
                });
            attend(source.viewed(View::Packed), operands)
        })
    });
    assert_flash(&device);
    assert_eq!(stats(&device).vendor_calls.matmul, 0);
}

#[test]
fn each_type_over_several_blocks() {
    for dtype in [DType::BF16, DType::F16, DType::F32] {
        check(([1, 2, 150, 170], [64; 2]), (dtype, View::Packed), |_, [q, k, v]| {
            attention(q, k, v, None, None, CAUSAL)
        });
    }
}

#[test]
fn enough_work_to_fill_the_device_gives_a_team_two_tiles() {
    let heads = 4 * burn_miopen_backend::MiopenDevice::open(0).unwrap().properties().processors;
    for (lens, columns) in [([260, 66], 64), ([20, 260], 16)] {
        let options = AttentionModuleOptions { is_causal: lens[0] < lens[1], ..CAUSAL };
        check(
            ([1, heads, lens[0], lens[1]], [columns; 2]),
            (DType::BF16, View::Packed),
            |_, [q, k, v]| attention(q, k, v, None, None, options),
        );
    }
}

#[test]
fn heads_of_any_size_in_any_layout() {
    let cases = [
        ([5, 3], DType::BF16, View::Stepped),
        ([80, 72], DType::F16, View::ChannelsLast),
        ([128; 2], DType::BF16, View::Packed),
        ([256, 200], DType::BF16, View::Packed),
        ([256; 2], DType::F32, View::Flipped),
    ];
    for (columns, dtype, view) in cases {
        check(([2, 1, 19, 37], columns), (dtype, view), |_, [q, k, v]| {
            attention(q, k, v, None, None, Default::default())
        });
    }
}

#[test]
fn every_option_at_once() {
    // With more queries than keys, the first see none.
    for (dtype, [queries, keys]) in [(DType::F32, [70, 45]), (DType::BF16, [33, 140])] {
        check(([2, 2, queries, keys], [16; 2]), (dtype, View::Packed), |source, [q, k, v]| {
            let (mask, bias) =
                (source.mask([2, 1, queries, keys]), source.float([1, 2, 1, keys], dtype));
            let options =
                AttentionModuleOptions { scale: Some(0.7), softcap: Some(1.5), is_causal: true };
            attention(q, k, v, Some(mask), Some(bias), options)
        });
    }
}

#[test]
fn a_mask_that_hides_whole_blocks() {
    check(([1, 2, 300, 300], [16; 2]), (DType::BF16, View::Packed), |source, [q, k, v]| {
        let band = |offset| Tensor::<2, Bool>::tril_mask([300, 300], offset, &source.device);
        attention(
            q,
            k,
            v,
            Some(band(3).bool_or(band(-40).bool_not()).unsqueeze()),
            None,
            Default::default(),
        )
    });
}

#[test]
fn a_sync_before_the_gradient_computes_no_piece() {
    check(([1, 2, 20, 30], [16; 2]), (DType::F32, View::Packed), |source, [q, k, v]| {
        let output = attention(q, k, v, None, None, CAUSAL);
        source.device.sync().unwrap();
        output
    });
}

#[test]
fn a_bias_that_is_trained_gets_its_gradient() {
    agree_with_gradients(|source| {
        let [q, k, v] = [(); 3].map(|()| source.variable([2, 2, 9, 8], DType::F32));
        attention(q, k, v, None, Some(source.variable([1, 2, 9, 9], DType::F32)), CAUSAL)
    });
}

#[test]
fn half_scores_do_not_overflow_under_autodiff() {
    agree_with_f64(&miopen(), |source| {
        source.device = source.device.clone().autodiff();
        let [q, k] = [(); 2]
            .map(|()| source.float_with([1, 1, 6, 16], DType::F16, |unit| 290.0 + 20.0 * unit));
        let v = source.variable([1, 1, 6, 16], DType::F16);
        read![attention(q.require_grad(), k, v, None, None, Default::default())]
    });
}

#[test]
fn shared_heads_can_be_trained() {
    let device = private(|_| {});
    agree_on(&device, |source| {
        with_gradients(source, |source| {
            let [q, k, v] = [8, 2, 2].map(|heads| source.variable([2, heads, 21, 16], DType::F32));
            burn_miopen::nn::attention(q, k, v, None, None, CAUSAL)
        })
    });
    assert_flash(&device);
    // Flex shares heads by itself without autodiff.
    let [plain, trained] = [miopen(), miopen().autodiff()].map(|device| {
        let mut source = Source::new(device);
        let [q, k, v] = [8, 2, 2].map(|heads| source.float([2, heads, 21, 16], DType::F32));
        burn_miopen::nn::attention(q, k, v, None, None, CAUSAL).into_data()
    });
    assert_agrees(&trained, &plain, "the output");
}

#[test]
fn one_query_reads_a_long_cache_in_place_and_in_parts() {
    let device = private(|_| {});
    agree_with_f64(&device, |source| {
        let [key, value] =
            [(); 2].map(|()| source.float([1, 1, 700, 64], DType::F16).narrow(2, 0, 650));
        let (query, mask) = (source.float([1, 4, 1, 64], DType::F16), source.mask([1, 4, 1, 650]));
        read![attention(query, key, value, Some(mask), None, CAUSAL)]
    });
    // The mask's summary, the parts, their join, and the look at hidden values.
    assert_eq!(stats(&device).launches, 4);
}
