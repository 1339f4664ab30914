//! Work that is captured from the stream once, and launched as a whole.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUstreamCaptureMode};

use super::status::{Status, warn_on_drop};
use super::stream::Stream;
use crate::Result;
use crate::hal::Executable;

pub(super) struct CapturedGraph {
    stream: Stream,
    raw: sys::CUgraphExec,
}

// SAFETY: the driver lets any thread use a graph, one at a time, and this is not `Sync`.
unsafe impl Send for CapturedGraph {}

impl CapturedGraph {
    pub fn new(stream: &Stream, queue: &dyn Fn() -> Result<()>) -> Result<Self> {
        let raw_stream = stream.bind()?;
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is live, and its context current.
        unsafe { sys::cuStreamBeginCapture_v2(raw_stream, mode) }.check("cuStreamBeginCapture")?;
        let queued = queue();
        let (mut template, mut raw) = (null_mut(), null_mut());
        // SAFETY: the pointers are to locals, and an executable graph does not need its template.
        let instantiated = unsafe {
            let ended = sys::cuStreamEndCapture(raw_stream, &mut template);
            ended.check("cuStreamEndCapture").and_then(|()| {
                let status = sys::cuGraphInstantiateWithFlags(&mut raw, template, 0);
                warn_on_drop(sys::cuGraphDestroy(template).check("cuGraphDestroy"));
                status.check("cuGraphInstantiate")
            })
        };
        queued.and(instantiated.map(|()| Self { stream: stream.clone(), raw }))
    }
}

impl Executable for CapturedGraph {
    unsafe fn launch(&mut self) -> Result<()> {
        // SAFETY: the graph and the stream are live, and the caller vouches for the rest.
        unsafe { sys::cuGraphLaunch(self.raw, self.stream.bind()?) }.check("cuGraphLaunch")
    }
}

impl Drop for CapturedGraph {
    fn drop(&mut self) {
        warn_on_drop(self.stream.synchronize().and_then(|()| {
            // SAFETY: this is the only owner, and its launches are done.
            unsafe { sys::cuGraphExecDestroy(self.raw) }.check("cuGraphExecDestroy")
        }));
    }
}
