//! RCCL. The real one has only precompiled kernels, so here the ranks send their operands through rank 0
//! over TCP, and each computes its result.
//!
//! As on a GPU, a collective is only queued, and one whose peer is gone waits until it is aborted.

use std::collections::HashMap;
use std::ffi::{c_char, c_int};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use half::{bf16, f16};

use super::Out;
use crate::device::{self, Handle, Handles, Ordinal, Work};

/// An `ncclResult_t`.
type Status = c_int;

const SYSTEM_ERROR: Status = 2;
const INVALID_ARGUMENT: Status = 4;
const REMOTE_ERROR: Status = 6;
/// To reach rank 0. The real one gives up after a minute.
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(10);

static COMMUNICATORS: Mutex<Handles<Arc<Communicator>>> = Mutex::new(Handles::new());
/// Each stream's unfinished collective.
static RUNNING: LazyLock<Mutex<HashMap<Handle, JoinHandle<()>>>> = LazyLock::new(Mutex::default);

/// An `ncclUniqueId`, which holds the text of rank 0's address.
#[repr(C)]
struct Id([u8; 128]);

struct Communicator {
    owner: Ordinal,
    rank: usize,
    size: usize,
    /// Rank 0 has one to each other rank, in order, and those have one to it.
    links: Vec<TcpStream>,
    status: AtomicI32,
    is_aborted: AtomicBool,
}

impl Communicator {
    fn connect(address: &str, rank: usize, size: usize) -> io::Result<Vec<TcpStream>> {
        if rank > 0 {
            let retry = |_| TcpStream::connect(address).inspect_err(|_| thread::sleep(PAUSE)).ok();
            let mut link = (0..TRIES).find_map(retry).ok_or(io::ErrorKind::ConnectionRefused)?;
            link.write_all(&rank.to_le_bytes())?;
            return link.read_exact(&mut [0]).map(|()| vec![link]);
        }
        let (listener, mut links) = (TcpListener::bind(address)?, Vec::new());
        for link in listener.incoming().take(size - 1) {
            let (mut link, mut rank) = (link?, [0; 8]);
            link.read_exact(&mut rank)?;
            links.push((usize::from_le_bytes(rank), link));
        }
        links.sort_by_key(|it| it.0);
        links.into_iter().map(|(_, mut link)| link.write_all(&[0]).map(|()| link)).collect()
    }

    /// The operands of all ranks, one after another.
    fn gather(&self, own: &[u8]) -> io::Result<Vec<u8>> {
        let mut all = own.repeat(self.size);
        if self.rank > 0 {
            (&self.links[0]).write_all(own)?;
            return (&self.links[0]).read_exact(&mut all).map(|()| all);
        }
        for (mut link, part) in self.links.iter().zip(all.chunks_mut(own.len()).skip(1)) {
            link.read_exact(part)?;
        }
        self.links.iter().try_for_each(|mut link| link.write_all(&all)).map(|()| all)
    }
}

fn communicator(handle: Handle) -> Result<Arc<Communicator>, Status> {
    COMMUNICATORS.lock().unwrap().get(handle).cloned().map_err(|_| INVALID_ARGUMENT)
}

/// Waits for a stream's collective, outside the lock on the devices.
pub(super) fn finish(stream: Handle) {
    let running = RUNNING.lock().unwrap().remove(&stream);
    running.into_iter().for_each(|it| it.join().unwrap());
}

/// `result` gets the operands of all ranks, and this one's rank.
fn queue(
    [handle, stream]: [Handle; 2],
    [source, target]: [usize; 2],
    source_bytes: impl FnOnce(usize) -> usize,
    result: impl FnOnce(Vec<&[u8]>, usize) -> Vec<u8> + Send + 'static,
) -> Result<(), Status> {
    finish(stream);
    let (communicator, mut device) = (communicator(handle)?, device::current());
    let (bytes, owner) = (source_bytes(communicator.size), Some(communicator.owner));
    let is_valid = [
        device.streams.owner(stream).ok(),
        device.memory.owner(source),
        device.memory.owner(target),
    ] == [owner; 3]
        && bytes > 0
        && device.memory.check(source, bytes).is_ok()
        && device.streams.synchronize(stream).is_ok();
    is_valid.then_some(()).ok_or(INVALID_ARGUMENT)?;
    // SAFETY: the range was just checked. Work of other streams that is to write it has not run.
    let own = unsafe { std::slice::from_raw_parts(source as *const u8, bytes) }.to_vec();
    let run = move || match communicator.gather(&own) {
        Ok(all) => {
            let (bytes, mut device) =
                (result(all.chunks(bytes).collect(), communicator.rank), device::current());
            device
                .memory
                .check(target, bytes.len())
                .expect("the target is too small, or was freed");
            device
                .streams
                .submit(stream, Work::Upload { to: target, bytes })
                .expect("the stream is gone");
        }
        Err(_) => {
            communicator.status.store(REMOTE_ERROR, SeqCst);
            while !communicator.is_aborted.load(SeqCst) {
                thread::sleep(PAUSE);
            }
        }
    };
    RUNNING.lock().unwrap().insert(stream, thread::spawn(run));
    Ok(())
}

