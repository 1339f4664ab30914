//! Our own training norm, and other kernels that keep to their channels or take several at once.

use burn::tensor::activation::{log_softmax, relu, relu6, softmax};
use burn::tensor::module::{
    avg_pool2d, batch_norm, batch_norm_train, conv2d, layer_norm, max_pool2d,
};
use burn::tensor::ops::{AvgPoolOptions, ConvOptions, MaxPoolOptions};
use burn::tensor::{DType, Device, Tensor};
use burn_miopen::{Search, stats};
use burn_miopen_backend::core::Winner;
use burn_miopen_backend::core::hal::Format;

use crate::harness::*;
use crate::read;

const F32: DType = DType::F32;
const LAYOUTS: [(Format, View); 2] =
    [(Format::ChannelsFirst, View::Packed), (Format::ChannelsLast, View::ChannelsLast)];

fn own_kernels(format: Format) -> Device {
    private(|settings| {
        (settings.format, settings.default_winner) = (Some(format), Some(Winner::Kernel))
    })
}

fn norm(x: Tensor<4>, source: &mut Source, dtype: DType) -> Tensor<4> {
    let [scale, shift] = [(); 2].map(|()| source.variable([x.dims()[1]], dtype));
    batch_norm_train(x, scale, shift, 1e-5).output
}

#[test]
fn a_norm_agrees_at_every_width_of_a_step_and_over_several_bands_and_parts() {
    for (format, view) in LAYOUTS {
        let device = own_kernels(format);
        for dtype in [F32, DType::BF16] {
            for shape in [[9, 24, 16, 20], [3, 12, 6, 2], [2, 296, 3, 3], [2, 3, 5, 7]] {
                agree_with_f64(&device, |source| {
                    with_gradients(source, |source| {
                        norm(source.viewed(view).variable(shape, dtype), source, dtype)
                    })
                });
            }
        }
        assert_eq!(stats(&device).vendor_calls.batch_norm_training, 0);
    }
}

#[test]
fn a_norm_takes_in_what_follows_it_in_three_launches_each_way() {
    type Block = fn(Tensor<4>, Tensor<4>) -> Tensor<4>;
    let blocks: [Block; 3] = [|y, _| relu(y), |y, other| relu(y + other), |y, _| relu6(y * 4.0)];
    for ((format, view), block) in
        LAYOUTS.into_iter().flat_map(|it| blocks.map(|block| (it, block)))
    {
        let device = own_kernels(format);
        agree_with_f64(&device, |source| {
            let is_ours = source.device == device;
            source.device = source.device.clone().autodiff();
            let [x, other, weights] =
                [(); 3].map(|()| source.viewed(view).float([4, 8, 8, 16], F32));
            let x = x.require_grad();
            let y = block(norm(x.clone(), source, F32), other);
            source.device.sync().unwrap();
            let forward = stats(&device).launches;
            let gradients = (y.clone() * weights).sum().backward();
            source.device.sync().unwrap();
            // Two more start the gradient, and multiply it by the weights if that is read twice.
            let backward = stats(&device).launches - forward;
            assert!(!is_ours || (forward == 3 && backward <= 5), "{forward} and {backward}");
            read![y, x.grad(&gradients).unwrap()]
        });
    }
}

#[test]
fn a_norm_agrees_when_checkpointing_computes_its_input_again() {
    for device in [miopen(), own_kernels(Format::ChannelsLast)] {
        agree_with_f64(&device, |source| {
            source.device = source.device.clone().autodiff().gradient_checkpointing();
            let [x, weights] = [(); 2].map(|()| source.float([4, 5, 4, 4], F32));
            let x = x.require_grad();
            let y = relu(norm(x.clone() * 2.0, source, F32));
            let gradients = (y.clone() * weights).sum().backward();
            read![y, x.grad(&gradients).unwrap()]
        });
    }
}

