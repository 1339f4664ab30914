//! Your own kernels, in HIP's language, on every platform.
//!
//! ```
//! use burn::tensor::{DType, Tensor};
//! use burn_miopen::kernel::Launch;
//!
//! const SOURCE: &str = "
//!     __global__ void scale(const float *x, float *y, float factor, int len) {
//!         int i = blockIdx.x * blockDim.x + threadIdx.x;
//!         if (i < len) y[i] = factor * x[i];
//!     }";
//!
//! let device = burn_miopen::device(0);
//! let x = Tensor::<1>::from_floats([1.0, 2.0, 3.0], &device);
//! let launch = Launch::new(&device, "scale", SOURCE).input(x).output([3], DType::F32);
//! // SAFETY: the kernel stays below `len`, which is the length of both tensors.
//! let mut outputs = unsafe { launch.scalar(2.0_f32).scalar(3).run(1, 64) }?;
//! let y: Tensor<1> = outputs.take();
//! assert_eq!(y.into_data().as_slice::<f32>().unwrap(), [2.0, 4.0, 6.0]);
//! # Ok::<(), burn_miopen::Error>(())
//! ```

use std::fmt;

use burn_miopen_backend::core::ops::user::refusal;
use burn_miopen_backend::{Argument, MiopenDevice, MiopenTensor};
use burn_tensor::kind::Basic;
use burn_tensor::{DType, Device, Element, Scalar, Shape, Tensor};

use crate::{Error, seat};

/// A kernel and its arguments so far, which come in the order of its parameters.
#[must_use]
pub struct Launch<'a> {
    device: MiopenDevice,
    name: &'a str,
    source: &'a str,
    /// Or what is wrong with the first bad one.
    arguments: Result<Vec<Argument>, &'static str>,
}

/// The outputs of a launch, in the order of the kernel's parameters.
#[derive(Debug)]
pub struct Outputs(std::vec::IntoIter<MiopenTensor>);

impl<'a> Launch<'a> {
    /// Starts a launch of the `__global__` function `name` in `source`.
    ///
    /// # Panics
    /// If the device belongs to another backend.
    #[track_caller]
    pub fn new(device: &Device, name: &'a str, source: &'a str) -> Self {
        Self { device: seat::unwrap(device), name, source, arguments: Ok(Vec::new()) }
    }

    /// Adds a `const` pointer to the tensor's row-major elements. Any other layout is copied.
    pub fn input<const D: usize, K: Basic>(self, tensor: Tensor<D, K>) -> Self {
        let mistake = "an input is under autodiff, quantized, or another backend's: pass its \
                       `.inner()` or its `.dequantize()`, on this device";
        self.with(seat::unwrap_tensor(tensor).map(Argument::Input).ok_or(mistake))
    }

    /// Adds a pointer to a new row-major tensor. The kernel has to write all of it.
    pub fn output(self, shape: impl Into<Shape>, dtype: DType) -> Self {
        self.with(Ok(Argument::Output(shape.into(), dtype, false)))
    }

    /// As [`output`](Self::output), but it starts as zeros.
    pub fn zeroed_output(self, shape: impl Into<Shape>, dtype: DType) -> Self {
        self.with(Ok(Argument::Output(shape.into(), dtype, true)))
    }

    /// Adds a number, passed by value. A new value compiles nothing.
    pub fn scalar<E: Element>(self, value: E) -> Self {
        self.with(Ok(Argument::Scalar(Scalar::new(value, &E::dtype()), E::dtype())))
    }

    /// Compiles the kernel unless it is cached, and queues `blocks` blocks of `threads` threads.
    /// Like any operation, it runs when its outputs are needed, and not at all if they are dropped.
    ///
    /// # Errors
    /// With the compiler's messages, if the source does not compile or the arguments do not suit its
    /// parameters. Also if an argument or the grid cannot be used.
    ///
    /// # Safety
    /// With these arguments and this grid, the kernel reads only its tensors, writes only its
    /// outputs, and leaves no element of them unwritten that was not zeroed.
    pub unsafe fn run(self, blocks: u32, threads: u32) -> Result<Outputs, Error> {
        let Self { device, name, source, arguments } = self;
        let arguments = arguments.map_err(|mistake| refusal(name, mistake))?;
        // SAFETY: the caller's promise is the same.
        let outputs = unsafe { device.launch([name, source], arguments, [blocks, threads]) }?;
        Ok(Outputs(outputs.into_iter()))
    }

    fn with(mut self, argument: Result<Argument, &'static str>) -> Self {
        self.arguments = self.arguments.and_then(|mut all| {
            all.push(argument?);
            Ok(all)
        });
        self
    }
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Outputs {
    /// The next output, outside autodiff.
    ///
    /// # Panics
    /// If there is none left, or if it has another rank or kind.
    #[track_caller]
    pub fn take<const D: usize, K: Basic>(&mut self) -> Tensor<D, K> {
        let tensor: Tensor<D, K> =
            seat::wrap_tensor(self.0.next().expect("the kernel has no further output"));
        let shape = tensor.shape();
        assert!(shape.num_dims() == D, "an output of shape {shape:?} is taken as one of rank {D}");
        tensor
    }
}
