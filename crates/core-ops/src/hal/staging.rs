//! Copies between ordinary host memory and a device, through pinned buffers that are reused.
//!
//! Uploads fill one buffer front to back. A full buffer is retired behind a fence, and comes back
//! once the stream has passed that fence, so the host waits only when it is a whole ring ahead of
//! the device. A read borrows buffers of its own, and holds no lock while it waits.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::DevicePtr;
use crate::Result;

const BUFFER_BYTES: usize = 8 << 20;
/// The most buffers that uploads hold.
const UPLOAD_BUFFERS: usize = 8;
/// The most buffers that are kept for later reads.
const IDLE_READ_BUFFERS: usize = 4;
/// Copy engines are fastest from aligned addresses.
const ALIGNMENT: usize = 256;

/// What staging needs from a driver. Copies and fences are queued on the device's one stream.
pub trait Transfer: Send + Sync {
    /// Page-locked host memory, freed on drop.
    type Pinned: Send;
    /// An event that can be recorded again and again.
    type Fence: Send;

    /// Allocates `bytes` of page-locked memory.
    fn pin(&self, bytes: usize) -> Result<Self::Pinned>;

    /// The first byte of that memory, valid for reads and writes until it is dropped.
    fn address(pinned: &Self::Pinned) -> *mut u8;

    /// Creates a fence.
    fn fence(&self) -> Result<Self::Fence>;

    /// Moves the fence to the end of the work queued so far.
    fn record(&self, fence: &Self::Fence) -> Result<()>;

    /// Whether the stream has passed the fence. Never waits.
    fn passed(&self, fence: &Self::Fence) -> Result<bool>;

    /// Waits until the stream has passed the fence.
    fn wait(&self, fence: &Self::Fence) -> Result<()>;

    /// Queues a copy from pinned memory.
    ///
    /// # Safety
    /// Both ranges stay live, and the source unchanged, until the copy has run.
    unsafe fn to_device(&self, target: DevicePtr, source: *const u8, bytes: usize) -> Result<()>;

    /// Queues a copy into pinned memory.
    ///
    /// # Safety
    /// Both ranges stay live, and the target untouched, until the copy has run.
    unsafe fn to_host(&self, target: *mut u8, source: DevicePtr, bytes: usize) -> Result<()>;
}

struct Buffer<T: Transfer> {
    memory: T::Pinned,
    fence: T::Fence,
}

/// Upload buffers, oldest first. The last is being filled, and the others are retired.
struct Ring<T: Transfer> {
    buffers: VecDeque<Buffer<T>>,
    filled: usize,
}

/// The pinned buffers of one stream.
pub struct Staging<T: Transfer> {
    uploads: Mutex<Ring<T>>,
    idle_reads: Mutex<Vec<Buffer<T>>>,
    buffer_bytes: usize,
    transfer: T,
}

impl<T: Transfer> Staging<T> {
    /// Pins nothing until the first copy.
    pub fn new(transfer: T) -> Self {
        Self::with_buffer_bytes(transfer, BUFFER_BYTES)
    }

    fn with_buffer_bytes(transfer: T, buffer_bytes: usize) -> Self {
        let uploads = Mutex::new(Ring { buffers: VecDeque::new(), filled: 0 });
        Self { uploads, idle_reads: Mutex::default(), buffer_bytes, transfer }
    }

    /// Does [`Runtime::upload`](super::Runtime::upload).
    ///
    /// # Safety
    /// `target` is live device memory of `source.len()` bytes.
    pub unsafe fn upload(&self, mut target: DevicePtr, source: &[u8]) -> Result<()> {
        let mut ring = self.uploads.lock();
        for chunk in source.chunks(self.buffer_bytes) {
            let staged = self.reserve(&mut ring, chunk.len())?;
            // SAFETY: `reserve` gave a range that no queued copy reads, and that is not handed
            // out again before this copy has run. The caller vouches for `target`.
            unsafe {
                staged.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                self.transfer.to_device(target, staged, chunk.len())?;
            }
            target += chunk.len() as DevicePtr;
        }
        Ok(())
    }

