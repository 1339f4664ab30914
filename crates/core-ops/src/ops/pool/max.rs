//! Max pooling.

use super::Window;
use crate::codegen::{Source, source};
use crate::hal::Format;
use crate::ops::image::Places;
use crate::runtime::Launch;
use crate::{Context, DType, Result, Tensor, Tensors};

const MAX_POOL: Source = source!("max_pool", "../image/image.hip", "window.hip", "winner.hip");
const TILES: Source = source!("max_pool_tiles", "../image/image.hip", "winner.hip");
const GRADIENT: Source = source!("max_pool_gradient", "../image/image.hip", "window.hip");

const SQUARES: Source = source!("max_pool_squares", "../image/image.hip", "window.hip");

const RUNS: Source =
    source!("max_pool_runs", "../image/image.hip", "window.hip", "winner.hip", "runs.hip");
const GRADIENT_RUNS: Source =
    source!("max_pool_gradient_runs", "../image/image.hip", "window.hip", "runs.hip");

/// The windows that a thread takes in `runs.hip`.
const RUN: usize = 4;

/// The greatest value of each window and, if `indices` names a type, its position in its plane.
///
/// The first of equal values wins, and the last NaN. A window that holds only padding gives
/// negative infinity, at -1.
pub fn max_pool(
    cx: &mut Context,
    input: &Tensor,
    window: &Window,
    shape: &[usize],
    indices: Option<DType>,
) -> Result<Tensors> {
    let places = Places::like(cx, input, shape).in_lanes(cx, &[input]);
    let mut results = Tensors::new();
    let in_tiles = cx.device.capabilities().is_cpu() && has_packed_tiles(input, window, places);
    let runs = runs(cx, window, [input.shape(), shape], &[input])
        .filter(|_| places.format == Format::ChannelsFirst);
    let grid = runs.as_ref().map_or(places, |shape| Places { shape, lanes: 1, ..places });
    let mut launch = grid.launch(if runs.is_some() {
        RUNS
    } else if in_tiles {
        TILES
    } else {
        MAX_POOL
    });
    window.bind(&mut launch, input.shape());
    launch.strided_input("input", input).constant("WITH_INDICES", indices.is_some());
    if runs.is_some() {
        bind_runs(&mut launch, window, window.size[0]);
    } else {
        launch.constant("UNROLLED", window.unrolled_taps(places.lanes));
    }
    for (name, dtype) in [("output", Some(input.dtype())), ("indices", indices)] {
        if let Some(dtype) = dtype {
            let result = places.allocate(cx, dtype)?;
            launch.output(name, &result);
            results.push(result);
        }
    }
    launch.run_each(cx, grid.count())?;
    Ok(results)
}

/// The pooled shape in runs, if `runs.hip` takes this window and these operands.
fn runs(
    cx: &Context,
    window: &Window,
    [image, pooled]: [&[usize]; 2],
    operands: &[&Tensor],
) -> Option<[usize; 4]> {
    let is_small =
        |axis: usize| matches!((window.size[axis], window.padding[axis]), (2 | 3, 0) | (3, 1));
    let fits = cx.threads_per_block() > 1
        && (window.stride, window.dilation) == ([2, 2], [1, 1])
        && is_small(0)
        && is_small(1)
        && image[2] >= window.size[0]
        && image[3] == 2 * pooled[3]
        && pooled[3].is_multiple_of(RUN)
        && operands.iter().all(|it| it.layout().is_contiguous() && it.is_aligned());
    fits.then(|| [pooled[0], pooled[1], pooled[2], pooled[3] / RUN])
}

fn bind_runs(launch: &mut Launch, window: &Window, rows: usize) {
    launch
        .constant("WIDTH", window.size[1])
        .constant("PADDED", window.padding[1])
        .constant("UNROLLED", rows);
}

/// Whether `max_pool_tiles.hip` applies: the commonest window, which it does several times faster.
fn has_packed_tiles(input: &Tensor, window: &Window, places: Places) -> bool {
    matches!(window, Window { size: [2, 2], stride: [2, 2], padding: [0, 0], dilation: [1, 1] })
        && places.format == Format::ChannelsFirst
        && input.layout().strides()[3] == 1
        && (2..4).all(|axis| 2 * places.shape[axis] <= input.shape()[axis])
}

/// The gradient of `input`, given the `indices` that [`max_pool`] found with this window. They are
/// checked, unless the caller knows that they come `from_this_window`.
pub fn max_pool_gradient(
    cx: &mut Context,
    input: &Tensor,
    window: &Window,
    gradient: &Tensor,
    indices: &Tensor,
    from_this_window: bool,
) -> Result<Tensor> {
    // Only in a signed type does a window without a winner read as no position.
    let is_trusted = from_this_window && indices.dtype().is_signed_int();
    let mut places = Places::like(cx, input, input.shape());
    if is_trusted {
        places = places.in_lanes(cx, &[gradient, indices]);
    }
    let result = places.allocate(cx, input.dtype())?;
    if result.is_empty() {
        return Ok(result);
    }
    let bind = |launch: &mut Launch| {
        window.bind(launch, input.shape());
        launch.strided_input("gradient", gradient).strided_input("indices", indices);
        launch.output("result", &result).axes("result", result.layout());
    };
    if let Some(windows) = window.windows_over_a_square().filter(|_| is_trusted) {
        let &[batch, channels, rows, columns] = input.shape() else {
            unreachable!("it is an image")
        };
        let runs =
            runs(cx, window, [input.shape(), gradient.shape()], &[gradient, indices, &result]);
        if let Some([.., runs]) = runs {
            let grid =
                Places { shape: &[batch, channels, rows.div_ceil(2), runs], lanes: 1, ..places };
            let mut launch = grid.launch(GRADIENT_RUNS);
            bind(&mut launch);
            bind_runs(&mut launch, window, windows);
            return launch.run_each(cx, grid.count()).map(|()| result);
        }
        if places.lanes > 1 {
            let grid = Places {
                shape: &[batch, channels, rows.div_ceil(2), columns.div_ceil(2)],
                ..places
            };
            let mut launch = grid.launch(SQUARES);
            bind(launch.constant("UNROLLED", windows));
            return launch.run_each(cx, grid.count()).map(|()| result);
        }
    }
    // A CPU thread that owns a whole plane scatters several times faster than it gathers. Half
    // types would be rounded at each addition.
    let scatters = cx.device.capabilities().is_cpu() && input.dtype() == input.dtype().compute();
    let period = [0, 1].map(|axis| {
        window.dilation[axis] / greatest_common_divisor(window.dilation[axis], window.stride[axis])
    });
    let mut launch = places.launch(GRADIENT);
    bind(&mut launch);
    launch.sizes("period", &period).constant("SCATTERS", scatters).reports_faults();
    launch
        .constant("TRUSTED", is_trusted)
        .constant("UNROLLED", window.unrolled_windows(places.lanes));
    launch.run_each(cx, places.count())?;
    Ok(result)
}

fn greatest_common_divisor(first: usize, second: usize) -> usize {
    if second == 0 { first } else { greatest_common_divisor(second, first % second) }
}
