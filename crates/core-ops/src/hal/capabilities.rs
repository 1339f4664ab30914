//! What a device has, as data. Shared code chooses by these, and never by the platform's name.

use crate::DType;

/// What a device's hardware and libraries offer. Which layouts have real solvers is asked of the
/// library itself, since that changes from one release to the next.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// Threads that run in lockstep: one on a CPU.
    pub wave_width: usize,
    /// Threads that one processor keeps resident.
    pub threads_per_processor: usize,
    /// Bytes of shared memory for one block.
    pub shared_memory: usize,
    /// The types that matrix cores multiply. `f32` stands for TF32.
    pub matrix_cores: &'static [DType],
    /// Where generated kernels can use those for both half types: the registers that a thread can
    /// give to tiles, beside its addresses and what the instructions need.
    pub tile_registers: Option<usize>,
    /// Whether a second library of products offers a choice of algorithms, and epilogues.
    pub has_product_epilogues: bool,
    /// Whether products of `f16` keep only the digits of `bf16`, so that they lose no small values.
    pub has_coarse_f16: bool,
    /// The vendor's library of convolutions, norms and activations.
    pub layer_library: Option<&'static str>,
    /// Why the driver's graphs are not to be trusted.
    pub graph_fault: Option<&'static str>,
}

impl Capabilities {
    /// Whether a block is one thread, and work runs in the call that queues it.
    pub fn is_cpu(&self) -> bool {
        self.wave_width == 1
    }
}
