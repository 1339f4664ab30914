//! One GPU.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Runtime, sys};
use crate::error::text;
use crate::{Error, Result};

/// Facts about a GPU.
#[derive(Clone, Debug)]
pub struct Properties {
    /// Its product name.
    pub name: String,
    /// Its instruction set with features, such as `gfx90a:sramecc+:xnack-`.
    pub target: String,
    /// Its compute units.
    pub processors: usize,
    /// Bytes of memory.
    pub memory: usize,
    /// Lanes in a wave.
    pub wave_width: usize,
    /// Bytes of shared memory that one block may use.
    pub shared_memory: usize,
    /// The most threads that are resident on one compute unit.
    pub threads_per_processor: usize,
}

impl Properties {
    /// The instruction set alone, such as `gfx90a`.
    pub fn architecture(&self) -> &str {
        self.target.split_once(':').map_or(&self.target, |(architecture, _)| architecture)
    }
}

/// A GPU. Clones are the same device.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    runtime: Runtime,
    ordinal: i32,
    failed_drop: Mutex<Option<Error>>,
}

impl Device {
    /// The device with this index.
    pub fn new(runtime: &Runtime, index: usize) -> Result<Self> {
        let count = runtime.device_count()?;
        if index >= count {
            return Err(Error::Invalid(format!("no HIP device {index}: the runtime sees {count}")));
        }
        let (runtime, ordinal) = (runtime.clone(), index as i32);
        Ok(Self(Arc::new(Inner { runtime, ordinal, failed_drop: Mutex::new(None) })))
    }

    /// Asks the runtime about the device.
    pub fn properties(&self) -> Result<Properties> {
        let mut raw = sys::hipDeviceProp_tR0600::default();
        // SAFETY: the struct has the layout that this symbol fills.
        unsafe { call!(self.enter()?, hipGetDevicePropertiesR0600(&mut raw, self.0.ordinal)) }?;
        Ok(Properties {
            name: text(&raw.name),
            target: text(&raw.gcnArchName),
            processors: raw.multiProcessorCount.max(1) as usize,
            memory: raw.totalGlobalMem,
            wave_width: raw.warpSize.max(1) as usize,
            shared_memory: raw.sharedMemPerBlock,
            threads_per_processor: raw.maxThreadsPerMultiProcessor.max(1) as usize,
        })
    }

    /// Bytes that the driver could still hand out.
    pub fn free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { call!(self.enter()?, hipMemGetInfo(&mut free, &mut total)) }?;
        Ok(free)
    }

    /// Whether a copy to `peer` goes there directly. If not, HIP stages it in host memory.
    pub fn reaches(&self, peer: &Self) -> Result<bool> {
        let (own, other, mut can) = (self.ordinal(), peer.ordinal(), 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(self.enter()?, hipDeviceCanAccessPeer(&mut can, own, other)) }?;
        Ok(own == other || can != 0)
    }

    pub(super) fn ordinal(&self) -> i32 {
        self.0.ordinal
    }

    pub(super) fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    /// Starts a call: reports a failed drop, and makes this device the thread's current one.
    pub(crate) fn enter(&self) -> Result<&Runtime> {
        let failed_drop = self.0.failed_drop.lock().take();
        failed_drop.map_or_else(|| self.make_current(), Err)
    }

    /// Runs calls into MIOpen or rocBLAS. They inherit no error from HIP, and leave none behind,
    /// as a call that succeeds otherwise may.
    pub(crate) fn in_library<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let runtime = self.enter()?;
        runtime.clear_error();
        let result = calls();
        runtime.clear_error();
        result
    }

    /// Runs a destructor, and keeps the first failure for the next call.
    pub(crate) fn release(&self, destroy: impl FnOnce(&Runtime) -> Result<()>) {
        if let Err(error) = self.make_current().and_then(destroy) {
            log::debug!("while dropping: {error}");
            self.0.failed_drop.lock().get_or_insert(error);
        }
    }

    fn make_current(&self) -> Result<&Runtime> {
        // SAFETY: no pointer is passed.
        unsafe { call!(self.0.runtime, hipSetDevice(self.0.ordinal)) }?;
        Ok(&self.0.runtime)
    }
}
