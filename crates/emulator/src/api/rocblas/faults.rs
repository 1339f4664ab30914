//! Where the real rocBLAS computes less than the exact product, by architecture.

use std::ffi::c_int;

use super::XF32_MATH;
use crate::config::Config;
use crate::gemm::{Element, Gemm, Precision};

/// `rocblas_gemm_flags_fp16_alt_impl`.
const FP16_ALT: u32 = 0x4;

/// The most workgroups along a grid's second and third axis on gfx12.
const GFX12_GRID: usize = 65_536;
/// The columns of a workgroup in the products that users saw fail.
const GFX12_TILE: usize = 8;

/// What the matrix units see of the operands.
pub fn precision(element: Element, math_mode: c_int, flags: u32) -> Precision {
    match (&*Config::get().arch, element) {
        ("gfx90a", Element::F16) if flags & FP16_ALT != 0 => Precision::Fraction(7),
        ("gfx90a", Element::F16) => Precision::NormalF16,
        ("gfx942", Element::F32) if math_mode == XF32_MATH => Precision::Fraction(10),
        _ => Precision::Full,
    }
}

/// On gfx12 the workgroups past the grid's limits never run, and the call succeeds.
pub fn drop_workgroups(gemm: &mut Gemm) {
    if Config::get().arch.starts_with("gfx12") {
        gemm.batches = gemm.batches.min(GFX12_GRID);
        gemm.d.columns = gemm.d.columns.min(GFX12_GRID * GFX12_TILE);
    }
}
