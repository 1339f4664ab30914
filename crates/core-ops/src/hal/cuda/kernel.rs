//! Compiles kernels with NVRTC, and launches them.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};

use cudarc::driver::sys as driver;
use cudarc::nvrtc::sys as nvrtc;
use parking_lot::Mutex;

use super::status::{Status, warn_on_drop};
use super::stream::Stream;
use crate::hal::{Grid, Kernel, Language};
use crate::{Error, Result};

/// NVRTC, set to one architecture.
pub(super) struct Compiler {
    /// Such as `NVRTC 13.0`.
    pub version: String,
    flags: [String; 3],
}

impl Compiler {
    pub fn new(architecture: &str) -> Result<Self> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to live integers.
        unsafe { nvrtc::nvrtcVersion(&mut major, &mut minor) }.check("nvrtcVersion")?;
        let target = format!("--gpu-architecture={architecture}");
        Ok(Self {
            version: format!("NVRTC {major}.{minor}"),
            flags: [&target, "--std=c++17", "--fmad=false"].map(String::from),
        })
    }

    pub fn identity(&self) -> String {
        format!("{} {}", self.version, self.flags.join(" "))
    }

    /// Machine code rather than PTX, so that loading it compiles nothing.
    pub fn compile(&self, name: &str, source: &str, language: Language) -> Result<Vec<u8>> {
        let (file, source) = (c_string(&format!("{name}.cu"))?, c_string(source)?);
        // A sanitizer's report on a user's kernel names its lines.
        let last = if language == Language::Whole { "-lineinfo" } else { "--minimal" };
        let flags = self.flags.iter().map(String::as_str).chain([last]);
        let flags = flags.map(c_string).collect::<Result<Vec<_>>>()?;
        let flags: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        // As hiprtc does, so that a cold start here shows what one on `hip` can overlap.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let (_turn, mut raw) = (ONE_AT_A_TIME.lock(), null_mut());
        // SAFETY: the strings outlive the program, and it has no headers.
        unsafe {
            nvrtc::nvrtcCreateProgram(&mut raw, source.as_ptr(), file.as_ptr(), 0, null(), null())
        }
        .check("nvrtcCreateProgram")?;
        let program = Program(raw);
        // SAFETY: the program is live, and `flags` holds this many strings.
        let status = unsafe { nvrtc::nvrtcCompileProgram(raw, flags.len() as _, flags.as_ptr()) };
        if let Err(error) = status.check("nvrtcCompileProgram") {
            return Err(Error::Call(format!("kernel {name}: {error}\n{}", program.log()?)));
        }
        program.cubin()
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Invalid("a kernel's text holds a NUL byte".into()))
}

struct Program(nvrtc::nvrtcProgram);

impl Program {
    fn log(&self) -> Result<String> {
        let mut size = 0;
        // SAFETY: the program is live, and the buffer has the size that NVRTC asks for.
        unsafe {
            nvrtc::nvrtcGetProgramLogSize(self.0, &mut size).check("nvrtcGetProgramLogSize")?;
            let mut log = vec![0u8; size];
            nvrtc::nvrtcGetProgramLog(self.0, log.as_mut_ptr().cast())
                .check("nvrtcGetProgramLog")?;
            Ok(CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned())
        }
    }

    fn cubin(&self) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live, and the buffer has the size that NVRTC asks for.
        unsafe {
            nvrtc::nvrtcGetCUBINSize(self.0, &mut size).check("nvrtcGetCUBINSize")?;
            let mut image = vec![0u8; size];
            nvrtc::nvrtcGetCUBIN(self.0, image.as_mut_ptr().cast()).check("nvrtcGetCUBIN")?;
            Ok(image)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: this is the program's only owner.
        let status = unsafe { nvrtc::nvrtcDestroyProgram(&mut self.0) };
        warn_on_drop(status.check("nvrtcDestroyProgram"));
    }
}

/// A module and its entry point.
pub(super) struct LoadedKernel {
    stream: Stream,
    module: driver::CUmodule,
    function: driver::CUfunction,
}

// SAFETY: the driver lets any thread use a module while its context is current.
unsafe impl Send for LoadedKernel {}
// SAFETY: as above, and launches may be concurrent.
unsafe impl Sync for LoadedKernel {}

impl LoadedKernel {
    /// # Safety
    /// `image` is a whole cubin.
    pub unsafe fn load(stream: &Stream, name: &str, image: &[u8]) -> Result<Self> {
        let entry = c_string(name)?;
        stream.bind()?;
        let mut module = null_mut();
        // SAFETY: the caller vouches for the image, and the driver copies it.
        unsafe { driver::cuModuleLoadData(&mut module, image.as_ptr().cast()) }
            .check("cuModuleLoadData")?;
        let mut kernel = Self { stream: stream.clone(), module, function: null_mut() };
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe { driver::cuModuleGetFunction(&mut kernel.function, module, entry.as_ptr()) }
            .check(&format!("cuModuleGetFunction({name})"))?;
        Ok(kernel)
    }
}

impl Kernel for LoadedKernel {
    unsafe fn launch(&self, Grid { blocks, threads }: Grid, arguments: &[u64]) -> Result<()> {
        let stream = self.stream.bind()?;
        let mut parameters = [arguments.as_ptr().cast_mut().cast::<c_void>()];
        let (function, list) = (self.function, parameters.as_mut_ptr());
        // SAFETY: the caller vouches for the one parameter, which the driver copies at once.
        unsafe {
            driver::cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                list,
                null_mut(),
            )
        }
        .check("cuLaunchKernel")
    }
}

impl Drop for LoadedKernel {
    fn drop(&mut self) {
        warn_on_drop(self.stream.synchronize().and_then(|()| {
            // SAFETY: this is the module's only owner, and its launches are done.
            unsafe { driver::cuModuleUnload(self.module) }.check("cuModuleUnload")
        }));
    }
}
