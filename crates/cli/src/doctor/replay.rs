//! Checks a driver's graph where HIP's have failed: on launches that end in a partial block, on
//! hundreds of launches, and on inputs that change between replays.

use anyhow::{Result, bail};
use burn_miopen_core::hal::{Activation, Real};
use burn_miopen_core::ops::{activation, copy};
use burn_miopen_core::{Context, DType, Device, Tensor};

use super::report::Pass;
use crate::trial::Route;

/// A prime, so that no block size divides it.
const LEN: usize = 1021;
const LAUNCHES: i32 = 256;
const REPLAYS: u64 = 4;
/// One launch too few changes a negative value by 4e-3, and rounding in all of them by 2e-5.
const SLOPE: f64 = 1.0 - 1.0 / 256.0;
const TOLERANCE: f64 = 1e-4;

pub fn check(device: &Device) -> Pass {
    let before = device.stats();
    let mut route = Route::default();
    let outcome = capture_and_replay(device, || {
        route = Route::between(&before, &device.stats(), device.properties().platform);
    });
    route.replayed = device.stats().graph_replays > before.graph_replays;
    let outcome = outcome.map_err(|error| format!("{error:#}"));
    Pass { name: "changing inputs".into(), route, outcome }
}

/// Returns the largest error.
fn capture_and_replay(device: &Device, on_captured: impl FnOnce()) -> Result<f64> {
    let upload = |values: &[f32]| device.upload(bytemuck::cast_slice(values), &[LEN], DType::F32);
    let input = upload(&seeded(0))?;
    let faults = Default::default();
    let ((output, activations), mut graph) = device.capture(&faults, |cx| chain(cx, &input))?;
    on_captured();

    // Capturing has run the work too. If that is wrong already, the graph is not at fault.
    let mut largest = compare(device, &output, &seeded(0), activations)?;
    for replay in 1..=REPLAYS {
        let values = seeded(replay);
        let fresh = upload(&values)?;
        copy::copy_into(&mut device.context(faults.clone()), &fresh, &input)?;
        graph.replay(&mut device.context(faults.clone()))?;
        largest = compare(device, &output, &values, activations)?.max(largest);
    }
    Ok(largest)
}

fn compare(device: &Device, output: &Tensor, input: &[f32], activations: i32) -> Result<f64> {
    let (mut actual, mut largest) = (vec![0_f32; LEN], 0_f64);
    device.download(output, bytemuck::cast_slice_mut(&mut actual))?;
    for (at, (&x, &got)) in input.iter().zip(&actual).enumerate() {
        let want = f64::from(x) * if x < 0.0 { SLOPE.powi(activations) } else { 1.0 };
        let error = (f64::from(got) / want - 1.0).abs();
        if error.is_nan() || error > TOLERANCE {
            bail!(
                "wrong values in the output: element {at} is {got}, and should be {}",
                want as f32
            );
        }
        largest = largest.max(error);
    }
    Ok(largest)
}

/// Leaky relus on the vendor's library, or copies where it has none. Also counts the former.
fn chain(cx: &mut Context, input: &Tensor) -> burn_miopen_core::Result<(Tensor, i32)> {
    let (mut x, mut activations) = (input.clone(), 0);
    for _ in 0..LAUNCHES {
        if let Some(y) = activation::forward(cx, &x, Activation::LeakyRelu(Real::new(SLOPE)))? {
            (x, activations) = (y, activations + 1);
        } else {
            let y = cx.empty(&[LEN], DType::F32)?;
            copy::copy_into(cx, &x, &y)?;
            x = y;
        }
    }
    Ok((x, activations))
}

/// Values of either sign, whose size is between 1 and 2.
fn seeded(seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..LEN).map(|_| (1.0 + random.f32()) * if random.bool() { 1.0 } else { -1.0 }).collect()
}
