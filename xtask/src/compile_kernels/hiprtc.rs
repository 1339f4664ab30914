//! AMD's hiprtc.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;

use crate::release::Release;

/// What the `hip` platform passes besides the architecture.
const OPTIONS: [&str; 2] = ["-O3", "-ffp-contract=off"];
/// And what it adds for a kernel that no user wrote.
const WITHOUT_HEADER: [&str; 2] = ["--hiprtc-no-builtin-header", "-nogpuinc"];

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

pub struct Hiprtc(&'static Library);

impl Hiprtc {
    pub fn load(release: Release) -> Result<Self> {
        let name = format!("libhiprtc.so.{}", release.major());
        // SAFETY: hiprtc is made to be loaded, and is never unloaded.
        let library = unsafe { Library::new(name) }.context("cannot load hiprtc")?;
        Ok(Self(Box::leak(Box::new(library))))
    }

    /// Returns the code object. An error carries the compiler's log.
    pub fn compile(&self, source: Vec<u8>, arch: &str, is_users: bool) -> Result<Vec<u8>> {
        let source = CString::new(source)?;
        let target = format!("--offload-arch={arch}");
        let options = [&*target].into_iter().chain(OPTIONS);
        let options = options.chain(WITHOUT_HEADER.into_iter().filter(|_| !is_users));
        let options = options.map(CString::new);
        let options = options.collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (mut program, name, none) = (ptr::null_mut(), c"kernel.hip".as_ptr(), ptr::null());
        // SAFETY: the types above are those of `hiprtc.h`, and the strings outlive the calls.
        unsafe {
            let create = self.0.get::<Create>("hiprtcCreateProgram")?;
            let status = create(&mut program, source.as_ptr(), name, 0, none, none);
            ensure!(status == 0, "hiprtcCreateProgram returned {status}");
            let compile = self.0.get::<Compile>("hiprtcCompileProgram")?;
            let status = compile(program, options.len() as c_int, options.as_ptr());
            let output = self.read(program, if status == 0 { "Code" } else { "ProgramLog" })?;
            self.0.get::<Destroy>("hiprtcDestroyProgram")?(&mut program);
            ensure!(status == 0, "status {status}\n{}", String::from_utf8_lossy(&output));
            Ok(output)
        }
    }

    unsafe fn read(&self, program: Program, what: &str) -> Result<Vec<u8>> {
        // SAFETY: the caller passes a live program, and the buffer has the size it asks for.
        unsafe {
            let mut size = 0;
            let status = self.0.get::<GetSize>(format!("hiprtcGet{what}Size"))?(program, &mut size);
            ensure!(status == 0, "hiprtcGet{what}Size returned {status}");
            let mut bytes = vec![0; size];
            if size > 0 {
                let status = self.0.get::<GetBytes>(format!("hiprtcGet{what}"))?(
                    program,
                    bytes.as_mut_ptr(),
                );
                ensure!(status == 0, "hiprtcGet{what} returned {status}");
            }
            Ok(bytes)
        }
    }
}

/// The most scratch memory per work-item of any kernel, from the code's MessagePack metadata.
pub fn scratch_bytes(code: &[u8]) -> Result<u32> {
    const KEY: &[u8] = b".private_segment_fixed_size";
    let mut most = None;
    for start in (0..code.len()).filter(|&start| code[start..].starts_with(KEY)) {
        let bytes = match code[start + KEY.len()..] {
            [small @ 0..0x80, ..] | [0xcc, small, ..] => small.into(),
            [0xcd, a, b, ..] => u16::from_be_bytes([a, b]).into(),
            [0xce, a, b, c, d, ..] => u32::from_be_bytes([a, b, c, d]),
            _ => bail!("the code's metadata is unreadable"),
        };
        most = most.max(Some(bytes));
    }
    most.context("the code has no kernel")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_scratch_size_is_found() {
        let entry = |value: &[u8]| [b"\xbb.private_segment_fixed_size", value].concat();
        assert_eq!(scratch_bytes(&entry(&[0])).unwrap(), 0);
        assert_eq!(scratch_bytes(&entry(&[0xcc, 200])).unwrap(), 200);
        assert_eq!(scratch_bytes(&[entry(&[0xcd, 1, 4]), entry(&[16])].concat()).unwrap(), 260);
        assert!(scratch_bytes(b"no metadata").is_err());
    }
}
