//! What an operation costs the CPU, on tensors so small that the device keeps up.

use std::time::Instant;

use burn::tensor::activation::relu;
use burn::tensor::module::{batch_norm, batch_norm_train, conv2d, max_pool2d};
use burn::tensor::ops::{ConvOptions, MaxPoolOptions};
use burn::tensor::{DType, Distribution, Tensor};

const REPEATS: usize = 500;
const ROUNDS: usize = 7;

pub fn run() {
    let (device, _) =
        super::device::open(DType::F32, |it| it.plans.search = burn_miopen::Search::Find);
    let random = |shape: [usize; 4]| Tensor::<4>::random(shape, Distribution::Default, &device);
    let (weight, vector) = (random([8, 8, 1, 1]), || random([8, 1, 1, 1]).reshape([8]));
    let [scale, shift, mean, variance] = [(); 4].map(|()| vector());
    let conv = |x| conv2d(x, weight.clone(), None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
    let norm =
        |x| batch_norm(x, scale.clone(), shift.clone(), mean.clone(), variance.clone(), 1e-5);
    let cases: [(&str, &dyn Fn(Tensor<4>) -> Tensor<4>); 8] = [
        ("view", &|x| x.swap_dims(2, 3)),
        ("elementwise, in a chain", &|x| x + 1.0),
        ("reduction", &|x| x.sum_dim(3).expand([2, 8, 4, 4])),
        ("matmul", &|x| x.clone().matmul(x)),
        ("max pool", &|x| {
            max_pool2d(x, MaxPoolOptions::new([3; 2]).with_stride([1; 2]).with_padding([1; 2]))
        }),
        ("convolution", &conv),
        ("convolution, norm, relu", &|x| relu(norm(conv(x)))),
        ("training norm", &|x| batch_norm_train(x, scale.clone(), shift.clone(), 1e-5).output),
    ];
    for (name, operation) in cases {
        let mut rounds = [(); ROUNDS].map(|()| {
            let x = random([2, 8, 4, 4]);
            device.sync().expect("the input is drawn");
            let start = Instant::now();
            let _held = (0..REPEATS).fold(x, |x, _| operation(x));
            device.flush().expect("the operations are queued");
            start.elapsed().as_secs_f64()
        });
        rounds.sort_by(f64::total_cmp);
        let micros = rounds[ROUNDS / 2] / REPEATS as f64 * 1e6;
        println!(r#"{{"operation": "{name}", "host_us": {micros:.2}}}"#);
    }
}
