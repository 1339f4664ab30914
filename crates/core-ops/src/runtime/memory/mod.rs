//! Device memory: a caching allocator over the driver's.
//!
//! A device has one stream, so a block can be reused as soon as its last launch is queued.

mod buffer;
mod guards;
mod pool;

use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use buffer::Block;
pub(crate) use buffer::{Buffer, Lease};
use guards::GuardBook;
use parking_lot::{Mutex, MutexGuard};
use pool::{Arena, Class, Pool};

use crate::base::exit::Visit;
use crate::hal::{DevicePtr, Runtime};
use crate::{AllocatorMode, Error, Guards, Result};

/// What the allocator holds, in one class of sizes or in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUsage {
    /// Live buffers.
    pub buffers: usize,
    /// Bytes that they asked for.
    pub in_use: usize,
    /// Bytes that rounding and guards added to them.
    pub padding: usize,
    /// Bytes held from the driver.
    pub reserved: usize,
    /// Segments held from the driver.
    pub segments: usize,
    /// The most segments held at once.
    pub peak_segments: usize,
    /// The largest segment so far.
    pub largest_segment: usize,
    /// The largest request so far.
    pub largest_request: usize,
}

#[derive(Default)]
struct Books {
    pool: Pool,
    usage: [MemoryUsage; 2],
    driver_allocations: u64,
    peak_in_use: usize,
    /// As the peak, but since the cache was last released.
    high_water: usize,
    private_pools: u64,
    /// A failure to free in `Drop`, kept for the next caller.
    failure: Option<Error>,
}

impl Books {
    fn in_use(&self) -> usize {
        self.usage.iter().map(|usage| usage.in_use + usage.padding).sum()
    }
}

/// The owner of a device's memory.
pub struct Allocator {
    runtime: Arc<dyn Runtime>,
    mode: AllocatorMode,
    guards: Option<GuardBook>,
    books: Mutex<Books>,
    buffers_made: AtomicU64,
}

/// Memory that, once freed, serves only requests that name this pool, until the pool is dropped.
pub(crate) struct PrivatePool {
    allocator: Arc<Allocator>,
    arena: Arena,
}

impl Drop for PrivatePool {
    fn drop(&mut self) {
        self.allocator.books.lock().pool.dissolve(self.arena);
    }
}

