//! An opened device, and the exclusive context in which operations run on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};

use crate::base::exit::{self, Visit};
use crate::hal::{self, Capabilities, Format, PlanOptions, Properties, Runtime};
use crate::runtime::KernelCache;
use crate::runtime::capture::{self, Gated, Recording, Recordings};
use crate::runtime::compiler::Compiler;
use crate::runtime::fault::Faults;
use crate::runtime::memory::Allocator;
use crate::runtime::plans::DeviceStore;
use crate::runtime::plans::{Formats, PlanCache, SharedLibrary, Watched};
use crate::runtime::plans::{Ledger, end_pass};
use crate::runtime::profiler::Profiler;
use crate::runtime::template::{Layouts, Recorder, Variation};
use crate::runtime::trace::Trace;
use crate::{DType, FaultLog, Guards, Layout, Result, Settings, Stats, Suspicion, Tensor, Track};

/// A device has it in common with its bench and its outrider.
type SharedStore = Arc<Mutex<DeviceStore>>;

/// One device with its own stream, memory, plans and counters.
pub struct Device {
    pub(crate) runtime: Arc<Gated>,
    pub(crate) allocator: Arc<Allocator>,
    pub(crate) recordings: Recordings,
    /// The settings that shape its plans, as they take effect.
    pub(crate) options: PlanOptions,
    pub(crate) formats: Formats,
    pub(crate) store: SharedStore,
    pub(crate) tuner: Mutex<Ledger>,
    /// The twin on which searches run. Opened at its first use.
    pub(crate) bench: Mutex<Option<Box<Device>>>,
    pub(crate) profiler: Profiler,
    pub(crate) index: usize,
    settings: Settings,
    caches: Mutex<Caches>,
    host_synchronizations: AtomicU64,
}

pub(crate) struct Caches {
    pub(crate) plans: PlanCache,
    pub(crate) kernels: KernelCache,
    pub(crate) layouts: Layouts,
    pub(crate) traces: Vec<Trace>,
    pub(crate) faults: Faults,
    pub(crate) stats: Stats,
    /// See [`Context::outrider`].
    outrider: Option<Arc<Device>>,
}

/// The right to queue operations on a device. One thread has it at a time.
pub struct Context<'a> {
    pub(crate) device: &'a Device,
    pub(crate) caches: MutexGuard<'a, Caches>,
    pub(crate) op: &'static str,
    pub(crate) faults: Arc<FaultLog>,
    /// The launches of the current operation that can meet bad data.
    pub(crate) suspicion: Suspicion,
    /// The capture that the current operation belongs to.
    pub(crate) recording: Option<Arc<Recording>>,
    /// The template that the current steps become. In a capture, that has the recorder.
    pub(crate) recorder: Option<Box<Recorder>>,
    pub(crate) variation: Variation,
    /// Whether launches go to the submission queue.
    pub(crate) is_deferring: bool,
    /// Whether other threads may have the device while this one compiles.
    is_courteous: bool,
    _visit: Visit,
}

impl Device {
    /// Opens device `index` of the platform that `settings` selects.
    pub fn open(index: usize, settings: Settings) -> Result<Self> {
        Self::open_with(index, settings, None)
    }

    fn open_with(index: usize, settings: Settings, store: Option<SharedStore>) -> Result<Self> {
        settings.check()?;
        let _outside_captures = (Visit::begin(), capture::planning());
        let kind = hal::select(settings.platform)?.kind;
        let hal::Platform { runtime, library } = hal::open(kind, index, settings.stream)?;
        exit::precede_destructors();
        let Properties { name, architecture, libraries, .. } = runtime.properties();
        log::info!(
            "opened {kind} device {index}, {name} ({architecture}): {}",
            libraries.join(", ")
        );
        let store = store
            .unwrap_or_else(|| Arc::new(DeviceStore::new(runtime.properties(), &settings).into()));
        Self::over(runtime, Arc::new(library.into()), store, index, settings)
    }

    fn over(
        runtime: Arc<dyn Runtime>,
        library: SharedLibrary,
        store: SharedStore,
        index: usize,
        settings: Settings,
    ) -> Result<Self> {
        let runtime = Arc::new(Gated::new(runtime, settings.cache_dir.as_deref()));
        runtime.submissions.graphs.allow(&settings);
        let allocator = Allocator::new(runtime.clone(), settings.allocator, settings.guards);
        let (submissions, long_search) = (runtime.submissions.clone(), settings.long_search);
        let watched = Watched { library, submissions, allocator: allocator.clone(), long_search };
        let caches = Caches {
            plans: PlanCache::new(watched, settings.plan_capacity),
            kernels: KernelCache::new(),
            layouts: Layouts::default(),
            traces: Vec::new(),
            faults: Faults::default(),
            stats: Stats::default(),
            outrider: None,
        };
        Ok(Self {
            options: settings.plan_options(),
            formats: Formats::default(),
            store,
            tuner: Ledger::new(settings.plan_capacity).into(),
            bench: Mutex::default(),
            profiler: Profiler::new(index, &settings)?,
            index,
            allocator,
            runtime,
            recordings: Recordings::default(),
            settings,
            caches: Mutex::new(caches),
            host_synchronizations: AtomicU64::new(0),
        })
    }

