//! The CPU as a device. Work runs at once, in the call that queues it.

mod compiler;
mod matmul;

use std::alloc;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use compiler::Compiler;

use super::{
    Capabilities, DevicePtr, Event, Kernel, Language, Link, Platform, PlatformKind, Properties,
    Runtime,
};
use crate::{Error, Result};

const ALIGNMENT: usize = 256;

pub(super) fn open() -> Result<Platform> {
    let compiler = Compiler::find()?;
    let properties = Properties {
        platform: PlatformKind::Host,
        name: "CPU".to_owned(),
        architecture: std::env::consts::ARCH.to_owned(),
        processors: rayon::current_num_threads(),
        memory: installed_memory().unwrap_or(isize::MAX as usize / 2),
        libraries: vec![compiler.version().to_owned(), "gemm".to_owned()],
        compiler_identity: compiler.identity(),
        capabilities: Capabilities {
            wave_width: 1,
            threads_per_processor: 1,
            shared_memory: 0,
            matrix_cores: &[],
            tile_registers: None,
            has_product_epilogues: false,
            has_coarse_f16: false,
            layer_library: None,
            graph_fault: None,
        },
    };
    let runtime = Arc::new(Host { properties, compiler, allocated: AtomicUsize::new(0) });
    Ok(Platform { runtime, library: Box::new(matmul::Gemm) })
}

fn installed_memory() -> Option<usize> {
    let report = std::fs::read_to_string("/proc/meminfo").ok()?;
    let total = report.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    total.split_whitespace().next()?.parse::<usize>().ok()?.checked_mul(1024)
}

/// Whether work may be spread over the thread pool. A pool thread that waits takes up other tasks,
/// and one of those could ask for the device that this thread holds.
fn may_use_thread_pool() -> bool {
    rayon::current_thread_index().is_none()
}

struct Host {
    properties: Properties,
    compiler: Compiler,
    allocated: AtomicUsize,
}

impl Runtime for Host {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, bytes: usize) -> Result<Option<DevicePtr>> {
        let layout = alloc::Layout::from_size_align(bytes.max(1), ALIGNMENT).ok();
        // The system promises more memory than it has, and kills the process that takes it up.
        let Some(layout) = layout.filter(|_| self.free_memory().is_ok_and(|free| bytes <= free))
        else {
            return Ok(None);
        };
        // SAFETY: the size is not zero.
        let memory = unsafe { alloc::alloc(layout) };
        if memory.is_null() {
            return Ok(None);
        }
        self.allocated.fetch_add(bytes, Ordering::Relaxed);
        Ok(Some(memory as DevicePtr))
    }

    unsafe fn free(&self, ptr: DevicePtr, bytes: usize) -> Result<()> {
        self.allocated.fetch_sub(bytes, Ordering::Relaxed);
        // SAFETY: `allocate` made this pointer with this layout.
        unsafe {
            let layout = alloc::Layout::from_size_align_unchecked(bytes.max(1), ALIGNMENT);
            alloc::dealloc(ptr as *mut u8, layout);
        }
        Ok(())
    }

    fn free_memory(&self) -> Result<usize> {
        Ok(self.properties.memory.saturating_sub(self.allocated.load(Ordering::Relaxed)))
    }

    unsafe fn upload(&self, target: DevicePtr, source: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for `target`, which no slice can overlap.
        unsafe { (target as *mut u8).copy_from_nonoverlapping(source.as_ptr(), source.len()) };
        Ok(())
    }

    unsafe fn download(&self, target: &mut [u8], source: DevicePtr) -> Result<()> {
        // SAFETY: the caller vouches for `source`, which no slice can overlap.
        unsafe { target.as_mut_ptr().copy_from_nonoverlapping(source as *const u8, target.len()) };
        Ok(())
    }

    fn follow(&self, peer: &dyn Runtime) -> Result<()> {
        peer.as_peer::<Self>().map(drop)
    }

    unsafe fn copy_to(
        &self,
        peer: &dyn Runtime,
        target: DevicePtr,
        source: DevicePtr,
        bytes: usize,
    ) -> Result<Link> {
        peer.as_peer::<Self>()?;
        // SAFETY: the caller vouches for both ranges, and two devices share no memory.
        unsafe { (target as *mut u8).copy_from_nonoverlapping(source as *const u8, bytes) };
        Ok(Link::Direct)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn record_event(&self) -> Result<Box<dyn Event>> {
        Ok(Box::new(Instant::now()))
    }

    fn compile(&self, name: &str, source: &str, _: Language) -> Result<Vec<u8>> {
        self.compiler.compile(name, source)
    }

    unsafe fn load(&self, name: &str, image: &[u8]) -> Result<Box<dyn Kernel>> {
        // SAFETY: the caller vouches that `compile` made the image.
        Ok(Box::new(unsafe { compiler::load(name, image) }?))
    }
}

impl Event for Instant {
    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        let start = (start as &dyn Any).downcast_ref::<Self>();
        let start =
            start.ok_or_else(|| Error::Invalid("the event is another platform's".to_owned()))?;
        Ok(self.duration_since(*start))
    }
}
