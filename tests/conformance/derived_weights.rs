//! Repacked and folded copies of weights are kept, and follow every change of what they came from.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use burn::tensor::activation::relu;
use burn::tensor::module::{batch_norm, conv2d};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Device, Tensor, capture};
use burn_miopen::stats;
use burn_miopen_backend::core::Winner;
use burn_miopen_backend::core::hal::Format;

use crate::harness::*;

struct Layer {
    weight: Tensor<4>,
    /// Scale, shift, mean and variance.
    vectors: [Tensor<1>; 4],
}

impl Layer {
    fn new(source: &mut Source, dtype: DType) -> Self {
        // In the order of neither layout.
        let weight = source.viewed(View::Transposed).float([8, 8, 3, 3], dtype);
        let vectors =
            [(); 4].map(|()| source.viewed(View::Packed).float_with([8], dtype, |unit| unit + 0.2));
        Self { weight, vectors }
    }

    fn forward(&self, x: &Tensor<4>) -> Tensor<4> {
        let options = ConvOptions::new([1; 2], [1; 2], [1; 2], 1);
        let [scale, shift, mean, variance] = self.vectors.clone();
        let y = conv2d(x.clone(), self.weight.clone(), None, options);
        relu(batch_norm(y, scale, shift, mean, variance, 1e-5))
    }

    /// Writes over one of the five tensors.
    fn change(&mut self, which: usize, source: &mut Source, dtype: DType) {
        match self.vectors.get_mut(which) {
            Some(vector) => {
                let new = source.float_with([8], dtype, |unit| 2.0 * unit + 0.2);
                vector.inplace(|old| old.slice_assign(0..8, new));
            }
            None => self.weight.inplace(|old| old * -2.0),
        }
    }
}

fn folding() -> Device {
    private(|settings| {
        untuned(settings);
        settings.default_winner = Some(Winner::Kernel);
    })
}

fn has_fusion_plan(device: &Device) -> bool {
    ["gfx1030", "gfx90a", "sm_90"].contains(&&*burn_miopen::info(device).architecture)
}

fn image(source: &mut Source, dtype: DType) -> Tensor<4> {
    let is_last = platform() == Platform::Cuda && dtype != DType::F32;
    let view = if is_last { View::ChannelsLast } else { View::Packed };
    let image = source.viewed(view).float([2, 8, 9, 9], dtype);
    source.viewed(View::Packed);
    image
}

#[test]
fn a_copy_is_made_once_and_again_after_each_write() {
    for dtype in [DType::F32, DType::BF16] {
        let device = folding();
        agree_with_f64(&device, |source| {
            let (mut layer, x) = (Layer::new(source, dtype), image(source, dtype));
            let mut results = Vec::new();
            for which in 0..5 {
                results.push(layer.forward(&x).into_data());
                let (before, again) = (stats(&device), layer.forward(&x));
                source.device.sync().unwrap();
                let after = stats(&device);
                // On `host` the weight is a matrix, which the product reads as it can.
                assert!(
                    after.transpositions == before.transpositions || platform() == Platform::Host
                );
                assert!(
                    after.fusion_plans == before.fusion_plans || after.launches == before.launches
                );
                results.push(again.into_data());
                layer.change(which, source, dtype);
            }
            results.push(layer.forward(&x).into_data());
            results
        });
    }
}

#[test]
fn a_copy_that_can_serve_no_more_makes_way_for_the_next() {
    let (device, dtype) = (folding(), DType::F32);
    let source = &mut Source::new(device.clone());
    let (mut layer, x) = (Layer::new(source, dtype), image(source, dtype));
    let in_use = [0, 1, 2, 3].map(|which| {
        match which % 2 {
            0 => layer.change(which, source, dtype),
            _ => layer.vectors[which] = source.float_with([8], dtype, |unit| unit + 0.2),
        }
        layer.forward(&x).into_data();
        device.memory_pool_usage().unwrap().bytes_in_use
    });
    assert_eq!(in_use, [in_use[0]; 4]);
}

#[test]
fn a_replay_sees_each_write_and_eager_work_sees_those_of_a_replay() {
    let dtype = DType::F32;
    let device = folding();
    agree_on(&device, |source| {
        let (layer, x) = (RefCell::new(Layer::new(source, dtype)), image(source, dtype));
        let device = source.device.clone();
        let mut reader = capture(&device, || layer.borrow().forward(&x));
        let mut results = Vec::new();
        for which in 0..5 {
            layer.borrow_mut().change(which, source, dtype);
            // SAFETY: this backend keeps a graph's memory alive, and has one stream.
            results.extend([(); 2].map(|()| unsafe { reader.replay() }.to_data()));
        }
        // A backend may run a closure any number of times while it captures.
        let factor = RefCell::new(Tensor::<4>::ones([1; 4], (&device, dtype)));
        let rescale = |old: Tensor<4>| old * factor.borrow().clone();
        let mut writer = capture(&device, || layer.borrow_mut().weight.inplace(rescale));
        factor.borrow_mut().inplace(|one| one * -1.25);
        for _ in 0..2 {
            results.push(layer.borrow().forward(&x).into_data());
            // SAFETY: as above.
            unsafe {
                writer.replay();
                results.push(reader.replay().to_data());
            }
        }
        assert!(device == Device::flex() || (reader.is_hardware() && writer.is_hardware()));
        results
    });
    let stats = stats(&device);
    assert!(!has_fusion_plan(&device) || stats.vendor_calls.convolution_forward == 0, "{stats}");
}

