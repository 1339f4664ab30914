//! A product of floats in square tiles. A row's result is the same whatever rows are beside it,
//! where a library picks its order of summation by the shape.

use crate::codegen::{Source, source};
use crate::hal::Matmul;
use crate::runtime::Launch;
use crate::{Context, DType, Device, Result, Tensor};

const TILES: Source = source!("matmul_tiles");

const SIDE: usize = 32;
/// Up to these, it takes some microseconds, where a plan and its check take milliseconds.
const MOST_TERMS: usize = 512;
/// Those of whole tiles.
const MOST_PRODUCTS: usize = 1 << 27;

/// Matrix cores would always win.
pub(super) fn suits(device: &Device, &Matmul { dtype, batch, m, n, k, .. }: &Matmul) -> bool {
    (dtype, batch) == (DType::F32, 1)
        && k <= MOST_TERMS
        && [m, n, k].iter().fold(1_usize, |all, it| all.saturating_mul(it.next_multiple_of(SIDE)))
            <= MOST_PRODUCTS
        && !device.options.tf32
}

/// Whether the matrices fill enough of a tile.
pub(super) fn gains(product: &Matmul) -> bool {
    product.m.min(product.n) >= SIDE / 2
}

/// The tensors are laid out as the problem says.
pub(super) fn run(cx: &mut Context, product: &Matmul, [lhs, rhs, out]: [&Tensor; 3]) -> Result<()> {
    let tiles = product.batch * product.m.div_ceil(SIDE) * product.n.div_ceil(SIDE);
    let mut launch = Launch::new(TILES);
    launch.input("lhs", lhs).input("rhs", rhs).output("out", out).constant("SIDE", SIDE);
    launch.size("rows", product.m).size("columns", product.n).size("depth", product.k);
    launch.size("lhs_leading", product.lhs.leading).size("rhs_leading", product.rhs.leading);
    launch.size("lhs_batch_stride", product.lhs.batch_stride);
    launch.size("rhs_batch_stride", product.rhs.batch_stride);
    launch.constant("lhs_RUNS_ALONG_K", !product.lhs.column_major);
    launch.constant("rhs_RUNS_ALONG_K", product.rhs.column_major);
    launch.size("tiles", tiles).run_blocks(cx, tiles)
}
