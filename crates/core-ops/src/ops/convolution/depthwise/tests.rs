//! The kernels against a direct sum in `f64`, on the selected platform.
//!
//! Values are small multiples of 1/16, whose sums `f32` holds exactly in any order. So a result
//! must equal the reference, rounded once.

use crate::hal::Geometry;
use std::sync::{Arc, LazyLock};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{convolve, takes};
use crate::hal::Format::{ChannelsFirst, ChannelsLast};
use crate::hal::{Convolution, Direction, Format};
use crate::ops::convolution::Reference;
use crate::ops::copy;
use crate::{DType, Device, Dims, Number, Settings};

static DEVICE: LazyLock<Device> =
    LazyLock::new(|| Device::open(0, Settings::from_env().unwrap()).unwrap());

#[derive(Clone, Copy)]
struct Layer {
    input: [usize; 4],
    multiplier: usize,
    taps: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
}

const PLAIN: Layer = Layer {
    input: [2, 12, 9, 16],
    multiplier: 1,
    taps: [3, 3],
    stride: [1, 1],
    padding: [1, 1],
    dilation: [1, 1],
};
const LARGER: Layer = Layer { taps: [5, 5], padding: [2, 2], ..PLAIN };
const STRIDED: Layer = Layer { stride: [2, 2], ..LARGER };

impl Layer {
    fn problem(self, dtype: DType, format: Format) -> Convolution {
        let weight = [self.input[1] * self.multiplier, 1, self.taps[0], self.taps[1]];
        Geometry::new(&self.input, &weight, [&self.stride, &self.padding, &self.dilation])
            .of(dtype, format)
    }
}

/// Checks all three directions, after `change` has seen the input, weight and output gradient.
fn check_with(problem: &Convolution, change: impl FnOnce(&mut [Vec<f32>; 3])) {
    assert!(takes(problem), "{problem:?}");
    let shapes = [&problem.input, &problem.weight, &problem.output];
    let mut random = TestRng::from_seed(RngAlgorithm::XorShift, &[11; 16]);
    let mut values = shapes.map(|shape| {
        let draw = |_| (random.next_u32() % 33) as f32 / 16.0 - 1.0;
        (0..shape.iter().product()).map(draw).collect::<Vec<_>>()
    });
    change(&mut values);

    for (direction, [first, second]) in [
        (Direction::Forward, [0, 1]),
        (Direction::BackwardData, [1, 2]),
        (Direction::BackwardWeight, [0, 2]),
    ] {
        let sides = [values[first].as_slice(), &values[second]];
        let expected = Reference::new(problem, direction, sides).values();
        let given = [first, second].map(|side| (values[side].as_slice(), shapes[side].as_slice()));
        let found = run(problem, direction, given);
        assert_eq!(found.len(), expected.len());
        for (at, (found, exact)) in found.into_iter().zip(expected).enumerate() {
            let expected = Number::float(exact, problem.dtype).as_float().unwrap();
            assert!(
                f64::from(found) == expected || (found.is_nan() && expected.is_nan()),
                "element {at} is {found} and not {expected} in {direction:?} of {problem:?}"
            );
        }
    }
}

fn run(problem: &Convolution, direction: Direction, given: [(&[f32], &[usize]); 2]) -> Vec<f32> {
    let [first, second] = given.map(|(values, shape)| {
        DEVICE.upload(bytemuck::cast_slice(values), shape, DType::F32).unwrap()
    });
    let cx = &mut DEVICE.context(Arc::default());
    let [first, second] = [first, second].map(|it| copy::cast(cx, &it, problem.dtype).unwrap());
    let result = convolve(cx, problem, direction, [&first, &second]).unwrap();
    assert_eq!(result.dtype(), problem.dtype);
    let result = copy::packed_as(cx, &result, DType::F32).unwrap();
    let mut values = vec![0.0; result.len()];
    DEVICE.download(&result, bytemuck::cast_slice_mut(&mut values)).unwrap();
    values
}

fn check(layer: Layer, dtype: DType, format: Format) {
    check_with(&layer.problem(dtype, format), |_| ());
}

#[test]
fn plain_and_strided_layers_match_the_direct_sum() {
    check(PLAIN, DType::BF16, ChannelsFirst);
    check(PLAIN, DType::BF16, ChannelsLast);
    check(STRIDED, DType::F32, ChannelsFirst);
    check(STRIDED, DType::F16, ChannelsLast);
}

