//! Memory, copies, events and kernels on one GPU.

use cudarc::driver::result;
use cudarc::driver::sys::CUdevice_attribute::*;

use super::capture::CapturedGraph;
use super::kernel::{Compiler, LoadedKernel};
use super::status::Status;
use super::stream::Stream;
use crate::hal::staging::Staging;
use crate::hal::{
    Capabilities, DevicePtr, Event, Executable, Kernel, Language, Link, PlatformKind, Properties,
    RawStream, Runtime,
};
use crate::{DType, Result};

pub(super) struct CudaRuntime {
    properties: Properties,
    compiler: Compiler,
    staging: Staging<Stream>,
    stream: Stream,
}

impl CudaRuntime {
    pub fn new(stream: Stream, mut libraries: Vec<String>) -> Result<Self> {
        let device = stream.context();
        let (major, minor) = device.compute_capability().check("cuDeviceGetAttribute")?;
        let attribute =
            |name| device.attribute(name).check("cuDeviceGetAttribute").map(|it| it as usize);
        let architecture = format!("sm_{major}{minor}");
        let compiler = Compiler::new(&architecture)?;
        libraries.push(compiler.version.clone());
        let properties = Properties {
            platform: PlatformKind::Cuda,
            name: device.name().check("cuDeviceGetName")?,
            architecture,
            processors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            memory: device.total_mem().check("cuDeviceTotalMem")?,
            libraries,
            compiler_identity: compiler.identity(),
            capabilities: Capabilities {
                wave_width: attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
                threads_per_processor: attribute(
                    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
                )?,
                shared_memory: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
                matrix_cores: match major {
                    8.. => &[DType::F16, DType::BF16, DType::F32],
                    7 => &[DType::F16],
                    _ => &[],
                },
                tile_registers: (major >= 8).then_some(192),
                has_product_epilogues: true,
                has_coarse_f16: false,
                layer_library: Some("cuDNN"),
                graph_fault: None,
            },
        };
        Ok(Self { properties, compiler, staging: Staging::new(stream.clone()), stream })
    }
}

impl Runtime for CudaRuntime {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn stream(&self) -> Option<RawStream> {
        Some(self.stream.raw())
    }

    fn allocate(&self, bytes: usize) -> Result<Option<DevicePtr>> {
        self.stream.allocate(bytes)
    }

    unsafe fn free(&self, ptr: DevicePtr, _bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.stream.free(ptr) }
    }

    fn free_memory(&self) -> Result<usize> {
        self.stream.bind()?;
        result::mem_get_info().check("cuMemGetInfo").map(|(free, _total)| free)
    }

    unsafe fn upload(&self, target: DevicePtr, source: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.staging.upload(target, source) }
    }

    unsafe fn download(&self, target: &mut [u8], source: DevicePtr) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.staging.download(target, source) }
    }

    fn follow(&self, peer: &dyn Runtime) -> Result<()> {
        self.stream.follow(&peer.as_peer::<Self>()?.stream)
    }

    unsafe fn copy_to(
        &self,
        peer: &dyn Runtime,
        target: DevicePtr,
        source: DevicePtr,
        bytes: usize,
    ) -> Result<Link> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.stream.copy_to(&peer.as_peer::<Self>()?.stream, target, source, bytes) }
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.synchronize()
    }

    fn record_event(&self) -> Result<Box<dyn Event>> {
        Ok(Box::new(self.stream.timestamp()?))
    }

    fn compile(&self, name: &str, source: &str, language: Language) -> Result<Vec<u8>> {
        self.compiler.compile(name, source, language)
    }

    unsafe fn load(&self, name: &str, image: &[u8]) -> Result<Box<dyn Kernel>> {
        // SAFETY: `compile` makes whole cubins.
        Ok(Box::new(unsafe { LoadedKernel::load(&self.stream, name, image) }?))
    }

    fn capture(&self, queue: &dyn Fn() -> Result<()>) -> Result<Option<Box<dyn Executable>>> {
        Ok(Some(Box::new(CapturedGraph::new(&self.stream, queue)?)))
    }
}
