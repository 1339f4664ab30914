//! Types, layouts and errors. Nothing here knows a device.

pub(crate) mod document;
pub(crate) mod dtype;
pub(crate) mod error;
pub(crate) mod exit;
pub(crate) mod layout;
pub(crate) mod number;
