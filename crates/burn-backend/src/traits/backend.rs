use burn_backend::distributed::{DistributedOps, DistributedParams, TensorRef};
use burn_backend::ops::TransactionOps;
use burn_backend::{
    Backend, BackendTypes, DType, DTypeUsage, DTypeUsageSet, ExecutionError, MemoryPoolUsage,
    ProfileDuration, ProfileOptions, ProfileToken, SlicedPoolReport, profile_with_tokens,
};
use burn_ir::{BackendIr, HandleKind, TensorHandle};
use burn_miopen_core::MemoryUsage;

use crate::convert::{execution_error, storage};
use crate::exec::CapturedGraph;
use crate::ops::{collective, random};
use crate::{Miopen, MiopenDevice, MiopenTensor, QuantizedTensor, profile, quantized};

impl BackendTypes for Miopen {
    type Device = MiopenDevice;
    type FloatTensorPrimitive = MiopenTensor;
    type IntTensorPrimitive = MiopenTensor;
    type BoolTensorPrimitive = MiopenTensor;
    type QuantizedTensorPrimitive = QuantizedTensor;
    type GraphPrimitive = CapturedGraph;
}

impl Backend for Miopen {
    fn name(device: &MiopenDevice) -> String {
        format!("miopen<{}>", device.properties().platform)
    }

    fn device_count(_type_id: u16) -> usize {
        MiopenDevice::count()
            .inspect_err(|error| log::warn!("no device can be used: {error}"))
            .unwrap_or(0)
    }

    fn seed(device: &MiopenDevice, seed: u64) {
        random::seed(device, seed);
    }

    fn flush(device: &MiopenDevice) -> Result<(), ExecutionError> {
        device.executor().flush().map_err(execution_error)
    }

    fn sync(device: &MiopenDevice) -> Result<(), ExecutionError> {
        device.executor().sync().map_err(|error| execution_error(error.during("sync")))
    }

    fn graph_prepare(device: &MiopenDevice) -> Result<(), ExecutionError> {
        device.executor().prepare_capture();
        Ok(())
    }

    fn graph_start_capture(device: &MiopenDevice) -> Result<(), ExecutionError> {
        device.executor().start_capture().map_err(execution_error)
    }

    fn graph_stop_capture(device: &MiopenDevice) -> Result<CapturedGraph, ExecutionError> {
        device.executor().stop_capture().map_err(execution_error)
    }

    unsafe fn graph_replay(_: &MiopenDevice, graph: &CapturedGraph) -> Result<(), ExecutionError> {
        graph.replay().map_err(execution_error)
    }

    fn dtype_usage(device: &MiopenDevice, dtype: DType) -> DTypeUsageSet {
        match dtype {
            DType::QFloat(scheme) => quantized::usage(&scheme),
            DType::F16 | DType::BF16
                if device.properties().capabilities.matrix_cores.contains(&storage(dtype)) =>
            {
                DTypeUsage::general() | DTypeUsage::Accelerated
            }
            _ => DTypeUsage::general(),
        }
    }

    fn profile<O: Send + 'static>(
        device: &MiopenDevice,
        options: ProfileOptions,
        work: impl FnOnce() -> O + Send,
    ) -> Result<(O, ProfileDuration), ExecutionError> {
        profile_with_tokens::<Self, O>(device, options, work)
    }

    fn profile_start(device: &MiopenDevice) -> Result<Option<ProfileToken>, ExecutionError> {
        profile::start(device.executor()).map(Some).map_err(execution_error)
    }

    fn profile_end(
        device: &MiopenDevice,
        token: ProfileToken,
        _options: ProfileOptions,
    ) -> Result<ProfileDuration, ExecutionError> {
        profile::end(device.executor(), token).map_err(execution_error)
    }

    fn memory_cleanup(device: &MiopenDevice) {
        if let Err(error) = device.executor().release_memory() {
            log::warn!("cached device memory could not be released: {error}");
        }
    }

    fn memory_pool_usage(device: &MiopenDevice) -> Option<MemoryPoolUsage> {
        let pools = device.executor().device.allocator().usage();
        let total =
            |field: fn(&MemoryUsage) -> usize| pools.iter().map(field).sum::<usize>() as u64;
        Some(MemoryPoolUsage {
            number_allocs: total(|pool| pool.buffers),
            bytes_in_use: total(|pool| pool.in_use),
            bytes_padding: total(|pool| pool.padding),
            bytes_reserved: total(|pool| pool.reserved),
        })
    }

    fn memory_pool_report(device: &MiopenDevice) -> Option<Vec<SlicedPoolReport>> {
        let report = |pool: MemoryUsage| SlicedPoolReport {
            page_size: pool.largest_segment as u64,
            pages: pool.segments as u64,
            pages_peak: pool.peak_segments as u64,
            largest_alloc: pool.largest_request as u64,
        };
        Some(device.executor().device.allocator().usage().map(report).into())
    }
}

/// Burn's default reads one tensor after another, and the first read launches the work of all.
impl TransactionOps<Self> for Miopen {}

impl DistributedOps<Self> for Miopen {
    fn submit_gradient_sync(gradient: TensorRef<Self>, parameter: DistributedParams) {
        // SAFETY: autodiff points at a gradient that it holds for the whole call.
        let gradient = unsafe { Self::float_from_ref(&gradient) };
        collective::gradient_is_ready(parameter.param_id.val() as usize, gradient);
    }
}

macro_rules! handles {
    ($($kind:ident($primitive:ty): $unwrap:ident, $wrap:ident;)*) => {$(
        fn $unwrap(handle: TensorHandle<Self::Handle>) -> $primitive {
            match handle.handle {
                HandleKind::$kind(tensor) => tensor,
                other => panic!("{}: got the handle of a {} tensor", stringify!($unwrap), other.name()),
            }
        }

        fn $wrap(tensor: $primitive) -> Self::Handle {
            HandleKind::$kind(tensor)
        }
    )*};
}

impl BackendIr for Miopen {
    type Handle = HandleKind<Self>;

    handles! {
        Float(MiopenTensor): float_tensor, float_tensor_handle;
        Int(MiopenTensor): int_tensor, int_tensor_handle;
        Bool(MiopenTensor): bool_tensor, bool_tensor_handle;
        Quantized(QuantizedTensor): quantized_tensor, quantized_tensor_handle;
    }
}
