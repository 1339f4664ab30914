//! The driver calls behind pinned staging.

use std::ffi::c_void;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaEvent, result};

use super::status::{Status, warn_on_drop};
use super::stream::Stream;
use crate::Result;
use crate::hal::DevicePtr;
use crate::hal::staging::Transfer;

/// Page-locked host memory.
pub(super) struct Pinned {
    stream: Stream,
    address: *mut c_void,
}

// SAFETY: it is plain memory with one owner.
unsafe impl Send for Pinned {}

impl Drop for Pinned {
    fn drop(&mut self) {
        warn_on_drop(self.stream.bind().and_then(|_| {
            // SAFETY: this is the only owner, and staging drops it only once its copies have run.
            unsafe { result::free_host(self.address) }.check("cuMemFreeHost")
        }));
    }
}

impl Transfer for Stream {
    type Pinned = Pinned;
    type Fence = CudaEvent;

    fn pin(&self, bytes: usize) -> Result<Pinned> {
        self.bind()?;
        // SAFETY: the context is current.
        let address = unsafe { result::malloc_host(bytes, 0) }.check("cuMemHostAlloc")?;
        Ok(Pinned { stream: self.clone(), address })
    }

    fn address(pinned: &Pinned) -> *mut u8 {
        pinned.address.cast()
    }

    fn fence(&self) -> Result<CudaEvent> {
        self.context().new_event(None).check("cuEventCreate")
    }

    fn record(&self, fence: &CudaEvent) -> Result<()> {
        // SAFETY: the event and the stream are live, and share a context.
        unsafe { sys::cuEventRecord(fence.cu_event(), self.bind()?) }.check("cuEventRecord")
    }

    fn passed(&self, fence: &CudaEvent) -> Result<bool> {
        self.bind()?;
        // SAFETY: the event is live.
        match unsafe { sys::cuEventQuery(fence.cu_event()) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => status.check("cuEventQuery").map(|()| true),
        }
    }

    fn wait(&self, fence: &CudaEvent) -> Result<()> {
        fence.synchronize().check("cuEventSynchronize")
    }

    unsafe fn to_device(&self, target: DevicePtr, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { sys::cuMemcpyHtoDAsync_v2(target, source.cast(), bytes, self.bind()?) }
            .check("cuMemcpyHtoDAsync")
    }

    unsafe fn to_host(&self, target: *mut u8, source: DevicePtr, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { sys::cuMemcpyDtoHAsync_v2(target.cast(), source, bytes, self.bind()?) }
            .check("cuMemcpyDtoHAsync")
    }
}
