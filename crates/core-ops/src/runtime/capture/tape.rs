//! The launches of a capture, with everything that they need to run again.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Gated;
use super::draws::Draws;
use super::refresh::Refresh;
use super::succession::Successions;
use crate::hal::{DevicePtr, Grid, Kernel, Operands, Plan};
use crate::runtime::graphs::Run;
use crate::runtime::memory::{Buffer, Lease, PrivatePool};
use crate::runtime::submission::SubmissionQueue;
use crate::{Device, Result, Suspicion, Tensor};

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

pub(super) struct Tape {
    runtime: Arc<Gated>,
    successions: Arc<Successions>,
    pub(super) run: Run,
    pub(super) refreshes: Vec<Refresh>,
    pub(super) memory: Memory,
    pub(super) draws: Option<Draws>,
    /// The serial number of the first buffer that anyone made during the capture.
    pub(super) first_buffer: u64,
    pub(super) can_meet_bad_data: bool,
}

impl Tape {
    pub(super) fn new(device: &Device) -> Self {
        let allocator = &device.allocator;
        let memory = Memory { pool: allocator.private_pool(), ..Memory::default() };
        Self {
            runtime: device.runtime.clone(),
            successions: device.recordings.successions.clone(),
            run: Run::default(),
            refreshes: Vec::new(),
            memory,
            draws: None,
            first_buffer: allocator.buffers_made(),
            can_meet_bad_data: false,
        }
    }

    pub(super) fn runs_on(&self, runtime: &Arc<Gated>) -> bool {
        Arc::ptr_eq(&self.runtime, runtime)
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        // Each of these may wait for the stream as it goes.
        self.runtime.pass(|_| {
            self.run = Run::default();
            self.refreshes.clear();
        });
        self.memory.leases.clear();
        self.successions.prune();
    }
}

/// Keeps every address on a tape valid.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) pool: Option<PrivatePool>,
    /// By the address of the buffer's `Arc`, which no other takes while the `Weak` is here.
    known: HashMap<usize, Weak<Buffer>>,
    /// The known buffers that were there before the capture.
    inputs: Vec<Weak<Buffer>>,
    /// The serial numbers of the buffers that a replay writes.
    pub(super) written: HashSet<u64>,
    leases: Vec<Arc<Lease>>,
    /// No replay fills an upload again, so it stays shared, which keeps it from being overwritten.
    uploads: Vec<Tensor>,
    uploaded_bytes: usize,
}

impl Memory {
    pub(super) fn note_allocation(&mut self, buffer: &Arc<Buffer>) {
        buffer.history.note_write(true);
        self.written.insert(buffer.serial);
        self.learn(buffer);
        if self.pool.is_none() {
            self.leases.push(buffer.lease());
        }
    }

    /// Gives the bytes of all uploads so far.
    pub(super) fn note_upload(&mut self, tensor: &Tensor) -> usize {
        self.learn(tensor.buffer());
        self.uploads.push(tensor.clone());
        self.uploaded_bytes += tensor.buffer_bytes();
        self.uploaded_bytes
    }

    pub(super) fn note_use(&mut self, buffer: &Arc<Buffer>) {
        if buffer.bytes() > 0 && self.learn(buffer) {
            self.inputs.push(Arc::downgrade(buffer));
            self.leases.push(buffer.lease());
        }
    }

    pub(super) fn includes(&self, tensor: &Tensor) -> bool {
        self.known.contains_key(&Arc::as_ptr(tensor.buffer()).addr())
    }

    pub(super) fn reads(&self, buffer: &Arc<Buffer>) -> bool {
        self.inputs.iter().any(|input| input.as_ptr() == Arc::as_ptr(buffer))
    }

    pub(super) fn check_inputs(&self, submissions: &SubmissionQueue) -> Result<()> {
        let mut live =
            self.inputs.iter().take_while(|_| submissions.has_failed()).filter_map(Weak::upgrade);
        live.try_for_each(|input| submissions.check([&input]))
    }

    /// Makes all that a replay writes depend on all that it reads, and on its own launches.
    pub(super) fn spread_suspicion(&mut self, own: Suspicion) {
        let inputs = self.inputs.iter().filter_map(Weak::upgrade);
        let suspicion = inputs.fold(own, |all, input| input.stain.joined_to(all));
        self.known.retain(|_, buffer| {
            let Some(buffer) = buffer.upgrade() else { return false };
            if self.written.contains(&buffer.serial) {
                buffer.stain.set(&suspicion);
            }
            true
        });
    }

    /// Notes a prepacked copy, which is the graph's own although it lies outside its pool.
    pub(super) fn note_copy(&mut self, buffer: &Arc<Buffer>) {
        self.written.remove(&buffer.serial);
        self.inputs.retain(|input| input.as_ptr() != Arc::as_ptr(buffer));
    }

    pub(super) fn has_lost_an_input(&self) -> bool {
        self.inputs.iter().any(|input| input.strong_count() == 0)
    }

    pub(super) fn has_an_input_among(&self, serials: &Range<u64>) -> bool {
        self.inputs.iter().filter_map(Weak::upgrade).any(|input| serials.contains(&input.serial))
    }

    /// Says whether the buffer is new.
    fn learn(&mut self, buffer: &Arc<Buffer>) -> bool {
        self.known.insert(Arc::as_ptr(buffer).addr(), Arc::downgrade(buffer)).is_none()
    }
}
