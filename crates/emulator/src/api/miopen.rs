//! Functions inside MIOpen, which it calls through the dynamic linker. They make up for what
//! Debian's builds lack: the assembly solvers' sources, and in ROCm 6 the use of AMD's find-db.

use std::ffi::c_void;
use std::sync::LazyLock;

use libloading::os::unix::{Library, RTLD_NOW};

use crate::kernel::STUB_IMAGE;
use crate::sabotage::Sabotage;

/// `bool ValidateGcnAssembler()`, which decides whether assembly solvers are offered.
#[unsafe(export_name = "_Z20ValidateGcnAssemblerv")]
extern "C" fn has_assembler() -> bool {
    Sabotage::get().acts_as_real_card
}

/// libstdc++'s `std::vector<char>`. Like it, this is returned through a hidden pointer.
#[repr(C)]
struct Bytes {
    start: *mut u8,
    end: *mut u8,
    end_of_storage: *mut u8,
}

type Reference = *const c_void;
type LoadBinary = unsafe extern "C-unwind" fn(Reference, usize, Reference, Reference) -> Bytes;

macro_rules! load_binary_symbol {
    () => {
        "_ZN6miopen10LoadBinaryERKNS_16TargetPropertiesEmRKNSt10filesystem7__cxx114pathERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    };
}

/// `miopen::LoadBinary`, which looks a kernel up in the cache before its source is asked for.
#[unsafe(export_name = load_binary_symbol!())]
unsafe extern "C-unwind" fn load_binary(
    target: Reference,
    compute_units: usize,
    name: Reference,
    options: Reference,
) -> Bytes {
    // SAFETY: the symbol's name fixes the signature.
    static ORIGINAL: LazyLock<LoadBinary> =
        LazyLock::new(|| unsafe { original(load_binary_symbol!()) });
    if !Sabotage::get().acts_as_real_card {
        // SAFETY: these are the caller's own arguments.
        return unsafe { ORIGINAL(target, compute_units, name, options) };
    }
    // Rust's allocator is `malloc` here, and libstdc++'s `operator delete` is `free`.
    let image = Box::leak(Box::new(STUB_IMAGE)).as_mut_ptr_range();
    Bytes { start: image.start, end: image.end, end_of_storage: image.end }
}

/// The place for the returned path comes first, and is also the result.
type FindDbPath = unsafe extern "C-unwind" fn(*mut c_void, Reference, Reference) -> *mut c_void;

macro_rules! find_db_symbol {
    ($function:literal) => {
        concat!(
            "_ZN6miopen14FindDbRecord_tINS_11MultiFileDbINS_13ReadonlyRamDbENS_5RamDbELb0EEEE",
            $function,
            "ERKNS_6HandleERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
        )
    };
}

/// `FindDbRecord::GetInstalledPath`. AMD's builds have it call `GetInstalledPathFile`.
#[unsafe(export_name = find_db_symbol!("16GetInstalledPath"))]
unsafe extern "C-unwind" fn find_db_path(
    path: *mut c_void,
    handle: Reference,
    suffix: Reference,
) -> *mut c_void {
    static CHOSEN: LazyLock<FindDbPath> = LazyLock::new(|| {
        let symbol = match Sabotage::get().acts_as_real_card {
            true => find_db_symbol!("20GetInstalledPathFile"),
            false => find_db_symbol!("16GetInstalledPath"),
        };
        // SAFETY: both are static members that return a path, with the parameters in their names.
        unsafe { original(symbol) }
    });
    // SAFETY: these are the caller's own arguments.
    unsafe { CHOSEN(path, handle, suffix) }
}

/// # Safety
/// `F` must be the type of MIOpen's function `symbol`.
unsafe fn original<F: Copy>(symbol: &str) -> F {
    // SAFETY: MIOpen is loaded already, and the leaked reference keeps it so.
    unsafe {
        let miopen = Library::open(Some("libMIOpen.so.1"), RTLD_NOW | libc::RTLD_NOLOAD);
        let miopen = Box::leak(Box::new(miopen.expect("MIOpen is the caller")));
        *miopen.get::<F>(symbol).expect("MIOpen exports its internals")
    }
}
