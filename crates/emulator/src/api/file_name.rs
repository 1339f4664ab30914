//! Makes the HIP functions seem to come from a file that is named as in AMD's packages.

use std::ffi::{CStr, CString, c_int, c_void};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use crate::config::Config;
use crate::version::HipVersion;

/// It exists, though empty, since callers resolve links in its path.
static FILE: LazyLock<Option<CString>> = LazyLock::new(|| {
    let path = Config::try_get()?.scratch().join(HipVersion::get().file_name());
    fs::write(&path, "").ok()?;
    CString::new(path.into_os_string().into_vec()).ok()
});

#[unsafe(no_mangle)]
unsafe extern "C" fn dladdr(address: *const c_void, info: *mut libc::Dl_info) -> c_int {
    type Dladdr = unsafe extern "C" fn(*const c_void, *mut libc::Dl_info) -> c_int;

    // SAFETY: the next `dladdr` is the C library's, which has this signature. When it succeeds it
    // fills `info`, where the symbol's name is null or a C string.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"dladdr".as_ptr());
        let next = std::mem::transmute::<*mut c_void, Dladdr>(next);
        let (found, mut own) = (next(address, info), std::mem::zeroed());
        next((&raw const FILE).cast(), &mut own);
        if found != 0 && (*info).dli_fbase == own.dli_fbase && !(*info).dli_sname.is_null() {
            let symbol = CStr::from_ptr((*info).dli_sname).to_bytes();
            if matches!(symbol, [b'h', b'i', b'p', b'A'..=b'Z', ..])
                && let Some(file) = &*FILE
            {
                (*info).dli_fname = file.as_ptr();
            }
        }
        found
    }
}