    /// The same GPU again, with a stream and libraries of its own and this device's store.
    pub(crate) fn open_twin(&self) -> Result<Self> {
        let settings = Settings { stream: None, engines: Vec::new(), ..self.settings.clone() };
        Self::open_with(self.index, settings, Some(self.store.clone()))
    }

    /// Waits for the right to queue operations. Their kernels report bad data to `faults`.
    pub fn context(&self, faults: Arc<FaultLog>) -> Context<'_> {
        let (_visit, caches) = (Visit::begin(), self.caches.lock());
        let mut cx = Context {
            device: self,
            caches,
            op: "operation",
            faults,
            suspicion: Suspicion::default(),
            recording: None,
            recorder: None,
            variation: Variation::None,
            is_deferring: false,
            is_courteous: false,
            _visit,
        };
        cx.join_capture();
        cx
    }

    /// The platform underneath.
    pub fn runtime(&self) -> &dyn Runtime {
        &*self.runtime
    }

    pub(crate) fn compiler(&self) -> &Arc<Compiler> {
        &self.runtime.submissions.compiler
    }

    /// Facts about the device.
    pub fn properties(&self) -> &Properties {
        self.runtime.properties()
    }

    /// What its hardware and libraries offer.
    pub fn capabilities(&self) -> &Capabilities {
        &self.properties().capabilities
    }

    /// How it was set up. A stream of its own is not among them, since that ends with the device.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The owner of its memory.
    pub fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    /// The counters, as they stand.
    pub fn stats(&self) -> Stats {
        let mut stats = self.caches.lock().stats.clone();
        stats.fallbacks.retain(|fallback| fallback.count > 0);
        stats.graph_replays += self.runtime.submissions.graphs.replays.load(Ordering::Relaxed);
        stats.driver_allocations = self.allocator.driver_allocations();
        stats.host_synchronizations = self.host_synchronizations.load(Ordering::Relaxed);
        stats
    }

    /// An uninitialized tensor. `layout` is packed.
    pub fn allocate(&self, layout: Layout, dtype: DType) -> Result<Tensor> {
        let buffer = self.recordings.allocate(&self.allocator, dtype.bytes_of(layout.shape()))?;
        Ok(Tensor::new(buffer, layout, dtype))
    }

    /// As [`Self::allocate`], but never in a graph's pool, where a replay would write over it.
    pub(crate) fn allocate_lasting(&self, layout: Layout, dtype: DType) -> Result<Tensor> {
        let buffer = self.allocator.allocate(dtype.bytes_of(layout.shape()), None)?;
        Ok(Tensor::new(Arc::new(buffer), layout, dtype))
    }

    /// A tensor that holds `bytes`, in row-major order.
    pub fn upload(&self, bytes: &[u8], shape: &[usize], dtype: DType) -> Result<Tensor> {
        let tensor = self.allocate_lasting(Layout::contiguous(shape), dtype)?;
        self.overwrite(&tensor, bytes)?;
        self.recordings.note_upload(&tensor);
        Ok(tensor)
    }

    pub(crate) fn overwrite(&self, tensor: &Tensor, bytes: &[u8]) -> Result<()> {
        assert!(
            tensor.layout().is_contiguous() && bytes.len() == tensor.len() * tensor.dtype().size()
        );
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the tensor is alive, and spans exactly these bytes.
        unsafe { self.runtime.upload(tensor.address(), bytes) }
    }

    /// Waits for a contiguous tensor, and copies it into `bytes`.
    pub fn download(&self, tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
        self.recordings.note_download();
        end_pass();
        let waiting = self.span(Track::Model, || "read".to_owned());
        self.fetch(tensor, bytes)?;
        drop(waiting);
        self.profiler.collect()?;
        if tensor.has_unsigned_zeros() {
            for element in bytes.chunks_exact_mut(tensor.dtype().size()) {
                if let [low @ .., sign @ 0x80] = element
                    && low.iter().all(|&byte| byte == 0)
                {
                    *sign = 0;
                }
            }
        }
        Ok(())
    }

    /// [`Self::download`], of something on which no captured work depends.
    pub(crate) fn fetch(&self, tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
        self.host_synchronizations.fetch_add(u64::from(!bytes.is_empty()), Ordering::Relaxed);
        self.fetch_after_wait(tensor, bytes)
    }

    /// Whether a kernel has raised a flag, which is one `u32`.
    pub(crate) fn is_raised(&self, flag: &Tensor) -> Result<bool> {
        let mut bytes = [0; 4];
        self.fetch(flag, &mut bytes).map(|()| bytes != [0; 4])
    }

    /// [`Self::fetch`], right after a wait for the device, of which it counts as a part.
    pub(crate) fn fetch_after_wait(&self, tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
        assert!(
            tensor.layout().is_contiguous() && bytes.len() == tensor.len() * tensor.dtype().size()
        );
        if bytes.is_empty() {
            return Ok(());
        }
        self.runtime.submissions.check([tensor.buffer()])?;
        // SAFETY: the tensor is alive, and spans exactly these bytes.
        unsafe { self.runtime.download(bytes, tensor.address()) }
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        self.host_synchronizations.fetch_add(1, Ordering::Relaxed);
        let waiting = self.span(Track::Model, || "sync".to_owned());
        let waited = self.runtime.synchronize().and(self.drain_submissions());
        drop(waiting);
        waited.and_then(|()| self.profiler.collect())
    }

    /// Returns when every launch so far is on the stream.
    pub fn drain_submissions(&self) -> Result<()> {
        end_pass();
        self.runtime.submissions.take_failure()
    }
}

