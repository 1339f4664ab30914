//! Operations over images and sequences.

mod ctc;
mod deform;
mod pool;
mod resample;

use burn::tensor::{DType, Device, Tensor};
use proptest::prelude::*;

use crate::harness::{FLOATS, Source, assert_agrees, miopen, with_gradients};

/// Mostly `f32`, since every type compiles kernels of its own.
fn floats() -> impl Strategy<Value = DType> {
    prop_oneof![Just(DType::F32), prop::sample::select(&FLOATS[..])]
}

/// Compares `op` and its gradient with Flex's in `f64`. In a narrower type, Flex rounds each of an
/// output's terms, and its error outgrows the tolerance.
#[track_caller]
fn agree_with_f64<const D: usize, const E: usize>(
    input: impl Fn(&mut Source) -> Tensor<D>,
    op: impl Fn(&mut Source, Tensor<D>) -> Tensor<E>,
) {
    let expected = with_gradients(&mut Source::new(Device::flex()), |source| {
        let x = input(source);
        op(source, x.clone().cast(DType::F64)).cast(x.dtype())
    });
    let actual = with_gradients(&mut Source::new(miopen()), |source| {
        let x = input(source);
        op(source, x)
    });
    assert_eq!((actual.len(), expected.len()), (2, 2));
    assert_agrees(&actual[0], &expected[0], "output");
    assert_agrees(&actual[1], &expected[1], "gradient");
}
