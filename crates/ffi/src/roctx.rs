//! ROCTX: named ranges of the host's time, which AMD's profilers show beside the kernels.

use std::ffi::{CString, c_char, c_int};
use std::marker::PhantomData;

use crate::loader::Soname;
use crate::{Result, SearchPath};

/// `rocprofv3` listens to the first, and the older `rocprof` to the second.
const SONAMES: [Soname; 2] = [
    Soname { stem: "librocprofiler-sdk-roctx", versions: &[1, 0] },
    Soname { stem: "libroctx64", versions: &[4] },
];

/// The loaded library.
#[derive(Clone, Copy)]
pub struct Library {
    push: unsafe extern "C" fn(*const c_char) -> c_int,
    pop: unsafe extern "C" fn() -> c_int,
}

/// An open range, which belongs to its thread.
pub struct Range(Library, PhantomData<*const ()>);

impl Library {
    /// Loads either of the two that there are.
    pub fn load(search: &SearchPath) -> Result<Self> {
        // SAFETY: those are the signatures in `roctx.h`, and the library stays loaded.
        let resolve = |it: libloading::Library| unsafe {
            Ok(Self { push: *it.get("roctxRangePushA")?, pop: *it.get("roctxRangePop")? })
        };
        search.open(&SONAMES[0], resolve).or_else(|_| search.open(&SONAMES[1], resolve))
    }

    /// Opens a range inside this thread's others.
    pub fn range(self, name: &str) -> Range {
        let name = CString::new(name.replace('\0', " ")).expect("it has no zero byte");
        // SAFETY: the text lives through the call, which copies it.
        unsafe { (self.push)(name.as_ptr()) };
        Range(self, PhantomData)
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: it takes nothing.
        unsafe { (self.0.pop)() };
    }
}