#[test]
fn a_norm_stays_accurate_when_its_pivot_is_an_outlier_or_far_from_zero() {
    for (format, view) in LAYOUTS {
        agree_with_f64(&own_kernels(format), |source| {
            let x = source.viewed(view).float([16, 4, 16, 16], F32);
            let spike = source.float_with([1, 2, 1, 1], F32, |_| 3e4);
            let x = x.slice_assign([8..9, 0..2, 8..9, 8..9], spike);
            let far = source.float_with([16, 1, 16, 16], F32, |unit| 1e4 + unit);
            let x = x.slice_assign([0..16, 3..4, 0..16, 0..16], far);
            let [scale, shift] = [(); 2].map(|()| source.float([4], F32));
            let result = batch_norm_train(x, scale, shift, 1e-5);
            read![result.output, result.mean, result.variance]
        });
    }
}

#[test]
fn a_non_finite_element_spoils_its_channel_as_on_flex() {
    for device in [miopen(), own_kernels(Format::ChannelsLast)] {
        agree_on(&device, |source| {
            let mut x = source.float([4, 5, 4, 4], F32);
            // The middle element of a channel is its pivot.
            let specials = [(f32::INFINITY, 0), (f32::NEG_INFINITY, 2), (f32::NAN, 1)];
            for (channel, (value, at)) in specials.into_iter().enumerate() {
                x = x.slice_fill([at..at + 1, channel..channel + 1, at..at + 1, at..at + 1], value);
            }
            let [scale, shift] = [(); 2].map(|()| source.float([5], F32));
            let result = batch_norm_train(x, scale, shift, 1e-5);
            read![result.output, result.mean, result.variance]
        });
    }
}

#[test]
fn a_search_times_both_routes_of_a_norm_once_and_either_is_right() {
    let device =
        private(|settings| (settings.plans.search, settings.cache_dir) = (Search::Find, None));
    let misses = [(); 2].map(|()| {
        agree_with_f64(&device, |source| {
            with_gradients(source, |source| {
                relu(norm(source.variable([4, 3, 6, 6], F32), source, F32))
            })
        });
        stats(&device).plan_misses
    });
    assert_eq!((misses[0] > 0, misses[1]), (platform() != Platform::Host, misses[0]));
}

#[test]
fn a_timing_that_finds_no_memory_is_counted_and_not_tried_again() {
    let device =
        private(|settings| (settings.plans.search, settings.cache_dir) = (Search::Find, None));
    let x = Tensor::<4>::ones([1; 4], &device).expand([1 << 20, 4, 1 << 10, 1 << 10]);
    let vector = Tensor::<1>::ones([4], &device);
    // A norm is timed when it is recorded, and never runs if nobody holds its results.
    (0..3).for_each(|_| drop(batch_norm_train(x.clone(), vector.clone(), vector.clone(), 1e-5)));
    let stats = stats(&device);
    let searches = stats.fallbacks.iter().filter(|it| it.op == "search");
    let expected = u64::from(platform() != Platform::Host);
    assert_eq!(searches.map(|it| it.count).sum::<u64>(), expected, "{stats}");
}

#[test]
fn per_channel_operands_agree_in_both_layouts() {
    for (_, view) in LAYOUTS {
        for (shape, dtype) in [([5, 24, 16, 20], DType::F16), ([7, 12, 10, 10], F32)] {
            agree(|source| {
                let [x, other] = [(); 2].map(|()| source.viewed(view).float(shape, dtype));
                let [scale, shift, mean] =
                    [(); 3].map(|()| source.viewed(View::Stepped).float([shape[1]], dtype));
                let variance =
                    source.viewed(View::Flipped).float_with([shape[1]], dtype, |unit| unit + 0.5);
                let per_sample = source.float([shape[0], 1, 1, 1], dtype);
                let y = batch_norm(x.clone(), scale, shift, mean, variance, 1e-5) + other;
                let mut results = read![x.clone().greater_elem(0.0), y];
                results.extend(read![x * per_sample]);
                results
            });
        }
    }
}

