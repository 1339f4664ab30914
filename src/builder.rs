//! Opening a device with settings given in code.

use std::ffi::c_void;
use std::sync::Arc;

use burn_dispatch::devices::NdArrayDevice;
use burn_miopen_backend::MiopenDevice;
use burn_miopen_backend::core::hal::{Format, RawStream};
use burn_miopen_backend::core::{self, Settings};
use burn_tensor::Device;

use crate::engine::{Adapter, Engine};
use crate::seat::{self, Seat};
use crate::{AllocatorMode, Error, Guards, Search};

/// The order in memory in which convolution and batch norm work. Shapes and values do not depend
/// on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// NCHW.
    ChannelsFirst,
    /// NHWC.
    ChannelsLast,
}

/// Opens a device with settings given in code. What is not given comes from the `BURN_MIOPEN_*`
/// variables, or else from the defaults.
///
/// A device keeps the settings that it was first opened with, so do this before anything else uses
/// it. From then on [`device`](crate::device) returns that same device.
///
/// ```standalone_crate
/// use burn_miopen::{DeviceBuilder, Layout};
///
/// let builder = DeviceBuilder::new().layout(Layout::ChannelsLast).workspace_limit(256 << 20);
/// let device = builder.open(0)?;
/// assert_eq!(device, burn_miopen::device(0));
///
/// let error = DeviceBuilder::new().workspace_limit(0).open(0).unwrap_err();
/// assert!(error.to_string().contains("already open"));
/// # Ok::<(), burn_miopen::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing happens until `open` is called"]
pub struct DeviceBuilder {
    search: Option<Search>,
    workspace_limit: Option<usize>,
    deterministic: Option<bool>,
    tf32: Option<bool>,
    fusion: Option<bool>,
    verify_fusion: Option<bool>,
    format: Option<Format>,
    allocator: Option<AllocatorMode>,
    guards: Option<Guards>,
    stream: Option<RawStream>,
    engines: Vec<Arc<dyn core::Engine>>,
}

impl DeviceBuilder {
    /// A builder with nothing given.
    pub fn new() -> Self {
        Self::default()
    }

    /// How an operation's implementation is chosen. The default is [`Search::Auto`].
    pub fn search(self, search: Search) -> Self {
        Self { search: Some(search), ..self }
    }

    /// The most scratch memory that one call into the vendor's library may take. The default is
    /// 1 GiB.
    pub fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: Some(bytes), ..self }
    }

    /// Whether only algorithms that repeat bit for bit may run. Off by default. Nothing is timed
    /// then, so it needs [`Search::Auto`] or [`Search::Immediate`].
    pub fn deterministic(self, on: bool) -> Self {
        Self { deterministic: Some(on), ..self }
    }

    /// Whether `f32` convolutions and products may round their operands to TF32. Off by default.
    pub fn tf32(self, on: bool) -> Self {
        Self { tf32: Some(on), ..self }
    }

    /// Whether neighbouring operations are fused. On by default.
    pub fn fusion(self, on: bool) -> Self {
        Self { fusion: Some(on), ..self }
    }

    /// Whether each new vendor fusion plan is checked once against the unfused operations.
    /// On by default.
    pub fn verify_fusion(self, on: bool) -> Self {
        Self { verify_fusion: Some(on), ..self }
    }

    /// The layout for convolution and batch norm. By default it is channels-last for a type that
    /// matrix cores take and the vendor has real solvers for, and otherwise channels-first.
    pub fn layout(self, layout: Layout) -> Self {
        let format = match layout {
            Layout::ChannelsFirst => Format::ChannelsFirst,
            Layout::ChannelsLast => Format::ChannelsLast,
        };
        Self { format: Some(format), ..self }
    }

    /// How device memory is obtained. The default is [`AllocatorMode::Caching`].
    pub fn allocator(self, allocator: AllocatorMode) -> Self {
        Self { allocator: Some(allocator), ..self }
    }

    /// Guard buffers, which turn a write beside a tensor into an error. Off by default, since
    /// every launch then waits for the device.
    pub fn guards(self, guards: Guards) -> Self {
        Self { guards: Some(guards), ..self }
    }

    /// Adds a convolution [engine](crate::engine). It is asked after those that were added before,
    /// and ahead of the vendor's library. An open device compares engines by their names.
    pub fn engine(mut self, engine: impl Engine) -> Self {
        self.engines.push(Arc::new(Adapter(engine)));
        self
    }

    /// Queues all of the device's work on the caller's `hipStream_t` or `CUstream`. The stream is
    /// borrowed, and never destroyed. Null is the default stream.
    ///
    /// # Safety
    /// The stream belongs to the platform and the GPU that this builder opens (on `cuda`, to the
    /// GPU's primary context). A device is never closed, so the stream must stay valid for as long
    /// as the process uses the device or holds one of its tensors.
    ///
    /// ```standalone_crate
    /// let null = std::ptr::null_mut();
    /// // SAFETY: every GPU has a default stream, and keeps it.
    /// match unsafe { burn_miopen::DeviceBuilder::new().stream(null) }.open(0) {
    ///     Ok(device) => assert_eq!(burn_miopen::stream(&device), Some(null)),
    ///     Err(error) => assert!(error.to_string().contains("host"), "{error}"),
    /// }
    /// ```
    pub unsafe fn stream(self, stream: *mut c_void) -> Self {
        // SAFETY: the caller's promise is the same.
        Self { stream: Some(unsafe { RawStream::new(stream) }), ..self }
    }

    /// The device with this index, a `usize` counted from 0. If it is open already, it is returned
    /// as long as it has every setting that was given here.
    ///
    /// # Errors
    /// As [`try_device`](crate::try_device); [`Error::AlreadyOpen`] if the device is open with
    /// another value for a setting; and if the settings contradict each other or the platform.
    pub fn open<I>(&self, index: I) -> Result<Device, Error>
    where
        NdArrayDevice: Seat<I>,
    {
        crate::add_build_hint();
        let index = NdArrayDevice::index(index);
        MiopenDevice::open_with(index, |settings| self.apply(settings)).map(seat::wrap)
    }

    /// Not part of the public interface: the project's tests open devices of their own with it.
    #[doc(hidden)]
    pub fn apply(&self, settings: &mut Settings) {
        if !self.engines.is_empty() {
            settings.engines = self.engines.clone();
        }
        let plans = &mut settings.plans;
        plans.search = self.search.unwrap_or(plans.search);
        plans.workspace_limit = self.workspace_limit.unwrap_or(plans.workspace_limit);
        plans.deterministic = self.deterministic.unwrap_or(plans.deterministic);
        plans.tf32 = self.tf32.unwrap_or(plans.tf32);
        settings.fusion = self.fusion.unwrap_or(settings.fusion);
        settings.verify_fusion = self.verify_fusion.unwrap_or(settings.verify_fusion);
        settings.format = self.format.or(settings.format);
        settings.allocator = self.allocator.unwrap_or(settings.allocator);
        settings.guards = self.guards.unwrap_or(settings.guards);
        settings.stream = self.stream.or(settings.stream);
    }
}