/// Combines the operands of all ranks, by an `ncclRedOp_t`.
type Reducer = fn(&[&[u8]], c_int) -> Vec<u8>;

/// The size of an `ncclDataType_t`, and its reducer.
fn numbers(datatype: c_int, op: c_int) -> Result<(usize, Reducer), Status> {
    macro_rules! of {
        ($type:ty, $count:expr) => {
            (size_of::<$type>(), |operands, op| {
                let combine = |at| {
                    let read =
                        |it: &&[u8]| <$type>::from_le_bytes(*it[at..].first_chunk().unwrap());
                    let total = operands.iter().map(read).reduce(|one, other| match op {
                        2 => one.max(other),
                        3 => one.min(other),
                        _ => one + other,
                    });
                    (total.unwrap() / $count(if op == 4 { operands.len() as u8 } else { 1 }))
                        .to_le_bytes()
                };
                (0..operands[0].len()).step_by(size_of::<$type>()).flat_map(combine).collect()
            })
        };
    }
    Ok(match datatype {
        _ if ![0, 2, 3, 4].contains(&op) => return Err(INVALID_ARGUMENT),
        2 => of!(i32, i32::from),
        4 => of!(i64, i64::from),
        6 => of!(f16, f16::from),
        7 => of!(f32, f32::from),
        8 => of!(f64, f64::from),
        9 => of!(bf16, bf16::from),
        _ => return Err(INVALID_ARGUMENT),
    })
}

fn status(body: impl FnOnce() -> Result<(), Status>) -> Status {
    body().err().unwrap_or(0)
}

fn require_bytes(datatype: c_int) -> Result<(), Status> {
    (datatype == 1).then_some(()).ok_or(INVALID_ARGUMENT)
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(out: Out<Id>) -> Status {
    status(|| {
        let (address, mut id) =
            (std::env::var("NCCL_COMM_ID").map_err(|_| INVALID_ARGUMENT)?, [b' '; _]);
        id.as_mut_slice().write_all(address.as_bytes()).map_err(|_| INVALID_ARGUMENT)?;
        out.ok_or(INVALID_ARGUMENT)?.write(Id(id));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(out: Out<Handle>, size: c_int, id: Id, rank: c_int) -> Status {
    status(|| {
        let out = out.filter(|_| (0..size).contains(&rank)).ok_or(INVALID_ARGUMENT)?;
        let (rank, size, owner) = (rank as usize, size as usize, Ordinal::current());
        let links = Communicator::connect(String::from_utf8_lossy(&id.0).trim(), rank, size);
        let (links, (status, is_aborted)) = (
            links.map_err(|_| if rank > 0 { REMOTE_ERROR } else { SYSTEM_ERROR })?,
            Default::default(),
        );
        links.iter().try_for_each(|it| it.set_nodelay(true)).map_err(|_| SYSTEM_ERROR)?;
        let joined = Arc::new(Communicator { owner, rank, size, links, status, is_aborted });
        out.write(COMMUNICATORS.lock().unwrap().insert(joined));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(handle: Handle) -> Status {
    status(|| {
        let aborted = COMMUNICATORS.lock().unwrap().remove(handle).map_err(|_| INVALID_ARGUMENT)?;
        aborted.is_aborted.store(true, SeqCst);
        aborted.links.iter().for_each(|link| _ = link.shutdown(Shutdown::Both));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(handle: Handle, out: Out<Status>) -> Status {
    status(|| {
        out.ok_or(INVALID_ARGUMENT)?.write(communicator(handle)?.status.load(SeqCst));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(status: Status) -> *const c_char {
    match status {
        SYSTEM_ERROR => c"a system call failed",
        REMOTE_ERROR => c"a remote process or the network failed",
        _ => c"an argument is invalid",
    }
    .as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_: Handle) -> *const c_char {
    c"This is the emulator's RCCL".as_ptr()
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    source: usize, target: usize, count: usize, datatype: c_int, op: c_int, handle: Handle, stream: Handle,
) -> Status {
    status(|| {
        let (size, reduce) = numbers(datatype, op)?;
        queue([handle, stream], [source, target], |_| count * size, move |all, _| reduce(&all, op))
    })
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn ncclReduceScatter(
    source: usize, target: usize, count: usize, datatype: c_int, op: c_int, handle: Handle, stream: Handle,
) -> Status {
    status(|| {
        let (size, reduce) = numbers(datatype, op)?;
        queue([handle, stream], [source, target], |ranks| ranks * count * size, move |all, rank| {
            reduce(&all, op)[rank * count * size..][..count * size].to_vec()
        })
    })
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    source: usize, target: usize, count: usize, datatype: c_int, handle: Handle, stream: Handle,
) -> Status {
    status(|| {
        require_bytes(datatype)?;
        queue([handle, stream], [source, target], |_| count, |all, _| all.concat())
    })
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    source: usize, target: usize, count: usize, datatype: c_int, root: c_int, handle: Handle, stream: Handle,
) -> Status {
    status(|| {
        require_bytes(datatype)?;
        queue([handle, stream], [source, target], |_| count, move |all, _| all[root as usize].to_vec())
    })
}
