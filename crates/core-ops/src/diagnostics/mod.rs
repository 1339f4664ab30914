//! What a device reports of its work.

pub mod explain;
pub(crate) mod stats;
