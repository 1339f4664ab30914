//! Convolutions under a workspace limit that their solvers, or their unfolded windows, exceed.

use burn::tensor::DType::{F16, F32};
use burn::tensor::module::{conv1d, conv2d, conv3d};
use burn::tensor::ops::ConvOptions;
use burn_miopen::stats;

use crate::harness::*;

/// Windows that overlap, that leave gaps, and that lie wholly in the padding.
const WINDOWS: [(usize, usize, usize, usize); 4] =
    [(3, 1, 1, 1), (5, 2, 2, 2), (1, 3, 0, 1), (2, 1, 9, 1)];

#[test]
fn pieces_of_any_axis_add_up_to_the_whole() {
    for (taps, stride, padding, dilation) in WINDOWS {
        let device = private(|settings| settings.plans.workspace_limit = 400);
        agree_with_f64(&device, |source| {
            let mut results = with_gradients(source, |it| {
                // Flex's own weight gradient is wrong with both groups and a stride.
                let groups = if stride == 1 { 2 } else { 1 };
                let [x, weight] =
                    [[2, 4, 75], [6, 4 / groups, taps]].map(|shape| it.variable(shape, F32));
                conv1d(x, weight, None, ConvOptions::new([stride], [padding], [dilation], groups))
            });
            results.extend(with_gradients(source, |it| {
                let [x, weight] =
                    [[2, 2, 21, 3], [3, 2, taps, 2]].map(|shape| it.variable(shape, F16));
                conv2d(
                    x,
                    weight,
                    None,
                    ConvOptions::new([stride, 1], [padding, 1], [dilation, 1], 1),
                )
            }));
            results.extend(with_gradients(source, |it| {
                let shapes = [[1, 2, 2, 23, 2], [2, 2, 2, taps, 1]];
                let [x, weight] = shapes.map(|shape| it.variable(shape, F32));
                let options =
                    ConvOptions::new([1, stride, 1], [0, padding, 0], [1, dilation, 1], 1);
                conv3d(x, weight, None, options)
            }));
            results
        });
        let stats = stats(&device);
        assert!(stats.fallbacks.iter().all(|it| !it.reason.contains("naive")), "{stats}");
    }
}
