//! The bytes that each family of kernels moves in a second, as a share of what a copy moves.

use std::time::Instant;

use burn::tensor::activation::{relu, softmax};
use burn::tensor::module::{
    adaptive_avg_pool2d, avg_pool2d, batch_norm, batch_norm_train, layer_norm, max_pool2d,
};
use burn::tensor::ops::{AvgPoolOptions, MaxPoolOptions};
use burn::tensor::{DType, Device, Distribution, Tensor};
use burn_miopen_backend::core::hal::Format;

/// Many times the size of any GPU's cache.
const SHAPE: [usize; 4] = [128, 256, 56, 56];
const REPEATS: usize = 10;
const ROUNDS: usize = 5;

/// A name, how many times the tensor's bytes the kernels must move, and the work.
type Case<'a> = (&'a str, f64, &'a dyn Fn() -> Box<dyn std::any::Any>);

pub fn run() {
    for (dtype_name, dtype) in [("bf16", DType::BF16), ("f32", DType::F32)] {
        for (layout, format) in [("last", Format::ChannelsLast), ("first", Format::ChannelsFirst)] {
            let (device, _) = super::device::open(dtype, |settings| {
                (settings.format, settings.plans.search) =
                    (Some(format), burn_miopen::Search::Find);
            });
            each_family(&device, format, |family, speed, copy| {
                println!(
                    r#"{{"family": "{family}", "dtype": "{dtype_name}", "channels": "{layout}", "gb_per_s": {:.0}, "of_copy": {:.2}}}"#,
                    speed / 1e9,
                    speed / copy
                );
            });
            device.memory_cleanup();
        }
    }
}

fn each_family(device: &Device, format: Format, report: impl Fn(&str, f64, f64)) {
    let [batch, channels, height, width] = SHAPE;
    let random = |shape: [usize; 4]| Tensor::<4>::random(shape, Distribution::Default, device);
    let image = |[batch, channels, height, width]: [usize; 4]| match format {
        Format::ChannelsFirst => random([batch, channels, height, width]),
        Format::ChannelsLast => random([batch, height, width, channels]).permute([0, 3, 1, 2]),
    };
    let (x, other) = (image(SHAPE), image(SHAPE));
    let vector = |len| random([len, 1, 1, 1]).reshape([len]);
    let [scale, shift, mean, variance] = [(); 4].map(|()| vector(channels));
    let (rows, row_scale) =
        (random([1, 1, batch * height * width / 4, 4 * channels]), vector(4 * channels));
    let norm = |x| batch_norm_train(x, scale.clone(), shift.clone(), 1e-5).output;
    let pool =
        |x| max_pool2d(x, MaxPoolOptions::new([3; 2]).with_stride([2; 2]).with_padding([1; 2]));
    let pooled = pool(other.clone());
    // The weights of the sum are the gradient that enters. Nobody holds the sum, so it is dropped.
    // Autodiff writes that gradient out once, and the cases count those bytes.
    let with_gradient = |layer: &dyn Fn(Tensor<4>) -> Tensor<4>, weights: &Tensor<4>| {
        let x = x.clone().autodiff().require_grad();
        let y = layer(x.clone());
        let gradients = (y.clone() * weights.clone().autodiff()).sum().backward();
        Box::new((y.without_autodiff(), x.grad(&gradients)))
    };
    let bytes = SHAPE.iter().product::<usize>() as f64 * x.dtype().size() as f64;
    // Indices take four bytes, and there is one for every four inputs.
    let indices = 1.0 / x.dtype().size() as f64;
    let cases: [Case; 14] = [
        ("copy", 2.0, &|| Box::new(rows.clone().neg())),
        ("elementwise", 3.0, &|| Box::new(relu(x.clone() * 2.0 + other.clone()))),
        ("inference norm, residual, relu", 3.0, &|| {
            let [scale, shift, mean, variance] =
                [&scale, &shift, &mean, &variance].map(Clone::clone);
            Box::new(relu(
                batch_norm(x.clone(), scale, shift, mean, variance, 1e-5) + other.clone(),
            ))
        }),
        ("training norm, relu", 3.0, &|| Box::new(relu(norm(x.clone())))),
        ("training norm, and its gradient", 9.0, &|| {
            let (scale, shift) = (scale.clone().autodiff(), shift.clone().autodiff());
            with_gradient(
                &|x| batch_norm_train(x, scale.clone(), shift.clone(), 1e-5).output,
                &other,
            )
        }),
        ("sum", 1.0, &|| Box::new(x.clone().sum())),
        ("sum of each channel", 1.0, &|| Box::new(x.clone().sum_dims(&[0, 2, 3]))),
        ("sum of each row", 1.0, &|| Box::new(rows.clone().sum_dim(3))),
        ("softmax", 2.0, &|| Box::new(softmax(rows.clone(), 3))),
        ("layer norm", 2.0, &|| Box::new(layer_norm(rows.clone(), row_scale.clone(), None, 1e-5))),
        ("max pool", 1.25, &|| Box::new(pool(x.clone()))),
        ("max pool, and its gradient", 3.0 + 2.0 * indices, &|| with_gradient(&pool, &pooled)),
        ("average pool", 1.25, &|| Box::new(avg_pool2d(x.clone(), AvgPoolOptions::new([2; 2])))),
        ("global average pool", 1.0, &|| Box::new(adaptive_avg_pool2d(x.clone(), [1; 2]))),
    ];
    let speeds = cases.map(|(name, passes, work)| (name, passes * bytes / seconds(device, work)));
    speeds.iter().for_each(|&(name, speed)| report(name, speed, speeds[0].1));
}

fn seconds<T>(device: &Device, work: impl Fn() -> T) -> f64 {
    let mut rounds = [(); ROUNDS].map(|()| {
        device.sync().expect("the inputs are there");
        let start = Instant::now();
        for _ in 0..REPEATS {
            let _held = work();
            device.flush().expect("the work is queued");
        }
        device.sync().expect("the work succeeds");
        start.elapsed().as_secs_f64()
    });
    rounds.sort_by(f64::total_cmp);
    rounds[ROUNDS / 2] / REPEATS as f64
}
