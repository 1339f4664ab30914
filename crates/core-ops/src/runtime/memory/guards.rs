//! Guard buffers: known bytes beside each allocation, read back after every launch.
//!
//! A check reads only the guards nearest to the buffers that the current operation has used, so
//! its cost does not grow with the number of live tensors.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::hal::{DevicePtr, Runtime};
use crate::{Error, Guards, Result};

/// A multiple of every alignment that a buffer needs.
const BYTES: usize = 4096;
/// Not a NaN, which a stray `+=` would leave as it is.
static PATTERN: [u8; BYTES] = [0xa5; BYTES];

pub(super) struct GuardBook {
    pub(super) before: usize,
    pub(super) after: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The address and size of the buffer that each guard belongs to, by the guard's address.
    owners: BTreeMap<DevicePtr, (DevicePtr, usize)>,
    /// The live buffers whose address the current operation has asked for.
    used: BTreeSet<DevicePtr>,
}

impl GuardBook {
    pub(super) fn new(guards: Guards) -> Option<Self> {
        let (before, after) = match guards {
            Guards::Off => return None,
            Guards::Before => (BYTES, 0),
            Guards::After => (0, BYTES),
            Guards::Both => (BYTES, BYTES),
        };
        Some(Self { before, after, state: Mutex::default() })
    }

    /// # Safety
    /// The buffer has room for its guards, which stays live until [`Self::remove`].
    pub(super) unsafe fn add(
        &self,
        runtime: &dyn Runtime,
        buffer: DevicePtr,
        bytes: usize,
    ) -> Result<()> {
        for guard in self.guards_of(buffer, bytes) {
            // SAFETY: the caller's promise.
            unsafe { runtime.upload(guard, &PATTERN) }?;
            self.state.lock().owners.insert(guard, (buffer, bytes));
        }
        Ok(())
    }

    pub(super) fn remove(&self, buffer: DevicePtr, bytes: usize) {
        let mut state = self.state.lock();
        state.used.remove(&buffer);
        for guard in self.guards_of(buffer, bytes) {
            state.owners.remove(&guard);
        }
    }

    pub(super) fn note_use(&self, buffer: DevicePtr) {
        self.state.lock().used.insert(buffer);
    }

    pub(super) fn forget_uses(&self) {
        self.state.lock().used.clear();
    }

    /// Waits for the device, and fails if a guard was written to. Every broken guard is mended, so
    /// that no later operation takes the blame.
    pub(super) fn check(&self, runtime: &dyn Runtime) -> Result<()> {
        let State { owners, used } = &*self.state.lock();
        // On an unguarded side, a stray write lands in the neighbour's guard.
        let nearest = |&buffer| [owners.range(..buffer).next_back(), owners.range(buffer..).next()];
        let guards: BTreeMap<_, _> = used.iter().flat_map(nearest).flatten().collect();
        let mut outcome = Ok(());
        let mut found = [0; BYTES];
        for (&guard, &(buffer, bytes)) in guards {
            // SAFETY: a guard is live while it is listed, and the list is locked.
            unsafe { runtime.download(&mut found, guard) }?;
            if found != PATTERN {
                // SAFETY: as above.
                unsafe { runtime.upload(guard, &PATTERN) }?;
                let first = found.iter().zip(&PATTERN).take_while(|(a, b)| a == b).count();
                let offset = guard.wrapping_sub(buffer) as isize + first as isize;
                outcome = outcome.and(Err(Error::BrokenGuard { offset, bytes }));
            }
        }
        outcome
    }

    fn guards_of(&self, buffer: DevicePtr, bytes: usize) -> impl Iterator<Item = DevicePtr> {
        let before = (self.before > 0).then(|| buffer - self.before as u64);
        before.into_iter().chain((self.after > 0).then(|| buffer + bytes as u64))
    }
}

#[cfg(test)]
mod tests {
    use crate::codegen::source;
    use crate::runtime::Launch;
    use crate::{AllocatorMode, DType, Device, Error, Guards, Settings, Tensor};

    const LEN: isize = 100;

    fn open(guards: Guards, allocator: AllocatorMode) -> Device {
        Device::open(0, Settings { guards, allocator, ..Settings::from_env().unwrap() }).unwrap()
    }

    fn tensor(device: &Device, len: isize) -> Tensor {
        device.upload(&vec![0; len as usize], &[len as usize], DType::U8).unwrap()
    }

    /// The offset and the size that the error names, if there is one.
    fn write_at(device: &Device, out: &Tensor, offset: isize) -> Option<(isize, usize)> {
        let cx = &mut device.context(Default::default());
        cx.begin("stray write", &Default::default());
        let mut launch = Launch::new(source!("stray_write"));
        match launch.output("out", out).offset("offset", offset).run_each(cx, 1) {
            Ok(()) => None,
            Err(Error::BrokenGuard { offset, bytes }) => Some((offset, bytes)),
            Err(other) => panic!("{other}"),
        }
    }

    #[test]
    fn a_kernel_that_writes_into_a_guard_fails_and_the_next_does_not() {
        for allocator in [AllocatorMode::Caching, AllocatorMode::Exact] {
            for (guards, offsets) in [
                (Guards::Before, [-1, -4096]),
                (Guards::After, [LEN, LEN + 4095]),
                (Guards::Both, [-1, LEN]),
            ] {
                let device = open(guards, allocator);
                let out = tensor(&device, LEN);
                for offset in offsets {
                    assert_eq!(write_at(&device, &out, offset), Some((offset, LEN as usize)));
                    assert_eq!([0, LEN - 1].map(|at| write_at(&device, &out, at)), [None; 2]);
                }
                drop(out);
                let [usage, _] = device.allocator().usage();
                assert_eq!((usage.in_use, usage.padding), (0, 0));
            }
        }
    }

    #[test]
    fn a_kernel_that_reaches_the_neighbours_guard_takes_the_blame() {
        let device = open(Guards::Before, AllocatorMode::Caching);
        let (out, neighbour) = (tensor(&device, 512), tensor(&device, 7));
        assert_eq!(write_at(&device, &out, 512), Some((-4096, 7)));
        assert_eq!(write_at(&device, &neighbour, 0), None);
    }
}
