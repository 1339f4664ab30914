//! A device with its lanes, and the moments at which their work runs.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use burn_miopen_core::ops::copy;
use burn_miopen_core::{DType, Device, Error, Result, Tensor};
use parking_lot::Mutex;

use super::capture::Watch;
use super::execute::{Extent, run_lane};
use super::turns::Turns;
use super::{Lane, Node};
use crate::MiopenDevice;
use crate::ops::random::Generator;
use crate::profile::Windows;

pub(crate) struct Engine {
    pub(crate) handle: MiopenDevice,
    pub(crate) device: Device,
    pub(crate) generator: Mutex<Generator>,
    pub(crate) windows: Mutex<Windows>,
    pub(super) watch: Watch,
    pub(super) turns: Turns,
    lanes: Mutex<Vec<Arc<Lane>>>,
    /// How many threads hold a lane.
    tenants: AtomicUsize,
    next_sequence: AtomicU64,
}

/// A thread's hold on a lane.
struct Tenancy(MiopenDevice, Arc<Lane>);

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.0.engine().discard_capture(&self.1);
        self.1.script.end();
        self.1.set_orphaned(true);
        self.0.engine().tenants.fetch_sub(1, Ordering::Relaxed);
    }
}

thread_local! {
    static TENANCIES: RefCell<Vec<Tenancy>> = const { RefCell::new(Vec::new()) };
}

impl Engine {
    pub(crate) fn new(handle: MiopenDevice, device: Device) -> Self {
        Self {
            handle,
            device,
            generator: Mutex::default(),
            windows: Mutex::default(),
            watch: Watch::default(),
            turns: Turns::default(),
            lanes: Mutex::default(),
            tenants: AtomicUsize::new(0),
            next_sequence: AtomicU64::new(1),
        }
    }

    /// The calling thread's lane.
    pub(crate) fn lane(&self) -> Arc<Lane> {
        let held = TENANCIES.try_with(|tenancies| {
            let mut tenancies = tenancies.borrow_mut();
            if let Some(tenancy) = tenancies.iter().find(|tenancy| tenancy.0 == self.handle) {
                return tenancy.1.clone();
            }
            let lane = self.vacant_lane();
            *lane.thread.lock() = Some(std::thread::current());
            tenancies.push(Tenancy(self.handle, lane.clone()));
            lane
        });
        // A thread that is ending can no longer hold one, so it borrows one for this call.
        held.unwrap_or_else(|_| Tenancy(self.handle, self.vacant_lane()).1.clone())
    }

    fn vacant_lane(&self) -> Arc<Lane> {
        let known = self.lanes.lock().clone();
        for lane in known.iter().filter(|lane| lane.is_orphaned()) {
            // If this fails the lane stays taken, and the next read or sync tries again.
            _ = lane.faults.await_faults(&self.device);
        }
        let mut lanes = self.lanes.lock();
        let vacant = lanes.iter().find(|lane| lane.is_vacant()).cloned();
        let lane = vacant.unwrap_or_else(|| lanes.push_mut(Arc::default()).clone());
        lane.set_orphaned(false);
        self.tenants.fetch_add(1, Ordering::Relaxed);
        lane
    }

    pub(crate) fn live_threads(&self) -> usize {
        self.tenants.load(Ordering::Relaxed)
    }

    pub(super) fn next_sequence(&self) -> u64 {
        self.next_sequence.fetch_add(1, Ordering::Relaxed)
    }

    /// Launches the calling thread's pending work, and leaves other threads' alone.
    pub(crate) fn flush(&self) -> Result<()> {
        let lane = self.lane();
        run_lane(self, &lane, Extent::All, None);
        lane.take_failure().and(self.device.launch_backlog())
    }

    /// Launches every thread's pending work, and returns their lanes.
    pub(super) fn launch_all(&self) -> Vec<Arc<Lane>> {
        let lanes = self.lanes.lock().clone();
        lanes.iter().for_each(|lane| run_lane(self, lane, Extent::All, None));
        lanes
    }

    /// Starts the stream of random numbers anew.
    pub(crate) fn seed(&self, generator: Generator) {
        self.device.spoil_capture(&self.lane().faults, "the captured work seeds the device");
        *self.generator.lock() = generator;
    }

    /// Launches every thread's pending work, and waits for it.
    pub(crate) fn sync(&self) -> Result<()> {
        let (own, lanes) = (self.lane(), self.launch_all());
        let mut made = own.between_syncs.lock();
        *made = made.end..self.device.allocator().buffers_made();
        drop(made);
        self.device.synchronize()?;
        own.take_errors(&self.device)?;
        // One report stands for all the threads that have ended.
        let orphans = lanes.iter().filter(|lane| lane.is_orphaned());
        orphans.map(|lane| lane.inherit_errors(&self.device)).fold(Ok(()), Result::and)
    }

    /// Gives cached memory back, with what only the calling thread's pending work still held.
    pub(crate) fn release_memory(&self) -> Result<()> {
        run_lane(self, &self.lane(), Extent::All, None);
        self.device.allocator().release_cache()
    }

    pub(crate) fn upload(&self, bytes: &[u8], shape: &[usize], dtype: DType) -> Result<Tensor> {
        self.lane().script.note(bytes);
        self.take_in(bytes.len(), || self.device.upload(bytes, shape, dtype))
    }

    /// Computes a node, and queues its copy to another device.
    pub(crate) fn send(&self, node: &Arc<Node>, receiver: &Self) -> Result<Tensor> {
        let own = self.lane();
        let tensor = self.settle(&own, node)?;
        // The receiver knows nothing of this device's faults, so a spoiled value must not leave.
        own.faults.check(&self.device, &tensor)?;
        let tensor = self.device.context(own.faults.clone()).pack_to_send(&tensor)?;
        let bytes = tensor.len() * tensor.dtype().size();
        receiver.take_in(bytes, || self.device.send(&tensor, &receiver.device))
    }

    /// Makes a tensor whose `bytes` come from outside the device.
    fn take_in(&self, bytes: usize, make: impl Fn() -> Result<Tensor>) -> Result<Tensor> {
        let lane = self.lane();
        if lane.note_upload(bytes) {
            run_lane(self, &lane, Extent::All, None);
        }
        match make() {
            // Pending work may hold the only claim on its inputs.
            Err(Error::OutOfMemory { .. }) => {
                run_lane(self, &lane, Extent::All, None);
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
        let own = self.lane();
        let value = self.settle(&own, node)?;
        let tensor = copy::contiguous(&mut self.device.context(own.faults.clone()), &value)?;
        let mut bytes = vec![0; tensor.len() * tensor.dtype().size()];
        self.device.download(&tensor, &mut bytes)?;
        own.faults.check(&self.device, &value)?;
        Ok(bytes)
    }

    /// Launches a node, and all that is pending on the calling thread's lane.
    fn settle(&self, own: &Arc<Lane>, node: &Arc<Node>) -> Result<Tensor> {
        if !Arc::ptr_eq(own, &node.lane) && node.ready().is_none() {
            run_lane(self, &node.lane, Extent::Closed, Some(node));
        }
        run_lane(self, own, Extent::All, Some(node));
        node.result().inspect_err(|error| own.forget_failure(error))
    }
}
