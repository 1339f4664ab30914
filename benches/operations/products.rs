//! The time of a small f32 product on our kernel, over its time on the library.

use std::sync::Arc;

use burn_miopen::Search;

use burn_miopen_backend::core::ops::matmul::matmul;
use burn_miopen_backend::core::ops::random::{Distribution, Generator, Sampler, random};
use burn_miopen_backend::core::{DType, Device, Result, Settings, Winner};

use crate::timing::seconds;

/// Rows, terms and columns.
const SHAPES: [[usize; 3]; 7] = [
    [1, 512, 512],
    [64, 128, 10],
    [64, 512, 512],
    [600, 400, 201],
    [256, 512, 512],
    [4096, 64, 256],
    [65536, 16, 16],
];

pub fn run() {
    let devices = [Winner::Kernel, Winner::Vendor].map(|route| {
        let mut settings = Settings::from_env().unwrap_or_else(|error| panic!("{error}"));
        (settings.plans.search, settings.default_winner) = (Search::Auto, Some(route));
        Device::open(0, settings).unwrap_or_else(|error| panic!("{error}"))
    });
    for shape @ [m, k, n] in SHAPES {
        let [ours, theirs] = devices.each_ref().map(|it| time(it, shape).expect("it succeeds"));
        let (us, ratio) = (ours * 1e6, ours / theirs);
        println!(r#"{{"m": {m}, "k": {k}, "n": {n}, "us": {us:.1}, "of_library": {ratio:.2}}}"#);
    }
}

fn time(device: &Device, [m, k, n]: [usize; 3]) -> Result<f64> {
    let cx = &mut device.context(Arc::default());
    let sampler = Sampler::new(Distribution::Uniform(-1.0, 1.0), DType::F32)?;
    let lhs = random(cx, &sampler, Generator::new(1), &[m, k])?;
    let rhs = random(cx, &sampler, Generator::new(2), &[k, n])?;
    seconds(cx, |cx, _| matmul(cx, &lhs, &rhs))
}
