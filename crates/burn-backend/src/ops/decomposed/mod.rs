//! Operations that Burn takes apart above the backend, and that the passes cannot put together: the
//! pieces span many batches, or only the host knows what they hold.

pub(super) mod attention;
pub(super) mod fold;
pub(super) mod grid;
pub(super) mod windows;
