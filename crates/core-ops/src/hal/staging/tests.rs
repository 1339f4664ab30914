use std::cell::Cell;
use std::sync::Arc;

use super::*;

const BYTES: usize = 1024;

/// A stream that copies only when it is waited for, so a buffer reused too early shows.
#[derive(Default)]
struct LazyStream {
    copies: Vec<(usize, usize, usize)>,
    done: usize,
    waits: usize,
    pinned: usize,
}

impl Transfer for Arc<Mutex<LazyStream>> {
    type Pinned = Vec<Cell<u8>>;
    type Fence = Cell<usize>;

    fn pin(&self, bytes: usize) -> Result<Self::Pinned> {
        self.lock().pinned += 1;
        Ok(vec![Cell::new(0xAA); bytes])
    }

    fn address(pinned: &Self::Pinned) -> *mut u8 {
        pinned.as_ptr().cast_mut().cast()
    }

    fn fence(&self) -> Result<Self::Fence> {
        Ok(Cell::new(0))
    }

    fn record(&self, fence: &Self::Fence) -> Result<()> {
        fence.set(self.lock().copies.len());
        Ok(())
    }

    fn passed(&self, fence: &Self::Fence) -> Result<bool> {
        Ok(self.lock().done >= fence.get())
    }

    fn wait(&self, fence: &Self::Fence) -> Result<()> {
        let mut stream = self.lock();
        stream.waits += 1;
        while stream.done < fence.get() {
            let (target, source, bytes) = stream.copies[stream.done];
            // SAFETY: whoever queued the copy vouched for both ranges.
            unsafe { (target as *mut u8).copy_from(source as *const u8, bytes) };
            stream.done += 1;
        }
        Ok(())
    }

    unsafe fn to_device(&self, target: DevicePtr, source: *const u8, bytes: usize) -> Result<()> {
        self.lock().copies.push((target as usize, source as usize, bytes));
        Ok(())
    }

    unsafe fn to_host(&self, target: *mut u8, source: DevicePtr, bytes: usize) -> Result<()> {
        self.lock().copies.push((target as usize, source as usize, bytes));
        Ok(())
    }
}

/// Uploads `len` bytes in pieces and reads them back. Gives the waits that the uploads took.
fn round_trip(staging: &Staging<Arc<Mutex<LazyStream>>>, len: usize, piece: usize) -> usize {
    let data: Vec<u8> = (0..len).map(|i| (i % 251) as u8).collect();
    let (mut device, mut back) = (vec![0_u8; len], vec![0; len]);
    let base = device.as_mut_ptr() as DevicePtr;
    let before = staging.transfer.lock().waits;
    for (i, chunk) in data.chunks(piece).enumerate() {
        // SAFETY: the range is inside `device`, which outlives the read below.
        unsafe { staging.upload(base + (i * piece) as DevicePtr, chunk) }.unwrap();
    }
    let waits = staging.transfer.lock().waits - before;
    // SAFETY: `device` has `len` bytes.
    unsafe { staging.download(&mut back, base) }.unwrap();
    assert_eq!(back, data, "{len} bytes in pieces of {piece}");
    waits
}

#[test]
fn copies_of_any_size_arrive_through_a_bounded_set_of_buffers() {
    let staging = Staging::with_buffer_bytes(Arc::default(), BYTES);
    for len in [0, 1, BYTES - 1, BYTES, BYTES + 1, 30 * BYTES + 7] {
        for piece in [3, 300, BYTES, 100 * BYTES] {
            round_trip(&staging, len, piece);
        }
    }
    assert_eq!(staging.transfer.lock().pinned, UPLOAD_BUFFERS + 2);
}

#[test]
fn small_uploads_never_wait() {
    let staging = Staging::with_buffer_bytes(Arc::default(), BYTES);
    for _ in 0..100 {
        assert_eq!(round_trip(&staging, 600, 100), 0);
    }
    assert!(staging.transfer.lock().pinned <= 4);
}

#[test]
fn queued_uploads_finish_before_their_buffers_are_freed() {
    let staging = Staging::with_buffer_bytes(Arc::<Mutex<LazyStream>>::default(), BYTES);
    let mut device = [0_u8; 4];
    // SAFETY: `device` has four bytes and outlives the staging.
    unsafe { staging.upload(device.as_mut_ptr() as DevicePtr, &[1, 2, 3, 4]) }.unwrap();
    drop(staging);
    assert_eq!(device, [1, 2, 3, 4]);
}
