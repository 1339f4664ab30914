//! The handle, and the ownership of everything that is made under it.

use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Library, sys};
use crate::Result;
use crate::hip::Stream;

/// An MIOpen handle, bound for life to one stream. It holds the compiled kernels. Clones share
/// it, and take turns.
#[derive(Clone)]
pub struct Handle(Arc<Inner>);

struct Inner {
    raw: Mutex<sys::miopenHandle_t>,
    library: Library,
    stream: Stream,
}

// SAFETY: a handle may move between threads, and the lock keeps its calls apart.
unsafe impl Send for Inner {}
// SAFETY: as above.
unsafe impl Sync for Inner {}

impl Handle {
    /// A handle whose work goes to `stream`.
    pub fn new(library: &Library, stream: &Stream) -> Result<Self> {
        stream.device().enter()?;
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local, and the handle keeps the stream alive.
        unsafe { call!(library, miopenCreateWithStream(&mut raw, stream.as_raw().cast())) }?;
        let (library, stream) = (library.clone(), stream.clone());
        Ok(Self(Arc::new(Inner { raw: Mutex::new(raw), library, stream })))
    }

    /// The stream that its work goes to.
    pub fn stream(&self) -> &Stream {
        &self.0.stream
    }

    pub(super) fn library(&self) -> &Library {
        &self.0.library
    }

    /// Lends the raw handle to one thread, with its device current.
    pub(super) fn with<T>(
        &self,
        calls: impl FnOnce(&Library, sys::miopenHandle_t) -> Result<T>,
    ) -> Result<T> {
        let raw = self.0.raw.lock();
        self.0.stream.device().in_library(|| calls(&self.0.library, *raw))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let raw = *self.raw.get_mut();
        // SAFETY: this is the last owner, and none of its kernels is still queued.
        self.stream.release_when_idle(|_| unsafe { call!(self.library, miopenDestroy(raw)) });
    }
}

/// An object in host memory that MIOpen made. Queued work never refers to it.
pub(super) struct Owned<T> {
    pub raw: *mut T,
    pub handle: Handle,
    destroy: fn(&Library, *mut T) -> Result<()>,
}

// SAFETY: these objects belong to no thread. Once shared, one is passed to MIOpen only under its
// handle's lock, which also covers the values that MIOpen caches inside it.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// `destroy` is called once, with the pointer that `create` left.
    pub fn new(
        handle: &Handle,
        create: impl FnOnce(&Library, &mut *mut T) -> Result<()>,
        destroy: fn(&Library, *mut T) -> Result<()>,
    ) -> Result<Self> {
        let mut raw = null_mut();
        handle.with(|library, _| create(library, &mut raw))?;
        Ok(Self::adopt(handle, raw, destroy))
    }

    /// Takes over an object that a call has returned.
    pub fn adopt(
        handle: &Handle,
        raw: *mut T,
        destroy: fn(&Library, *mut T) -> Result<()>,
    ) -> Self {
        Self { raw, handle: handle.clone(), destroy }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        self.handle.stream().device().release(|_| (self.destroy)(self.handle.library(), self.raw));
    }
}
