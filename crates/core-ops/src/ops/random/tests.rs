use std::f64::consts::FRAC_PI_2;

use super::*;
use crate::DType;
use crate::codegen::{Source, source};
use crate::{Device, Settings};

const WORDS: Source = source!("random_words", "philox.hip");

fn draw<T: bytemuck::Pod>(sampler: &Sampler, position: Generator, len: usize) -> Vec<T> {
    let device = Device::open(0, Settings::from_env().unwrap()).unwrap();
    let tensor =
        random(&mut device.context(Default::default()), sampler, position, &[len]).unwrap();
    let mut values = vec![T::zeroed(); len];
    device.download(&tensor, bytemuck::cast_slice_mut(&mut values)).unwrap();
    values
}

fn words(position: Generator, len: usize) -> Vec<u32> {
    let dtype = DType::U32;
    let sampler = Sampler { source: WORDS, parameters: vec![], lanes: 4, drawn_as: dtype, dtype };
    draw(&sampler, position, len)
}

/// The three `philox4x32 10` lines of Random123's `kat_vectors`.
#[test]
fn philox_gives_the_published_answers() {
    let zeros = [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8];
    assert_eq!(words(Generator::new(0), 4), zeros);
    let ones = Generator { seed: u64::MAX, counter: u128::MAX };
    assert_eq!(words(ones, 4), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
    let pi =
        Generator { seed: 0x299f31d0_a4093822, counter: 0x03707344_13198a2e_85a308d3_243f6a88 };
    assert_eq!(words(pi, 4), [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]);
    // The counter after the last is the first, if the carry crosses all its words.
    assert_eq!(words(Generator { seed: 0, counter: u128::MAX }, 8)[4..], zeros);
}

fn long_words(position: Generator, len: usize) -> Vec<u64> {
    words(position, 2 * len).chunks(2).map(|it| u64::from(it[1]) << 32 | u64::from(it[0])).collect()
}

fn box_muller(distance: f64, fraction: f64, mirrors: u64) -> [f64; 2] {
    let radius = (-2.0 * distance.ln()).sqrt() * if mirrors & 1 == 1 { -1.0 } else { 1.0 };
    let (sine, cosine) = ((fraction - 0.5) * FRAC_PI_2).sin_cos();
    if mirrors & 2 == 2 { [sine, cosine] } else { [cosine, sine] }.map(|it| radius * it)
}

#[test]
fn the_normal_series_are_as_exact_as_their_type() {
    let (position, len) = (Generator::new(5), 20_000);
    let standard = |dtype| Sampler::new(Distribution::Normal(0.0, 1.0), dtype).unwrap();
    let check = |drawn: &[f64], expected: [f64; 2], epsilon: f64| {
        let tolerance = 4.0 * epsilon * expected[0].hypot(expected[1]);
        let errors = [drawn[0] - expected[0], drawn[1] - expected[1]];
        assert!(errors.iter().all(|it| it.abs() <= tolerance), "{drawn:?} is not {expected:?}");
    };
    let doubles = draw::<f64>(&standard(DType::F64), position, len);
    for (drawn, bits) in doubles.chunks(2).zip(long_words(position, len).chunks(2)) {
        let [distance, turn] =
            [bits[0] as f64 + 0.5, (bits[1] | 3) as f64].map(|it| it / 2_f64.powi(64));
        check(drawn, box_muller(distance, turn, bits[1]), f64::EPSILON);
    }
    let singles = draw::<f32>(&standard(DType::F32), position, len);
    for (drawn, bits) in singles.chunks(2).zip(words(position, len).chunks(2)) {
        let [distance, turn] =
            [bits[0] as f32 + 0.5, (bits[1] | 3) as f32].map(|it| f64::from(it) / 2_f64.powi(32));
        let expected = box_muller(distance, turn, bits[1].into());
        check(&[drawn[0].into(), drawn[1].into()], expected, f32::EPSILON.into());
    }
}

#[test]
fn integers_scale_all_their_bits() {
    let (position, span) = (Generator::new(9), 3_u128 << 62);
    let sampler = Sampler::new(Distribution::Uniform(0.0, span as f64), DType::U64).unwrap();
    let expected: Vec<u64> = long_words(position, 2000)
        .chunks(2)
        .map(|bits| (u128::from(bits[1]) * span + ((u128::from(bits[0]) * span) >> 64)) >> 64)
        .map(|scaled| scaled as u64)
        .collect();
    assert_eq!(draw::<u64>(&sampler, position, 1000), expected);
}
