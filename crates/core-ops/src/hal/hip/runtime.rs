//! Memory, the stream and kernels.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use burn_miopen_ffi::roctx;
use burn_miopen_ffi::{hip, hiprtc};

use super::{Stack, capabilities};
use crate::hal::staging::{Staging, Transfer};
use crate::hal::{
    DevicePtr, Event, Executable, Grid, Kernel, Language, Link, PlatformKind, Properties,
    RawStream, Runtime,
};
use crate::{Error, Result};

const WITHOUT_HEADER: [&str; 2] = ["--hiprtc-no-builtin-header", "-nogpuinc"];

pub struct HipRuntime {
    stream: hip::Stream,
    staging: Staging<hip::Stream>,
    compiler: hiprtc::Compiler,
    flags: [String; 3],
    /// Whether hiprtc has refused to compile without HIP's header.
    needs_header: AtomicBool,
    properties: Properties,
}

impl HipRuntime {
    pub fn new(stack: &Stack, stream: &hip::Stream, has_hipblaslt: bool) -> Result<Self> {
        let device = stream.device().properties()?;
        let flags = [&format!("--offload-arch={}", device.target), "-O3", "-ffp-contract=off"]
            .map(String::from);
        let [major, minor, patch] = stack.miopen.version()?;
        let hip = format!("HIP {}", stack.hip.version()?);
        let hiprtc = format!("hiprtc {}", stack.hiprtc.version()?);
        // hiprtc's own version stays the same over many releases. Its file name does not.
        let file = stack.hiprtc.file().unwrap_or_default();
        let properties = Properties {
            capabilities: capabilities::of(
                &device,
                graph_fault(stack.hip.release()?),
                has_hipblaslt,
            ),
            platform: PlatformKind::Hip,
            architecture: device.architecture().into(),
            name: device.name,
            processors: device.processors,
            memory: device.memory,
            compiler_identity: format!("{hip} {hiprtc} {} {}", file.display(), flags.join(" ")),
            libraries: vec![
                format!("MIOpen {major}.{minor}.{patch}"),
                format!("rocBLAS {}", stack.rocblas.version()?),
                hip,
                hiprtc,
            ],
        };
        let (staging, compiler) = (Staging::new(stream.clone()), stack.hiprtc.clone());
        Ok(Self {
            stream: stream.clone(),
            staging,
            compiler,
            flags,
            needs_header: false.into(),
            properties,
        })
    }
}

/// Why the driver's graphs cannot be trusted in this [release](hip::Runtime::release) of HIP.
fn graph_fault(release: [usize; 3]) -> Option<&'static str> {
    if release < [7, 0, 2] {
        Some("before ROCm 7.0.2, a HIP graph drops the partial last block of MIOpen's launches")
    } else if ([7, 2, 0]..[7, 2, 4]).contains(&release) {
        Some("in ROCm 7.2.0 to 7.2.3, HIP graphs give corrupt results in some processes")
    } else {
        None
    }
}

impl Runtime for HipRuntime {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn stream(&self) -> Option<RawStream> {
        // SAFETY: it is this GPU's, and lives as long as the runtime.
        Some(unsafe { RawStream::new(self.stream.as_raw()) })
    }

    fn allocate(&self, bytes: usize) -> Result<Option<DevicePtr>> {
        Ok(self.stream.allocate(bytes)?)
    }

    unsafe fn free(&self, ptr: DevicePtr, _bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        Ok(unsafe { self.stream.free(ptr) }?)
    }

    fn free_memory(&self) -> Result<usize> {
        Ok(self.stream.device().free_memory()?)
    }

