//! A launch as data, which can be queued later or again.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::Result;
use crate::hal::{DevicePtr, Grid, Kernel, Operands, Plan};

/// A kernel's argument struct.
pub(crate) type Arguments = SmallVec<[u64; 64]>;

/// One launch, with its addresses.
#[expect(clippy::large_enum_variant, reason = "a box would be freed by the launch thread")]
pub(crate) enum Step {
    Kernel { kernel: Arc<dyn Kernel>, grid: Grid, arguments: Arguments },
    Plan { plan: Arc<Mutex<Box<dyn Plan>>>, operands: Operands, workspace: DevicePtr },
}

impl Clone for Step {
    /// A `SmallVec` would clone one word at a time.
    fn clone(&self) -> Self {
        match *self {
            Self::Kernel { ref kernel, grid, ref arguments } => {
                let arguments = Arguments::from_slice(arguments);
                Self::Kernel { kernel: kernel.clone(), grid, arguments }
            }
            Self::Plan { ref plan, ref operands, workspace } => {
                Self::Plan { plan: plan.clone(), operands: operands.clone(), workspace }
            }
        }
    }
}

/// Equal steps make the same calls into the driver.
impl PartialEq for Step {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Hash for Step {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

#[derive(PartialEq, Hash)]
enum Identity<'s> {
    Kernel(*const (), Grid, &'s [u64]),
    Plan(*const (), &'s Operands, DevicePtr),
}

impl Step {
    fn identity(&self) -> Identity<'_> {
        match self {
            Self::Kernel { kernel, grid, arguments } => {
                Identity::Kernel(Arc::as_ptr(kernel).cast(), *grid, arguments)
            }
            Self::Plan { plan, operands, workspace } => {
                Identity::Plan(Arc::as_ptr(plan).cast(), operands, *workspace)
            }
        }
    }

    /// # Safety
    /// Nothing else is using the device's libraries, and the step's memory is live.
    pub(crate) unsafe fn queue(&self) -> Result<()> {
        // SAFETY: the same call was sound when it was noted.
        unsafe {
            match self {
                Self::Kernel { kernel, grid, arguments } => kernel.launch(*grid, arguments),
                Self::Plan { plan, operands, workspace } => plan.lock().run(operands, *workspace),
            }
        }
    }
}
