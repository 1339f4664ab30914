//! Just enough of HIP for these tests.

use std::ffi::{CString, c_void};
use std::marker::PhantomData;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{env, ptr, slice};

use libloading::Library;

pub const INVALID_VALUE: i32 = 1;
pub const NOT_READY: i32 = 600;
pub const INFERRED_DIRECTION: i32 = 4;

pub fn symbol(name: &str) -> *const c_void {
    static LIBRARIES: LazyLock<[Library; 4]> = LazyLock::new(|| {
        let folder = env::var("BURN_MIOPEN_LIBRARY_PATH").expect("run `cargo xtask test-miopen`");
        let names = match release() {
            6 => ["libamdhip64.so.6", "libhiprtc.so.6", "librocblas.so.4", "libMIOpen.so.1"],
            _ => ["libamdhip64.so.7", "libhiprtc.so.7", "librocblas.so.5", "libMIOpen.so.1"],
        };
        // SAFETY: these libraries are made to be loaded.
        names.map(|name| unsafe { Library::new(Path::new(&folder).join(name)) }.unwrap())
    });
    // SAFETY: any symbol's address is a valid raw pointer.
    let find = |library: &Library| unsafe { library.get(name) }.ok().map(|address| *address);
    LIBRARIES.iter().find_map(find).unwrap_or_else(|| panic!("{name} is missing"))
}

/// Calls a C function that returns a status. The arguments' types make its signature.
macro_rules! status {
    (@infer $argument:expr) => { _ };
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let address = $crate::hip::symbol(stringify!($name));
        let function: extern "C" fn($(status!(@infer $argument)),*) -> i32 =
            // SAFETY: each test passes what the function's header asks for.
            unsafe { std::mem::transmute_copy(&address) };
        function($($argument),*)
    }};
}

macro_rules! ok {
    ($name:ident $arguments:tt) => {
        assert_eq!(status!($name $arguments), 0, stringify!($name))
    };
}

/// Calls a C function whose first parameter receives a new handle or address.
macro_rules! create {
    ($name:ident($($argument:expr),*)) => {{
        let mut created = 0usize;
        ok!($name(&raw mut created $(, $argument)*));
        created
    }};
}

/// Freeing memory waits for every stream, so tests take turns on the device.
pub fn exclusive() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A stream that does not take turns with the null stream.
pub fn stream() -> usize {
    create!(hipStreamCreateWithFlags(1u32))
}

pub fn release() -> i32 {
    env::var("BURN_MIOPEN_EMULATOR_ROCM").unwrap().parse().unwrap()
}

pub fn arch() -> String {
    env::var("BURN_MIOPEN_EMULATOR_ARCH").unwrap()
}

/// Never freed, unless a test does so.
pub struct Buffer<T> {
    pub address: usize,
    length: usize,
    element: PhantomData<T>,
}

impl<T: Copy> Buffer<T> {
    pub fn fresh(length: usize) -> Self {
        Self { address: create!(hipMalloc(length * size_of::<T>())), length, element: PhantomData }
    }

    pub fn from(values: &[T]) -> Self {
        let buffer = Self::fresh(values.len());
        buffer.poke(values);
        buffer
    }

    pub fn pinned(values: &[T]) -> Self {
        let address = create!(hipHostMalloc(size_of_val(values), 0u32));
        let buffer = Self { address, length: values.len(), element: PhantomData };
        buffer.poke(values);
        buffer
    }

    /// Writes behind the back of every stream.
    pub fn poke(&self, values: &[T]) {
        // SAFETY: emulated memory is host memory, of this length.
        unsafe { slice::from_raw_parts_mut(self.address as *mut T, self.length) }
            .copy_from_slice(values);
    }

    /// Reads without waiting for anything.
    pub fn peek(&self) -> Vec<T> {
        // SAFETY: emulated memory is host memory, of this length.
        unsafe { slice::from_raw_parts(self.address as *const T, self.length) }.to_vec()
    }

    pub fn read(&self) -> Vec<T> {
        ok!(hipDeviceSynchronize());
        self.peek()
    }
}

/// Returns the code, or the compiler's log.
pub fn compile(source: &str, arch: &str) -> Result<Vec<u8>, String> {
    let (source, none) = (CString::new(source).unwrap(), ptr::null::<c_void>());
    let program = create!(hiprtcCreateProgram(source.as_ptr(), c"test".as_ptr(), 0i32, none, none));
    let target = CString::new(format!("--offload-arch={arch}")).unwrap();
    let options = [target.as_ptr(), c"-O3".as_ptr(), c"-ffp-contract=off".as_ptr()];
    let compiled = status!(hiprtcCompileProgram(program, 3i32, options.as_ptr())) == 0;
    let (mut code_size, mut log_size) = (0usize, 0usize);
    ok!(hiprtcGetCodeSize(program, &raw mut code_size));
    ok!(hiprtcGetProgramLogSize(program, &raw mut log_size));
    let (mut code, mut log) = (vec![0u8; code_size], vec![0u8; log_size]);
    ok!(hiprtcGetCode(program, code.as_mut_ptr()));
    ok!(hiprtcGetProgramLog(program, log.as_mut_ptr()));
    ok!(hiprtcDestroyProgram(&raw const program));
    if compiled { Ok(code) } else { Err(String::from_utf8(log).unwrap()) }
}
