//! The platform under test, opened once, and memory on it.

use std::sync::{Arc, LazyLock};

use burn_miopen_core::Result;
use burn_miopen_core::hal::{self, DevicePtr, Library, Platform, Runtime, Scratch};
use parking_lot::Mutex;

pub struct Device {
    pub runtime: Arc<dyn Runtime>,
    /// Also held while a plan runs or is dropped, since those calls may not overlap either.
    pub library: Mutex<Box<dyn Library>>,
}

pub fn open() -> Platform {
    burn_miopen_core::Settings::from_env()
        .and_then(|it| hal::select(it.platform))
        .map(|it| it.kind)
        .and_then(|kind| hal::open(kind, 0, None))
        .unwrap_or_else(|error| panic!("{error}"))
}

pub static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let Platform { runtime, library } = open();
    Device { runtime, library: Mutex::new(library) }
});

/// One allocation from the driver.
pub struct Buffer {
    pub ptr: DevicePtr,
    bytes: usize,
}

impl Buffer {
    pub fn new(contents: &[u8]) -> Self {
        let bytes = contents.len();
        let ptr = DEVICE.runtime.allocate(bytes).unwrap().expect("the device has room");
        let buffer = Self { ptr, bytes };
        buffer.write(0, contents);
        buffer
    }

    pub fn write(&self, offset: usize, contents: &[u8]) {
        assert!(offset + contents.len() <= self.bytes);
        // SAFETY: the range is inside this allocation.
        unsafe { DEVICE.runtime.upload(self.ptr + offset as u64, contents) }.unwrap();
    }

    pub fn read(&self) -> Vec<u8> {
        let mut contents = vec![0; self.bytes];
        // SAFETY: the range is this allocation.
        unsafe { DEVICE.runtime.download(&mut contents, self.ptr) }.unwrap();
        contents
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner.
        let freed = unsafe { DEVICE.runtime.free(self.ptr, self.bytes) };
        assert!(freed.is_ok() || std::thread::panicking(), "{freed:?}");
    }
}

/// What one search has borrowed.
#[derive(Default)]
pub struct Loans(Vec<Buffer>);

impl Scratch for Loans {
    fn borrow(&mut self, bytes: usize) -> Result<DevicePtr> {
        let buffer = Buffer::new(&vec![0; bytes.max(1)]);
        let ptr = buffer.ptr;
        self.0.push(buffer);
        Ok(ptr)
    }
}
