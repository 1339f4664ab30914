//! Your own convolution, tried ahead of the vendor's.
//!
//! Give an [`Engine`] to [`DeviceBuilder::engine`](crate::DeviceBuilder::engine). It is offered each
//! new [`Convolution`], and its answer is kept in the device's plan cache. `examples/engine` has a
//! useful one.
//!
//! ```standalone_crate
//! use burn::tensor::{DType, Tensor, module::conv2d, ops::ConvOptions};
//! use burn_miopen::Platform;
//! use burn_miopen::engine::{Answer, Convolution, Direction, Engine, Failure, Planner};
//!
//! const SOURCE: &str = r#"
//!     struct Args { const float *input, *weight; float *output; };
//!     extern "C" __global__ void product(const Args a) { *a.output = *a.input * *a.weight; }"#;
//!
//! struct OnePixel;
//!
//! impl Engine for OnePixel {
//!     fn name(&self) -> &str {
//!         "one pixel"
//!     }
//!
//!     fn plan(&self, conv: &Convolution, planner: &mut Planner) -> Result<Answer, Failure> {
//!         let fits = [&conv.input, &conv.weight, &conv.output] == [&[1; 4]; 3]
//!             && conv.padding == [0; 2]
//!             && (conv.direction, conv.dtype) == (Direction::Forward, DType::F32);
//!         if !fits || planner.info().platform == Platform::Host {
//!             return Ok(Answer::decline("it multiplies two numbers on a GPU"));
//!         }
//!         let kernel = planner.compile("product", SOURCE)?;
//!         Ok(Answer::accept(0, move |at| {
//!             // SAFETY: these are the fields of `Args`, and each holds one `f32`.
//!             Ok(unsafe { kernel.launch(1, 1, &[at.input, at.weight, at.output]) }?)
//!         }))
//!     }
//! }
//!
//! let device = burn_miopen::DeviceBuilder::new().engine(OnePixel).open(0)?;
//! assert_eq!(burn_miopen::info(&device).engines[0], "one pixel");
//! let [input, weight] = [2.0, 3.0].map(|value| Tensor::<4>::full([1; 4], value, &device));
//! let output = conv2d(input, weight, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
//! assert_eq!(output.into_scalar::<f32>(), 6.0);
//! let on_gpu = burn_miopen::info(&device).platform != Platform::Host;
//! assert_eq!(burn_miopen::stats(&device).engine_calls, u64::from(on_gpu));
//! # Ok::<(), burn_miopen::Error>(())
//! ```

mod adapter;

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

pub(crate) use adapter::Adapter;
use burn_miopen_backend::core::Context;
use burn_miopen_backend::core::hal::{self, Grid, Support};
use burn_tensor::DType;

use crate::{DeviceInfo, Error, Layout, Platform};

/// Why an engine failed. It reaches whoever reads the convolution's result.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A way to compute some convolutions.
///
/// Its code runs while the device is locked, on any thread. It must not use Burn's tensors on that
/// device, or this crate's functions that take the device.
pub trait Engine: Send + Sync + 'static {
    /// Its name in messages and in [`DeviceInfo::engines`].
    fn name(&self) -> &str;

    /// Accepts or declines a convolution. Compile and search here, since this is asked rarely.
    ///
    /// # Errors
    /// If something broke. The convolution then fails, where declining would pass it on.
    fn plan(&self, convolution: &Convolution, planner: &mut Planner) -> Result<Answer, Failure>;
}

/// A cross-correlation over two or three spatial axes, without a bias. One over a single axis comes
/// with a first axis of length 1. No tensor is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Convolution {
    /// Which tensor is computed.
    pub direction: Direction,
    /// The type of all three tensors.
    pub dtype: DType,
    /// The order in which all three are packed.
    pub layout: Layout,
    /// `[batch, in_channels, spatial..]`.
    pub input: Vec<usize>,
    /// `[out_channels, in_channels / groups, spatial..]`.
    pub weight: Vec<usize>,
    /// `[batch, out_channels, spatial..]`.
    pub output: Vec<usize>,
    /// One per spatial axis.
    pub stride: Vec<usize>,
    /// One per spatial axis, added on both sides.
    pub padding: Vec<usize>,
    /// One per spatial axis.
    pub dilation: Vec<usize>,
    /// Independent groups of channels.
    pub groups: usize,
}

