//! Loading modules and launching their kernels.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr, c_char, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::{fs, slice};

use super::stream::record;
use super::{LAST_ERROR, Out, Status, call, produce};
use crate::device::{self, Device, Handle, LoadedModule, Ordinal, Work};
use crate::error::{Error, Result};
use crate::kernel::{Function, Grid, Launch, Module};
use crate::sabotage::Sabotage;
use crate::version::HipVersion;

const EXTRA_BUFFER: usize = 1;
const EXTRA_SIZE: usize = 2;
const EXTRA_END: usize = 3;

fn load(image: &[u8]) -> Result<Handle> {
    let module = Arc::new(Module::load(image)?);
    let loaded = LoadedModule { owner: Ordinal::current(), module, functions: HashMap::new() };
    Ok(device::current().modules.insert(loaded))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLoadData(module: Out<Handle>, image: *const u8) -> Status {
    produce(module, || {
        if image.is_null() {
            return Err(Error::InvalidValue);
        }
        // SAFETY: the caller passes a whole image, and each step reads what the last vouched for.
        unsafe {
            if !b"\x7fELF".iter().enumerate().all(|(index, &byte)| *image.add(index) == byte) {
                return Err(Error::InvalidImage);
            }
            // The linker puts the section headers last.
            let header = image.cast::<libc::Elf64_Ehdr>().read_unaligned();
            let headers = usize::from(header.e_shnum) * usize::from(header.e_shentsize);
            load(slice::from_raw_parts(image, header.e_shoff as usize + headers))
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLoad(module: Out<Handle>, path: *const c_char) -> Status {
    // SAFETY: the caller passes a C string.
    let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
    produce(module, || load(&fs::read(path).map_err(|_| Error::FileNotFound)?))
}

#[unsafe(no_mangle)]
extern "C" fn hipModuleUnload(module: Handle) -> Status {
    call(|| {
        let mut device = device::current();
        let module = device.modules.remove(module)?;
        module
            .functions
            .values()
            .try_for_each(|&function| device.functions.remove(function).map(drop))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleGetFunction(
    function: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> Status {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    produce(function, || {
        let device = &mut *device::current();
        let loaded = device.modules.get(module)?;
        // The real runtime aborts.
        loaded.owner.require(Ordinal::current(), "a module", Error::InvalidDevice)?;
        if let Some(&known) = loaded.functions.get(&*name) {
            return Ok(known);
        }
        let function = loaded.module.function(&name).ok_or(Error::NotFound)?;
        let handle = device.functions.insert((loaded.owner, Arc::new(function)));
        loaded.functions.insert(name.into_owned(), handle);
        Ok(handle)
    })
}

/// What the launch functions have in common.
struct Request {
    function: Handle,
    grid: Grid,
    shared_bytes: usize,
    /// A pointer to each argument.
    parameters: *const *const u8,
    /// Or a list of keys and values that leads to the packed arguments.
    extra: *const usize,
}

impl Request {
    /// # Safety
    /// The pointers must follow `hipModuleLaunchKernel`'s rules.
    unsafe fn prepare(self, device: &mut Device, stream: Handle) -> Result<Work> {
        let (owner, function) = device.functions.get(self.function)?.clone();
        owner.require(device.streams.owner(stream)?, "a kernel", Error::InvalidDevice)?;
        // SAFETY: the caller's promise.
        let arguments = unsafe { self.pack(&function) }?;
        let (items, bound) = (self.grid.block_items(), function.largest_block);
        let sabotage = Sabotage::get();
        let damage =
            sabotage.damage(&function.name).map(|it| (it, device.memory.reached_by(&arguments)));
        let launch = Launch::new(function.clone(), self.grid, self.shared_bytes, arguments)?;
        if items > bound {
            let reason = format!("{} allows {bound} threads per block, not {items}", function.name);
            return Err(Error::LaunchFailure.because(reason));
        }
        let refuse = |why| Error::LaunchFailure.because(format!("{why}: {}", function.name));
        sabotage.launch.check().map_err(refuse)?;
        // Composable Kernel takes the thread's last error for that of its own launch.
        if sabotage.leaves_error(&function.name) {
            if LAST_ERROR.get() != 0 {
                return Err(refuse("an earlier error fails a launch on request".into()));
            }
            eprintln!("emulator: an error is left behind on request: {}", function.name);
            LAST_ERROR.set(Error::InvalidValue as Status);
        }
        let Some((damage, reached)) = damage else { return Ok(Work::Launch(launch)) };
        eprintln!("emulator: {damage:?} on request: {}", function.name);
        Ok(Work::DamagedLaunch(launch, damage, reached))
    }

    unsafe fn pack(&self, function: &Function) -> Result<Vec<u8>> {
        if function.is_stub() {
            return Ok(Vec::new());
        }
        let size = function.parameters.last().map_or(0, |last| last.end);
        let mut packed = vec![0; size];
        // SAFETY: the caller's promise.
        unsafe {
            match (self.parameters.is_null(), self.extra.is_null()) {
                (false, true) => {
                    for (index, place) in function.parameters.iter().enumerate() {
                        let argument =
                            slice::from_raw_parts(*self.parameters.add(index), place.len());
                        packed[place.clone()].copy_from_slice(argument);
                    }
                }
                (true, false) => {
                    let [EXTRA_BUFFER, buffer, EXTRA_SIZE, given, EXTRA_END] =
                        *self.extra.cast::<[usize; 5]>()
                    else {
                        return Err(Error::InvalidValue);
                    };
                    // HIP takes as many bytes as the kernel wants, so a short buffer gives garbage.
                    let given = size.min(*(given as *const usize));
                    packed[..given].copy_from_slice(slice::from_raw_parts(buffer as _, given));
                    packed[given..].fill(device::POISON);
                }
                (true, true) if size == 0 => {}
                _ => return Err(Error::InvalidValue),
            }
        }
        Ok(packed)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLaunchKernel(
    function: Handle,
    blocks_x: c_uint,
    blocks_y: c_uint,
    blocks_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    parameters: *const *const u8,
    extra: *const usize,
) -> Status {
    call(|| {
        let items = |blocks: u32, size| blocks.checked_mul(size).ok_or(Error::InvalidConfiguration);
        let items =
            [items(blocks_x, block_x)?, items(blocks_y, block_y)?, items(blocks_z, block_z)?];
        let grid = Grid { items, block: [block_x, block_y, block_z] };
        let request =
            Request { function, grid, shared_bytes: shared_bytes as usize, parameters, extra };
        let mut device = device::current();
        // SAFETY: the caller's contract.
        let work = unsafe { request.prepare(&mut device, stream) }?;
        device.compute(stream, work)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipExtModuleLaunchKernel(
    function: Handle,
    items_x: u32,
    items_y: u32,
    items_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: usize,
    stream: Handle,
    parameters: *const *const u8,
    extra: *const usize,
    start: Handle,
    stop: Handle,
    _flags: u32,
) -> Status {
    call(|| {
        let mut device = device::current();
        let (items, block) = ([items_x, items_y, items_z], [block_x, block_y, block_z]);
        let grid = if device.streams.captures.is_open(stream)
            && HipVersion::get().captures_whole_blocks()
        {
            whole_blocks(items, block)?
        } else {
            Grid { items, block: [0, 1, 2].map(|axis| block[axis].min(items[axis])) }
        };
        let request = Request { function, grid, shared_bytes, parameters, extra };
        // SAFETY: the caller's contract.
        let work = unsafe { request.prepare(&mut device, stream) }?;
        if start != 0 {
            record(&mut device, start, stream)?;
        }
        device.compute(stream, work)?;
        if stop != 0 {
            record(&mut device, stop, stream)?;
        }
        Ok(())
    })
}

/// The grid that an older HIP keeps of a captured launch.
fn whole_blocks(items: [u32; 3], block: [u32; 3]) -> Result<Grid> {
    let items =
        [0, 1, 2].map(|axis| items[axis] - items[axis].checked_rem(block[axis]).unwrap_or(0));
    if items.contains(&0) {
        return Err(Error::InvalidValue.because("this HIP cannot capture less than a whole block"));
    }
    Ok(Grid { items, block })
}

/// MIOpen links to this, and does not call it on a device that reports no such launches.
#[unsafe(no_mangle)]
extern "C" fn hipModuleLaunchCooperativeKernel() -> Status {
    call(|| Err(Error::NotSupported))
}
