//! Choosing an implementation. A check or a timing runs operations, so this and `ops` are one layer.

pub(crate) mod graphs;
mod plan;
pub(crate) mod trial;
pub mod tune;
pub(crate) mod verify;
