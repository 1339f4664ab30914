//! The one stream of a device, which every other object here keeps alive.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{CUevent_flags, CUresult, CUstream};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError, result};

use super::status::Status;
use crate::hal::{DevicePtr, Event, RawStream};
use crate::{Error, Result};

/// A stream in a device's primary context: the caller's, or a non-blocking one of our own.
#[derive(Clone)]
pub(super) struct Stream(Arc<CudaStream>);

impl Stream {
    pub fn new(device: usize, borrowed: Option<RawStream>) -> Result<Self> {
        let context = CudaContext::new(device).check("cuDevicePrimaryCtxRetain")?;
        match borrowed {
            // SAFETY: whoever made the `RawStream` vouched for it.
            Some(raw) => Ok(Self(unsafe { context.wrap_borrowed_stream(raw.as_ptr().cast()) })),
            None => context.new_stream().check("cuStreamCreate").map(Self),
        }
    }

    pub fn raw(&self) -> RawStream {
        // SAFETY: it is this GPU's, and lives as long as the runtime.
        unsafe { RawStream::new(self.0.cu_stream().cast()) }
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        self.0.context()
    }

    /// Makes the context current on this thread, which every driver and library call needs.
    pub fn bind(&self) -> Result<CUstream> {
        self.context().bind_to_thread().check("cuCtxSetCurrent")?;
        Ok(self.0.cu_stream())
    }

    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize().check("cuStreamSynchronize")
    }

    pub fn timestamp(&self) -> Result<Timestamp> {
        let with_timing = CUevent_flags::CU_EVENT_DEFAULT;
        self.0.record_event(Some(with_timing)).check("cuEventRecord").map(Timestamp)
    }

    /// One driver allocation, or `None` if there is no room.
    pub fn allocate(&self, bytes: usize) -> Result<Option<DevicePtr>> {
        self.bind()?;
        // SAFETY: the context is current, and the memory is only handed on as an address.
        match unsafe { result::malloc_sync(bytes) } {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            other => other.check("cuMemAlloc").map(Some),
        }
    }

    /// # Safety
    /// `ptr` came from `allocate`, and no later work uses it.
    pub unsafe fn free(&self, ptr: DevicePtr) -> Result<()> {
        self.synchronize()?;
        // SAFETY: earlier work is done, and the caller rules out later work.
        unsafe { result::free_sync(ptr) }.check("cuMemFree")
    }
}

/// A recorded event.
pub(super) struct Timestamp(CudaEvent);

impl Event for Timestamp {
    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        let start: &Self = (start as &dyn Any)
            .downcast_ref()
            .ok_or_else(|| Error::Invalid("the two events belong to different platforms".into()))?;
        let milliseconds = start.0.elapsed_ms(&self.0).check("cuEventElapsedTime")?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}
