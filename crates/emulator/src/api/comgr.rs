//! AMD's code object manager, through which the MIOpen of ROCm 7 compiles its OpenCL kernels.
//!
//! The first action makes the whole module. The later ones pass it on under another kind.

use std::ffi::{CStr, c_char, c_int};
use std::slice;
use std::sync::{LazyLock, Mutex};

use super::Out;
use super::hiprtc::strings;
use crate::compiler::miopen::compile_opencl;
use crate::device::{Handle, Handles};
use crate::error::{Error, Result};

/// An `amd_comgr_status_t`.
type Status = c_int;

const SUCCESS: Status = 0;
const ERROR: Status = 1;
const INVALID_ARGUMENT: Status = 2;

/// Values of `amd_comgr_data_kind_t`.
mod kind {
    pub const SOURCE: i32 = 1;
    pub const LOG: i32 = 5;
    pub const BITCODE: i32 = 6;
    pub const RELOCATABLE: i32 = 7;
    pub const EXECUTABLE: i32 = 8;
}

/// Values of `amd_comgr_action_kind_t`.
mod action {
    pub const ADD_PRECOMPILED_HEADERS: i32 = 1;
    pub const CODEGEN: i32 = 4;
    pub const LINK_EXECUTABLE: i32 = 7;
    pub const COMPILE_WITH_DEVICE_LIBRARIES: i32 = 12;
}

#[derive(Clone)]
struct Data {
    kind: c_int,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Objects {
    data: Handles<Data>,
    sets: Handles<Vec<Data>>,
    /// The options of each `amd_comgr_action_info_t`.
    actions: Handles<Vec<String>>,
}

fn with_objects<T>(body: impl FnOnce(&mut Objects) -> Result<T>) -> Result<T> {
    static OBJECTS: LazyLock<Mutex<Objects>> = LazyLock::new(Mutex::default);
    body(&mut OBJECTS.lock().expect("a panic here aborts the process"))
}

fn call<T>(body: impl FnOnce(&mut Objects) -> Result<T>) -> Status {
    with_objects(body).map_or(INVALID_ARGUMENT, |_| SUCCESS)
}

fn produce<T>(out: Out<T>, body: impl FnOnce(&mut Objects) -> Result<T>) -> Status {
    call(|objects| Ok(out.ok_or(Error::InvalidValue)?.write(body(objects)?)))
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_get_version(major: &mut usize, minor: &mut usize) {
    (*major, *minor) = (3, 0);
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_status_string(status: Status, text: Out<*const c_char>) -> Status {
    let names: [&CStr; 3] = [c"SUCCESS", c"ERROR", c"INVALID_ARGUMENT"];
    produce(text, |_| Ok(names.get(status as usize).ok_or(Error::InvalidValue)?.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_create_data(kind: c_int, data: Out<Handle>) -> Status {
    produce(data, |objects| Ok(objects.data.insert(Data { kind, bytes: Vec::new() })))
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_release_data(data: Handle) -> Status {
    call(|objects| objects.data.remove(data))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amd_comgr_set_data(data: Handle, size: usize, bytes: *const u8) -> Status {
    if size == 0 || bytes.is_null() {
        return INVALID_ARGUMENT;
    }
    // SAFETY: the caller passes `size` bytes.
    let bytes = unsafe { slice::from_raw_parts(bytes, size) }.to_vec();
    call(|objects| objects.data.get(data).map(|data| data.bytes = bytes))
}

/// Without a buffer, this only reports the size.
#[unsafe(no_mangle)]
unsafe extern "C" fn amd_comgr_get_data(data: Handle, size: *mut usize, to: *mut u8) -> Status {
    call(|objects| {
        let bytes = &objects.data.get(data)?.bytes;
        // SAFETY: the caller passes a place for the size, which holds that of the buffer, if any.
        unsafe {
            match to.is_null() {
                true => size.write(bytes.len()),
                false => to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len().min(*size)),
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_set_data_name(data: Handle, _name: *const c_char) -> Status {
    call(|objects| objects.data.get(data).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_create_data_set(set: Out<Handle>) -> Status {
    produce(set, |objects| Ok(objects.sets.insert(Vec::new())))
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_destroy_data_set(set: Handle) -> Status {
    call(|objects| objects.sets.remove(set))
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_data_set_add(set: Handle, data: Handle) -> Status {
    call(|objects| {
        let data = objects.data.get(data)?.clone();
        objects.sets.get(set).map(|set| set.push(data))
    })
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_action_data_count(set: Handle, kind: c_int, count: Out<usize>) -> Status {
    produce(count, |objects| Ok(objects.sets.get(set)?.iter().filter(|it| it.kind == kind).count()))
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_action_data_get_data(
    set: Handle,
    kind: c_int,
    index: usize,
    data: Out<Handle>,
) -> Status {
    produce(data, |objects| {
        let found = objects.sets.get(set)?.iter().filter(|it| it.kind == kind).nth(index);
        Ok(objects.data.insert(found.ok_or(Error::InvalidValue)?.clone()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_create_action_info(info: Out<Handle>) -> Status {
    produce(info, |objects| Ok(objects.actions.insert(Vec::new())))
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_destroy_action_info(info: Handle) -> Status {
    call(|objects| objects.actions.remove(info))
}

/// MIOpen always names OpenCL and the device's own architecture, and always wants the log.
macro_rules! fixed_settings {
    ($($name:ident($value:ty);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(info: Handle, _: $value) -> Status {
            call(|objects| objects.actions.get(info).map(drop))
        }
    )*};
}

fixed_settings! {
    amd_comgr_action_info_set_isa_name(*const c_char);
    amd_comgr_action_info_set_language(c_int);
    amd_comgr_action_info_set_logging(bool);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amd_comgr_action_info_set_option_list(
    info: Handle,
    options: *const *const c_char,
    count: usize,
) -> Status {
    // SAFETY: the caller passes `count` C strings.
    let options = unsafe { strings(options, count as c_int) }.collect();
    call(|objects| objects.actions.get(info).map(|action| *action = options))
}

#[unsafe(no_mangle)]
extern "C" fn amd_comgr_do_action(action: c_int, info: Handle, from: Handle, to: Handle) -> Status {
    // The lock is not held while compiling, so that threads compile side by side.
    let request = with_objects(|objects| {
        let input = objects.sets.get(from)?.first().ok_or(Error::InvalidValue)?.clone();
        Ok((input, objects.actions.get(info)?.clone()))
    });
    let Ok((Data { kind, bytes }, options)) = request else { return INVALID_ARGUMENT };
    let outcome = match (action, kind) {
        (action::ADD_PRECOMPILED_HEADERS, kind::SOURCE) => Ok((kind::SOURCE, bytes)),
        (action::COMPILE_WITH_DEVICE_LIBRARIES, kind::SOURCE) => {
            compile_opencl(&bytes, &options).map(|image| (kind::BITCODE, image))
        }
        (action::CODEGEN, kind::BITCODE) => Ok((kind::RELOCATABLE, bytes)),
        (action::LINK_EXECUTABLE, kind::RELOCATABLE) => Ok((kind::EXECUTABLE, bytes)),
        _ => Err(format!("action {action} on data of kind {kind} is not emulated")),
    };
    let status = if outcome.is_ok() { SUCCESS } else { ERROR };
    let (kind, bytes) = outcome.unwrap_or_else(|log| (kind::LOG, log.into_bytes()));
    call(|objects| objects.sets.get(to).map(|set| *set = vec![Data { kind, bytes }])).max(status)
}
