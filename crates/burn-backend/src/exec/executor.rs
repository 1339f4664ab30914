//! A device with its queues, and the moments at which their work runs.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use burn_miopen_core::ops::copy;
use burn_miopen_core::ops::random::Generator;
use burn_miopen_core::{DType, Device, Error, FaultLog, Result, Tensor};
use parking_lot::Mutex;

use super::batch::{Extent, run_queue};
use super::cache::Schedules;
use super::capture::Watch;
use super::turns::Turns;
use super::{Node, Queue};
use crate::MiopenDevice;
use crate::profile::Windows;

pub(crate) struct Executor {
    pub(crate) handle: MiopenDevice,
    pub(crate) device: Device,
    pub(crate) generator: Mutex<Generator>,
    pub(crate) windows: Mutex<Windows>,
    pub(super) watch: Watch,
    pub(super) turns: Turns,
    pub(super) schedules: Mutex<Schedules>,
    /// They last as long as the device. A new thread takes over that of one which has ended.
    queues: Mutex<Vec<&'static Queue>>,
    /// How many threads hold a queue.
    tenants: AtomicUsize,
}

/// A thread's hold on a queue.
struct Tenancy(MiopenDevice, &'static Queue);

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.0.executor().discard_capture(self.1);
        self.0.executor().device.prepare_for_exit();
        self.1.script.end();
        self.1.set_orphaned(true);
        self.0.executor().tenants.fetch_sub(1, Ordering::Relaxed);
    }
}

thread_local! {
    static TENANCIES: RefCell<Vec<Tenancy>> = const { RefCell::new(Vec::new()) };
}

impl Executor {
    pub(crate) fn new(handle: MiopenDevice, device: Device) -> Self {
        Self {
            handle,
            schedules: Schedules::new(device.settings()).into(),
            device,
            // Until it is seeded, a device has another stream in every run.
            generator: Generator::new(RandomState::new().hash_one(())).into(),
            windows: Mutex::default(),
            watch: Watch::default(),
            turns: Turns::default(),
            queues: Mutex::default(),
            tenants: AtomicUsize::new(0),
        }
    }

