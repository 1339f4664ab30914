//! What AMD's cards have.

use burn_miopen_ffi::hip;

use crate::DType::{self, BF16, F16, F32};
use crate::hal::Capabilities;

pub fn of(device: &hip::Properties, graph_fault: Option<&'static str>) -> Capabilities {
    Capabilities {
        wave_width: device.wave_width,
        threads_per_processor: device.threads_per_processor,
        shared_memory: device.shared_memory,
        matrix_cores: matrix_cores(device.architecture()),
        has_coarse_f16: device.architecture() == "gfx90a",
        layer_library: Some("MIOpen"),
        graph_fault,
    }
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
