//! MIOpen: convolution, batch norm, activations and fusion plans.
//!
//! Tensors are packed, and all tensors of one call share a layout, since MIOpen computes wrong
//! numbers for many other cases and reports success.

mod activation;
mod convolution;
mod find;
pub mod fusion;
mod handle;
mod norm;
mod residual;
mod solver;
mod tensor;

use std::ffi::c_void;
use std::sync::Arc;

pub use activation::{Activation, ActivationMode};
pub use convolution::{Algorithm, Convolution, ConvolutionOperands, ConvolutionShape, Direction};
pub use handle::Handle;
pub use norm::{BatchNorm, NormBackward, NormInference, NormTraining};
pub use residual::ResidualConvolution;
pub use solver::{Solution, Solver};
pub use tensor::{Layout, Tensor};

use crate::bindings::miopen as sys;
use crate::hip::Runtime;
use crate::loader::Soname;
use crate::{Result, SearchPath, Support};

pub(crate) const SONAME: Soname = Soname { stem: "libMIOpen", versions: &[1, 2, 3] };

/// The only scaling factors that MIOpen honours: an output is overwritten, unscaled.
const ONE: *mut c_void = std::ptr::from_ref(&1_f32).cast_mut().cast();
const ZERO: *mut c_void = std::ptr::from_ref(&0_f32).cast_mut().cast();

/// `miopenExecuteFusionPlan_v2`, which adds a workspace and its size. ROCm 6 lacks it.
type ExecuteWithWorkspace = unsafe extern "C" fn(
    sys::miopenHandle_t,
    sys::miopenFusionPlanDescriptor_t,
    sys::miopenTensorDescriptor_t,
    *const c_void,
    sys::miopenTensorDescriptor_t,
    *mut c_void,
    sys::miopenOperatorArgs_t,
    *mut c_void,
    usize,
) -> sys::miopenStatus_t;

/// The loaded MIOpen.
#[derive(Clone)]
pub struct Library {
    api: Arc<sys::Api>,
    execute_with_workspace: Option<ExecuteWithWorkspace>,
}

impl Library {
    /// Loads a `libMIOpen` that works with `runtime`.
    pub fn load(search: &SearchPath, runtime: &Runtime) -> Result<Self> {
        search.open(&SONAME, |library| {
            runtime.require_linked(&library)?;
            // SAFETY: each symbol gets the type that the header declares, and stays loaded.
            unsafe {
                let optional = library.get(c"miopenExecuteFusionPlan_v2");
                let execute_with_workspace = optional.ok().map(|symbol| *symbol);
                Ok(Self { api: Arc::new(sys::Api::from_library(library)?), execute_with_workspace })
            }
        })
    }

    /// The file that was loaded.
    pub fn file(&self) -> Option<std::path::PathBuf> {
        crate::loader::file_of(self.api().miopenGetVersion as *const _)
    }

    /// Its major, minor and patch version.
    pub fn version(&self) -> Result<[usize; 3]> {
        let (mut major, mut minor, mut patch) = (0, 0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { call!(self, miopenGetVersion(&mut major, &mut minor, &mut patch)) }?;
        Ok([major, minor, patch])
    }

    fn api(&self) -> &sys::Api {
        &self.api
    }

    fn check(&self, function: &'static str, status: sys::miopenStatus_t) -> Result<()> {
        // SAFETY: `miopenGetErrorString` returns a static string.
        unsafe { crate::error::check(function, status, self.api.miopenGetErrorString) }
    }
}

/// Sorts the result of a call that chooses or builds a kernel. MIOpen declines with any of these
/// statuses, and a kernel that does not build is an "unknown error".
fn outcome<T>(result: Result<T>) -> Result<Support<T>> {
    const REFUSALS: [sys::miopenStatus_t; 5] = [
        sys::miopenStatusBadParm,
        sys::miopenStatusInternalError,
        sys::miopenStatusNotImplemented,
        sys::miopenStatusUnknownError,
        sys::miopenStatusUnsupportedOp,
    ];
    Support::of(result, &REFUSALS)
}