    /// The calling thread's queue.
    pub(super) fn queue(&self) -> &'static Queue {
        let held = TENANCIES.try_with(|tenancies| {
            let mut tenancies = tenancies.borrow_mut();
            if let Some(tenancy) = tenancies.iter().find(|tenancy| tenancy.0 == self.handle) {
                return tenancy.1;
            }
            let queue = self.vacant_queue();
            *queue.thread.lock() = Some(std::thread::current());
            tenancies.push(Tenancy(self.handle, queue));
            queue
        });
        // A thread that is ending can no longer hold one, so it borrows one for this call.
        held.unwrap_or_else(|_| Tenancy(self.handle, self.vacant_queue()).1)
    }

    fn vacant_queue(&self) -> &'static Queue {
        let known = self.queues.lock().clone();
        for queue in known.iter().filter(|queue| queue.is_orphaned()) {
            // Its thread has ended, so nothing else will run what it left.
            if !queue.is_idle() {
                run_queue(self, queue, Extent::All, None);
            }
            // If this fails the queue stays taken, and the next read or sync tries again.
            _ = queue.faults.await_faults(&self.device);
        }
        let mut queues = self.queues.lock();
        let vacant = queues.iter().find(|queue| queue.is_vacant()).copied();
        let queue = vacant.unwrap_or_else(|| *queues.push_mut(Box::leak(Box::default())));
        queue.set_orphaned(false);
        self.tenants.fetch_add(1, Ordering::Relaxed);
        queue
    }

    pub(crate) fn live_threads(&self) -> usize {
        self.tenants.load(Ordering::Relaxed)
    }

    /// Launches the calling thread's pending work, and leaves other threads' alone.
    pub(crate) fn flush(&self) -> Result<()> {
        let queue = self.queue();
        run_queue(self, queue, Extent::All, None);
        queue.take_failure().and(self.device.drain_submissions())
    }

    /// Launches every thread's pending work, and returns their queues.
    pub(super) fn launch_all(&self) -> Vec<&'static Queue> {
        let queues = self.queues.lock().clone();
        queues.iter().for_each(|queue| run_queue(self, queue, Extent::All, None));
        queues
    }

    /// Launches a node now. A failure stays with it.
    pub(crate) fn launch(&self, node: &Arc<Node>) {
        let is_own = std::ptr::eq(self.queue(), node.queue);
        run_queue(
            self,
            node.queue,
            if is_own { Extent::Closed } else { Extent::Wanted },
            Some(node),
        );
    }

    /// Notes a value that the host hands the device, which a captured closure must not vary.
    pub(crate) fn note_argument(&self, value: impl std::hash::Hash) {
        if self.watch.is_on() {
            self.queue().script.note(value);
        }
    }

    /// Starts the stream of random numbers anew.
    pub(crate) fn seed(&self, generator: Generator) {
        self.device.invalidate_capture(&self.queue().faults, "the captured work seeds the device");
        *self.generator.lock() = generator;
    }

    /// Launches every thread's pending work, and waits for it.
    pub(crate) fn sync(&self) -> Result<()> {
        let (own, queues) = (self.queue(), self.launch_all());
        let mut made = own.between_syncs.lock();
        *made = made.end..self.device.allocator().buffers_made();
        drop(made);
        own.script.note_sync(self.now(own));
        self.device.synchronize()?;
        own.take_errors(&self.device)?;
        // One report stands for all the threads that have ended.
        let orphans = queues.iter().filter(|queue| queue.is_orphaned());
        orphans.map(|queue| queue.inherit_errors(&self.device)).fold(Ok(()), Result::and)
    }

    /// Gives cached memory back, with what only the calling thread's pending work still held.
    pub(crate) fn release_memory(&self) -> Result<()> {
        run_queue(self, self.queue(), Extent::All, None);
        self.device.allocator().release_cache()
    }

    pub(crate) fn upload(&self, bytes: &[u8], shape: &[usize], dtype: DType) -> Result<Tensor> {
        self.queue().script.note(bytes);
        self.take_in(bytes.len(), || self.device.upload(bytes, shape, dtype))
    }

    /// Computes a node, and queues its copy to another device.
    pub(crate) fn send(&self, node: &Arc<Node>, receiver: &Self) -> Result<Tensor> {
        let own = self.queue();
        let tensor = self.settle(own, node)?;
        // The receiver knows nothing of this device's faults, so a poisoned value must not leave.
        own.faults.check(&self.device, &tensor, false)?;
        let tensor = self.device.context(own.faults.clone()).pack_to_send(&tensor)?;
        let bytes = tensor.len() * tensor.dtype().size();
        receiver.take_in(bytes, || self.device.send(&tensor, &receiver.device))
    }

    /// Makes a tensor whose `bytes` come from outside the device.
    fn take_in(&self, bytes: usize, make: impl Fn() -> Result<Tensor>) -> Result<Tensor> {
        let queue = self.queue();
        if queue.note_upload(bytes) {
            run_queue(self, queue, Extent::All, None);
        }
        match make() {
            // Pending work may hold the only claim on its inputs.
            Err(Error::OutOfMemory { .. }) => {
                run_queue(self, queue, Extent::All, None);
                make()
            }
            made => made,
        }
    }

    /// Computes a node, and waits for its elements in row-major order.
    pub(crate) fn read(&self, node: &Arc<Node>) -> Result<Vec<u8>> {
        self.fetch(node).map_err(|error| error.during("read"))
    }

    fn fetch(&self, node: &Arc<Node>) -> Result<Vec<u8>> {
        let own = self.queue();
        let value = self.settle(own, node)?;
        let tensor = copy::contiguous(&mut self.device.context(own.faults.clone()), &value)?;
        let mut bytes = vec![0; tensor.len() * tensor.dtype().size()];
        self.device.download(&tensor, &mut bytes)?;
        own.faults.check(&self.device, &value, !bytes.is_empty())?;
        Ok(bytes)
    }

    /// Launches a node of this device, and what the calling thread recorded before it.
    pub(crate) fn compute_now(&self, node: &Arc<Node>) -> Result<Tensor> {
        self.settle(self.queue(), node)
    }

    /// Where the calling thread's kernels report bad data.
    pub(crate) fn fault_log(&self) -> Arc<FaultLog> {
        self.queue().faults.clone()
    }

    /// Launches a node, and all that is pending on the calling thread's queue.
    fn settle(&self, own: &'static Queue, node: &Arc<Node>) -> Result<Tensor> {
        if !std::ptr::eq(own, node.queue) && node.ready().is_none() {
            self.launch(node);
        }
        run_queue(self, own, Extent::All, Some(node));
        self.note_use(own, node);
        node.result().inspect_err(|error| own.forget_failure(error))
    }
}
