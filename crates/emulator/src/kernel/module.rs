//! A shared object from `compiler`, and the kernels in it.

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::ops::Range;
use std::slice;
use std::sync::{Arc, LazyLock};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::LARGEST_BLOCK;
use super::block::Entry;
use crate::config::Config;
use crate::device::POISON;
use crate::error::{Error, Result};
use crate::sabotage::Sabotage;

/// Kernels call into the math library without linking to it.
static MATH_LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the C math library has no initializers to be wary of.
    unsafe { Library::open(Some("libm.so.6"), RTLD_NOW | RTLD_GLOBAL) }.expect("libm loads")
});

/// An image that has a kernel of every name, and no code. It is an ELF header with nothing after it.
pub const STUB_IMAGE: [u8; 64] = {
    let mut image = [0; 64];
    image.split_at_mut(4).0.copy_from_slice(b"\x7fELF");
    // `e_shoff`, from which the size of an image is read.
    image[40] = 64;
    image
};

pub struct Module {
    /// `None` for a stub.
    library: Option<Library>,
    dynamic_shared: usize,
    /// Address and size of each variable.
    static_shared: Vec<[usize; 2]>,
}

pub struct Function {
    pub name: String,
    /// What `__launch_bounds__` allows.
    pub largest_block: u32,
    /// Where each parameter lies in the packed arguments.
    pub parameters: Vec<Range<usize>>,
    /// `None` for a stub's, whose parameters are unknown too.
    pub(super) entry: Option<Entry>,
    pub(super) module: Arc<Module>,
}

impl Function {
    pub fn is_stub(&self) -> bool {
        self.entry.is_none()
    }
}

impl Module {
    pub fn load(image: &[u8]) -> Result<Self> {
        if image == STUB_IMAGE {
            if !Sabotage::get().acts_as_real_card {
                return Err(Error::InvalidImage.because("a stub from a run that skipped execution"));
            }
            return Ok(Self { library: None, dynamic_shared: 0, static_shared: Vec::new() });
        }
        let config = Config::get();
        let invalid =
            |error| Error::InvalidImage.because(format!("cannot load a module: {error:?}"));
        let library = open(image, config).map_err(invalid)?;
        // SAFETY: `compiler::retarget` defines this symbol as a C string.
        let arch = unsafe { symbol(&library, "emulator.arch").map(|a| CStr::from_ptr(a)) };
        let arch = arch.ok_or(Error::InvalidImage)?;
        if arch.to_bytes() != config.arch.as_bytes() {
            return Err(Error::NoBinaryForGpu);
        }
        let shared = table(&library, "emulator.shared").ok_or(Error::InvalidImage)?;
        let (dynamic_shared, static_shared) = (shared[0], shared[1..].as_chunks().0.to_vec());
        Ok(Self { library: Some(library), dynamic_shared, static_shared })
    }

    pub fn function(self: &Arc<Self>, name: &str) -> Option<Function> {
        let Some(library) = &self.library else {
            let (name, module) = (name.to_owned(), self.clone());
            return Some(Function {
                name,
                largest_block: LARGEST_BLOCK,
                parameters: Vec::new(),
                entry: None,
                module,
            });
        };
        let layout = table(library, &format!("layout.{name}"))?;
        let parameters = layout[1..].as_chunks().0.iter().map(|&[start, size]| start..start + size);
        Some(Function {
            name: name.to_owned(),
            largest_block: layout[0] as u32,
            parameters: parameters.collect(),
            // SAFETY: `compiler::signature` gives every launcher this type.
            entry: Some(*unsafe { library.get::<Entry>(format!("launch.{name}")) }.ok()?),
            module: self.clone(),
        })
    }

    pub(super) fn poison_shared_memory(&self, dynamic_bytes: usize) {
        for &[address, size] in
            self.static_shared.iter().chain([&[self.dynamic_shared, dynamic_bytes]])
        {
            // SAFETY: these are the module's own variables, and no work-item is running.
            unsafe { (address as *mut u8).write_bytes(POISON, size) };
        }
    }
}

fn open(image: &[u8], config: &Config) -> std::result::Result<Library, Box<dyn std::error::Error>> {
    LazyLock::force(&MATH_LIBRARY);
    // The loader knows a library by its path, so no two may share one.
    let mut file = tempfile::Builder::new().rand_bytes(16).tempfile_in(config.scratch())?;
    file.write_all(image)?;
    // SAFETY: modules have no initializers.
    Ok(unsafe { Library::open(Some(file.path()), RTLD_NOW) }?)
}

fn symbol(library: &Library, name: &str) -> Option<*const c_char> {
    // SAFETY: any symbol's address is a valid raw pointer.
    unsafe { library.get::<*const c_char>(name) }.ok().map(|address| *address)
}

fn table<'a>(library: &'a Library, name: &str) -> Option<&'a [usize]> {
    let start = symbol(library, name)?.cast::<usize>();
    // SAFETY: `compiler::signature::table` puts the number of entries in front of them.
    Some(unsafe { slice::from_raw_parts(start.add(1), *start) })
}
