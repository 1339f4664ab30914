//! The state of all devices: their memory, their streams and the objects that handles name.

mod capture;
mod handles;
mod memory;
mod ordinal;
mod streams;
mod work;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

pub use capture::{Graph, Mode};
pub use handles::{Handle, Handles};
pub use memory::{Kind, Memory, POISON, capacity};
pub use ordinal::Ordinal;
pub use streams::{Marker, NULL_STREAM, Streams};
pub use work::Work;

use crate::error::{Error, Result};
use crate::kernel::{Function, Module};

#[derive(Default)]
pub struct Device {
    pub memory: Memory,
    pub streams: Streams,
    pub events: Handles<Event>,
    pub modules: Handles<LoadedModule>,
    pub functions: Handles<(Ordinal, Arc<Function>)>,
    pub graphs: Handles<Arc<Graph>>,
    pub executables: Handles<Arc<Graph>>,
}

impl Device {
    /// Queues work that runs on a stream's compute units, which see no other device's memory.
    pub fn compute(&mut self, stream: Handle, work: Work) -> Result {
        if Ordinal::count() > 1 {
            let user = self.streams.owner(stream)?;
            let owners = self.memory.owners(&work.pointers());
            owners.iter().try_for_each(|it| it.require(user, "memory", Error::IllegalAddress))?;
        }
        self.streams.submit(stream, work)
    }
}

pub struct Event {
    pub owner: Ordinal,
    pub is_timed: bool,
    pub last_record: Option<Arc<Marker>>,
}

pub struct LoadedModule {
    pub owner: Ordinal,
    pub module: Arc<Module>,
    /// The functions handed out, which go when the module does.
    pub functions: HashMap<String, Handle>,
}

/// Locks all devices. Deferred work runs under this lock, on whichever thread waits for it.
pub fn current() -> MutexGuard<'static, Device> {
    static DEVICE: LazyLock<Mutex<Device>> = LazyLock::new(Mutex::default);
    DEVICE.lock().expect("a panic here aborts the process")
}
