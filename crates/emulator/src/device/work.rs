//! What a stream can be given. Addresses are checked on entry, and freeing waits for all work.

use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use super::memory::is_hollow;
use super::{Graph, Marker};
use crate::gemm::Gemm;
use crate::kernel::{Function, Launch};
use crate::sabotage::{Damage, Sabotage};

pub enum Work {
    Copy {
        to: usize,
        from: usize,
        length: usize,
    },
    /// A copy from pageable memory, whose bytes were taken at the call.
    Upload {
        to: usize,
        bytes: Vec<u8>,
    },
    Fill {
        to: usize,
        pattern: Vec<u8>,
        count: usize,
    },
    Launch(Launch),
    /// A launch whose writes to these allocations come out wrong.
    DamagedLaunch(Launch, Damage, Vec<Range<usize>>),
    Gemm(Box<Gemm>),
    Graph(Arc<Graph>),
    Record(Arc<Marker>),
    /// Holds the stream back until the marker is reached. `Streams` sees to that.
    Wait(Arc<Marker>),
}

impl Work {
    /// Words among which are the addresses that it uses.
    pub(super) fn pointers(&self) -> Vec<u8> {
        let addresses = match self {
            Self::Launch(it) | Self::DamagedLaunch(it, ..) => return it.arguments.clone(),
            Self::Copy { to, from, .. } => vec![*to, *from],
            Self::Upload { to, .. } | Self::Fill { to, .. } => vec![*to],
            Self::Gemm(it) => [it.a, it.b, it.c, it.d]
                .iter()
                .map(|matrix| matrix.address)
                .chain(it.vector())
                .collect(),
            Self::Graph(_) | Self::Record(_) | Self::Wait(_) => Vec::new(),
        };
        addresses.into_iter().flat_map(usize::to_ne_bytes).collect()
    }

    pub(super) fn function(&self) -> Option<&Function> {
        match self {
            Self::Launch(launch) | Self::DamagedLaunch(launch, ..) => Some(&launch.function),
            _ => None,
        }
    }

    fn is_skipped(&self) -> bool {
        match *self {
            Self::Copy { length, .. } => is_hollow(length),
            Self::Fill { ref pattern, count, .. } => is_hollow(pattern.len() * count),
            Self::Launch(_) | Self::DamagedLaunch(..) | Self::Gemm(_) => {
                Sabotage::get().skips_execution
            }
            Self::Upload { .. } | Self::Graph(_) | Self::Record(_) | Self::Wait(_) => false,
        }
    }

    pub(super) fn run(&self) {
        if self.is_skipped() {
            return;
        }
        // SAFETY: the ranges were checked against allocations that are still live.
        let copy = |to: usize, from, length| unsafe { ptr::copy(from, to as *mut u8, length) };
        match *self {
            Self::Copy { to, from, length } => copy(to, from as *const u8, length),
            Self::Upload { to, ref bytes } => copy(to, bytes.as_ptr(), bytes.len()),
            Self::Fill { to, ref pattern, count } => {
                let length = pattern.len() * count;
                let chunk = pattern.repeat(count.min(4096));
                for start in (0..length).step_by(chunk.len()) {
                    copy(to + start, chunk.as_ptr(), chunk.len().min(length - start));
                }
            }
            Self::Launch(ref launch) => launch.run(),
            Self::DamagedLaunch(ref launch, damage, ref reached) => {
                run_damaged(launch, damage, reached)
            }
            // SAFETY: as for copies.
            Self::Gemm(ref gemm) => unsafe { gemm.run() },
            Self::Graph(ref graph) => graph.work.iter().for_each(Self::run),
            Self::Record(ref marker) => marker.reach(),
            Self::Wait(_) => {}
        }
    }
}

fn run_damaged(launch: &Launch, damage: Damage, allocations: &[Range<usize>]) {
    // SAFETY: the allocations are live and aligned, and no slice is kept while the kernel runs.
    let words = |range: &Range<usize>| unsafe {
        slice::from_raw_parts_mut(range.start as *mut u16, range.len() / 2)
    };
    let before: Vec<_> = allocations.iter().map(|range| words(range).to_vec()).collect();
    launch.run();
    for (range, before) in allocations.iter().zip(before) {
        damage.apply(words(range), &before);
    }
}
