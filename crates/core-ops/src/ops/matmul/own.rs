//! The products that start on a kernel of ours, which needs no plan and no check.

use super::{row, tiles};
use crate::hal::{Matmul, Problem, Search};
use crate::{Context, Device, Result, Tensor, Winner};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OwnKernel {
    Tiles,
    Row,
}

impl OwnKernel {
    /// The one that runs a product until a library has won a timing.
    pub(crate) fn first_guess(device: &Device, product: &Matmul) -> Option<Self> {
        let may_guess = device.options.search == Search::Auto
            && !device.capabilities().is_cpu()
            && device.settings().engines.is_empty();
        match () {
            () if !may_guess => None,
            () if tiles::suits(device, product) => Some(Self::Tiles),
            () => row::suits(device, product).then_some(Self::Row),
        }
    }

    /// The first guess, unless it has lost.
    pub(super) fn in_use(cx: &mut Context, product: &Matmul) -> Result<Option<Self>> {
        let Some(kernel) = Self::first_guess(cx.device, product) else { return Ok(None) };
        let winner = cx.winner(&Problem::Matmul(product.clone()))?;
        Ok((winner.or(cx.device.settings().default_winner) != Some(Winner::Vendor))
            .then_some(kernel))
    }

    pub(super) fn reason(self) -> String {
        let product = if self == Self::Row { "a product of one row" } else { "a small product" };
        format!("{product} stays on our kernel unless a library wins its timing")
    }

    /// The tensors are laid out as the problem says.
    pub(crate) fn run(
        self,
        cx: &mut Context,
        product: &Matmul,
        tensors: [&Tensor; 3],
    ) -> Result<()> {
        match self {
            Self::Tiles => tiles::run(cx, product, tensors),
            Self::Row => row::run(cx, product, tensors),
        }
    }
}