/// Which of a convolution's three [`Buffers`] is written from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// `output`.
    Forward,
    /// `input`, with its gradient. `output` holds the output's gradient. A transposed convolution
    /// comes as this too.
    BackwardData,
    /// `weight`, with its gradient. `output` holds the output's gradient.
    BackwardWeight,
}

/// The device addresses for one run, which on `host` are plain pointers. Each is a multiple of 16,
/// and is valid for the work that the run queues on the device's stream.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Buffers {
    /// The input, or its gradient.
    pub input: u64,
    /// The weight, or its gradient.
    pub weight: u64,
    /// The output, or its gradient.
    pub output: u64,
    /// As many bytes as were asked for, holding anything.
    pub workspace: u64,
}

type Run = Box<dyn FnMut(&Buffers) -> Result<(), Failure> + Send>;

/// What an engine says to a convolution.
#[must_use]
pub struct Answer(Support<(usize, Run)>);

impl Answer {
    /// Takes the convolution. Each call of `run` queues work on the device's stream that overwrites
    /// the whole result, and writes nothing else but the workspace. It may be captured into a graph,
    /// so it must not wait for the device or allocate on it.
    pub fn accept(
        workspace_bytes: usize,
        run: impl FnMut(&Buffers) -> Result<(), Failure> + Send + 'static,
    ) -> Self {
        Self(Support::Yes((workspace_bytes, Box::new(run))))
    }

    /// Passes it on to the next engine. The reason is logged.
    pub fn decline(reason: impl Into<String>) -> Self {
        Self(Support::No(reason.into()))
    }
}

/// The device that a plan is for.
pub struct Planner<'a, 'device>(&'a mut Context<'device>);

impl Planner<'_, '_> {
    /// What the device is.
    pub fn info(&self) -> DeviceInfo {
        DeviceInfo::of(self.0.device())
    }

    /// Whether results must repeat bit for bit. An engine that cannot promise that must decline.
    pub fn deterministic(&self) -> bool {
        self.0.device().settings().plans.deterministic
    }

    /// The `hipStream_t` or `CUstream` for calls into a library of your own, or `None` on `host`.
    pub fn stream(&self) -> Option<*mut c_void> {
        self.0.device().runtime().stream().map(|stream| stream.as_ptr())
    }

    /// Compiles the `extern "C" __global__` function `name` with hiprtc or NVRTC, or takes it from
    /// the cache folder. The source includes no header, and the function's only parameter is a
    /// struct of 8-byte fields.
    ///
    /// # Errors
    /// With the compiler's messages, if it does not compile. Always on `host`.
    pub fn compile(&mut self, name: &str, source: &str) -> Result<Kernel, Error> {
        if self.0.device().properties().platform == Platform::Host {
            return Err(Error::Invalid(format!(
                "the host platform cannot run the GPU kernel {name}"
            )));
        }
        self.0.compile(name, source).map(Kernel)
    }
}

/// A compiled kernel, bound to the device's stream.
#[derive(Clone)]
pub struct Kernel(Arc<dyn hal::Kernel>);

impl Kernel {
    /// Queues `blocks` blocks of `threads` threads, with `arguments` as the fields of the struct.
    ///
    /// # Errors
    /// If the driver refuses the launch.
    ///
    /// # Safety
    /// This is called from a plan's `run`. There is one argument for each field, and with them the
    /// kernel stays inside that run's [`Buffers`], and writes only the result and the workspace.
    pub unsafe fn launch(&self, blocks: u32, threads: u32, arguments: &[u64]) -> Result<(), Error> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.launch(Grid { blocks, threads }, arguments) }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").finish_non_exhaustive()
    }
}
