//! Average pooling, over fixed and over adaptive windows.

use super::Window;
use crate::codegen::{Source, source};
use crate::hal::Format;
use crate::ops::image::Places;
use crate::ops::reduce::{Reduction, reduce};
use crate::runtime::Launch;
use crate::{Context, Dims, Result, Tensor};

const AVERAGE_POOL: Source =
    source!("average_pool", "../image/image.hip", "window.hip", "bins.hip");
const GRADIENT: Source =
    source!("average_pool_gradient", "../image/image.hip", "window.hip", "bins.hip");

/// Fewer taps than this for each thread do not pay for combining the threads' sums.
const TAPS_PER_THREAD: usize = 8;
/// In channels-last, at least this many neighbouring threads read neighbouring channels.
const ADJACENT_CHANNELS: usize = 32;

/// Which positions each output averages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Averaging {
    /// A sliding window without dilation, over an image.
    Window {
        /// The window.
        window: Window,
        /// Whether padding counts towards the divisor.
        counts_padding: bool,
    },
    /// An even share of an image or a volume, rounded outwards.
    Adaptive,
}

impl Averaging {
    /// Passes the arguments that `bins.hip` reads.
    fn bind(&self, launch: &mut Launch, input: &[usize], output: &[usize]) {
        launch.sizes("unpooled", input).sizes("pooled", output);
        launch.constant("ADAPTIVE", matches!(self, Self::Adaptive));
        match self {
            Self::Window { window, counts_padding } => {
                window.bind(launch, input);
                launch.size("counts_padding", (*counts_padding).into());
            }
            Self::Adaptive => {
                // No kernel reads this: it selects indices that are wide enough for the products.
                let products = input.iter().zip(output).skip(2).map(|(a, b)| a.saturating_mul(*b));
                launch.size("reach", products.max().unwrap_or(0));
            }
        }
    }

    /// About how many positions an output averages.
    fn taps(&self, input: &[usize], output: &[usize]) -> usize {
        let along = |axis: usize| match self {
            Self::Window { window, .. } => window.size[axis - 2].min(input[axis]),
            Self::Adaptive => input[axis].div_ceil(output[axis].max(1)),
        };
        (2..input.len()).map(along).product()
    }
}

/// The mean of each window. A window without a position gives zero.
pub fn average_pool(
    cx: &mut Context,
    input: &Tensor,
    averaging: &Averaging,
    shape: &[usize],
) -> Result<Tensor> {
    let is_global =
        matches!(averaging, Averaging::Adaptive) && shape[2..].iter().all(|&len| len == 1);
    if is_global && !input.is_empty() {
        let axes: Dims = (2..shape.len()).collect();
        return reduce(cx, Reduction::Mean, input, &axes);
    }
    let mut places = Places::like(cx, input, shape);
    let output = places.allocate(cx, input.dtype())?;
    let threads = cx.threads_per_block();
    let adjacent = match places.format {
        Format::ChannelsFirst => 1,
        Format::ChannelsLast => shape[1].next_power_of_two().min(ADJACENT_CHANNELS),
    };
    let team = (averaging.taps(input.shape(), shape) / TAPS_PER_THREAD).next_power_of_two();
    let team = team.min(threads / adjacent).max(1);

    // A few taps are read best in lanes.
    let team = if averaging.taps(input.shape(), shape) <= 2 * TAPS_PER_THREAD { 1 } else { team };
    if team == 1 {
        places = places.in_lanes(cx, &[input]);
    }
    let unrolled = match averaging {
        Averaging::Window { window, .. } => window.unrolled_taps(places.lanes),
        Averaging::Adaptive => 0,
    };

    let mut launch = places.launch(AVERAGE_POOL);
    launch.constant("UNROLLED", unrolled);
    averaging.bind(&mut launch, input.shape(), shape);
    launch.strided_input("input", input).output("output", &output);
    launch.constant("IN_TEAMS", team > 1).size("team", team);
    launch.run_blocks(cx, places.count().div_ceil(threads / team))?;
    Ok(output)
}

/// The gradient of [`average_pool`]'s input.
pub fn average_pool_gradient(
    cx: &mut Context,
    input: &Tensor,
    averaging: &Averaging,
    gradient: &Tensor,
) -> Result<Tensor> {
    let places = Places::like(cx, input, input.shape()).in_lanes(cx, &[gradient]);
    let result = places.allocate(cx, input.dtype())?;
    let mut launch = places.launch(GRADIENT);
    averaging.bind(&mut launch, input.shape(), gradient.shape());
    launch.strided_input("gradient", gradient).output("result", &result);
    launch.run_each(cx, places.count())?;
    Ok(result)
}
