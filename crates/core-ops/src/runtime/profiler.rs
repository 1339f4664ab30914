//! Times launches between two events each, for profiles and for the trace file.

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::base::exit::Visit;
use crate::diagnostics::timeline::{Timeline, Track};
use crate::explain::Route;
use crate::hal::Event;
use crate::profile::{Profile, Row};
use crate::{Context, Device, Result, Settings};

/// With more launches than this unread, the host waits for the device.
const MOST_PENDING: usize = 1024;

pub(crate) struct Profiler {
    device: usize,
    timeline: Option<&'static Timeline>,
    /// The trace and the open profiles.
    listeners: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tallies: HashMap<u64, Tally>,
    next_tally: u64,
    pending: Vec<Timed>,
    memory: [usize; 2],
}

#[derive(Default)]
struct Tally {
    /// By name and solver.
    rows: HashMap<(String, Option<String>), Row>,
    peak_memory: usize,
}

/// What a launch is.
pub(crate) struct Label {
    pub(crate) name: String,
    pub(crate) route: Route,
    pub(crate) solver: Option<String>,
    pub(crate) bytes: usize,
}

/// A launch whose first event is queued.
pub(crate) struct Started {
    label: Label,
    at: Instant,
    event: Box<dyn Event>,
    range: Option<Box<dyn Any>>,
}

struct Timed {
    label: Label,
    op: &'static str,
    at: Instant,
    events: [Box<dyn Event>; 2],
}

/// A stretch of the host's time in the trace, which ends when this is dropped.
pub struct Span<'a> {
    profiler: &'a Profiler,
    track: Track,
    name: String,
    start: Instant,
}

/// An open profile. Dropping it ends it.
pub struct Profiling<'a> {
    device: &'a Device,
    tally: u64,
}

impl Profiler {
    pub(crate) fn new(device: usize, settings: &Settings) -> Result<Self> {
        let timeline = settings.trace.as_deref().map(Timeline::at).transpose()?;
        let listeners = usize::from(timeline.is_some()).into();
        Ok(Self { device, timeline, listeners, state: Mutex::default() })
    }

    pub(crate) fn is_on(&self) -> bool {
        self.listeners.load(Relaxed) > 0
    }

    /// Waits for the launches so far, and hands out their times.
    pub(crate) fn collect(&self) -> Result<()> {
        if !self.is_on() {
            return Ok(());
        }
        // Before the lock, since the process's exit stops a thread where its visit begins.
        let _visit = Visit::begin();
        let State { tallies, pending, .. } = &mut *self.state.lock();
        let pending = std::mem::take(pending);
        for Timed { label, op, events: [start, end], .. } in &pending {
            let (Label { name, route, solver, bytes }, time) =
                (label, end.elapsed_since(&**start)?);
            for tally in tallies.values_mut() {
                let row = tally.rows.entry((name.clone(), solver.clone())).or_insert_with(|| {
                    let (name, solver, device_time) =
                        (name.clone(), solver.clone(), Duration::ZERO);
                    Row { name, route: *route, solver, calls: 0, device_time, bytes: 0 }
                });
                row.calls += 1;
                row.device_time += time;
                row.bytes += *bytes as u64;
            }
            if let Some(timeline) = self.timeline {
                // The device had nothing else to do when the first was queued.
                let at = pending[0].at + start.elapsed_since(&*pending[0].events[0])?;
                let details = json!({"operation": op, "route": route.to_string(), "solver": solver, "bytes": bytes});
                timeline.add_span((self.device, Track::Launches), name, (at, time), details);
            }
        }
        self.timeline.inspect(|timeline| timeline.write());
        Ok(())
    }
}

impl Device {
    /// `None` unless a trace is written.
    pub fn span(&self, track: Track, name: impl FnOnce() -> String) -> Option<Span<'_>> {
        let profiler = &self.profiler;
        profiler.timeline.map(|_| Span { profiler, track, name: name(), start: Instant::now() })
    }

    /// From now on, times the launches of all threads.
    pub fn profile(&self) -> Result<Profiling<'_>> {
        self.profiler.collect()?;
        let state = &mut *self.profiler.state.lock();
        state.next_tally += 1;
        state.tallies.insert(state.next_tally, Tally::default());
        self.profiler.listeners.fetch_add(1, Relaxed);
        Ok(Profiling { device: self, tally: state.next_tally })
    }
}

impl Drop for Span<'_> {
    fn drop(&mut self) {
        let (place, time) =
            ((self.profiler.device, self.track), (self.start, self.start.elapsed()));
        self.profiler
            .timeline
            .inspect(|it| it.add_span(place, &self.name, time, Value::Object(Default::default())));
    }
}

impl Profiling<'_> {
    /// Waits for the launches, and adds them up.
    pub fn finish(self, host_time: Duration) -> Result<Profile> {
        self.device.profiler.collect()?;
        let tally = self.device.profiler.state.lock().tallies.remove(&self.tally);
        let Tally { rows, peak_memory } = tally.expect("it is open");
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.device_time));
        Ok(Profile { rows, host_time, peak_memory })
    }
}

impl Drop for Profiling<'_> {
    fn drop(&mut self) {
        let profiler = &self.device.profiler;
        let state = &mut *profiler.state.lock();
        state.tallies.remove(&self.tally);
        if profiler.listeners.fetch_sub(1, Relaxed) == 1 {
            state.pending.clear();
        }
    }
}

impl Context<'_> {
    /// Comes right before a launch. Checks and searches are no part of the program's work.
    pub(crate) fn start_timing(&self, label: impl FnOnce() -> Label) -> Result<Option<Started>> {
        if !self.device.profiler.is_on() || self.is_paused() {
            return Ok(None);
        }
        let (label, runtime) = (label(), self.device.runtime());
        let (at, event) = (Instant::now(), runtime.record_event()?);
        Ok(Some(Started { range: runtime.open_range(&label.name), label, at, event }))
    }

    pub(crate) fn end_timing(&self, started: Option<Started>) -> Result<()> {
        let Some(Started { label, at, event, range }) = started else { return Ok(()) };
        let (profiler, events) =
            (&self.device.profiler, [event, self.device.runtime().record_event()?]);
        drop(range);
        let [small, large] = self.device.allocator.usage();
        let in_use = small.in_use + small.padding + large.in_use + large.padding;
        let (memory, mut state) =
            ([in_use, small.reserved + large.reserved], profiler.state.lock());
        state.tallies.values_mut().for_each(|it| it.peak_memory = it.peak_memory.max(in_use));
        if std::mem::replace(&mut state.memory, memory) != memory {
            profiler.timeline.inspect(|it| it.add_memory(profiler.device, memory));
        }
        state.pending.push(Timed { label, op: self.op, at, events });
        let is_full = state.pending.len() >= MOST_PENDING;
        drop(state);
        if is_full { profiler.collect() } else { Ok(()) }
    }
}
