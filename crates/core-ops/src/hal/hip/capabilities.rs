//! What AMD's cards have.

use burn_miopen_ffi::hip;

use crate::DType::{self, BF16, F16, F32};
use crate::hal::Capabilities;

pub fn of(
    device: &hip::Properties,
    graph_fault: Option<&'static str>,
    has_product_epilogues: bool,
) -> Capabilities {
    Capabilities {
        wave_width: device.wave_width,
        threads_per_processor: device.threads_per_processor,
        shared_memory: device.shared_memory,
        matrix_cores: matrix_cores(device.architecture()),
        tile_registers: tile_registers(device.architecture()),
        has_product_epilogues,
        has_coarse_f16: device.architecture() == "gfx90a",
        layer_library: Some("MIOpen"),
        graph_fault,
    }
}

/// CDNA has registers for sums besides the usual 256.
pub fn tile_registers(architecture: &str) -> Option<usize> {
    let is = |families: &[&str]| families.iter().any(|it| architecture.starts_with(it));
    is(&["gfx90a", "gfx94", "gfx95"]).then_some(160).or(is(&["gfx11", "gfx120"]).then_some(128))
}

/// No call of HIP's says this.
fn matrix_cores(architecture: &str) -> &'static [DType] {
    let is = |families: &[&str]| families.iter().any(|it| architecture.starts_with(it));
    if is(&["gfx94", "gfx95"]) {
        &[F16, BF16, F32]
    } else if is(&["gfx908", "gfx90a", "gfx11", "gfx12"]) {
        &[F16, BF16]
    } else {
        &[]
    }
}
