//! `fold4d` arrives as a transposed convolution with a weight that is mostly zeros. Multiplying by
//! those would waste time, and spread an infinity as NaN.

use burn_backend::ops::UnfoldOptions;
use burn_backend::{TensorData, TensorMetadata};
use burn_miopen_core::hal::{Direction, Geometry};

use crate::MiopenTensor;
use crate::exec::{Contents, defer};
use crate::ir::External;
use crate::ops::{pool, view};

pub(crate) fn is_one_hot(weight: &TensorData) -> bool {
    let &[filters, 1, rows, columns] = weight.shape().as_slice() else { return false };
    let taps = rows * columns;
    let is_expected = |(at, value): (usize, f64)| value == f64::from(at / taps % taps == at % taps);
    weight.dtype().is_float()
        && taps > 1
        && filters.is_multiple_of(taps)
        && weight.iter().enumerate().all(is_expected)
}

/// What a convolution by such a weight gives.
pub(crate) fn convolve(
    geometry: &Geometry,
    direction: Direction,
    given: &[MiopenTensor; 2],
) -> Option<MiopenTensor> {
    let (weight, data) = match direction {
        Direction::Forward => (&given[1], &given[0]),
        Direction::BackwardData => (&given[0], &given[1]),
        Direction::BackwardWeight => return None,
    };
    if !weight.has_contents(Contents::OneHotTaps) {
        return None;
    }
    let Geometry { input, weight, output, stride, padding, dilation, groups } = geometry;
    let is_plain = !input.contains(&0)
        && weight[0] == groups * weight[2] * weight[3]
        && (0..2).all(|axis| {
            let window = dilation[axis] * (weight[2 + axis] - 1) + 1;
            (input[2 + axis] + 2 * padding[axis])
                .checked_sub(window)
                .map(|it| it / stride[axis] + 1)
                == Some(output[2 + axis])
        });
    is_plain.then(|| match direction {
        Direction::Forward => {
            let [stride, padding, dilation] = [stride, padding, dilation].map(|it| [it[0], it[1]]);
            let columns = pool::unfold4d(
                data.clone(),
                [weight[2], weight[3]],
                UnfoldOptions { stride, padding, dilation },
            );
            view::reshape(columns, output.as_slice())
        }
        _ => defer(
            "fold4d",
            External::Fold(Box::new(geometry.clone())),
            [data.clone()],
            input.as_slice(),
            data.dtype(),
        ),
    })
}
