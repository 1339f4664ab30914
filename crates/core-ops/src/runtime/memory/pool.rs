//! The caching policy, free of any device.
//!
//! Requests are rounded to 512 bytes. Those up to 1 MiB share 2 MiB segments; larger ones have
//! segments of their own, so that long-lived small tensors cannot pin big blocks. A request takes
//! the smallest free block that fits and splits off a useful remainder. Free neighbours merge.
//! The smallest blocks come and go by the thousand, so those wait unmerged for their like.
//!
//! A captured graph has an arena of its own: what it frees, it overwrites again at every replay.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::RangeBounds;

use crate::hal::DevicePtr;

const MIB: usize = 1 << 20;
const GRANULE: usize = 512;
/// How many sizes wait unmerged.
const SPARE_SIZES: usize = 32;
const SMALL_REQUEST: usize = MIB;
const SMALL_SEGMENT: usize = 2 * MIB;
const SHARED_REQUEST: usize = 10 * MIB;
const SHARED_SEGMENT: usize = 20 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Small,
    Large,
}

impl Class {
    pub(super) fn of(bytes: usize) -> Self {
        if bytes <= SMALL_REQUEST { Self::Small } else { Self::Large }
    }
}

/// A set of segments that serves only the requests that name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Arena(pub(super) u64);

impl Arena {
    pub(super) const SHARED: Self = Self(0);
}

#[derive(Clone, Copy)]
struct Block {
    bytes: usize,
    /// The block before it in its segment.
    previous: Option<DevicePtr>,
    segment: DevicePtr,
    class: Class,
    arena: Arena,
    free: bool,
}

/// The lowest address first, so that a repeated step gets the addresses that its driver graphs have.
type Spares = BinaryHeap<Reverse<DevicePtr>>;

#[derive(Default)]
pub(super) struct Pool {
    blocks: foldhash::HashMap<DevicePtr, Block>,
    free: BTreeSet<(Arena, Class, usize, DevicePtr)>,
    segments: BTreeMap<DevicePtr, usize>,
    /// Blocks of the shared arena by their number of granules. They still count as taken.
    spares: [Spares; SPARE_SIZES],
    /// The most granules that such a block has had.
    largest_spare: usize,
}

impl Pool {
    pub(super) const LEAST_LARGE_SEGMENT: usize = SHARED_REQUEST;

    /// The size of the segment to get from the driver when no block fits `bytes`.
    pub(super) fn segment_bytes(bytes: usize) -> usize {
        match bytes {
            ..=SMALL_REQUEST => SMALL_SEGMENT,
            _ if bytes < SHARED_REQUEST => SHARED_SEGMENT,
            _ => bytes.next_multiple_of(SMALL_SEGMENT),
        }
    }

    pub(super) fn add_segment(&mut self, address: DevicePtr, bytes: usize, class: Class) {
        self.segments.insert(address, bytes);
        let arena = Arena::SHARED;
        self.insert_free(
            address,
            Block { bytes, previous: None, segment: address, class, arena, free: true },
        );
    }

    /// Moves a whole segment to `arena`, if the shared one has an unused one that `bytes` would get.
    fn adopt_segment(&mut self, bytes: usize, arena: Arena) -> Option<DevicePtr> {
        let size = Self::segment_bytes(bytes);
        let key = |address| (Arena::SHARED, Class::of(bytes), size, address);
        let mut candidates = self.free.range(key(0)..=key(DevicePtr::MAX)).map(|key| key.3);
        let address = candidates.find(|address| self.segments.get(address) == Some(&size))?;
        let block = self.remove_free(address);
        self.insert_free(address, Block { arena, ..block });
        Some(address)
    }

    /// Makes the segments of `arena` shared.
    pub(super) fn dissolve(&mut self, arena: Arena) {
        for (&address, block) in self.blocks.iter_mut().filter(|(_, block)| block.arena == arena) {
            block.arena = Arena::SHARED;
            if self.free.remove(&(arena, block.class, block.bytes, address)) {
                self.free.insert((Arena::SHARED, block.class, block.bytes, address));
            }
        }
    }

    /// A block for `bytes`, and its real size.
    pub(super) fn take(&mut self, wanted: usize, arena: Arena) -> Option<(DevicePtr, usize)> {
        let bytes = wanted.next_multiple_of(GRANULE);
        if let Some(Reverse(spare)) = self.spares_of(bytes, arena).and_then(Spares::pop) {
            return Some((spare, bytes));
        }
        // Rising sizes would leave some of each behind.
        if (self.largest_spare + 1..SPARE_SIZES).contains(&(bytes / GRANULE)) {
            self.largest_spare = bytes / GRANULE;
            self.merge_spares();
        }
        self.take_free(wanted, arena).or_else(|| {
            self.merge_spares();
            self.take_free(wanted, arena)
        })
    }

    fn spares_of(&mut self, bytes: usize, arena: Arena) -> Option<&mut Spares> {
        self.spares.get_mut(bytes / GRANULE).filter(|_| arena == Arena::SHARED)
    }

    fn merge_spares(&mut self) {
        std::mem::take(&mut self.spares).into_iter().flatten().for_each(|it| self.merge(it.0));
    }

    fn take_free(&mut self, wanted: usize, arena: Arena) -> Option<(DevicePtr, usize)> {
        let (class, bytes) = (Class::of(wanted), wanted.next_multiple_of(GRANULE));
        let best = self.free.range((arena, class, bytes, 0)..).next();
        let best = best.filter(|best| (best.0, best.1) == (arena, class)).map(|best| best.3);
        let address = best.or_else(|| self.adopt_segment(wanted, arena))?;
        let mut block = self.remove_free(address);
        let rest = block.bytes - bytes;
        if rest > 0 && (class == Class::Small || rest > SMALL_REQUEST) {
            let remainder = Block { bytes: rest, previous: Some(address), ..block };
            self.link_next(address + bytes as u64, &remainder);
            self.insert_free(address + bytes as u64, remainder);
            block.bytes = bytes;
        }
        self.blocks.insert(address, Block { free: false, ..block });
        Some((address, block.bytes))
    }

