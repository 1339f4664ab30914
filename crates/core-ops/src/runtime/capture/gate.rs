//! Keeps other threads away from a stream for the moment in which the driver captures it.
//!
//! Their copies would land in the graph, and their waits would invalidate it. Launches need no gate,
//! since the capturing thread has the device's context.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::base::exit::Visit;
use crate::hal::{
    DevicePtr, Event, Executable, Kernel, Language, Link, Properties, RawStream, Runtime,
};
use crate::runtime::compiler::Compiler;
use crate::runtime::graphs::DriverGraphs;
use crate::runtime::submission::SubmissionQueue;
use crate::{Error, Result};

/// A library that starts or plans may copy synchronously, which HIP forbids while any device is
/// captured. hipBLASLt, which AMD's MIOpen and rocBLAS start, then ends the process.
static PLANNING: RwLock<()> = RwLock::new(());

/// Holds off the captures of every device.
pub(crate) fn planning() -> RwLockReadGuard<'static, ()> {
    PLANNING.read_recursive()
}

/// Holds off [`planning`], unless some is under way.
pub(crate) fn without_planning() -> Option<RwLockWriteGuard<'static, ()>> {
    PLANNING.try_write()
}

/// A runtime whose calls wait while it captures, and come after the launches in its submission queue.
pub(crate) struct Gated {
    runtime: Arc<dyn Runtime>,
    gate: Arc<RwLock<()>>,
    pub(crate) submissions: Arc<SubmissionQueue>,
}

impl Gated {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, cache_dir: Option<&Path>) -> Self {
        let gate = Arc::<RwLock<()>>::default();
        let graphs = DriverGraphs::new(runtime.clone(), gate.clone());
        let compiler = Compiler::new(runtime.clone(), cache_dir);
        Self { runtime, gate, submissions: Arc::new(SubmissionQueue::new(graphs, compiler)) }
    }

    pub(crate) fn ungated(&self) -> Arc<dyn Runtime> {
        self.runtime.clone()
    }

    /// Runs `call` outside any capture. Callers cannot starve one: it holds the context, and they
    /// soon need that.
    pub(super) fn pass<T>(&self, call: impl FnOnce(&dyn Runtime) -> T) -> T {
        let _visit = Visit::begin();
        // Also before the gate, inside which no run could become a graph.
        self.submissions.drain();
        let _passing = self.gate.read_recursive();
        self.submissions.drain();
        call(&*self.runtime)
    }
}

impl Runtime for Gated {
    fn properties(&self) -> &Properties {
        self.runtime.properties()
    }

    fn stream(&self) -> Option<RawStream> {
        self.runtime.stream()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<DevicePtr>> {
        // No waiting launch has a part in new memory.
        let _passing = (Visit::begin(), self.gate.read_recursive());
        self.runtime.allocate(bytes)
    }

    unsafe fn free(&self, ptr: DevicePtr, bytes: usize) -> Result<()> {
        self.pass(|runtime| {
            self.submissions.graphs.forget_all();
            // SAFETY: the caller's contract is the same.
            unsafe { runtime.free(ptr, bytes) }
        })
    }

    fn free_memory(&self) -> Result<usize> {
        self.pass(|runtime| runtime.free_memory())
    }

    unsafe fn upload(&self, target: DevicePtr, source: &[u8]) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        self.pass(|runtime| unsafe { runtime.upload(target, source) })
    }

    unsafe fn download(&self, target: &mut [u8], source: DevicePtr) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        self.pass(|runtime| unsafe { runtime.download(target, source) })
    }

    fn follow(&self, peer: &dyn Runtime) -> Result<()> {
        peer.as_peer::<Self>()?.pass(|peer| self.pass(|runtime| runtime.follow(peer)))
    }

    unsafe fn copy_to(
        &self,
        peer: &dyn Runtime,
        target: DevicePtr,
        source: DevicePtr,
        bytes: usize,
    ) -> Result<Link> {
        let peer = &*peer.as_peer::<Self>()?.runtime;
        // SAFETY: the caller's contract is the same.
        self.pass(|runtime| unsafe { runtime.copy_to(peer, target, source, bytes) })
    }

    fn synchronize(&self) -> Result<()> {
        self.pass(|runtime| runtime.synchronize())
    }

    fn record_event(&self) -> Result<Box<dyn Event>> {
        let event = self.pass(|runtime| runtime.record_event())?;
        Ok(Box::new(GatedEvent { event, gate: self.gate.clone() }))
    }

    fn open_range(&self, name: &str) -> Option<Box<dyn Any>> {
        self.runtime.open_range(name)
    }

    fn compile(&self, name: &str, source: &str, language: Language) -> Result<Vec<u8>> {
        self.runtime.compile(name, source, language)
    }

    unsafe fn load(&self, name: &str, image: &[u8]) -> Result<Box<dyn Kernel>> {
        // SAFETY: the caller's contract is the same.
        self.pass(|runtime| unsafe { runtime.load(name, image) })
    }

    fn capture(&self, queue: &dyn Fn() -> Result<()>) -> Result<Option<Box<dyn Executable>>> {
        self.submissions.drain();
        let _alone = (PLANNING.write(), self.gate.write());
        self.runtime.capture(queue)
    }
}

struct GatedEvent {
    event: Box<dyn Event>,
    gate: Arc<RwLock<()>>,
}

impl Event for GatedEvent {
    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        let start = (start as &dyn Any).downcast_ref::<Self>();
        let start = start.ok_or_else(|| Error::Invalid("an event of no device".into()))?;
        let _passing = (Visit::begin(), self.gate.read());
        self.event.elapsed_since(&*start.event)
    }
}
