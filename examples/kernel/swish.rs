//! An activation with kernels of its own, which Burn's autodiff takes as one operation.

use burn::tensor::{DType, Tensor};
use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::base::Checkpointer;
use burn_autodiff::checkpoint::strategy::NoCheckpointing;
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{Backward, Ops, OpsKind, unary};
use burn_miopen::kernel::Launch;
// The name of the seat that burn-miopen has in Burn.
use burn_ndarray::NdArray as Miopen;

const SOURCE: &str = include_str!("swish.hip");
const THREADS: usize = 256;
const MOST_BLOCKS: usize = 4096;

/// `x * sigmoid(beta * x)`, for `f32` with or without autodiff.
pub fn swish<const D: usize>(x: Tensor<D>, beta: f32) -> Tensor<D> {
    if !x.device().is_autodiff() {
        return launch("swish", [x], beta);
    }
    let tracked = x.try_into_primitive::<Autodiff<Miopen>>().expect("it is burn-miopen's");
    let (x, node) = tracked.into_parts();
    let x = Tensor::<D>::from_primitive::<Miopen>(x);
    let y = launch("swish", [x.clone()], beta).try_into_primitive::<Miopen>().expect("it is too");
    let y = match Swish::<D>.prepare::<NoCheckpointing>([node]).compute_bound().stateful() {
        OpsKind::Tracked(operation) => operation.finish((x, beta), y),
        OpsKind::UnTracked(operation) => operation.finish(y),
    };
    Tensor::from_primitive::<Autodiff<Miopen>>(y)
}

#[derive(Debug)]
struct Swish<const D: usize>;

impl<const D: usize> Backward<Miopen, 1> for Swish<D> {
    type State = (Tensor<D>, f32);

    fn backward(self, ops: Ops<Self::State, 1>, grads: &mut Gradients, _: &mut Checkpointer) {
        let (x, beta) = ops.state;
        unary::<Miopen, _>(ops.parents, ops.node, grads, |y_grad| {
            let x_grad =
                launch("swish_gradient", [x, Tensor::from_primitive::<Miopen>(y_grad)], beta);
            x_grad.try_into_primitive::<Miopen>().expect("it is burn-miopen's")
        });
    }
}

/// Either kernel, on inputs of one shape.
fn launch<const D: usize, const N: usize>(
    name: &str,
    inputs: [Tensor<D>; N],
    beta: f32,
) -> Tensor<D> {
    let (device, shape) = (inputs[0].device(), inputs[0].shape());
    let len = shape.num_elements();
    let launch = inputs.into_iter().fold(Launch::new(&device, name, SOURCE), Launch::input);
    let launch = launch.output(shape, DType::F32).scalar(beta).scalar(len as i64);
    let blocks = len.div_ceil(THREADS).min(MOST_BLOCKS);
    // SAFETY: both kernels visit each position below `len`, which is the length of every tensor.
    let outputs = unsafe { launch.run(blocks as u32, THREADS as u32) };
    outputs.unwrap_or_else(|error| panic!("{error}")).take()
}