#[test]
fn a_thread_takes_several_patches_and_a_channel_several_blocks() {
    check(Layer { input: [7, 30, 38, 32], ..LARGER }, DType::BF16, ChannelsFirst);
    check(Layer { input: [3, 70, 33, 31], ..PLAIN }, DType::BF16, ChannelsLast);
}

#[test]
fn a_patch_marches_down_strips_of_any_height() {
    for input in [[2, 36, 61, 13], [1, 6, 57, 3]] {
        check(Layer { input, ..LARGER }, DType::BF16, ChannelsLast);
        check(Layer { input, ..STRIDED }, DType::F16, ChannelsLast);
    }
    // Patches of eight columns share this out best.
    for dtype in [DType::BF16, DType::F16] {
        check(Layer { input: [16, 32, 14, 32], ..LARGER }, dtype, ChannelsLast);
    }
    let tall = Layer { input: [2, 3, 47, 9], taps: [7, 7], padding: [3, 3], ..PLAIN };
    check(tall, DType::BF16, ChannelsLast);
    check(tall, DType::F32, ChannelsLast);
    // Its weight gradient takes so many registers that it is a hard case for `xtask compile-kernels`.
    check(Layer { stride: [2, 2], ..tall }, DType::F32, ChannelsLast);
    let uneven = Layer { multiplier: 2, taps: [5, 5], padding: [6, 0], ..tall };
    check(uneven, DType::F16, ChannelsLast);
}

/// Such an input is channels-last as it comes, with other strides than a new one would have.
#[test]
fn a_strip_finds_a_source_of_one_column() {
    check(Layer { input: [2, 6, 1, 1], padding: [9, 3], ..LARGER }, DType::BF16, ChannelsLast);
}

#[test]
fn ragged_and_tiny_tensors_match_the_direct_sum() {
    for input in [[2, 6, 71, 24], [5, 70, 3, 16], [1, 2, 1, 8]] {
        check(Layer { input, ..LARGER }, DType::BF16, ChannelsFirst);
        check(Layer { input, ..STRIDED }, DType::F16, ChannelsLast);
    }
}

#[test]
fn the_largest_filters_match_the_direct_sum() {
    let square = Layer { input: [2, 3, 5, 11], taps: [7, 7], padding: [3, 3], ..PLAIN };
    check(square, DType::F32, ChannelsFirst);
    let line = Layer { input: [2, 3, 1, 100], taps: [1, 49], stride: [1, 2], ..PLAIN };
    check(Layer { padding: [0, 23], ..line }, DType::F16, ChannelsFirst);
}

#[test]
fn each_axis_has_its_own_stride_dilation_and_padding() {
    let layer = Layer { input: [2, 3, 10, 13], multiplier: 3, taps: [2, 3], ..PLAIN };
    let mixed = Layer { stride: [2, 1], dilation: [1, 3], padding: [4, 0], ..layer };
    check(mixed, DType::F32, ChannelsLast);
    let irregular = Layer { stride: [2, 3], dilation: [2, 1], padding: [1, 5], ..layer };
    check(irregular, DType::F32, ChannelsFirst);
}

#[test]
fn non_finite_values_land_where_the_direct_sum_has_them() {
    for problem in [
        PLAIN.problem(DType::BF16, ChannelsLast),
        LARGER.problem(DType::BF16, ChannelsFirst),
        STRIDED.problem(DType::F32, ChannelsFirst),
        Layer { input: [2, 36, 61, 13], ..LARGER }.problem(DType::BF16, ChannelsLast),
        Layer { input: [1, 6, 57, 3], padding: [8, 2], ..LARGER }.problem(DType::F16, ChannelsLast),
    ] {
        for side in 0..3 {
            check_with(&problem, |values| {
                let last = values[side].len() - 1;
                (values[side][0], values[side][last]) = (f32::INFINITY, f32::NEG_INFINITY);
                values[side][last / 2] = f32::NAN;
            });
        }
    }
}

#[test]
fn other_convolutions_are_left_alone() {
    let plain = PLAIN.problem(DType::F32, ChannelsFirst);
    assert!(takes(&plain));
    let with_weight = |shape| {
        Geometry { weight: Dims::from_slice(shape), ..plain.geometry.clone() }
            .of(plain.dtype, plain.format)
    };
    assert!(!takes(&with_weight(&[12, 2, 3, 3])));
    assert!(!takes(&with_weight(&[12, 1, 5, 10])));
    assert!(!takes(&with_weight(&[12, 1, 3, 3, 3])));
    assert!(!takes(&Convolution { dtype: DType::F64, ..plain.clone() }));
    assert!(!takes(&Geometry { groups: 1, ..plain.geometry }.of(plain.dtype, plain.format)));
}
