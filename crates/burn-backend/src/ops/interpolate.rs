//! Resizing images, and sampling them along a grid.

use burn_backend::TensorMetadata;
use burn_backend::ops::{
    GridSampleOptions, GridSamplePaddingMode, InterpolateMode, InterpolateOptions,
};
use burn_miopen_core::ops::resample::{Filter, Outside, Resizing, Sampling};

use super::check_shape;
use crate::MiopenTensor;
use crate::exec::defer;
use crate::ir::External;

pub(crate) fn interpolate(
    x: MiopenTensor,
    size: [usize; 2],
    options: InterpolateOptions,
) -> MiopenTensor {
    let (shape, dtype, how) =
        (resized_shape("interpolate", &x, size), x.dtype(), resizing(options));
    defer("interpolate", External::Resize(how), [x], shape, dtype)
}

pub(crate) fn interpolate_backward(
    x: MiopenTensor,
    grad: MiopenTensor,
    size: [usize; 2],
    options: InterpolateOptions,
) -> MiopenTensor {
    const OP: &str = "interpolate_backward";
    check_shape(OP, "gradient", &grad, &resized_shape(OP, &x, size));
    let (shape, dtype, how) = (x.shape(), x.dtype(), resizing(options));
    defer(OP, External::ResizeGradient(how), [x, grad], shape, dtype)
}

fn resized_shape(op: &str, x: &MiopenTensor, [rows, columns]: [usize; 2]) -> [usize; 4] {
    let [batch, channels, height, width] = x.shape().dims();
    assert!(height > 0 && width > 0, "{op}: an image of {height} by {width} has no pixel");
    [batch, channels, rows, columns]
}

fn resizing(options: InterpolateOptions) -> Resizing {
    let filter = match options.mode {
        InterpolateMode::Nearest => Filter::Nearest,
        InterpolateMode::NearestExact => Filter::NearestExact,
        InterpolateMode::Bilinear => Filter::Bilinear,
        InterpolateMode::Bicubic => Filter::Bicubic,
        InterpolateMode::Lanczos3 => Filter::Lanczos3,
    };
    Resizing { filter, align_corners: options.align_corners }
}

pub(crate) fn grid_sample_2d(
    x: MiopenTensor,
    grid: MiopenTensor,
    options: GridSampleOptions,
) -> MiopenTensor {
    const OP: &str = "grid_sample_2d";
    let bilinear = match options.mode {
        InterpolateMode::Bilinear => true,
        InterpolateMode::Nearest => false,
        other => panic!("{OP}: {other:?} mode is not supported, only Bilinear and Nearest are"),
    };
    let outside = match options.padding_mode {
        GridSamplePaddingMode::Zeros => Outside::Zeros,
        GridSamplePaddingMode::Border => Outside::Border,
        GridSamplePaddingMode::Reflection => Outside::Reflection,
    };
    assert!(x.rank() == 4 && grid.rank() == 4, "{OP}: the input and the grid must have 4 axes");
    let ([batch, channels, height, width], [_, rows, columns, _]) =
        (x.shape().dims(), grid.shape().dims());
    check_shape(OP, "grid", &grid, &[batch, rows, columns, 2]);
    assert!(
        outside == Outside::Zeros || (height > 0 && width > 0),
        "{OP}: an image of {height} by {width} has no pixel to pad with"
    );
    let (dtype, how) =
        (x.dtype(), Sampling { bilinear, outside, align_corners: options.align_corners });
    defer(OP, External::SampleGrid(how), [x, grid], [batch, channels, rows, columns], dtype)
}
