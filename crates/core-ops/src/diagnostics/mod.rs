//! What a device reports of its work.

pub mod explain;
pub mod profile;
pub(crate) mod stats;
pub(crate) mod timeline;
