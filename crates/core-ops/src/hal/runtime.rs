//! What every platform implements.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use super::{Capabilities, Library};
use crate::{Error, Result};

/// An address in a device's memory.
pub type DevicePtr = u64;

/// The software stack that a device runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PlatformKind {
    /// An AMD GPU, through HIP, MIOpen and rocBLAS.
    Hip,
    /// An NVIDIA GPU, through CUDA, cuDNN and cuBLAS.
    Cuda,
    /// The CPU, through the system's C compiler.
    Host,
}

impl std::fmt::Display for PlatformKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Hip => "hip",
            Self::Cuda => "cuda",
            Self::Host => "host",
        })
    }
}

/// What a look for a platform's GPUs found. A GPU whose runtime fails to load is an error instead.
#[derive(Clone, Debug)]
pub enum Presence {
    /// This many devices, at least one.
    Devices(usize),
    /// No device, and how that is known.
    Absent(String),
}

/// Facts about one device.
#[derive(Clone, Debug)]
pub struct Properties {
    /// The platform it belongs to.
    pub platform: PlatformKind,
    /// Its product name.
    pub name: String,
    /// Its instruction set, such as `gfx1030` or `sm_90`.
    pub architecture: String,
    /// Compute units, multiprocessors or cores.
    pub processors: usize,
    /// Bytes of memory.
    pub memory: usize,
    /// The name and version of each library in use, such as `MIOpen 3.4.0`.
    pub libraries: Vec<String>,
    /// Everything but the source that decides a compiled kernel: compiler, version, target, flags.
    pub compiler_identity: String,
    /// What its hardware and libraries offer.
    pub capabilities: Capabilities,
}

/// A `hipStream_t` or a `CUstream`, not owned.
#[derive(Clone, Copy, Debug)]
pub struct RawStream(*mut c_void);

// SAFETY: both drivers let any thread use a stream.
unsafe impl Send for RawStream {}
// SAFETY: as above.
unsafe impl Sync for RawStream {}

impl RawStream {
    /// # Safety
    /// The stream belongs to the GPU of any device that is opened with it, and outlives its use.
    pub unsafe fn new(stream: *mut c_void) -> Self {
        Self(stream)
    }

    /// The driver's handle.
    pub fn as_ptr(self) -> *mut c_void {
        self.0
    }

    /// Whether this is `hipStreamPerThread` or `CU_STREAM_PER_THREAD`.
    pub(super) fn is_per_thread(self) -> bool {
        self.0.addr() == 2
    }
}

/// One opened device.
pub struct Platform {
    /// Memory, the stream and kernels.
    pub runtime: Arc<dyn Runtime>,
    /// The vendor's libraries, bound to the same stream.
    pub library: Box<dyn Library>,
}

/// One device and its one stream. Any thread may call any method, and work runs in call order.
pub trait Runtime: Any + Send + Sync {
    /// Facts about the device.
    fn properties(&self) -> &Properties;

    /// The driver's stream, on a platform that has one.
    fn stream(&self) -> Option<RawStream> {
        None
    }

    /// Asks the driver for `bytes` (not zero), aligned to 256. `None` means out of memory.
    fn allocate(&self, bytes: usize) -> Result<Option<DevicePtr>>;

    /// Gives memory back to the driver, after all work queued so far is done with it.
    ///
    /// # Safety
    /// `ptr` came from `allocate(bytes)` on this runtime, and no later work uses it.
    unsafe fn free(&self, ptr: DevicePtr, bytes: usize) -> Result<()>;

    /// Bytes that the driver could still hand out.
    fn free_memory(&self) -> Result<usize>;

    /// Queues a copy to the device through pinned staging. `source` is free again on return.
    ///
    /// # Safety
    /// `target` is live device memory of `source.len()` bytes.
    unsafe fn upload(&self, target: DevicePtr, source: &[u8]) -> Result<()>;

    /// Copies from the device once the work queued so far is done. Other threads can queue more
    /// work meanwhile.
    ///
    /// # Safety
    /// `source` is live device memory of `target.len()` bytes.
    unsafe fn download(&self, target: &mut [u8], source: DevicePtr) -> Result<()>;

    /// Holds later work back until `peer`, of the same platform, has run what is queued on it now.
    /// The host does not wait.
    fn follow(&self, peer: &dyn Runtime) -> Result<()>;

    /// Queues a copy into the memory of `peer`, of the same platform.
    ///
    /// # Safety
    /// Both ranges are live memory of `bytes`, and `peer` leaves `target` alone until this has run.
    unsafe fn copy_to(
        &self,
        peer: &dyn Runtime,
        target: DevicePtr,
        source: DevicePtr,
        bytes: usize,
    ) -> Result<Link>;

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;

    /// Queues a timestamp.
    fn record_event(&self) -> Result<Box<dyn Event>>;

    /// Names this thread's work for the vendor's profilers, until the result is dropped.
    fn open_range(&self, _name: &str) -> Option<Box<dyn Any>> {
        None
    }

    /// Compiles a translation unit that includes no header. Floating-point contraction is off, so
    /// that fusing two operations does not change their result.
    fn compile(&self, name: &str, source: &str, language: Language) -> Result<Vec<u8>>;

    /// Loads the entry point `name` from compiled code.
    ///
    /// # Safety
    /// `image` came from `compile` on a runtime with the same compiler identity.
    unsafe fn load(&self, name: &str, image: &[u8]) -> Result<Box<dyn Kernel>>;

    /// Makes a graph of the kernels and plans that `queue` launches, none of which runs. Nothing
    /// else may use the stream meanwhile. A platform without graphs calls nothing, and gives `None`.
    fn capture(&self, _queue: &dyn Fn() -> Result<()>) -> Result<Option<Box<dyn Executable>>> {
        Ok(None)
    }
}

impl dyn Runtime {
    /// A peer as the type that its platform knows it by.
    pub(crate) fn as_peer<T: Runtime>(&self) -> Result<&T> {
        let peer = (self as &dyn Any).downcast_ref();
        peer.ok_or_else(|| Error::Invalid("the devices are of different platforms".into()))
    }
}

/// How much of the vendor's language a source may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// All that its compiler predefines, as a user's kernel may.
    Whole,
    /// Only what the prelude of our kernels names, which compiles sooner.
    Minimal,
}

/// The way that a copy between two devices takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// From one's memory to the other's.
    Direct,
    /// Through a buffer of the driver's in host memory.
    Staged,
}

/// A graph in the driver. It is destroyed only after its queued launches have run.
pub trait Executable: Send {
    /// Queues all its work.
    ///
    /// # Safety
    /// The kernels, plans and memory that were captured are still live.
    unsafe fn launch(&mut self) -> Result<()>;
}

/// A point in a stream's time.
pub trait Event: Any + Send + Sync {
    /// Waits for this event, and measures from an earlier one of the same runtime.
    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration>;
}

/// A one-dimensional launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    /// Blocks, at least one.
    pub blocks: u32,
    /// Threads in each block.
    pub threads: u32,
}

/// A loaded kernel. Its only parameter is a struct, passed by value. It is unloaded only after
/// its queued launches have run.
pub trait Kernel: Send + Sync {
    /// Queues a launch. `arguments` holds the struct's bytes, and is free again on return.
    ///
    /// # Safety
    /// `arguments` matches the struct, and the kernel stays inside live memory when given them.
    unsafe fn launch(&self, grid: Grid, arguments: &[u64]) -> Result<()>;
}
