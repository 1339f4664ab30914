//! Burn's `attention` without autodiff.

use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{DType, Tensor};
use proptest::array::uniform4;
use proptest::option;
use proptest::prelude::*;

use crate::harness::*;
use crate::read;

fn options() -> impl Strategy<Value = AttentionModuleOptions> {
    (option::of(0.1..2.0), option::of(0.5..3.0), any::<bool>()).prop_map(
        |(scale, softcap, is_causal)| AttentionModuleOptions { scale, softcap, is_causal },
    )
}

proptest! {
    #![proptest_config(cases(16))]

    /// With few keys, some queries are masked from all of them.
    #[test]
    fn every_option_with_shared_heads(
        [batch, key_heads, sharing, depth] in uniform4(1..4_usize),
        (queries, keys) in (1..9_usize, prop_oneof![1..4_usize, 4..70_usize]),
        mask in option::of(uniform4(any::<bool>())), bias in option::of(uniform4(any::<bool>())),
        options in options(), view in views(), dtype in prop::sample::select(&FLOATS[..]),
    ) {
        let scores = [batch, key_heads * sharing, queries, keys];
        let shape = |kept: [bool; 4]| [0, 1, 2, 3].map(|at| if kept[at] { scores[at] } else { 1 });
        agree(|source| {
            let query = source.viewed(view).float([batch, scores[1], queries, depth], dtype);
            let key = source.float([batch, key_heads, keys, depth], dtype);
            let value = source.float([batch, key_heads, keys, 5], dtype);
            let mask = mask.map(|kept| source.mask(shape(kept)));
            let bias = bias.map(|kept| source.float(shape(kept), dtype));
            read![attention(query, key, value, mask, bias, options)]
        });
    }
}

#[test]
fn long_sequences() {
    agree(|source| {
        let query = source.float([1, 2, 70, 2], DType::F32);
        let [key, value] = [(); 2].map(|()| source.float([1, 1, 2100, 2], DType::F32));
        let mask = source.mask([1, 1, 70, 2100]);
        let options = AttentionModuleOptions { scale: Some(9.0), softcap: None, is_causal: true };
        read![attention(query, key, value, Some(mask), None, options)]
    });
}

#[test]
fn half_scores_do_not_overflow() {
    agree(|source| {
        let mut large = || source.float_with([1, 1, 4, 8], DType::F16, |unit| 300.0 * unit);
        read![attention(large(), large(), large(), None, None, Default::default())]
    });
}

#[test]
fn special_biases_and_no_keys() {
    for keys in [3, 0] {
        agree(|source| {
            let query = source.float([1, 2, 20, 2], DType::F32);
            let [key, value] = [(); 2].map(|()| source.float([1, 2, keys, 2], DType::F32));
            let bias = source.special([1, 2, 20, keys], DType::F32);
            read![attention(query, key, value, None, Some(bias), Default::default())]
        });
    }
}

#[test]
fn bad_operands_are_named() {
    let zeros = |shape: [usize; 4]| Tensor::<4>::zeros(shape, &miopen());
    let attend = |key, bias, softcap| {
        let options = AttentionModuleOptions { softcap, ..Default::default() };
        attention(zeros([1, 3, 2, 2]), zeros(key), zeros(key), None, Some(zeros(bias)), options)
    };
    for (text, cause) in [
        (panic_text(|| attend([1, 2, 2, 2], [1; 4], None)), "3 query heads cannot share 2"),
        (panic_text(|| attend([1, 3, 2, 2], [2; 4], None)), "bias of shape [2, 2, 2, 2]"),
        (panic_text(|| attend([1, 3, 2, 2], [1; 4], Some(0.0))), "softcap must be positive"),
    ] {
        assert!(text.contains(cause), "{text}");
    }
}