#[test]
fn pooling_agrees_with_several_channels_to_a_thread() {
    type Pool = fn(Tensor<4>) -> Tensor<4>;
    let pools: [Pool; 7] = [
        |x| max_pool2d(x, MaxPoolOptions::new([2, 2])),
        |x| {
            max_pool2d(
                x,
                MaxPoolOptions::new([2, 3])
                    .with_stride([2, 2])
                    .with_padding([1, 0])
                    .with_ceil_mode(true),
            )
        },
        |x| max_pool2d(x, MaxPoolOptions::new([4, 1]).with_stride([2, 2])),
        |x| max_pool2d(x, MaxPoolOptions::new([3, 3]).with_stride([2, 2]).with_padding([1, 1])),
        |x| {
            max_pool2d(
                x,
                MaxPoolOptions::new([2, 3])
                    .with_stride([3, 1])
                    .with_padding([1, 0])
                    .with_ceil_mode(true),
            )
        },
        |x| max_pool2d(x, MaxPoolOptions::new([2, 4]).with_stride([1, 2]).with_dilation([2, 1])),
        |x| {
            avg_pool2d(
                x,
                AvgPoolOptions::new([3, 2])
                    .with_stride([2, 2])
                    .with_padding([1, 0])
                    .with_ceil_mode(true),
            )
        },
    ];
    for ((format, view), dtype) in LAYOUTS.into_iter().zip([F32, DType::BF16]) {
        let device = private(|settings| settings.format = Some(format));
        for pool in pools {
            agree_with_f64(&device, |source| {
                with_gradients(source, |source| {
                    // Few values, so that windows have ties.
                    let x = source
                        .viewed(view)
                        .float_with([2, 16, 7, 9], dtype, |unit| (unit * 6.0).floor());
                    pool(source.track(x))
                })
            });
        }
    }
}

#[test]
fn a_depthwise_convolution_and_its_gradients_agree_as_our_kernels() {
    let cases = [
        ([3, 136, 9, 11], [3, 3], 1, [1, 1], DType::BF16),
        ([2, 8, 12, 13], [3, 3], 2, [1, 1], F32),
        ([2, 6, 11, 10], [5, 4], 2, [0, 2], DType::F16),
        ([5, 3, 40, 7], [1, 2], 1, [2, 0], F32),
    ];
    for (format, view) in LAYOUTS {
        let device = own_kernels(format);
        for (shape @ [_, channels, ..], [rows, columns], stride, padding, dtype) in cases {
            agree_with_f64(&device, |source| {
                with_gradients(source, |source| {
                    let weight =
                        source.viewed(View::Packed).variable([channels, 1, rows, columns], dtype);
                    let options = ConvOptions::new([stride; 2], padding, [1; 2], channels);
                    conv2d(source.viewed(view).variable(shape, dtype), weight, None, options)
                })
            });
        }
        let stats = stats(&device);
        assert_eq!((stats.plan_misses, stats.fallbacks.len()), (0, 0), "{stats}");
    }
}

#[test]
fn packed_rows_agree_whether_threads_hold_them_or_not() {
    for (len, dtype) in [(8, DType::BF16), (72, F32), (1000, DType::F16), (3000, F32), (4100, F32)]
    {
        agree_with_f64(&miopen(), |source| {
            let x = source.float_with([37, len], dtype, |unit| 6.0 * unit - 1.0);
            let [scale, shift] = [(); 2].map(|()| source.float([len], dtype));
            let normalized = layer_norm(x.clone(), scale, Some(shift), 1e-5);
            let sums = (x.clone().sum_dim(0), x.clone().max_dim(1), x.clone().mean());
            read![softmax(x.clone(), 1), log_softmax(x, 1), normalized, sums.0, sums.1, sums.2]
        });
    }
    agree(|source| read![softmax(source.special([40, 4], F32), 1)]);
}

#[test]
fn max_pooling_agrees_in_runs_along_packed_rows() {
    let device = private(|settings| settings.format = Some(Format::ChannelsFirst));
    for (size, padding, dtype) in
        [(2, 0, DType::BF16), (3, 1, DType::F16), (3, 0, F32), (3, 1, F32)]
    {
        let window = MaxPoolOptions::new([size; 2]).with_stride([2; 2]).with_padding([padding; 2]);
        let window = window.with_ceil_mode(padding == 0);
        agree_with_f64(&device, |source| {
            with_gradients(source, |source| {
                let x = source.float_with([2, 3, 7, 24], dtype, |unit| (unit * 6.0).floor());
                max_pool2d(source.track(x), window.clone())
            })
        });
        agree_on(&device, |source| {
            read![max_pool2d(source.special([2, 3, 6, 16], dtype), window.clone())]
        });
    }
}
