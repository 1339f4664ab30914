//! A cache of keys that grows by a token at a time.

use burn::tensor::module::attention;
use burn::tensor::{DType, Tensor, s};
use burn_miopen::{explain, stats};

use crate::harness::*;

const START: usize = 200;
const TOKENS: usize = 150;
/// The elements of one token.
const TOKEN: usize = 2 * 16;

/// Gives the new cache, and its first `len + 1` keys.
type Append = fn(Tensor<4>, Tensor<4>, usize) -> [Tensor<4>; 2];

const BY_CAT: (usize, Append) = (START, |cache, new, _| {
    let cache = Tensor::cat(vec![cache, new], 2);
    [cache.clone(), cache]
});
const BY_SLICE_ASSIGN: (usize, Append) = (START + TOKENS, |cache, new, len| {
    let cache = cache.slice_assign(s![.., .., len..len + 1], new);
    [cache.clone(), cache.narrow(2, 0, len + 1)]
});

#[test]
fn a_token_costs_about_its_own_size() {
    for (room, append) in [BY_CAT, BY_SLICE_ASSIGN] {
        let device = private(|_| {});
        let mut source = Source::new(device.clone());
        let (mut cache, mut written) = (source.float([1, 2, room, 16], DType::F32), 0);
        for len in START..START + TOKENS {
            let new = source.float([1, 2, 1, 16], DType::F32);
            let explanation;
            ((cache, _), explanation) = explain(&device, || {
                let [cache, keys] = append(cache, new.clone(), len);
                (cache, attention(new, keys.clone(), keys, None, None, Default::default()))
            })
            .unwrap();
            let copies = explanation.nodes().iter().filter(|it| !it.name.starts_with("attention"));
            written += copies
                .flat_map(|it| &it.outputs)
                .map(|&it| explanation.values()[it].shape.iter().product::<usize>())
                .sum::<usize>();
        }
        // Copying the whole each time would write 41,000 tokens.
        assert!(written <= 8 * TOKENS * TOKEN, "{} tokens", written / TOKEN);
    }
}

#[test]
fn whoever_holds_an_earlier_cache_keeps_its_values() {
    for axis in 0..3 {
        agree(|source| {
            let (mut shape, mut held) = ([3, 4, 5], Vec::new());
            shape[axis] = 20;
            let mut cache = source.float(shape, DType::F32);
            shape[axis] = 1;
            for step in 0..24 {
                // A beam that branches off, a step back, and a window that slides.
                match step % 8 {
                    3 => held.push(Tensor::cat(
                        vec![cache.clone(), source.float(shape, DType::F32)],
                        axis,
                    )),
                    5 => {
                        held.push(cache.clone());
                        cache = cache.narrow(axis, 0, 18);
                    }
                    7 => cache = cache.narrow(axis, 1, 18),
                    _ => {}
                }
                cache = Tensor::cat(vec![cache, source.float(shape, DType::F32) * 2.0], axis);
                source.device.sync().unwrap();
            }
            held.into_iter().chain([cache]).map(Tensor::into_data).collect()
        });
    }
}

const LAYERS: usize = 12;

/// One token through alike layers. Each cache is held until its layer has returned.
fn decode(mut x: Tensor<4>, caches: &mut [Tensor<4>], append: Append, len: usize) -> Tensor<4> {
    for cache in caches {
        let [longer, keys] = append(cache.clone(), x.clone().sin(), len);
        x = attention(x.clone(), keys.clone(), keys, None, None, Default::default()) * 0.5
            + x.cos();
        *cache = longer;
    }
    x
}

#[test]
fn alike_layers_share_their_templates_although_every_length_is_new() {
    for (room, append) in [BY_CAT, BY_SLICE_ASSIGN] {
        let device = private(|it| it.guards = burn_miopen::Guards::Off);
        agree_on(&device, |source| {
            let mut caches = [(); LAYERS].map(|()| source.float([1, 2, room, 16], DType::F32));
            let mut token = |len| {
                let x = source.float([1, 2, 1, 16], DType::F32);
                decode(x, &mut caches, append, len).into_data()
            };
            let mut results: Vec<_> = (START..START + 20).map(&mut token).collect();
            let before = stats(&device);
            results.push(token(START + 20));
            if source.device == device {
                let after = stats(&device);
                let repeated = after.repeated_dispatches - before.repeated_dispatches;
                assert!(2 * repeated >= after.dispatches() - before.dispatches(), "{after}");
                let x = source.float([1, 2, 1, 16], DType::F32);
                let last = explain(&device, || decode(x, &mut caches, append, START + 21));
                let last = last.unwrap().1;
                let written = last.nodes().iter().flat_map(|it| &it.outputs);
                let len = |&it: &usize| last.values()[it].shape.iter().product::<usize>();
                assert!(written.map(len).all(|it| it < START * TOKEN), "{last}");
            }
            results
        });
    }
}
