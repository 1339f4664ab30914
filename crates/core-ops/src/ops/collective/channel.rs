//! The thread and the stream that collectives run on, beside the model's.
//!
//! The libraries trust every rank to make the same call, and hang or give garbage otherwise. So the
//! ranks first gather a header from each, and all of them refuse a call that one makes differently.

use std::hash::Hasher;
use std::sync::Arc;

use burn_miopen_ffi::rccl::{Call, Communicator, Library};

use super::Membership;
use super::watchdog::{Connection, TICK};
use crate::base::exit::Visit;
use crate::hal::{self, DevicePtr, Runtime};
use crate::runtime::capture::{Gated, planning};
use crate::{Device, Error, Result};

/// A hash of a rank's call, or zero if that failed there, and then as much of its text as fits.
type Header = [u8; 512];

pub(super) struct Channel {
    runtime: Gated,
    connection: Arc<Connection>,
    /// This rank's header, and then room for those of all.
    headers: DevicePtr,
    size: usize,
}

impl Channel {
    pub(super) fn open(
        device: &Device,
        library: &Library,
        &Membership { rank, size, ref address, .. }: &Membership,
        connection: Arc<Connection>,
    ) -> Result<Self> {
        let opening = (Visit::begin(), planning());
        let runtime =
            Gated::new(hal::open(device.properties().platform, device.index, None)?.runtime, None);
        drop(opening);
        // This also makes the GPU the thread's current one, which the library then takes.
        let headers = runtime.allocate((1 + size) * size_of::<Header>())?;
        let headers = headers.ok_or_else(|| Error::Call("the GPU has no memory left".into()))?;
        let what = format!("joining {size} ranks at {}", address.as_deref().unwrap_or_default());
        connection.watched(&what, || {
            loop {
                if let Some(joined) = Communicator::join(library, rank, size)? {
                    *connection.communicator.lock() = Some(joined);
                    return Ok(());
                }
                connection.check()?;
                std::thread::sleep(TICK);
            }
        })?;
        Ok(Self { runtime, connection, headers, size })
    }

    /// Fails on every rank unless all have this description, and none has a failure.
    pub(super) fn agree(&self, description: &str, failure: Option<&Error>) -> Result<()> {
        let (own, mut all) = (header(description, failure), vec![[0; _]; self.size]);
        let (bytes, gathered) = (size_of::<Header>(), self.headers + size_of::<Header>() as u64);
        // SAFETY: that memory has room for one header, and then for one of each rank.
        self.connection.watched(description, || unsafe {
            self.runtime.upload(self.headers, &own)?;
            self.run_now(Call::AllGather(bytes), [self.headers, gathered])?;
            self.runtime.download(all.as_flattened_mut(), gathered)
        })?;
        verdict(&all)
    }

    /// # Safety
    /// The memory has the sizes that `call` implies, and no other work uses it.
    pub(super) unsafe fn run(&self, what: &str, call: Call, memory: [DevicePtr; 2]) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        self.connection.watched(what, || unsafe { self.run_now(call, memory) })
    }

    unsafe fn run_now(&self, call: Call, memory: [DevicePtr; 2]) -> Result<()> {
        let (_visit, stream) = (Visit::begin(), self.runtime.stream().expect("a GPU has streams"));
        // The library connects at a collective's first use.
        let planning = planning();
        let queued = self.connection.communicator.lock().as_ref().map(|communicator| {
            // SAFETY: the stream is of the same GPU, and the memory outlives the wait below.
            unsafe { communicator.queue(call, memory, stream.as_ptr()) }
        });
        drop(planning);
        queued.transpose()?;
        self.runtime.synchronize()
    }
}

fn header(description: &str, failure: Option<&Error>) -> Header {
    let (mut hasher, mut header) = (twox_hash::XxHash64::with_seed(0), [0; _]);
    hasher.write(description.as_bytes());
    let (hash, text) =
        failure.map_or((hasher.finish() | 1, description.into()), |it| (0, it.to_string()));
    let bytes = hash.to_le_bytes().into_iter().chain(text.bytes());
    header.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
    header
}

fn verdict(headers: &[Header]) -> Result<()> {
    let text = |rank: usize| String::from_utf8_lossy(&headers[rank][8..]).replace('\0', "");
    if let Some(rank) = headers.iter().position(|it| it[..8] == [0; 8]) {
        return Err(Error::Collective(format!("rank {rank} could not take part: {}", text(rank))));
    }
    let Some(rank) = headers.iter().position(|it| it[..8] != headers[0][..8]) else {
        return Ok(());
    };
    Err(Error::Collective(format!(
        "the ranks make different calls: rank 0 calls {}, and rank {rank} {}",
        text(0),
        text(rank)
    )))
}