    unsafe fn upload(&self, target: DevicePtr, source: &[u8]) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.staging.upload(target, source) }
    }

    unsafe fn download(&self, target: &mut [u8], source: DevicePtr) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.staging.download(target, source) }
    }

    fn follow(&self, peer: &dyn Runtime) -> Result<()> {
        Ok(self.stream.follow(&peer.as_peer::<Self>()?.stream)?)
    }

    unsafe fn copy_to(
        &self,
        peer: &dyn Runtime,
        target: DevicePtr,
        source: DevicePtr,
        bytes: usize,
    ) -> Result<Link> {
        let peer = peer.as_peer::<Self>()?.stream.device();
        let link = if self.stream.device().reaches(peer)? { Link::Direct } else { Link::Staged };
        // SAFETY: the caller's contract is the same.
        unsafe { self.stream.copy_to_peer((peer, target), source, bytes) }?;
        Ok(link)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn record_event(&self) -> Result<Box<dyn Event>> {
        let event = hip::Event::timed(&self.stream)?;
        event.record()?;
        Ok(Box::new(event))
    }

    fn open_range(&self, name: &str) -> Option<Box<dyn std::any::Any>> {
        static ROCTX: std::sync::OnceLock<Option<roctx::Library>> = std::sync::OnceLock::new();
        let library = ROCTX.get_or_init(|| roctx::Library::load(&super::search_path()).ok());
        Some(Box::new(library.as_ref()?.range(name)))
    }

    fn compile(&self, name: &str, source: &str, language: Language) -> Result<Vec<u8>> {
        let flags = self.flags.each_ref().map(String::as_str);
        if language == Language::Minimal && !self.needs_header.load(Relaxed) {
            match self.compiler.compile(name, source, &[&flags[..], &WITHOUT_HEADER].concat()) {
                // hiprtc's source says that a later release may drop the option.
                Err(error) if error.to_string().contains(WITHOUT_HEADER[0]) => {
                    log::warn!("kernels are compiled with HIP's header, which is slower: {error}");
                    self.needs_header.store(true, Relaxed);
                }
                compiled => return Ok(compiled?),
            }
        }
        Ok(self.compiler.compile(name, source, &flags)?)
    }

    unsafe fn load(&self, name: &str, image: &[u8]) -> Result<Box<dyn Kernel>> {
        // SAFETY: the image came from `compile`, so it is a whole code object.
        Ok(Box::new(unsafe { hip::Kernel::load(&self.stream, image, name) }?))
    }

    fn capture(&self, queue: &dyn Fn() -> Result<()>) -> Result<Option<Box<dyn Executable>>> {
        Ok(Some(Box::new(hip::Graph::capture(&self.stream, queue)?)))
    }
}

impl Executable for hip::Graph {
    unsafe fn launch(&mut self) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        Ok(unsafe { hip::Graph::launch(self) }?)
    }
}

impl Event for hip::Event {
    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        let start = (start as &dyn Any).downcast_ref();
        let start = start.ok_or_else(|| Error::Invalid("an event of another platform".into()))?;
        Ok(hip::Event::elapsed_since(self, start)?)
    }
}

impl Kernel for hip::Kernel {
    unsafe fn launch(&self, grid: Grid, arguments: &[u64]) -> Result<()> {
        // HIP counts a launch's threads in 32 bits, where CUDA counts only its blocks.
        if grid.blocks.checked_mul(grid.threads).is_none() {
            return Err(Error::Invalid(format!("{grid:?} has 2³² threads or more")));
        }
        // SAFETY: the caller's contract is the same.
        Ok(unsafe { hip::Kernel::launch(self, grid.blocks, grid.threads, arguments) }?)
    }
}

impl Transfer for hip::Stream {
    type Pinned = hip::Pinned;
    type Fence = hip::Event;

    fn pin(&self, bytes: usize) -> Result<hip::Pinned> {
        Ok(hip::Pinned::new(self, bytes)?)
    }

    fn address(pinned: &hip::Pinned) -> *mut u8 {
        pinned.as_ptr()
    }

    fn fence(&self) -> Result<hip::Event> {
        Ok(hip::Event::untimed(self)?)
    }

    fn record(&self, fence: &hip::Event) -> Result<()> {
        Ok(fence.record()?)
    }

    fn passed(&self, fence: &hip::Event) -> Result<bool> {
        Ok(fence.passed()?)
    }

    fn wait(&self, fence: &hip::Event) -> Result<()> {
        Ok(fence.wait()?)
    }

    unsafe fn to_device(&self, target: DevicePtr, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        Ok(unsafe { self.copy_to_device(target, source, bytes) }?)
    }

    unsafe fn to_host(&self, target: *mut u8, source: DevicePtr, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        Ok(unsafe { self.copy_to_host(target, source, bytes) }?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn graphs_are_distrusted_in_two_ranges_of_releases() {
        for faulty in [[6, 4, 3], [7, 0, 1], [7, 2, 0], [7, 2, 3]] {
            assert!(graph_fault(faulty).is_some(), "{faulty:?}");
        }
        for sound in [[7, 0, 2], [7, 1, 0], [7, 2, 4], [7, 13, 0]] {
            assert_eq!(graph_fault(sound), None, "{sound:?}");
        }
    }
}
