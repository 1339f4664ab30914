//! The layouts that a device has settled on.

use std::sync::OnceLock;

use crate::hal::Format;
use crate::{DType, Device};

/// What the library has answered for each of [`Capabilities::matrix_cores`](crate::hal::Capabilities).
#[derive(Default)]
pub(crate) struct Formats(pub(crate) [OnceLock<Format>; 3]);

impl Device {
    /// The layout of convolutions of this type, unless the library has yet to be asked.
    pub fn known_format(&self, dtype: DType) -> Option<Format> {
        self.settings().format.or(match self.matrix_core_index(dtype) {
            Some(index) => self.formats.0[index].get().copied(),
            None => Some(Format::ChannelsFirst),
        })
    }

    pub(crate) fn uses_matrix_cores(&self, dtype: DType) -> bool {
        self.matrix_core_index(dtype).is_some()
    }

    pub(crate) fn matrix_core_index(&self, dtype: DType) -> Option<usize> {
        let index = self.capabilities().matrix_cores.iter().position(|&it| it == dtype);
        index.filter(|_| dtype != DType::F32 || self.options.tf32)
    }
}