impl Allocator {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, mode: AllocatorMode, guards: Guards) -> Arc<Self> {
        let (guards, books) = (GuardBook::new(guards), Mutex::default());
        Arc::new(Self { runtime, mode, guards, books, buffers_made: AtomicU64::new(0) })
    }

    /// The serial number of the next buffer.
    pub fn buffers_made(&self) -> u64 {
        self.buffers_made.load(Relaxed)
    }

    /// `None` if blocks must not be reused at all: a replay would write over the guards of a later
    /// tenant, and the exact mode hands every block back to the driver.
    pub(crate) fn private_pool(self: &Arc<Self>) -> Option<PrivatePool> {
        (self.mode == AllocatorMode::Caching && self.guards.is_none()).then(|| {
            let mut books = self.books.lock();
            books.private_pools += 1;
            PrivatePool { allocator: self.clone(), arena: Arena(books.private_pools) }
        })
    }

    pub(crate) fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        pool: Option<&PrivatePool>,
    ) -> Result<Buffer> {
        if bytes == 0 {
            return Ok(Buffer::new(self.clone(), Block::default()));
        }
        let block = self.take_block(bytes, pool.map_or(Arena::SHARED, |pool| pool.arena))?;
        let buffer = Buffer::new(self.clone(), block);
        if let Some(guards) = &self.guards {
            // SAFETY: the block includes the guards, and the buffer removes them when it is dropped.
            unsafe { guards.add(&*self.runtime, block.address, bytes) }?;
        }
        Ok(buffer)
    }

    /// Starts a new list of the buffers whose guards are checked.
    pub(crate) fn begin_operation(&self) {
        if let Some(guards) = &self.guards {
            guards.forget_uses();
        }
    }

    /// Fails if the current operation has broken a guard. With guards on, this waits for it.
    pub(crate) fn check_guards(&self) -> Result<()> {
        self.guards.as_ref().map_or(Ok(()), |guards| guards.check(&*self.runtime))
    }

    /// Where a buffer starts in its block, and how many bytes the block needs.
    fn placement(&self, bytes: usize) -> (u64, usize) {
        let (before, after) = self.guards.as_ref().map_or((0, 0), |it| (it.before, it.after));
        (before as u64, before + bytes + after)
    }

    /// The books, for work that may call the driver. The visit begins first, since the process's exit
    /// stops a thread there, and one that had the books would block whoever ends the process.
    fn books_for_driver(&self) -> (Visit, MutexGuard<'_, Books>) {
        (Visit::begin(), self.books.lock())
    }

    fn take_block(&self, bytes: usize, arena: Arena) -> Result<Block> {
        let (_visit, mut books) = self.books_for_driver();
        books.failure.take().map_or(Ok(()), Err)?;
        if bytes > self.runtime.properties().memory {
            return Err(self.out_of_memory(&books, bytes));
        }
        let (start, needed) = self.placement(bytes);
        let class = Class::of(needed);
        let (block, size) = match self.mode {
            AllocatorMode::Exact => (self.reserve(&mut books, needed, needed)?, needed),
            AllocatorMode::Caching => match books.pool.take(needed, arena) {
                Some(block) => block,
                None => {
                    let segment = Pool::segment_bytes(needed);
                    self.release_outgrown(&mut books, segment)?;
                    let address = self.reserve(&mut books, segment, needed)?;
                    books.pool.add_segment(address, segment, class);
                    books.pool.take(needed, arena).expect("the new segment fits")
                }
            },
        };
        let usage = &mut books.usage[class as usize];
        usage.buffers += 1;
        usage.in_use += bytes;
        usage.padding += size - bytes;
        usage.largest_request = usage.largest_request.max(bytes);
        books.peak_in_use = books.peak_in_use.max(books.in_use());
        books.high_water = books.high_water.max(books.in_use());
        Ok(Block { address: block + start, bytes, padding: size - bytes })
    }

    fn give_back(&self, Block { address, bytes, padding }: Block) {
        if bytes == 0 {
            return;
        }
        if let Some(guards) = &self.guards {
            guards.remove(address, bytes);
        }
        let (start, needed) = self.placement(bytes);
        let (block, class) = (address - start, Class::of(needed));
        // Only this mode calls the driver here.
        let _visit = (self.mode == AllocatorMode::Exact).then(Visit::begin);
        let mut books = self.books.lock();
        let usage = &mut books.usage[class as usize];
        usage.buffers -= 1;
        usage.in_use -= bytes;
        usage.padding -= padding;
        match self.mode {
            AllocatorMode::Caching => books.pool.give_back(block),
            AllocatorMode::Exact => {
                if let Err(error) = self.release(&mut books, (block, needed, class)) {
                    books.failure.get_or_insert(error);
                }
            }
        }
    }

    /// Gives every unused segment back to the driver.
    pub fn release_cache(&self) -> Result<()> {
        let (_visit, mut books) = self.books_for_driver();
        books.high_water = books.in_use();
        self.release_free_segments(&mut books, ..)
    }

    /// What is held for small requests, and for large ones.
    pub fn usage(&self) -> [MemoryUsage; 2] {
        self.books.lock().usage
    }

    /// The most bytes in use at once, padding included, since the last reset.
    pub fn peak(&self) -> usize {
        self.books.lock().peak_in_use
    }

    /// Starts the peak again from what is in use now.
    pub fn reset_peak(&self) {
        let books = &mut *self.books.lock();
        books.peak_in_use = books.in_use();
    }

    pub(crate) fn driver_allocations(&self) -> u64 {
        self.books.lock().driver_allocations
    }

    fn reserve(&self, books: &mut Books, segment: usize, requested: usize) -> Result<DevicePtr> {
        let mut address = self.runtime.allocate(segment)?;
        if address.is_none() {
            self.release_free_segments(books, ..)?;
            address = self.runtime.allocate(segment)?;
        }
        let address = address.ok_or_else(|| self.out_of_memory(books, requested))?;
        books.driver_allocations += 1;
        let usage = &mut books.usage[Class::of(requested) as usize];
        usage.reserved += segment;
        usage.segments += 1;
        usage.peak_segments = usage.peak_segments.max(usage.segments);
        usage.largest_segment = usage.largest_segment.max(segment);
        Ok(address)
    }

    /// Rising sizes leave segments behind that no later request fits. The new one can be split to
    /// serve what those did, so repeated work settles.
    fn release_outgrown(&self, books: &mut Books, segment: usize) -> Result<()> {
        let reserved: usize = books.usage.iter().map(|usage| usage.reserved).sum();
        if 4 * (reserved + segment) <= 7 * books.high_water.max(books.in_use() + segment) {
            return Ok(());
        }
        self.release_free_segments(books, Pool::LEAST_LARGE_SEGMENT..segment)
    }

    fn release_free_segments(
        &self,
        books: &mut Books,
        sizes: impl RangeBounds<usize>,
    ) -> Result<()> {
        let segments = books.pool.drain_free_segments(sizes).into_iter();
        // Every segment gets its turn, whatever happened to the one before.
        let results: Vec<_> = segments.map(|segment| self.release(books, segment)).collect();
        results.into_iter().collect()
    }

    fn release(&self, books: &mut Books, segment: (DevicePtr, usize, Class)) -> Result<()> {
        let (address, bytes, class) = segment;
        books.usage[class as usize].reserved -= bytes;
        books.usage[class as usize].segments -= 1;
        // SAFETY: the segment came from `reserve`, and no buffer in it is alive.
        unsafe { self.runtime.free(address, bytes) }
    }

    fn out_of_memory(&self, books: &Books, requested: usize) -> Error {
        let in_use = books.usage.iter().map(|usage| usage.in_use).sum();
        let reserved = books.usage.iter().map(|usage| usage.reserved).sum();
        // `hipMemGetInfo` is known to fail on gfx900, gfx906 and gfx1030. Callers must still see
        // this error, since they retry on it.
        let free = self.runtime.free_memory().unwrap_or_else(|error| {
            log::warn!("the free memory is given as 0, since {error}");
            0
        });
        Error::OutOfMemory { requested, in_use, reserved, free }
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        if let Err(error) = self.release_cache() {
            log::warn!("device memory could not be freed: {error}");
        }
    }
}
