//! Several processes, each with an emulated GPU, on the emulator's RCCL.

use std::thread::sleep;
use std::time::Duration;

use burn::module::{Module, Param};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsAccumulator, GradientsParams};
use burn::tensor::activation::relu;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use burn_miopen::amp::{LossScaler, autocast};
use burn_miopen::distributed::{Reduction, World, world};
use burn_miopen::{Error, explain, stats};

use crate::child::{is_child, rerun_ranks};
use crate::harness::{Source, View, assert_agrees, numbers};

const IMPATIENT: (&str, &str) = ("BURN_MIOPEN_COLLECTIVE_TIMEOUT", "5");

#[track_caller]
fn assert_fails<T>(result: Result<T, Error>, cause: &str) {
    let error = result.err().expect(cause).to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn each_collective_combines_the_tensors_of_three_ranks() {
    if !is_child() {
        return rerun_ranks(0..3, 3, &[]);
    }
    let world = world().unwrap();
    let (rank, device) = (world.rank(), world.device());
    assert_eq!(
        (device.clone(), world.shard(10)),
        (burn_miopen::device(rank % burn_miopen::devices().len()), 3 * rank..3 * rank + 3)
    );
    for dtype in [DType::F32, DType::F16, DType::BF16, DType::F64] {
        let of_all = |device: &Device| {
            let mut source = Source::new(device.clone());
            [View::Packed, View::Transposed, View::Packed]
                .map(|view| source.viewed(view).float([6, 2], dtype).abs() * 2.0)
        };
        let (own, all) = (of_all(&device)[rank].clone(), of_all(&Device::flex()));
        let stacked = Tensor::stack::<3>(all.to_vec(), 0);
        let pairs = [
            (
                world.all_reduce(own.clone(), Reduction::Sum),
                stacked.clone().sum_dim(0).squeeze_dim(0),
            ),
            (
                world.all_reduce(own.clone(), Reduction::Mean),
                stacked.clone().mean_dim(0).squeeze_dim(0),
            ),
            (
                world.all_reduce(own.clone(), Reduction::Max),
                stacked.clone().max_dim(0).squeeze_dim(0),
            ),
            (
                world.reduce_scatter(own.clone(), Reduction::Min),
                stacked.min_dim(0).squeeze_dim(0).narrow(0, 2 * rank, 2),
            ),
            (world.all_gather(own.clone()), Tensor::cat(all.to_vec(), 0)),
            (world.broadcast(own, 1), all[1].clone()),
        ];
        for (at, (got, want)) in pairs.into_iter().enumerate() {
            assert_agrees(&got.unwrap().into_data(), &want.into_data(), &format!("call {at}"));
        }
    }
    let number = Tensor::<1, Int>::full([1], rank as i32, &device);
    assert_eq!(world.all_reduce(number.clone(), Reduction::Sum).unwrap().into_scalar::<i32>(), 3);
    let flags = world.all_gather(number.equal_elem(1)).unwrap();
    assert_eq!(flags.into_data(), TensorData::from([false, true, false]));
    world.barrier().unwrap();
}

#[test]
fn a_call_that_one_rank_gets_wrong_fails_on_all_and_the_world_goes_on() {
    if !is_child() {
        return rerun_ranks(0..2, 2, &[]);
    }
    let world = world().unwrap();
    let (rank, device) = (world.rank(), world.device());
    let ones = |len| Tensor::<1>::ones([len], &device);
    let sum = |tensor| world.all_reduce(tensor, Reduction::Sum);
    assert_fails(
        sum(ones(2 + rank)),
        "rank 0 calls AllReduce(Sum) of f32[2], and rank 1 AllReduce(Sum) of f32[3]",
    );
    assert_fails(
        sum(ones(2).cast([DType::F32, DType::F16][rank])),
        "rank 1 AllReduce(Sum) of f16[2]",
    );
    assert_fails(if rank == 0 { world.barrier() } else { sum(ones(2)).map(drop) }, "for a barrier");
    assert_fails(world.reduce_scatter(ones(3), Reduction::Sum), "cannot share its first axis");
    let picked = ones(2).select(0, Tensor::from_ints([7 * rank as i32], &device));
    assert_fails(sum(picked), "rank 1 could not take part: select");

    let layers =
        |count, width| vec![LinearConfig::new(2, width).init(&device.clone().autodiff()); count];
    assert_fails(world.broadcast_module(layers(1, 2 + rank)), "for parameter 0 of a module");
    assert_fails(world.broadcast_module(layers(rank, 2)), "for the end of a module");
    let model = layers(1, 2 + rank);
    let x = Tensor::<2>::ones([1, 2], &device.clone().autodiff());
    assert_fails(
        world.backward(&model, |it| it[0].forward(x).sum()),
        "the ranks make different calls",
    );
    assert_eq!(sum(ones(1)).unwrap().into_scalar::<f32>(), 2.0);
}

#[test]
fn a_rank_that_dies_is_named_as_the_cause_and_harms_no_tensor() {
    if !is_child() {
        return rerun_ranks(0..2, 2, &[]);
    }
    let world = world().unwrap();
    let x = Tensor::<1>::ones([4], &world.device()) * 3.0;
    world.barrier().unwrap();
    if world.rank() == 0 {
        assert_fails(world.all_reduce(x.clone(), Reduction::Sum), "another rank has died");
        assert_fails(world.barrier(), "another rank has died");
        assert_eq!(x.sum().into_scalar::<f32>(), 12.0);
    }
}

#[test]
fn a_rank_that_is_stuck_is_given_up_on() {
    if !is_child() {
        let folder = tempfile::tempdir().unwrap();
        let sign = ("BURN_MIOPEN_TEST_SIGN", &*format!("{}/given up", folder.path().display()));
        return rerun_ranks(0..2, 2, &[("BURN_MIOPEN_COLLECTIVE_TIMEOUT", "15"), sign]);
    }
    let (world, sign) = (world().unwrap(), std::env::var("BURN_MIOPEN_TEST_SIGN").unwrap());
    if world.rank() == 0 {
        let outcome = world.barrier();
        std::fs::write(&sign, "").unwrap();
        assert_fails(outcome, "has not taken part within 15s");
    }
    while !std::fs::exists(&sign).unwrap() {
        sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_rank_that_never_comes_is_given_up_on() {
    if !is_child() {
        return rerun_ranks(0..1, 2, &[IMPATIENT]);
    }
    assert_fails(world(), "joining 2 ranks at 127.0.0.1:");
}

#[test]
fn a_late_rank_0_is_waited_for_longer_than_the_library_would() {
    if !is_child() {
        return rerun_ranks(0..2, 2, &[]);
    }
    if std::env::var("RANK").unwrap() == "0" {
        sleep(Duration::from_secs(2));
    }
    assert_eq!(world().unwrap().size(), 2);
}

#[derive(Module, Debug)]
struct Network {
    convolution: Conv2d,
    norm: BatchNorm,
    /// Only some samples reach this, and none the next.
    expert: Linear,
    unused: Linear,
    head: Linear,
}

impl Network {
    fn new(device: &Device, seed: u64) -> Self {
        device.seed(seed);
        let linear = |outputs| LinearConfig::new(16, outputs).init(device);
        let network = Self {
            convolution: Conv2dConfig::new([2, 4], [3, 3]).with_bias(false).init(device),
            norm: BatchNormConfig::new(4).init(device),
            expert: linear(16),
            unused: linear(1),
            head: linear(3),
        };
        // Parameters are drawn when they are first read.
        network.parameters();
        network
    }

    fn parameters(&self) -> Tensor<1> {
        let layers = [&self.expert, &self.unused, &self.head];
        let weights = layers.map(|it| it.weight.val().flatten(0, 1));
        let others = [self.convolution.weight.val().flatten(0, 3), self.norm.gamma.val()];
        let biases = layers.map(|it| it.bias.as_ref().unwrap().val());
        Tensor::cat([&weights[..], &biases, &others].concat(), 0).inner()
    }

    /// In the second step, only the second batch takes the expert.
    fn loss(&self, step: usize, batch: usize) -> Tensor<1> {
        let mut source = Source::new(self.head.weight.device());
        let images =
            source.float([4, 2, 4, 4], DType::F32).mul_scalar((1 + batch + 2 * step) as f32).sin();
        let mut x = relu(self.norm.forward(self.convolution.forward(images))).flatten::<2>(1, 3);
        if (step, batch) != (1, 0) {
            x = self.expert.forward(x);
        }
        (self.head.forward(x) - 1.0).square().mean()
    }
}

fn trained(
    mut network: Network,
    gradients: impl Fn(&Network, usize) -> GradientsParams,
) -> Tensor<1> {
    let mut optimizer = AdamWConfig::new().with_weight_decay(0.5).with_epsilon(1e-2).init();
    for step in 0..3 {
        let gradients = gradients(&network, step);
        network = optimizer.step(0.05, network, gradients);
    }
    network.parameters()
}

#[track_caller]
fn assert_equal_on_all(world: &World, values: &Tensor<1>) {
    let of_first = world.broadcast(values.clone(), 0).unwrap();
    assert_eq!(of_first.into_data().as_bytes(), values.to_data().as_bytes());
}

#[test]
fn two_ranks_end_with_the_parameters_of_one_process_that_accumulates_their_batches() {
    if !is_child() {
        return rerun_ranks(0..2, 2, &[]);
    }
    let world = world().unwrap();
    let (rank, device) = (world.rank(), world.device().autodiff());
    let alone = trained(Network::new(&device, 0), |network, step| {
        let mut sum = GradientsAccumulator::new();
        for batch in 0..2 {
            let gradients = (network.loss(step, batch) / 2.0).backward();
            sum.accumulate(network, GradientsParams::from_grads(gradients, network));
        }
        sum.grads()
    });
    let start = || world.broadcast_module(Network::new(&device, rank as u64)).unwrap();
    let overlapped =
        trained(start(), |it, step| world.backward(it, |it| it.loss(step, rank)).unwrap());
    let afterwards = trained(start(), |it, step| {
        let own = GradientsParams::from_grads(it.loss(step, rank).backward(), it);
        world.average_gradients(own, it).unwrap()
    });
    let moved = (alone.clone() - start().parameters()).abs().max().into_scalar::<f32>();
    assert!(moved > 0.1, "{moved}");
    for result in [overlapped, afterwards] {
        assert_equal_on_all(world, &result);
        assert_agrees(&result.into_data(), &alone.to_data(), "the parameters");
    }
    let resent = stats(&device).fallbacks.into_iter().find(|it| it.op == "gradient overlap");
    assert_eq!(resent.unwrap().count, 1, "only the second step's passes differ");
}

#[test]
fn an_overflow_on_one_rank_skips_the_step_on_all() {
    if !is_child() {
        return rerun_ranks(0..2, 2, &[]);
    }
    let world = world().unwrap();
    let device = world.device().autodiff();
    let (weight, scaler) =
        (Param::from_tensor(Tensor::<2>::ones([1, 1], &device)), LossScaler::new(&device));
    let gradient = |slopes: [f32; 2]| {
        let loss = |it: &Param<Tensor<2>>| {
            Tensor::ones([1, 1], &device).matmul(it.val()) * slopes[world.rank()]
        };
        let scaled = autocast(DType::F16, || world.backward(&weight, |it| scaler.scale(loss(it))));
        Some(scaler.unscale(scaled.unwrap(), &weight)?.get::<2>(weight.id)?.into_scalar::<f32>())
    };
    assert_eq!([[0.25, 8.0], [0.25, 0.75]].map(gradient), [None, Some(0.5)]);
}

#[test]
fn a_full_bucket_leaves_before_the_backward_pass_ends() {
    if !is_child() {
        return rerun_ranks(0..2, 2, &[]);
    }
    let world = world().unwrap();
    let device = world.device().autodiff();
    let shapes = [[1, 4], [7 << 18, 4]];
    let model = shapes.map(|shape| Param::from_tensor(Tensor::<2>::ones(shape, &device)));
    let rank = world.rank() as f32;
    let forward =
        |[first, last]: &[Param<Tensor<2>>; 2]| (first.val().sin() * rank * last.val()).sum();
    let (gradients, explanation) = explain(&device, || world.backward(&model, forward)).unwrap();
    let mean = gradients.unwrap().get::<2>(model[1].id).unwrap().max().into_data();
    assert!((numbers(&mean)[0] - 1_f64.sin() / 2.0).abs() < 1e-6, "{mean}");
    let place = |name: &str| {
        explanation.nodes().iter().position(|it| it.operations.iter().any(|it| it == name))
    };
    assert!(place("cat").unwrap() < place("Cos").unwrap(), "{explanation}");
}
