//! The owner of an allocation, and claims on it that are no ownership.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::Allocator;
use crate::hal::DevicePtr;
use crate::runtime::fault::Stain;
use crate::runtime::prepacked::History;

#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    pub(super) address: DevicePtr,
    pub(super) bytes: usize,
    pub(super) padding: usize,
}

/// A live allocation. It returns to its allocator when this and every [`Lease`] are dropped.
pub(crate) struct Buffer {
    allocator: Arc<Allocator>,
    block: Block,
    lease: OnceLock<Arc<Lease>>,
    pub(crate) history: History,
    pub(crate) stain: Stain,
    pub(crate) has_unsigned_zeros: AtomicBool,
    /// Whether it was made for the result of a concatenation.
    pub(crate) is_joined: AtomicBool,
    /// Counts the allocator's buffers from 0.
    pub(crate) serial: u64,
}

/// Keeps a buffer's memory allocated, and leaves its one owner free to write in place.
pub(crate) struct Lease {
    allocator: Arc<Allocator>,
    block: Block,
}

impl Buffer {
    pub(super) fn new(allocator: Arc<Allocator>, block: Block) -> Self {
        let serial = allocator.buffers_made.fetch_add(1, Relaxed);
        let (lease, history, stain, has_unsigned_zeros, is_joined) = Default::default();
        Self { allocator, block, lease, history, stain, has_unsigned_zeros, is_joined, serial }
    }

    pub(crate) fn address(&self) -> DevicePtr {
        if let Some(guards) = &self.allocator.guards
            && self.block.bytes > 0
        {
            guards.note_use(self.block.address);
        }
        self.block.address
    }

    pub(crate) fn bytes(&self) -> usize {
        self.block.bytes
    }

    pub(crate) fn is_leased(&self) -> bool {
        self.lease.get().is_some_and(|lease| Arc::strong_count(lease) > 1)
    }

    pub(crate) fn lease(&self) -> Arc<Lease> {
        let first = || Arc::new(Lease { allocator: self.allocator.clone(), block: self.block });
        self.lease.get_or_init(first).clone()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.lease.get().is_none() {
            self.allocator.give_back(self.block);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.allocator.give_back(self.block);
    }
}
