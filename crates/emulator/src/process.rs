//! Keeps a program and all its descendants on the sysroot's C library, which MIOpen needs.
//!
//! The only way to choose a C library without root is to run its loader as the program. This
//! library is preloaded into every descendant, and restarts one that came up on the host's loader.

use std::env;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use crate::config::Config;
use crate::environment;
use crate::sabotage::Sabotage;

const OWN_EXECUTABLE: &CStr = c"/proc/self/exe";

/// The program that the loader runs. The kernel knows only the loader.
static PROGRAM: OnceLock<&'static CStr> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: unsafe extern "C" fn(c_int, *const *const c_char) = enter_sysroot;

unsafe extern "C" fn enter_sysroot(count: c_int, arguments: *const *const c_char) {
    let Some(config) = Config::try_get() else { return };
    let Ok(executable) = Path::new(os_str(OWN_EXECUTABLE)).canonicalize() else { return };
    if executable == config.loader() {
        // SAFETY: the loader points this entry at the program's path, on the initial stack.
        let program = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const c_char) };
        PROGRAM.get_or_init(|| program);
        // A bad value is reported before the program starts.
        let acts_as_real_card = Sabotage::get().acts_as_real_card;
        // SAFETY: the program has not started, so it has no other thread.
        unsafe { environment::adapt(config, acts_as_real_card) };
        return;
    }

    let mut libraries = config.library_path();
    if let Some(inherited) = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty()) {
        libraries.push(":");
        libraries.push(inherited);
    }
    // SAFETY: glibc passes initializers the program's `argc` and `argv`.
    let argument = |index| os_str(unsafe { CStr::from_ptr(*arguments.add(index)) });
    let mut arguments = (0..count as usize).map(argument);
    let error = Command::new(config.loader())
        .arg("--library-path")
        .arg(libraries)
        .arg("--argv0")
        .arg(arguments.next().unwrap_or(executable.as_os_str()))
        .arg(&executable)
        .args(arguments)
        .exec();
    eprintln!("emulator: cannot run {}: {error}", config.loader().display());
    std::process::exit(127);
}

/// Makes `std::env::current_exe` name the program instead of the loader.
#[unsafe(no_mangle)]
unsafe extern "C" fn readlink(path: *const c_char, buffer: *mut c_char, size: usize) -> isize {
    // SAFETY: the caller passes a C string and a buffer of `size` bytes.
    unsafe {
        match PROGRAM.get() {
            Some(program) if CStr::from_ptr(path) == OWN_EXECUTABLE => {
                let length = program.count_bytes().min(size);
                buffer.copy_from_nonoverlapping(program.as_ptr(), length);
                length as isize
            }
            _ => libc::readlinkat(libc::AT_FDCWD, path, buffer, size),
        }
    }
}

fn os_str(text: &CStr) -> &OsStr {
    OsStr::from_bytes(text.to_bytes())
}
