//! The card that each architecture stands for.

use crate::config::Config;
use crate::sabotage::Sabotage;

/// Few, because grids are sized from this.
const EXECUTING_COMPUTE_UNITS: i32 = 4;

pub fn wave_width(arch: &str) -> u32 {
    if arch.starts_with("gfx9") { 64 } else { 32 }
}

/// As HIP counts them: on RDNA, a pair is one. MIOpen's databases are named after this number.
pub fn compute_units() -> i32 {
    if !Sabotage::get().acts_as_real_card {
        return EXECUTING_COMPUTE_UNITS;
    }
    match &*Config::get().arch {
        "gfx90a" => 110, // One die of an MI250X
        "gfx942" => 304, // MI300X
        "gfx950" => 256, // MI355X
        "gfx1030" => 36, // RX 6800 XT
        "gfx1100" => 48, // RX 7900 XTX
        "gfx1151" => 20, // Radeon 8060S
        "gfx1201" => 32, // RX 9070 XT
        _ => EXECUTING_COMPUTE_UNITS,
    }
}
