//! Operations that Burn takes apart before the backend sees them.

use burn::tensor::module::fold4d;
use burn::tensor::ops::{GridSampleOptions, GridSamplePaddingMode, UnfoldOptions};
use burn::tensor::{DType, Tensor, s};
use burn_miopen::{explain, stats};

use crate::harness::*;

const F32: DType = DType::F32;

#[test]
fn the_gradient_of_many_windows_takes_a_few_launches() {
    for (size, step) in [(40, 16), (8, 8), (5, 9)] {
        let device = private(|_| {});
        agree_on(&device, |source| {
            with_gradients(source, |source| {
                source.variable([3, 4000], F32).unfold::<3, _>(1, size, step)
            })
        });
        assert!(stats(&device).launches <= 12, "{}", stats(&device));
    }
}

#[test]
fn slices_that_are_added_to_at_uneven_places_get_their_own_values() {
    agree(|source| {
        let rows = source.float([9, 4], F32);
        let visits =
            [(0, 0), (2, 1), (4, 2), (6, 4), (8, 6), (9, 7), (10, 8), (11, 3), (5, 2), (5, 1)];
        let mut kept = Vec::new();
        let sum = visits.into_iter().fold(source.float([1, 16], F32), |sum, (at, row)| {
            kept.extend((row == 2).then(|| sum.clone()));
            let update = sum.clone().slice(s![.., at..at + 4]) + rows.clone().slice(s![row]);
            sum.slice_assign(s![.., at..at + 4], update)
        });
        kept.into_iter().chain([sum]).map(Tensor::into_data).collect()
    });
}

#[test]
fn folding_only_adds() {
    let device = private(|_| {});
    let columns = Tensor::<3>::from_floats([[[1.0, 2.0], [f32::INFINITY, 4.0]]], &device);
    let image = fold4d(columns, [1, 4], [1, 2], UnfoldOptions::new([1, 2], [0; 2], [1; 2]));
    assert_eq!(numbers(&image.into_data()), [1.0, f64::INFINITY, 2.0, 4.0]);
    for dtype in [F32, DType::F16] {
        agree_with_f64(&device, |source| {
            with_gradients(source, |source| {
                let options = UnfoldOptions::new([2, 1], [1, 0], [1, 2]);
                fold4d(source.variable([2, 3 * 6, 4 * 5], dtype), [8, 7], [3, 2], options)
            })
        });
    }
    let calls = stats(&device).vendor_calls;
    assert_eq!([calls.matmul, calls.convolution_forward, calls.convolution_backward_data], [0; 3]);
}

#[test]
fn a_half_precision_grid_is_sampled_at_exact_positions_under_autodiff() {
    use GridSamplePaddingMode::{Border, Reflection, Zeros};
    for (padding_mode, align_corners) in [(Zeros, false), (Border, true), (Reflection, false)] {
        let sampled = |mut source: Source| {
            source.device = source.device.autodiff();
            let image = source.variable([1, 2, 200, 200], DType::BF16);
            let grid = source.float_with([1, 30, 20, 2], DType::BF16, |unit| 2.2 * unit - 1.1);
            let options = GridSampleOptions { padding_mode, align_corners, ..Default::default() };
            numbers(&image.grid_sample_2d(grid.require_grad(), options).into_data())
        };
        let device = private(|_| {});
        let (ours, exact) = (sampled(Source::new(device.clone())), sampled(Source::exact()));
        let error =
            ours.iter().zip(exact).map(|(got, want)| (got - want).abs()).fold(0.0, f64::max);
        // Four weights, their products and three sums are rounded to eight bits.
        assert!(error < 0.008, "{error}");
        assert!(stats(&device).launches <= 12, "{}", stats(&device));
    }
}

#[test]
fn the_largest_elements_under_autodiff_take_no_whole_sort() {
    agree_with_gradients(|source| source.variable([5, 300], F32).topk_with_indices(10, 1).0);
    let device = private(|_| {}).autodiff();
    let x = Source::new(device.clone()).float([16, 8400], F32).require_grad();
    let ((values, _positions), forward) =
        explain(&device, || x.clone().topk_with_indices(10, 1)).unwrap();
    let backward = explain(&device, || values.sum().backward()).unwrap().1;
    // The gradient is a tensor of zeros, and the values that are added to it.
    for (explanation, expected) in [(forward, 0), (backward, 2)] {
        let is_whole =
            |&&it: &&usize| explanation.values()[it].shape.iter().product::<usize>() >= 16 * 8400;
        let written = explanation.nodes().iter().flat_map(|it| &it.outputs);
        assert_eq!(written.filter(is_whole).count(), expected, "{explanation}");
    }
}