#[test]
fn a_norm_that_is_not_finite_gives_the_values_of_its_steps() {
    let (scale, mean, variance) = (0, 2, 3);
    let infinite = f32::INFINITY;
    let changes = [(scale, infinite), (scale, -infinite), (variance, -1e-5), (mean, infinite)];
    for (which, value) in changes {
        // An infinite mean makes only the bias infinite.
        let unfolded_runs = if which == mean { 0 } else { 4 };
        let device = folding();
        agree_on(&device, |source| {
            let (mut layer, x) = (Layer::new(source, DType::F32), image(source, DType::F32));
            // Often enough for templates, before and after.
            let mut results = Vec::from_iter((0..4).map(|_| layer.forward(&x).into_data()));
            layer.vectors[which].inplace(|old| old.slice_fill(3..4, value));
            results.extend((0..4).map(|_| layer.forward(&x).into_data()));
            layer.change(which, source, DType::F32);
            results.extend((0..4).map(|_| layer.forward(&x).into_data()));
            results
        });
        if has_fusion_plan(&device) {
            let stats = stats(&device);
            let unfolded = stats.fallbacks.iter().find(|it| it.reason.contains("not folded"));
            let unfused = stats.vendor_calls.convolution_forward;
            assert_eq!([unfused, unfolded.map_or(0, |it| it.count)], [unfolded_runs; 2], "{stats}");
        }
    }
}

#[test]
fn a_replay_fails_rather_than_fold_a_scale_that_has_become_infinite() {
    let device = folding();
    let source = &mut Source::new(device.clone());
    let layer = RefCell::new(Layer::new(source, DType::F32));
    let x = image(source, DType::F32);
    let mut graph = capture(&device, || layer.borrow().forward(&x));
    layer.borrow_mut().vectors[0].inplace(|old| old.slice_fill(3..4, f32::INFINITY));
    // SAFETY: this backend keeps a graph's memory alive, and has one stream.
    let replayed = catch_unwind(AssertUnwindSafe(|| unsafe { graph.replay() }.to_data()));
    if has_fusion_plan(&device) {
        let message = replayed.unwrap_err().downcast::<String>().unwrap();
        assert!(message.contains("capture the work again"), "{message}");
    } else {
        assert_agrees(&replayed.unwrap(), &layer.borrow().forward(&x).into_data(), "the replay");
    }
}

#[test]
fn by_default_only_a_norm_that_stays_is_waited_for() {
    let device = private(|settings| settings.default_winner = Some(Winner::Kernel));
    let source = &mut Source::new(device.clone());
    let (mut layer, x) = (Layer::new(source, DType::F32), image(source, DType::F32));
    let mut waits = |changed: Option<usize>| {
        let before = stats(&device).host_synchronizations;
        for _ in 0..4 {
            changed.inspect(|&which| layer.change(which, source, DType::F32));
            // As a teacher network that is shown two views.
            (0..2).for_each(|_| drop(layer.forward(&x).into_data()));
        }
        stats(&device).host_synchronizations - before - 8
    };
    let (scale, weight) = (Some(0), Some(4));
    waits(scale);
    let folds = u64::from(has_fusion_plan(&device));
    assert_eq!([scale, None, None, weight].map(waits), [0, folds, 0, 0]);
}

#[test]
fn a_first_layer_of_few_channels_agrees_with_its_taps_moved_into_channels() {
    let device = private(|settings| settings.format = Some(Format::ChannelsLast));
    // A whole window fits into the channels, and then only a row does.
    for (size, stride, dilation, filters) in
        [([3, 2], [4, 5], [2, 1], 32), ([2, 7], [2, 16], [1, 2], 64)]
    {
        let layer = |source: &mut Source, is_trained: bool| {
            let x = source.viewed(View::Flipped).float([2, 3, 150, 147], DType::BF16);
            let weight =
                source.viewed(View::Packed).float([filters, 3, size[0], size[1]], DType::BF16);
            let weight = if is_trained { source.track(weight) } else { weight };
            conv2d(x, weight, None, ConvOptions::new(stride, [0, 2], dilation, 1))
        };
        agree_with_f64(&device, |source| with_gradients(source, |source| layer(source, true)));
        agree_with_f64(&device, |source| {
            let [scale, shift, mean, variance] =
                [(); 4].map(|()| source.float_with([filters], DType::BF16, |unit| unit + 0.2));
            vec![
                relu(batch_norm(layer(source, false), scale, shift, mean, variance, 1e-5))
                    .into_data(),
            ]
        });
    }
}
