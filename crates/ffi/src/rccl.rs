//! RCCL: collectives between processes. NVIDIA's NCCL has the same C interface, and loads here too.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use crate::bindings::rccl as sys;
use crate::hip::Runtime;
use crate::loader::Soname;
use crate::{Error, Result, SearchPath, error};

const RCCL: Soname = Soname { stem: "librccl", versions: &[1, 2] };
const NCCL: Soname = Soname { stem: "libnccl", versions: &[2] };

/// The loaded RCCL or NCCL.
#[derive(Clone)]
pub struct Library(Arc<sys::Api>);

impl Library {
    /// Loads a `librccl` that works with `runtime`.
    pub fn load(search: &SearchPath, runtime: &Runtime) -> Result<Self> {
        search.open(&RCCL, |library| {
            runtime.require_linked(&library)?;
            Ok(Self::bind(library)?)
        })
    }

    /// Loads a `libnccl`.
    pub fn load_nccl(search: &SearchPath) -> Result<Self> {
        search.open(&NCCL, |library| Ok(Self::bind(library)?))
    }

    fn bind(library: libloading::Library) -> Result<Self, libloading::Error> {
        // SAFETY: the bindings give each symbol the type that the header declares.
        Ok(Self(Arc::new(unsafe { sys::Api::from_library(library) }?)))
    }

    fn api(&self) -> &sys::Api {
        &self.0
    }

    /// A status says little, so the library's last warning comes with it.
    fn check(&self, function: &'static str, status: sys::ncclResult_t) -> Result<()> {
        // SAFETY: both give null or a C string, and the second ignores its communicator.
        unsafe {
            error::check(function, status, self.0.ncclGetErrorString).map_err(|mut error| {
                let warning = (self.0.ncclGetLastError)(null_mut());
                if let (Error::Call { text, .. }, false) = (&mut error, warning.is_null()) {
                    *text = format!("{text}. {}", CStr::from_ptr(warning).to_string_lossy().trim());
                }
                error
            })
        }
    }
}

/// The types that a collective can combine.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names are Rust's own")]
#[repr(u32)]
pub enum Number {
    F16 = sys::ncclFloat16,
    BF16 = sys::ncclBfloat16,
    F32 = sys::ncclFloat32,
    F64 = sys::ncclFloat64,
    I32 = sys::ncclInt32,
    I64 = sys::ncclInt64,
}

/// How the ranks' values are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum Reduction {
    /// Their sum.
    Sum = sys::ncclSum,
    /// Their mean. That of integers is rounded towards zero.
    Mean = sys::ncclAvg,
    /// The greatest.
    Max = sys::ncclMax,
    /// The least.
    Min = sys::ncclMin,
}

/// One collective, with its size.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    /// Of this many elements.
    AllReduce(Reduction, Number, usize),
    /// Each rank gets this many elements.
    ReduceScatter(Reduction, Number, usize),
    /// Each rank gives this many bytes.
    AllGather(usize),
    /// The bytes of one rank.
    #[expect(missing_docs, reason = "as the library names them")]
    Broadcast { root: usize, bytes: usize },
}

/// One rank's end of a group. Dropping it aborts what it has queued, and frees the stream.
pub struct Communicator {
    raw: sys::ncclComm_t,
    library: Library,
}

// SAFETY: any thread may use a communicator, one at a time, and this is not `Sync`.
unsafe impl Send for Communicator {}

impl Communicator {
    /// Joins the ranks that meet at `NCCL_COMM_ID`, on this thread's current GPU. Once rank 0
    /// listens, it waits for all of them. `None` if that has not within the library's minute.
    pub fn join(library: &Library, rank: usize, size: usize) -> Result<Option<Self>> {
        let (rank, size) = (error::int("the rank", rank)?, error::int("the world's size", size)?);
        let (mut id, mut raw) = (sys::ncclUniqueId::default(), null_mut());
        // SAFETY: the pointers are to locals.
        let joined = unsafe {
            call!(library, ncclGetUniqueId(&mut id))?;
            call!(library, ncclCommInitRank(&mut raw, size, id, rank))
        };
        match joined {
            Err(Error::Call { status: sys::ncclRemoteError, .. }) if rank > 0 => Ok(None),
            joined => joined.map(|()| Some(Self { raw, library: library.clone() })),
        }
    }

    /// Queues a collective, which every rank has to queue alike.
    ///
    /// # Safety
    /// The stream and both addresses are of the communicator's GPU, and the memory has the sizes that
    /// `call` implies until the stream has run it.
    pub unsafe fn queue(
        &self,
        call: Call,
        [source, target]: [u64; 2],
        stream: *mut c_void,
    ) -> Result<()> {
        let (library, raw, stream) = (&self.library, self.raw, stream.cast());
        let (from, to, bytes) = (source as *const c_void, target as *mut c_void, sys::ncclUint8);
        // SAFETY: the caller's contract is the same.
        unsafe {
            match call {
                Call::AllReduce(op, number, count) => {
                    call!(
                        library,
                        ncclAllReduce(from, to, count, number as _, op as _, raw, stream)
                    )
                }
                Call::ReduceScatter(op, number, count) => {
                    call!(
                        library,
                        ncclReduceScatter(from, to, count, number as _, op as _, raw, stream)
                    )
                }
                Call::AllGather(count) => {
                    call!(library, ncclAllGather(from, to, count, bytes, raw, stream))
                }
                Call::Broadcast { root, bytes: count } => {
                    let root = error::int("the root", root)?;
                    call!(library, ncclBroadcast(from, to, count, bytes, root, raw, stream))
                }
            }
        }
    }

    /// Fails if a connection has. Queued work then never ends by itself.
    pub fn check_connections(&self) -> Result<()> {
        let mut status = sys::ncclSuccess;
        // SAFETY: the communicator is live, and the pointer is to a local.
        unsafe { call!(self.library, ncclCommGetAsyncError(self.raw, &mut status)) }?;
        self.library.check("a connection", status)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        if let Err(error) = unsafe { call!(self.library, ncclCommAbort(self.raw)) } {
            log::warn!("{error}");
        }
    }
}
