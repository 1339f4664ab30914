//! Our own product of floats. It needs no plan and no check, and a row's result is the same whatever
//! rows are beside it, where a library picks its order of summation by the shape.

use crate::codegen::{Source, source};
use crate::hal::{Matmul, Problem, Search};
use crate::runtime::Launch;
use crate::{Context, DType, Device, Result, Tensor, Winner};

const TILES: Source = source!("matmul_tiles");

const SIDE: usize = 32;
/// Up to these, it takes some microseconds, where a plan and its check take milliseconds.
const MOST_TERMS: usize = 512;
/// Those of whole tiles.
const MOST_PRODUCTS: usize = 1 << 27;

/// Whether this runs a product until the library has won a timing. Matrix cores would always win.
pub(crate) fn is_first_guess(
    device: &Device,
    &Matmul { dtype, batch, m, n, k, .. }: &Matmul,
) -> bool {
    (dtype, batch) == (DType::F32, 1)
        && k <= MOST_TERMS
        && [m, n, k].iter().fold(1_usize, |all, it| all.saturating_mul(it.next_multiple_of(SIDE)))
            <= MOST_PRODUCTS
        && device.options.search == Search::Auto
        && !device.options.tf32
        && !device.capabilities().is_cpu()
        && device.settings().engines.is_empty()
}

/// Whether it is the first guess, and has not lost.
pub(super) fn has_the_product(cx: &mut Context, product: &Matmul) -> Result<bool> {
    Ok(is_first_guess(cx.device, product) && {
        let winner = cx.winner(&Problem::Matmul(product.clone()))?;
        winner.or(cx.device.settings().default_winner) != Some(Winner::Vendor)
    })
}

/// Whether the matrices fill enough of a tile.
pub(super) fn gains(product: &Matmul) -> bool {
    product.m.min(product.n) >= SIDE / 2
}

/// The tensors are laid out as the problem says.
pub(crate) fn run(cx: &mut Context, product: &Matmul, [lhs, rhs, out]: [&Tensor; 3]) -> Result<()> {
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
