//! Finding and describing the devices, which are all alike.

use std::ffi::{c_int, c_uint};
use std::mem::offset_of;

use super::{Out, Status, call, produce};
use crate::card::compute_units;
use crate::config::Config;
use crate::device::{self, Ordinal, capacity};
use crate::error::Error;
use crate::kernel::{LARGEST_BLOCK, SHARED_BYTES};
use crate::sabotage::Sabotage;
use crate::version::HipVersion;

const NAME: &str = "Emulated AMD GPU";
const LARGEST_GRID: [c_int; 3] = [c_int::MAX, 65_536, 65_536];
const THREADS_PER_COMPUTE_UNIT: c_int = 2048;
const REGISTERS: c_int = 65_536;
const CLOCK_KHZ: c_int = 1_000_000;

/// `hipDeviceProp_tR0600`, with the fields that are left zero lumped together.
#[repr(C)]
struct Properties {
    name: [u8; 256],
    identifiers: [u8; 32],
    total_memory: usize,
    shared_memory_per_block: usize,
    registers_per_block: c_int,
    warp_size: c_int,
    memory_pitch: usize,
    threads_per_block: c_int,
    largest_block: [c_int; 3],
    largest_grid: [c_int; 3],
    clock_khz: c_int,
    constant_memory: usize,
    major: c_int,
    minor: c_int,
    texture_alignments: [u8; 20],
    compute_units: c_int,
    textures_and_buses: [u8; 232],
    threads_per_compute_unit: c_int,
    features: [u8; 532],
    arch_name: [u8; 256],
    shared_memory_per_compute_unit: usize,
    amd_features: [u8; 48],
}

const _: () = assert!(offset_of!(Properties, compute_units) == 388);
const _: () = assert!(offset_of!(Properties, arch_name) == 1160 && size_of::<Properties>() == 1472);

/// `gfx90a` is 9.0 and `gfx1030` is 10.3.
fn generation() -> (c_int, c_int) {
    let number = Config::get().arch.trim_start_matches("gfx");
    let number: c_int = number[..number.len() - 1].parse().unwrap_or(0);
    (number / 10, number % 10)
}

fn c_text(text: &str) -> [u8; 256] {
    let mut bytes = [0; 256];
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    bytes
}

#[unsafe(no_mangle)]
extern "C" fn hipInit(flags: c_uint) -> Status {
    call(|| if flags == 0 { Ok(()) } else { Err(Error::InvalidValue) })
}

#[unsafe(no_mangle)]
extern "C" fn hipRuntimeGetVersion(version: Out<c_int>) -> Status {
    produce(version, || Ok(HipVersion::get().number()))
}

#[unsafe(no_mangle)]
extern "C" fn hipDriverGetVersion(version: Out<c_int>) -> Status {
    produce(version, || Ok(HipVersion::get().number()))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceCount(count: Out<c_int>) -> Status {
    produce(count, || Ok(Ordinal::count()))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDevice(ordinal: Out<c_int>) -> Status {
    produce(ordinal, || Ok(Ordinal::current().number()))
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDevice(ordinal: c_int) -> Status {
    call(|| Ordinal::new(ordinal).map(Ordinal::make_current))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceCanAccessPeer(can: Out<c_int>, ordinal: c_int, peer: c_int) -> Status {
    produce(can, || {
        Ok((Ordinal::new(ordinal)? != Ordinal::new(peer)? && Sabotage::get().has_peer_access)
            .into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceSynchronize() -> Status {
    call(|| {
        let streams = &mut device::current().streams;
        streams.captures.forbid_synchronous_call()?;
        streams.synchronize_all(Some(Ordinal::current()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceTotalMem(bytes: Out<usize>, ordinal: c_int) -> Status {
    produce(bytes, || Ordinal::new(ordinal).map(|_| capacity()))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDevicePropertiesR0600(properties: Out<Properties>, ordinal: c_int) -> Status {
    produce(properties, || {
        Ordinal::new(ordinal)?;
        let config = Config::get();
        // The data-centre parts report their target features after the name.
        let features = if config.arch.starts_with("gfx9") { ":sramecc+:xnack-" } else { "" };
        let (major, minor) = generation();
        Ok(Properties {
            name: c_text(NAME),
            identifiers: [0; _],
            total_memory: capacity(),
            shared_memory_per_block: SHARED_BYTES,
            registers_per_block: REGISTERS,
            warp_size: config.wave_width() as c_int,
            memory_pitch: c_int::MAX as usize,
            threads_per_block: LARGEST_BLOCK as c_int,
            largest_block: [LARGEST_BLOCK as c_int; 3],
            largest_grid: LARGEST_GRID,
            clock_khz: CLOCK_KHZ,
            constant_memory: c_int::MAX as usize,
            major,
            minor,
            texture_alignments: [0; _],
            compute_units: compute_units(),
            textures_and_buses: [0; _],
            threads_per_compute_unit: THREADS_PER_COMPUTE_UNIT,
            features: [0; _],
            arch_name: c_text(&format!("{}{features}", config.arch)),
            shared_memory_per_compute_unit: SHARED_BYTES,
            amd_features: [0; _],
        })
    })
}

/// Values of `hipDeviceAttribute_t`.
mod attribute {
    pub const CLOCK_RATE: i32 = 5;
    pub const COOPERATIVE_LAUNCH: i32 = 10;
    pub const INTEGRATED: i32 = 16;
    pub const MAJOR: i32 = 23;
    pub const BLOCK_X: i32 = 26;
    pub const BLOCK_Z: i32 = 28;
    pub const GRID_X: i32 = 29;
    pub const GRID_Z: i32 = 31;
    pub const THREADS_PER_BLOCK: i32 = 56;
    pub const THREADS_PER_COMPUTE_UNIT: i32 = 57;
    pub const MINOR: i32 = 61;
    pub const COMPUTE_UNITS: i32 = 63;
    pub const REGISTERS_PER_BLOCK: i32 = 71;
    pub const SHARED_MEMORY_PER_BLOCK: i32 = 74;
    pub const WARP_SIZE: i32 = 87;
    pub const SHARED_MEMORY_PER_COMPUTE_UNIT: i32 = 10_002;
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetAttribute(value: Out<c_int>, which: c_int, ordinal: c_int) -> Status {
    use attribute as a;
    produce(value, || {
        Ordinal::new(ordinal)?;
        Ok(match which {
            a::CLOCK_RATE => CLOCK_KHZ,
            a::COOPERATIVE_LAUNCH | a::INTEGRATED => 0,
            a::MAJOR => generation().0,
            a::MINOR => generation().1,
            a::BLOCK_X..=a::BLOCK_Z | a::THREADS_PER_BLOCK => LARGEST_BLOCK as c_int,
            a::GRID_X..=a::GRID_Z => LARGEST_GRID[(which - a::GRID_X) as usize],
            a::THREADS_PER_COMPUTE_UNIT => THREADS_PER_COMPUTE_UNIT,
            a::COMPUTE_UNITS => compute_units(),
            a::REGISTERS_PER_BLOCK => REGISTERS,
            a::SHARED_MEMORY_PER_BLOCK | a::SHARED_MEMORY_PER_COMPUTE_UNIT => SHARED_BYTES as c_int,
            a::WARP_SIZE => Config::get().wave_width() as c_int,
            _ => {
                return Err(
                    Error::InvalidValue.because(format!("attribute {which} is not emulated"))
                );
            }
        })
    })
}
