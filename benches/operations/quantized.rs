//! The time of a product with packed weights, as a share of the time with bf16 weights.

use std::time::Instant;

use burn::tensor::quantization::{QuantScheme, QuantValue, ScaleDtype};
use burn::tensor::{DType, Distribution, Tensor, capture};

const SIDE: usize = 8192;
/// Together, even the smallest exceed any GPU's cache.
const MATRICES: usize = 12;
const ROUNDS: usize = 7;

pub fn run() {
    let (device, _) =
        super::device::open(DType::BF16, |it| it.plans.search = burn_miopen::Search::Find);
    let random = |rows| Tensor::<2>::random([rows, SIDE], Distribution::Normal(0.0, 1.0), &device);
    let floats = [(); MATRICES].map(|()| random(SIDE));
    // By replays, so that the host's time is no part of it.
    let micros = |rows, weights: &[Tensor<2>]| {
        let x = random(rows);
        device.sync().expect("the operands are made");
        let mut graph = capture(&device, || {
            weights.iter().map(|it| x.clone().matmul(it.clone())).collect::<Vec<_>>()
        });
        let mut rounds = [(); ROUNDS].map(|()| {
            let start = Instant::now();
            // SAFETY: the operands are alive, and only this thread uses them.
            (0..4).for_each(|_| _ = unsafe { graph.replay() });
            device.sync().expect("the products succeed");
            start.elapsed().as_secs_f64()
        });
        rounds.sort_by(f64::total_cmp);
        rounds[ROUNDS / 2] / (4 * MATRICES) as f64 * 1e6
    };
    for (bits, value) in [(4, QuantValue::Q4S), (8, QuantValue::Q8S)] {
        let scheme = QuantScheme::default().with_value(value).per_block([32], ScaleDtype::F32);
        let packed = floats.clone().map(|it| it.quantize_dynamic(&scheme));
        for (rows, is_transposed) in [(1, false), (1, true), (16, false), (512, false)] {
            let [us, plain] = [&packed, &floats].map(|it| {
                micros(rows, &it.clone().map(|it| if is_transposed { it.transpose() } else { it }))
            });
            println!(
                r#"{{"bits": {bits}, "rows": {rows}, "transposed": {is_transposed}, "us": {us:.1}, "of_bf16": {:.2}}}"#,
                us / plain
            );
        }
    }
}
