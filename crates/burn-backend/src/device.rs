//! The handle that Burn knows a device by, and the process's table of opened devices.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use burn_backend::{BoolStore, DType, DeviceId, DeviceOps, DeviceSettings};
use burn_miopen_core::hal::{self, Properties, RawStream};
use burn_miopen_core::{Device, Error, Result, Settings, Stats};
use parking_lot::Mutex;

use crate::exec::Executor;

/// The most devices of a platform. Private devices take the slots after them.
const PLATFORM_SLOTS: usize = 256;
const SLOTS: usize = 1024;

/// Executors live as long as the process: libraries do not like being torn down while it exits.
static EXECUTORS: [OnceLock<&'static Executor>; SLOTS] = [const { OnceLock::new() }; SLOTS];

/// One device of the selected platform.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct MiopenDevice {
    slot: u16,
}

impl MiopenDevice {
    /// Device 0, under the name by which Burn asks the holder of the ndarray seat for it.
    #[expect(non_upper_case_globals, reason = "Burn spells it as an enum's variant")]
    pub const Cpu: Self = Self { slot: 0 };

    /// Opens a device with the environment's settings, unless it is open already.
    pub fn open(index: usize) -> Result<Self> {
        Self::open_with(index, |_| {})
    }

    /// Opens a device with changes to the environment's settings. If it is open already, the
    /// changes must leave its settings as they are.
    pub fn open_with(index: usize, change: impl FnOnce(&mut Settings)) -> Result<Self> {
        static OPENING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = OPENING.lock();
        if let Some(executor) = EXECUTORS[..PLATFORM_SLOTS].get(index).and_then(OnceLock::get) {
            let mut wanted = executor.device.settings().clone();
            change(&mut wanted);
            executor.device.check_same(&wanted, index)?;
            return Ok(Self { slot: index as u16 });
        }
        let mut settings = Settings::from_env()?;
        change(&mut settings);
        Self::register(index, Device::open(index, settings)?)
    }

    /// Opens a device once more, with its own settings, stream, memory and counters. Tests use
    /// this to stay out of each other's way.
    pub fn open_private(index: usize, settings: Settings) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(PLATFORM_SLOTS);
        let device = Device::open(index, settings)?;
        Self::register(NEXT.fetch_add(1, Ordering::Relaxed), device)
    }

    /// How many devices the selected platform has.
    pub fn count() -> Result<usize> {
        Ok(hal::select(Settings::from_env()?.platform)?.devices.min(PLATFORM_SLOTS))
    }

    /// Facts about the device.
    pub fn properties(self) -> &'static Properties {
        self.core().properties()
    }

    /// The device underneath.
    pub fn core(self) -> &'static Device {
        &self.executor().device
    }

    /// The stream that its work is queued on, on a platform that has one.
    pub fn stream(self) -> Option<RawStream> {
        self.executor().device.share_stream()
    }

    /// The counters of the work that has been launched.
    pub fn stats(self) -> Stats {
        self.executor().device.stats()
    }

    /// How many of the threads that have given it work are still alive.
    pub fn live_threads(self) -> usize {
        self.executor().live_threads()
    }

    fn register(slot: usize, device: Device) -> Result<Self> {
        let cell = EXECUTORS.get(slot);
        let cell = cell.ok_or_else(|| {
            Error::NoDevice(format!("a process can open {SLOTS} devices at most"))
        })?;
        let handle = Self { slot: slot as u16 };
        cell.get_or_init(|| Box::leak(Box::new(Executor::new(handle, device))));
        Ok(handle)
    }

    /// Burn can make a handle without asking us, so this may be the first use of the device.
    pub(crate) fn executor(self) -> &'static Executor {
        match EXECUTORS.get(usize::from(self.slot)).and_then(OnceLock::get) {
            Some(executor) => executor,
            None => Self::open(self.slot.into())
                .unwrap_or_else(|error| panic!("burn-miopen: {error}"))
                .executor(),
        }
    }
}

impl std::fmt::Debug for MiopenDevice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Miopen({})", self.slot)
    }
}

impl burn_std::device::Device for MiopenDevice {
    fn from_id(id: DeviceId) -> Self {
        Self { slot: id.index_id }
    }

    fn to_id(&self) -> DeviceId {
        DeviceId::new(0, self.slot)
    }
}

impl DeviceOps for MiopenDevice {
    fn defaults(&self) -> DeviceSettings {
        let boolean = DType::Bool(BoolStore::Native);
        DeviceSettings::new(DType::F32, DType::I32, boolean, crate::quantized::default_config())
    }
}
