//! Order and copies between the streams of two devices.

use cudarc::driver::sys::{self, CUresult};

use super::status::Status;
use super::stream::Stream;
use crate::Result;
use crate::hal::staging::Transfer;
use crate::hal::{DevicePtr, Link};

impl Stream {
    pub fn follow(&self, other: &Self) -> Result<()> {
        let fence = other.fence()?;
        other.record(&fence)?;
        // SAFETY: the stream and the event are live, and the wait outlasts the event by itself.
        unsafe { sys::cuStreamWaitEvent(self.bind()?, fence.cu_event(), 0) }
            .check("cuStreamWaitEvent")
    }

    /// # Safety
    /// As for [`Runtime::copy_to`](crate::hal::Runtime::copy_to).
    pub unsafe fn copy_to(
        &self,
        peer: &Self,
        target: DevicePtr,
        source: DevicePtr,
        bytes: usize,
    ) -> Result<Link> {
        let (to, from) = (peer.context().cu_ctx(), self.context().cu_ctx());
        if to == from {
            // SAFETY: the caller vouches for both ranges.
            let status = unsafe { sys::cuMemcpyDtoDAsync_v2(target, source, bytes, self.bind()?) };
            return status.check("cuMemcpyDtoDAsync").map(|()| Link::Direct);
        }
        let link = self.connect(peer)?;
        // SAFETY: both contexts are live, and the caller vouches for both ranges.
        unsafe { sys::cuMemcpyPeerAsync(target, to, source, from, bytes, self.bind()?) }
            .check("cuMemcpyPeerAsync")?;
        Ok(link)
    }

    /// CUDA stages every copy to a peer until access to that peer is turned on.
    fn connect(&self, peer: &Self) -> Result<Link> {
        self.bind()?;
        // SAFETY: this context is current, and the other is live.
        match unsafe { sys::cuCtxEnablePeerAccess(peer.context().cu_ctx(), 0) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(Link::Direct),
            CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED | CUresult::CUDA_ERROR_TOO_MANY_PEERS => {
                Ok(Link::Staged)
            }
            status => status.check("cuCtxEnablePeerAccess").map(|()| Link::Direct),
        }
    }
}
