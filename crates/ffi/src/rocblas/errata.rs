//! What rocBLAS and hipBLASLt get wrong on some GPUs unless they are asked in another way.

/// `rocblas_gemm_flags_fp16_alt_impl`. The functions take flags as a plain integer.
const FP16_ALT: u32 = 0x4;

/// A launch on gfx12 has at most 65,536 workgroups along the rows and along the batch. rocBLAS
/// drops the rest, and reports success. This fits tiles of any size, and keeps pieces aligned.
const GFX12_PIECE: usize = 65_536 - 256;

#[derive(Clone, Copy)]
pub(crate) struct Errata {
    /// The most rows, and the most matrices, in one call.
    pub piece: usize,
    /// The flags of an `f16` product. gfx90a's matrix units flush subnormals, which loses every
    /// gradient below 6e-5. Its alternate kernels keep them, at the precision of `bf16`.
    pub f16_flags: u32,
    /// The most elements of a `bf16` result of hipBLASLt's. On gfx950 it loses those past 2 GiB.
    pub bf16_result: usize,
}

impl Errata {
    pub fn of(architecture: &str) -> Self {
        let flushes = architecture == "gfx90a";
        Self {
            piece: if architecture.starts_with("gfx12") { GFX12_PIECE } else { usize::MAX },
            f16_flags: if flushes { FP16_ALT } else { 0 },
            bf16_result: if architecture == "gfx950" { (1 << 30) - 1 } else { usize::MAX },
        }
    }
}
