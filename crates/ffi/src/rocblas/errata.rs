//! What rocBLAS and hipBLASLt get wrong on some GPUs unless they are asked in another way.

use super::GemmShape;
use crate::DataType;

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
    /// The most elements of one call's `bf16` result. On gfx950 hipBLASLt loses those past 2 GiB,
    /// and rocBLAS hands it such products.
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

    /// The most matrices, and the most rows, of this product in one call.
    pub fn pieces(&self, &GemmShape { dtype, m, n, .. }: &GemmShape) -> [usize; 2] {
        let elements = if dtype == DataType::BF16 { self.bf16_result } else { usize::MAX };
        // A power of two keeps pieces aligned.
        let rows = 1 << (elements / n.max(1)).max(1).ilog2();
        [(elements / (m * n).max(1)).max(1), rows].map(|it| it.min(self.piece))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rocblas::Matrix;

    #[test]
    fn no_call_writes_2_gib_of_bf16_on_gfx950() {
        let pieces = |architecture, dtype, m| {
            let side = Matrix { column_major: false, leading: 1, batch_stride: 0 };
            let (batch, n, k, deterministic, tf32) = (64, 1 << 15, 1, false, false);
            let shape =
                GemmShape { dtype, batch, m, n, k, lhs: side, rhs: side, deterministic, tf32 };
            let [matrices, rows] = Errata::of(architecture).pieces(&shape);
            [matrices.min(batch), rows.min(m)]
        };
        assert_eq!(pieces("gfx950", DataType::BF16, 1 << 15), [1, 1 << 14]);
        assert_eq!(pieces("gfx950", DataType::BF16, 1 << 10), [31, 1 << 10]);
        assert_eq!(pieces("gfx950", DataType::F16, 1 << 15), [64, 1 << 15]);
        assert_eq!(pieces("gfx942", DataType::BF16, 1 << 15), [64, 1 << 15]);
    }
}
