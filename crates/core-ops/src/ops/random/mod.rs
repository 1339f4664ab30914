//! Random tensors from a counter-based generator.
//!
//! An element depends only on the seed and on its own counter, so a stream has the same bits on
//! every platform and for every grid.

mod sampler;

pub use crate::runtime::Generator;
pub(super) use sampler::threshold;
pub use sampler::{Distribution, Sampler};

use crate::ops::copy::cast;
use crate::runtime::Launch;
use crate::{Context, Result, Tensor};

impl Generator {
    /// Sets aside the counters for `len` elements, and returns the position of the first.
    pub fn reserve(&mut self, sampler: &Sampler, len: usize) -> Self {
        let first = *self;
        self.counter = self.counter.wrapping_add(len.div_ceil(sampler.lanes) as u128);
        first
    }
}

impl Launch {
    /// The arguments of `philox.hip`, for a launch that draws from this position or not at all.
    pub(super) fn draws_from(&mut self, position: Option<Generator>) -> &mut Self {
        if position.is_some() {
            self.varies();
        }
        let words = position.unwrap_or(Generator::new(0)).words();
        let words = ["seed", "counter_low", "counter_high"].into_iter().zip(words);
        words.fold(self, |launch, (name, word)| launch.number(name, word))
    }
}

/// A tensor drawn from the stream at `position`.
pub fn random(
    cx: &mut Context,
    sampler: &Sampler,
    position: Generator,
    shape: &[usize],
) -> Result<Tensor> {
    let drawn = cx.empty(shape, sampler.drawn_as)?;
    let mut launch = Launch::new(sampler.source);
    launch.output("result", &drawn).size("len", drawn.len()).constant("LANES", sampler.lanes);
    launch.draws_from(Some(position));
    for &(name, number) in &sampler.parameters {
        launch.number(name, number);
    }
    let counters = drawn.len().div_ceil(sampler.lanes);
    if let Some(shift) = cx.note_draw(position, counters)? {
        launch.input("shift", &shift).define("IS_SHIFTED", "");
    }
    launch.run_each(cx, counters)?;
    cast(cx, &drawn, sampler.dtype)
}

#[cfg(test)]
mod tests;