    pub(super) fn give_back(&mut self, address: DevicePtr) {
        let Block { bytes, arena, .. } = self.blocks[&address];
        match self.spares_of(bytes, arena) {
            Some(spares) => spares.push(Reverse(address)),
            None => self.merge(address),
        }
    }

    fn merge(&mut self, mut address: DevicePtr) {
        let mut block = self.blocks.remove(&address).expect("the block came from this pool");
        let segment = block.segment;
        let merges = |other: &Block| other.free && other.segment == segment;
        let next = address + block.bytes as u64;
        if self.blocks.get(&next).is_some_and(merges) {
            block.bytes += self.remove_free(next).bytes;
        }
        if let Some(previous) = block.previous.filter(|previous| merges(&self.blocks[previous])) {
            let before = self.remove_free(previous);
            (address, block.previous, block.bytes) =
                (previous, before.previous, before.bytes + block.bytes);
        }
        self.link_next(address, &block);
        self.insert_free(address, Block { free: true, ..block });
    }

    /// Forgets the wholly free shared segments of these sizes, for the caller to give to the driver.
    pub(super) fn drain_free_segments(
        &mut self,
        sizes: impl RangeBounds<usize>,
    ) -> Vec<(DevicePtr, usize, Class)> {
        self.merge_spares();
        let blocks = &self.blocks;
        let idle = |address: &DevicePtr, bytes: &mut usize| {
            let first = &blocks[address];
            first.free
                && first.bytes == *bytes
                && first.arena == Arena::SHARED
                && sizes.contains(bytes)
        };
        let idle: Vec<_> = self.segments.extract_if(.., idle).collect();
        idle.into_iter().map(|(at, bytes)| (at, bytes, self.remove_free(at).class)).collect()
    }

    /// Tells the block after this one where this one starts.
    fn link_next(&mut self, address: DevicePtr, block: &Block) {
        let next = self.blocks.get_mut(&(address + block.bytes as u64));
        if let Some(next) = next.filter(|next| next.segment == block.segment) {
            next.previous = Some(address);
        }
    }

    fn insert_free(&mut self, address: DevicePtr, block: Block) {
        self.free.insert((block.arena, block.class, block.bytes, address));
        self.blocks.insert(address, block);
    }

    fn remove_free(&mut self, address: DevicePtr) -> Block {
        let block = self.blocks.remove(&address).expect("a free block is listed");
        self.free.remove(&(block.arena, block.class, block.bytes, address));
        block
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(64))]

        #[test]
        fn blocks_never_overlap_and_all_merge_again(
            steps in prop::collection::vec((any::<bool>(), 0..26_u32, any::<u32>(), 0..3_u64), 1..200),
        ) {
            let mut pool = Pool::default();
            let mut live: Vec<(DevicePtr, usize)> = Vec::new();
            let mut segments = Vec::new();
            // Segments touch, so that a merge across their border would show.
            let mut top = 0;
            let mut arenas = BTreeMap::new();
            for (allocate, magnitude, pick, arena) in steps {
                if !allocate && !live.is_empty() {
                    pool.give_back(live.swap_remove(pick as usize % live.len()).0);
                    continue;
                }
                let bytes = 1 + pick as usize % (1 << magnitude);
                let arena = Arena(arena);
                let (address, size) = pool.take(bytes, arena).unwrap_or_else(|| {
                    let segment = Pool::segment_bytes(bytes);
                    pool.add_segment(top, segment, Class::of(bytes));
                    segments.push((top, segment, Class::of(bytes)));
                    top += segment as u64;
                    pool.take(bytes, arena).unwrap()
                });
                prop_assert!(size >= bytes && address % 512 == 0);
                let end = address + size as u64;
                prop_assert!(segments.iter().any(|s| s.0 <= address && end <= s.0 + s.1 as u64));
                prop_assert!(live.iter().all(|&(at, len)| end <= at || at + len as u64 <= address));
                live.push((address, size));
                let owner = arenas.entry(pool.blocks[&address].segment).or_insert(arena);
                prop_assert!(*owner == arena || *owner == Arena::SHARED, "a private segment was lent");
                *owner = arena;
            }
            live.into_iter().for_each(|(address, _)| pool.give_back(address));
            let (shared, private): (Vec<_>, Vec<_>) =
                segments.into_iter().partition(|it| arenas[&it.0] == Arena::SHARED);
            prop_assert_eq!(pool.drain_free_segments(..), shared);
            (1..3).for_each(|arena| pool.dissolve(Arena(arena)));
            prop_assert_eq!(pool.drain_free_segments(..), private);
            prop_assert!(pool.blocks.is_empty() && pool.free.is_empty());
        }
    }

    #[test]
    fn the_smallest_block_that_fits_is_taken() {
        let mut pool = Pool::default();
        pool.add_segment(0, 40 * MIB, Class::Large);
        pool.add_segment(1 << 30, 12 * MIB, Class::Large);
        assert_eq!(
            pool.take(100, Arena::SHARED),
            None,
            "small requests keep out of large segments"
        );
        assert_eq!(pool.take(11 * MIB + 1, Arena::SHARED), Some((1 << 30, 12 * MIB)));
        assert_eq!(pool.take(11 * MIB, Arena::SHARED), Some((0, 11 * MIB)));
        assert_eq!(pool.drain_free_segments(..), []);
    }
}
