//! Data-parallel training, with one process for each GPU, on RCCL.
//!
//! Start the program with `torchrun --no-python`, `srun` or `mpirun`. Without a launcher it is a world
//! of one, and runs as any other.
//!
//! ```
//! use burn::nn::LinearConfig;
//! use burn::optim::SgdConfig;
//! use burn::tensor::Tensor;
//!
//! let world = burn_miopen::distributed::world()?;
//! let device = world.device().autodiff();
//! let mut model = world.broadcast_module(LinearConfig::new(8, 1).init(&device))?;
//! let mut optimizer = SgdConfig::new().init();
//!
//! let samples = Tensor::<2>::ones([64, 8], &device).slice(world.shard(64));
//! let gradients = world.backward(&model, |model| model.forward(samples).square().mean())?;
//! model = optimizer.step(0.01, model, gradients);
//! # Ok::<(), burn_miopen::Error>(())
//! ```

mod modules;

use std::ops::Range;
use std::sync::OnceLock;

use burn_miopen_backend::Ranks;
pub use burn_miopen_backend::core::ops::collective::Reduction;
use burn_miopen_backend::core::ops::collective::{Collective, Membership};
use burn_tensor::kind::Basic;
use burn_tensor::{Device, Tensor};

use crate::{Error, seat};

/// The processes of this job. The first call opens this one's GPU and waits for the others, and later
/// calls give the same world.
///
/// Make that call first in `main`. It sets `NCCL_COMM_ID` unless the launcher has, which is safe only
/// while the process has one thread.
///
/// # Errors
/// If a launcher's variable is bad, if RCCL does not load, if a world of several has no GPUs, or if
/// the other ranks do not come within `BURN_MIOPEN_COLLECTIVE_TIMEOUT`.
pub fn world() -> Result<&'static World, Error> {
    static WORLD: OnceLock<Result<World, Error>> = OnceLock::new();
    let join = || {
        crate::add_build_hint();
        Ranks::join(Membership::from_env()?).map(World)
    };
    WORLD.get_or_init(join).as_ref().map_err(Error::clone)
}

/// The processes of a job, as one of them sees them.
///
/// Every rank must call the same collectives in the same order, on tensors of one shape and type. A
/// call returns when its result is complete, and that result has no autodiff history.
///
/// # Errors
/// If the ranks' calls differ, or one rank's operand is an error, each rank gets an error that says so,
/// and the world stays usable. If a rank dies or stays away for `BURN_MIOPEN_COLLECTIVE_TIMEOUT`, that
/// call and all later ones fail. No tensor is harmed either way, so the model can still be saved.
pub struct World(Ranks);

impl World {
    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.membership.rank
    }

    /// How many processes there are.
    pub fn size(&self) -> usize {
        self.0.membership.size
    }

    /// This process's device.
    pub fn device(&self) -> Device {
        seat::wrap(self.0.device)
    }

    /// This rank's share of `len` samples. All shares are equal, to keep the ranks in step,
    /// and the last `len % size` samples are left out. Shuffle with one seed on all ranks first.
    pub fn shard(&self, len: usize) -> Range<usize> {
        let share = len / self.size();
        self.rank() * share..(self.rank() + 1) * share
    }

    /// The ranks' tensors, combined element by element. They hold floats, `i32` or `i64`.
    pub fn all_reduce<const D: usize, K: Basic>(
        &self,
        tensor: Tensor<D, K>,
        reduction: Reduction,
    ) -> Result<Tensor<D, K>, Error> {
        self.run("", Collective::AllReduce(reduction), tensor)
    }

    /// This rank's share of what [`Self::all_reduce`] gives, along the first axis.
    pub fn reduce_scatter<const D: usize, K: Basic>(
        &self,
        tensor: Tensor<D, K>,
        reduction: Reduction,
    ) -> Result<Tensor<D, K>, Error> {
        self.run("", Collective::ReduceScatter(reduction), tensor)
    }

    /// The ranks' tensors in their order, joined along the first axis.
    pub fn all_gather<const D: usize, K: Basic>(
        &self,
        tensor: Tensor<D, K>,
    ) -> Result<Tensor<D, K>, Error> {
        self.run("", Collective::AllGather, tensor)
    }

    /// The tensor of the rank `root`.
    pub fn broadcast<const D: usize, K: Basic>(
        &self,
        tensor: Tensor<D, K>,
        root: usize,
    ) -> Result<Tensor<D, K>, Error> {
        self.run("", Collective::Broadcast(root), tensor)
    }

    /// Returns once every rank has called it, and finished its thread's work on its device.
    pub fn barrier(&self) -> Result<(), Error> {
        self.meet(" for a barrier")
    }

    fn meet(&self, purpose: &str) -> Result<(), Error> {
        let nothing = Tensor::<1>::zeros([0], &self.device());
        self.run(purpose, Collective::AllGather, nothing).map(drop)
    }

    fn run<const D: usize, K: Basic>(
        &self,
        purpose: &str,
        collective: Collective,
        tensor: Tensor<D, K>,
    ) -> Result<Tensor<D, K>, Error> {
        self.0.run(purpose, collective, operand(tensor)?).map(seat::wrap_tensor)
    }
}

fn operand<const D: usize, K: Basic>(
    tensor: Tensor<D, K>,
) -> Result<burn_miopen_backend::MiopenTensor, Error> {
    let refusal = "a collective takes a tensor of the world's device that is not quantized";
    seat::unwrap_values(tensor).ok_or_else(|| Error::Invalid(refusal.into()))
}

impl std::fmt::Debug for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "World(rank {} of {})", self.rank(), self.size())
    }
}
