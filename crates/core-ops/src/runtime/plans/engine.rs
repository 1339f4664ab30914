//! Users' convolution engines.

use std::fmt;

use crate::hal::{Convolution, Direction, Plan, Support};
use crate::{Context, Result};

/// A source of convolution plans besides the vendor's library.
pub trait Engine: Send + Sync {
    /// Its name in messages.
    fn name(&self) -> &str;

    /// Builds everything that the convolution needs, so that running it compiles nothing.
    fn plan(
        &self,
        cx: &mut Context,
        convolution: &Convolution,
        direction: Direction,
    ) -> Result<Support<Box<dyn Plan>>>;
}

impl fmt::Debug for dyn Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}
