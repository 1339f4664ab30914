//! The bytes that our depthwise kernels move in a second, as a share of what a copy of as many moves.

use std::sync::Arc;

use burn_miopen_backend::core::hal::Geometry;
use burn_miopen_backend::core::hal::{Direction, Format};
use burn_miopen_backend::core::ops::convolution::convolve;
use burn_miopen_backend::core::ops::copy;
use burn_miopen_backend::core::ops::random::{Distribution, Generator, Sampler, random};
use burn_miopen_backend::core::{Context, DType, Device, Dims, Result, Settings, Tensor, Winner};

use crate::timing::{REPEATS, duplicate, seconds};

const BATCH: usize = 64;
/// Channels, side and stride of MobileNetV2's layers.
const LAYERS: [[usize; 3]; 7] = [
    [32, 112, 1],
    [96, 112, 2],
    [144, 56, 1],
    [144, 56, 2],
    [192, 28, 1],
    [384, 14, 1],
    [960, 7, 1],
];
/// ConvNeXt's first layer, which has 7×7 filters.
const WIDE_LAYER: [usize; 3] = [96, 56, 1];

pub fn run() {
    for (dtype_name, dtype) in [("bf16", DType::BF16), ("f16", DType::F16), ("f32", DType::F32)] {
        for (layout, format) in [("last", Format::ChannelsLast), ("first", Format::ChannelsFirst)] {
            let mut settings = Settings::from_env().unwrap_or_else(|error| panic!("{error}"));
            (settings.format, settings.default_winner) = (Some(format), Some(Winner::Kernel));
            let device = Device::open(0, settings).unwrap_or_else(|error| panic!("{error}"));
            let cx = &mut device.context(Arc::default());
            let layers = [3, 5].into_iter().flat_map(|taps| LAYERS.map(|layer| (layer, taps)));
            for (layer @ [channels, side, stride], taps) in layers.chain([(WIDE_LAYER, 7)]) {
                let report = |direction, speed: f64, copy: f64| {
                    println!(
                        r#"{{"family": "depthwise {taps}x{taps}", "layer": "{channels}x{side}x{side}", "stride": {stride}, "direction": "{direction:?}", "dtype": "{dtype_name}", "channels": "{layout}", "gb_per_s": {:.0}, "of_copy": {:.2}}}"#,
                        speed / 1e9,
                        speed / copy
                    );
                };
                each_direction(cx, &geometry(layer, taps), dtype, report)
                    .expect("the work succeeds");
            }
        }
    }
}

fn geometry([channels, side, stride]: [usize; 3], taps: usize) -> Geometry {
    let image = |side| Dims::from_slice(&[BATCH, channels, side, side]);
    Geometry {
        input: image(side),
        weight: Dims::from_slice(&[channels, 1, taps, taps]),
        output: image(side.div_ceil(stride)),
        stride: Dims::from_slice(&[stride; 2]),
        padding: Dims::from_slice(&[taps / 2; 2]),
        dilation: Dims::from_slice(&[1; 2]),
        groups: channels,
    }
}

fn each_direction(
    cx: &mut Context,
    geometry: &Geometry,
    dtype: DType,
    report: impl Fn(Direction, f64, f64),
) -> Result<()> {
    let (sampler, format) =
        (Sampler::new(Distribution::Uniform(-1.0, 1.0), dtype)?, cx.format(dtype)?);
    // Each repeat has tensors of its own, so that no cache holds them.
    let mut draw = |shape: &[usize]| -> Result<Vec<Tensor>> {
        let one = |seed| {
            let drawn = random(cx, &sampler, Generator::new(seed as u64), shape)?;
            copy::in_format(cx, &drawn, format)
        };
        (0..REPEATS).map(one).collect()
    };
    let (inputs, weights, outputs) =
        (draw(&geometry.input)?, draw(&geometry.weight)?, draw(&geometry.output)?);
    let elements = inputs[0].len() + outputs[0].len();
    let copied = draw(&[1, 1, 1, elements / 2])?;
    let bytes = (elements * dtype.size()) as f64;
    let copy = bytes / seconds(cx, |cx, repeat| duplicate(cx, &copied[repeat]))?;
    for (direction, given) in [
        (Direction::Forward, [&inputs, &weights]),
        (Direction::BackwardData, [&weights, &outputs]),
        (Direction::BackwardWeight, [&inputs, &outputs]),
    ] {
        let time = seconds(cx, |cx, repeat| {
            convolve(cx, geometry, direction, given.map(|tensors| &tensors[repeat]))
        })?;
        report(direction, bytes / time, copy);
    }
    Ok(())
}
