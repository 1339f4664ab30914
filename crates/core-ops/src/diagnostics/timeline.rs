//! A trace file in Chrome's format, which Perfetto opens. It is whole JSON after every write.

use std::collections::{BTreeMap, HashMap};
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Error, Result};

const END: &[u8] = b"\n]\n";
const MOST_UNWRITTEN: usize = 1 << 20;

/// What a span shows. Each but the device's launches has a track for each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Track {
    /// Batches, and waits for the device.
    Model,
    /// Kernels and calls, as the device ran them.
    Launches,
    /// Generated kernels that are compiled, and the vendor's plans that are built and checked.
    Compilations,
    /// Timings of a problem's candidates.
    Searches,
}

/// All devices of a process that name one path share it.
pub(crate) struct Timeline {
    start: Instant,
    state: Mutex<State>,
}

struct State {
    /// `None` once a write has failed.
    file: Option<File>,
    written: u64,
    unwritten: Vec<u8>,
    tracks: HashMap<(usize, Track, Option<ThreadId>), usize>,
}

impl Timeline {
    pub(crate) fn at(path: &Path) -> Result<&'static Self> {
        static OPEN: Mutex<BTreeMap<PathBuf, &'static Timeline>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock();
        if let Some(known) = open.get(path) {
            return Ok(known);
        }
        let file = create(path).map_err(|error| {
            Error::Invalid(format!("cannot write the trace {}: {error}", path.display()))
        })?;
        let state =
            State { file: Some(file), written: 1, unwritten: Vec::new(), tracks: HashMap::new() };
        let timeline = Box::leak(Box::new(Self { start: Instant::now(), state: state.into() }));
        Ok(open.entry(path.to_owned()).or_insert(timeline))
    }

    pub(crate) fn add_span(
        &self,
        (device, track): (usize, Track),
        name: &str,
        (start, duration): (Instant, Duration),
        details: Value,
    ) {
        let state = &mut *self.state.lock();
        let (tid, ts, dur) =
            (state.track(device, track), self.time_of(start), microseconds(duration));
        state.add(json!({
            "ph": "X", "pid": device + 1, "tid": tid, "name": name, "ts": ts, "dur": dur, "args": details,
        }));
    }

    pub(crate) fn add_memory(&self, device: usize, [in_use, reserved]: [usize; 2]) {
        let (ts, args) =
            (self.time_of(Instant::now()), json!({"in use": in_use, "reserved": reserved}));
        let counter =
            json!({"ph": "C", "pid": device + 1, "name": "memory", "ts": ts, "args": args});
        self.state.lock().add(counter);
    }

    pub(crate) fn write(&self) {
        self.state.lock().write();
    }

    fn time_of(&self, instant: Instant) -> f64 {
        microseconds(instant.saturating_duration_since(self.start))
    }
}

impl State {
    fn track(&mut self, device: usize, track: Track) -> usize {
        let thread = thread::current();
        let key = (device, track, Some(thread.id()).filter(|_| track != Track::Launches));
        if let Some(&known) = self.tracks.get(&key) {
            return known;
        }
        let (pid, tid, who) =
            (device + 1, self.tracks.len() + 1, thread.name().unwrap_or("unnamed"));
        let name = match track {
            Track::Model => format!("thread {who}"),
            Track::Launches => "launches".to_owned(),
            Track::Compilations => format!("compilations of {who}"),
            Track::Searches => format!("searches of {who}"),
        };
        for (subject, name) in [("process_name", format!("device {device}")), ("thread_name", name)]
        {
            self.add(
                json!({"ph": "M", "pid": pid, "tid": tid, "name": subject, "args": {"name": name}}),
            );
        }
        *self.tracks.entry(key).or_insert(tid)
    }

    fn add(&mut self, event: Value) {
        let is_first = self.written == 1 && self.unwritten.is_empty();
        self.unwritten.extend(if is_first { "\n" } else { ",\n" }.bytes());
        self.unwritten.extend(event.to_string().bytes());
        if self.unwritten.len() > MOST_UNWRITTEN {
            self.write();
        }
    }

    fn write(&mut self) {
        let events = std::mem::take(&mut self.unwritten);
        let Some(file) = &self.file else { return };
        if let Err(error) = file.write_all_at(&[&events, END].concat(), self.written) {
            log::warn!("the trace ends here, since it cannot be written: {error}");
            _ = file.set_len(self.written).and_then(|()| file.write_all_at(END, self.written));
            self.file = None;
        }
        self.written += events.len() as u64;
    }
}

/// An empty trace. While another process writes that file, this one's has its id in the name.
fn create(path: &Path) -> io::Result<File> {
    let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        file = File::create(path.with_extension(format!("{}.json", std::process::id())))?;
    }
    file.set_len(0)?;
    file.write_all_at(&[b"[", END].concat(), 0)?;
    Ok(file)
}

fn microseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e3
}
