//! Resizing with a separable filter.
//!
//! A first kernel works out each row's and each column's taps in `f64`, so that rounding picks the
//! same pixels as Burn's CPU backends do, and the kernels that visit pixels need no `f64`.

use crate::codegen::{Source, source};
use crate::ops::image::{Places, format_of};
use crate::runtime::Launch;
use crate::{Context, DType, Result, Tensor};

const TAPS: Source = source!("resize_taps");
const RESIZE: Source = source!("resize", "../image/image.hip");
const GRADIENT: Source = source!("resize_gradient", "../image/image.hip");

/// How an output weighs the pixels around its position. `resize_taps.hip` has the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    /// The pixel under the output's top left corner.
    Nearest,
    /// The pixel under the output's centre.
    NearestExact,
    /// Two pixels along each axis.
    Bilinear,
    /// Four, by Keys' cubic. Edge pixels repeat.
    Bicubic,
    /// Six, by a windowed sinc. The weights inside the image add up to one.
    Lanczos3,
}

impl Filter {
    fn taps(self) -> usize {
        match self {
            Self::Nearest | Self::NearestExact => 1,
            Self::Bilinear => 2,
            Self::Bicubic => 4,
            Self::Lanczos3 => 6,
        }
    }
}

/// How to resize.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resizing {
    /// The filter.
    pub filter: Filter,
    /// Whether the centres of the corner pixels coincide, or else the images' edges.
    pub align_corners: bool,
}

/// One line for each position along the height, then one for each along the width.
struct Taps {
    /// An output's first tap, then the span of outputs that tap the input at this position.
    bounds: Tensor,
    /// An output's weights.
    weights: Tensor,
    /// The first line of each axis.
    first_line: [usize; 2],
}

impl Taps {
    fn new(cx: &mut Context, input: &Tensor, output: &[usize], how: Resizing) -> Result<Self> {
        let (from, to) = (&input.shape()[2..], &output[2..]);
        let [rows, columns] = [0, 1].map(|axis| from[axis].max(to[axis]));
        let taps = Self {
            bounds: cx.empty(&[rows + columns, 3], DType::I64)?,
            weights: cx.empty(&[rows + columns, how.filter.taps()], input.dtype().compute())?,
            first_line: [0, rows],
        };
        let mut launch = Launch::new(TAPS);
        launch.output("bounds", &taps.bounds).output("weights", &taps.weights);
        launch.sizes("from", from).sizes("to", to).size("rows", rows).size("columns", columns);
        launch.size("filter", how.filter as usize).size("taps", how.filter.taps());
        launch.size("align_corners", how.align_corners.into()).run_each(cx, rows + columns)?;
        Ok(taps)
    }

    fn bind(&self, launch: &mut Launch) {
        launch.input("bounds", &self.bounds).input("weights", &self.weights);
        launch.constant("TAPS", self.weights.shape()[1]);
    }
}

/// An image with at least one pixel, resized to `shape`.
pub fn resize(cx: &mut Context, input: &Tensor, shape: &[usize], how: Resizing) -> Result<Tensor> {
    let places = Places::like(cx, input, shape);
    let output = places.allocate(cx, input.dtype())?;
    if output.is_empty() {
        return Ok(output);
    }
    let taps = Taps::new(cx, input, shape, how)?;
    let mut launch = places.launch(RESIZE);
    taps.bind(&mut launch);
    launch.size("first_column_line", taps.first_line[1]);
    launch.constant("REPEATS_EDGE", how.filter != Filter::Lanczos3);
    launch.strided_input("input", input).output("output", &output).run_each(cx, output.len())?;
    Ok(output)
}

/// The gradient of [`resize`]'s input, gathered along one axis and then along the other.
pub fn resize_gradient(
    cx: &mut Context,
    input: &Tensor,
    gradient: &Tensor,
    how: Resizing,
) -> Result<Tensor> {
    let (from, to) = (input.shape(), gradient.shape());
    let taps = Taps::new(cx, input, to, how)?;
    let format = format_of(cx, input);
    let mut gather = |gradient: &Tensor, axis: usize, dtype: DType| {
        let mut shape = crate::Dims::from(gradient.shape());
        shape[2 + axis] = from[2 + axis];
        let places = Places { shape: &shape, format, lanes: 1 };
        let result = places.allocate(cx, dtype)?;
        let mut launch = places.launch(GRADIENT);
        taps.bind(&mut launch);
        launch.size("along_width", axis).size("first_line", taps.first_line[axis]);
        launch.strided_input("gradient", gradient).output("result", &result);
        launch.run_each(cx, result.len()).map(|()| result)
    };
    // The order with the smaller intermediate, which is never larger than both ends.
    let first = usize::from(to[2].saturating_mul(from[3]) < from[2].saturating_mul(to[3]));
    let halfway = gather(gradient, first, input.dtype().compute())?;
    gather(&halfway, 1 - first, input.dtype())
}
