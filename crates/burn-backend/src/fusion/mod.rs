//! The fusion pass.
//!
//! `group` collects neighbouring elementwise operations, and a convolution that feeds only them,
//! into a [`Chain`]. `rules` then maps a chain onto a vendor's plan where one matches it. Any other
//! chain becomes one generated kernel. A vendor's training batch norm takes in its relu: `group`
//! finds that pair in the forward pass, and `origin` in the backward pass. Our own is recorded as
//! sums and maps, and so joins any chain.

mod chain;
mod group;
mod origin;
mod rules;

pub(crate) use chain::{Chain, ChainBuilder, Exposure, Scalars};
pub(crate) use group::{Group, group};
pub(crate) use origin::{Norm, Origin};
pub(crate) use rules::run_on_vendor;
