//! Sampling an image at positions that a tensor gives.

use crate::codegen::{Source, source};
use crate::ops::image::Places;
use crate::{Context, Result, Tensor};

const SAMPLE_GRID: Source = source!("sample_grid", "../image/image.hip");

/// Channels that share the `f64` arithmetic of one position, which most GPUs do slowly.
const CHANNELS_PER_THREAD: usize = 8;

/// What lies outside an image. `sample_grid.hip` has the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outside {
    /// Zeros.
    Zeros,
    /// The nearest pixel.
    Border,
    /// The image's mirror images.
    Reflection,
}

/// How to read an image at a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sampling {
    /// Whether to blend four pixels, or else take the nearest, with ties to even.
    pub bilinear: bool,
    /// What lies outside.
    pub outside: Outside,
    /// Whether -1 and 1 are the centres of the corner pixels, or else the image's edges.
    pub align_corners: bool,
}

/// The image at each `(x, y)` of `grid`, which is `[batch, height, width, 2]`.
pub fn sample_grid(
    cx: &mut Context,
    input: &Tensor,
    grid: &Tensor,
    how: Sampling,
) -> Result<Tensor> {
    let mut shape = [input.shape()[0], input.shape()[1], grid.shape()[1], grid.shape()[2]];
    let output = Places::like(cx, input, &shape).allocate(cx, input.dtype())?;
    shape[1] = shape[1].div_ceil(CHANNELS_PER_THREAD);
    let places = Places::like(cx, input, &shape);
    let mut launch = places.launch(SAMPLE_GRID);
    launch.strided_input("input", input).strided_input("grid", grid);
    launch.output("output", &output).axes("output", output.layout());
    launch.size("bilinear", how.bilinear.into()).size("outside", how.outside as usize);
    launch.size("align_corners", how.align_corners.into()).run_each(cx, places.count())?;
    Ok(output)
}
