//! A process that no launcher has started is a world of one, on any platform.

use burn::nn::LinearConfig;
use burn::tensor::{DType, Tensor, TensorData};
use burn_miopen::distributed::{Reduction, world};

use crate::harness::*;

#[test]
fn alone_a_collective_gives_its_operand_and_refuses_what_a_larger_world_would() {
    let world = world().unwrap();
    assert_eq!((world.rank(), world.size(), world.shard(7)), (0, 1, 0..7));
    let x = Tensor::<1>::from_floats([1.0, 2.0], &world.device());
    let results = [
        world.all_reduce(x.clone(), Reduction::Mean),
        world.reduce_scatter(x.clone(), Reduction::Sum),
        world.all_gather(x.clone()),
        world.broadcast(x.clone(), 0),
    ];
    for result in results {
        assert_eq!(result.unwrap().into_data(), TensorData::from([1.0_f32, 2.0]));
    }
    world.barrier().unwrap();

    let refusals = [
        (world.broadcast(x.clone(), 1).map(drop), "the last rank is 0"),
        (world.all_reduce(x.clone().int().cast(DType::I16), Reduction::Sum).map(drop), "cast it"),
        (world.all_gather(x.to_device(&private(untuned))).map(drop), "the tensor is on"),
    ];
    for (result, cause) in refusals {
        assert!(result.clone().unwrap_err().to_string().contains(cause), "{result:?}");
    }

    let device = world.device().autodiff();
    let model = world.broadcast_module(LinearConfig::new(2, 1).init(&device)).unwrap();
    let gradients =
        world.backward(&model, |it| it.forward(Tensor::<2>::ones([3, 2], &device)).sum());
    let gradient = gradients.unwrap().get::<2>(model.weight.id).unwrap();
    assert_eq!(gradient.into_data(), TensorData::from([[3.0_f32]; 2]));
}