impl<'a> Context<'a> {
    /// The device.
    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// Says which operation the next launches belong to, and where they report bad data.
    pub fn begin(&mut self, op: &'static str, faults: &Arc<FaultLog>) {
        (self.op, self.suspicion) = (op, Suspicion::default());
        self.device.allocator.begin_operation();
        if !Arc::ptr_eq(&self.faults, faults) {
            self.faults = faults.clone();
            self.join_capture();
        }
    }

    /// From here on, lets other threads have the device while this one compiles. The caller sees to
    /// it that they leave its unfinished work alone.
    pub fn be_courteous(&mut self) {
        // Guards are checked by operation, one at a time.
        self.is_courteous = self.device.settings.guards == Guards::Off;
    }

    /// This device's stream and library again, with other memory and no launches that wait. So its
    /// work can [overtake](crate::runtime::submission::SubmissionQueue::overtake) this one's.
    pub(crate) fn outrider(&mut self) -> Result<Arc<Device>> {
        if let Some(outrider) = &self.caches.outrider {
            return Ok(outrider.clone());
        }
        let Device { runtime, index, settings, store, .. } = self.device;
        let library = self.caches.plans.library.library.clone();
        let outrider =
            Device::over(runtime.ungated(), library, store.clone(), *index, settings.clone())?;
        Ok(self.caches.outrider.insert(outrider.into()).clone())
    }

    pub(crate) fn can_step_aside(&self) -> bool {
        self.is_courteous && self.recording.is_none() && !self.is_paused()
    }

    /// Lets other threads have the device while `work` runs.
    pub fn aside<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.note_variation(Variation::Passing);
        self.device.runtime.submissions.ring();
        let result = MutexGuard::unlocked(&mut self.caches, work);
        self.join_capture();
        result
    }

    /// An uninitialized row-major tensor.
    pub fn empty(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        self.device.allocate(Layout::contiguous(shape), dtype)
    }

    /// An uninitialized tensor whose axes are nested as those of `model`, which has the same rank.
    pub fn empty_like(&self, model: &Tensor, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let order = self.inherited_order(shape.len(), [model].into_iter());
        self.device.allocate(Layout::ordered(shape, &order), dtype)
    }

    /// The nesting of axes for a result of these tensors. The layout of a type's convolutions wins
    /// over any other, so that weights settle into it after their first update.
    pub(crate) fn inherited_order<'t>(
        &self,
        rank: usize,
        tensors: impl Iterator<Item = &'t Tensor> + Clone,
    ) -> crate::Dims {
        let mut tensors = tensors.filter(|it| !it.layout().is_broadcast());
        if matches!(rank, 4 | 5)
            && let Some(format) = tensors.clone().find_map(|it| self.preferred_format(it))
        {
            return format.axis_order(rank);
        }
        match tensors.next().map(Tensor::layout) {
            Some(layout) if !layout.is_contiguous() => layout.axis_order(),
            _ => (0..rank).collect(),
        }
    }

    /// The layout of its type's convolutions, if the tensor is packed in that.
    pub(crate) fn preferred_format(&self, tensor: &Tensor) -> Option<Format> {
        let is_image = tensor.dtype().is_float() || self.device.settings.format.is_some();
        let format = self.device.known_format(tensor.dtype()).filter(|_| is_image);
        format.filter(|&format| tensor.layout().is_in_format(format))
    }
}