    /// Does [`Runtime::download`](super::Runtime::download).
    ///
    /// # Safety
    /// `source` is live device memory of `target.len()` bytes.
    pub unsafe fn download(&self, target: &mut [u8], source: DevicePtr) -> Result<()> {
        let mut borrowed = Vec::new();
        // SAFETY: the caller's contract is the same.
        let outcome = unsafe { self.read_through(&mut borrowed, target, source) };
        let mut idle = self.idle_reads.lock();
        // After a failure the device may still write to a buffer. It must not be freed then, but it
        // can serve a later read, whose copy is queued behind.
        while (outcome.is_err() || idle.len() < IDLE_READ_BUFFERS)
            && let Some(buffer) = borrowed.pop()
        {
            idle.push(buffer);
        }
        drop(idle);
        outcome
    }

    /// The device fills one of two buffers while the host empties the other.
    unsafe fn read_through(
        &self,
        buffers: &mut Vec<Buffer<T>>,
        target: &mut [u8],
        mut source: DevicePtr,
    ) -> Result<()> {
        let mut previous = None;
        for (turn, chunk) in [0, 1].into_iter().cycle().zip(target.chunks_mut(self.buffer_bytes)) {
            if turn == buffers.len() {
                let idle = self.idle_reads.lock().pop();
                buffers.push(idle.map_or_else(|| self.new_buffer(), Ok)?);
            }
            let buffer = &buffers[turn];
            // SAFETY: the buffer is ours alone and holds a chunk. The caller vouches for `source`.
            unsafe { self.transfer.to_host(T::address(&buffer.memory), source, chunk.len())? };
            self.transfer.record(&buffer.fence)?;
            source += chunk.len() as DevicePtr;
            if let Some((turn, chunk)) = previous.replace((turn, chunk)) {
                self.finish_read(&buffers[turn], chunk)?;
            }
        }
        previous.map_or(Ok(()), |(turn, chunk)| self.finish_read(&buffers[turn], chunk))
    }

    fn finish_read(&self, buffer: &Buffer<T>, chunk: &mut [u8]) -> Result<()> {
        self.transfer.wait(&buffer.fence)?;
        // SAFETY: the copy of this chunk into the buffer has run.
        unsafe { T::address(&buffer.memory).copy_to(chunk.as_mut_ptr(), chunk.len()) };
        Ok(())
    }

    fn new_buffer(&self) -> Result<Buffer<T>> {
        Ok(Buffer { memory: self.transfer.pin(self.buffer_bytes)?, fence: self.transfer.fence()? })
    }

    /// The address of `bytes` that no queued copy reads.
    fn reserve(&self, ring: &mut Ring<T>, bytes: usize) -> Result<*mut u8> {
        if ring.buffers.is_empty() || ring.filled + bytes > self.buffer_bytes {
            self.advance(&mut ring.buffers)?;
            ring.filled = 0;
        }
        let current = &ring.buffers[ring.buffers.len() - 1];
        let address = T::address(&current.memory).wrapping_add(ring.filled);
        ring.filled += bytes.next_multiple_of(ALIGNMENT);
        Ok(address)
    }

    /// Retires the last buffer, and puts a free one after it.
    fn advance(&self, buffers: &mut VecDeque<Buffer<T>>) -> Result<()> {
        if let (Some(oldest), Some(full)) = (buffers.front(), buffers.back()) {
            self.transfer.record(&full.fence)?;
            let free = self.transfer.passed(&oldest.fence)?;
            if free || buffers.len() == UPLOAD_BUFFERS {
                if !free {
                    self.transfer.wait(&oldest.fence)?;
                }
                buffers.rotate_left(1);
                return Ok(());
            }
        }
        buffers.push_back(self.new_buffer()?);
        Ok(())
    }
}

impl<T: Transfer> Drop for Staging<T> {
    fn drop(&mut self) {
        let buffers = &mut self.uploads.get_mut().buffers;
        buffers.extend(self.idle_reads.get_mut().drain(..));
        let Some(Buffer { fence, .. }) = buffers.back() else { return };
        if let Err(error) = self.transfer.record(fence).and_then(|()| self.transfer.wait(fence)) {
            log::warn!("leaking pinned memory that queued copies may still use: {error}");
            std::mem::forget(std::mem::take(buffers));
        }
    }
}

#[cfg(test)]
mod tests;
