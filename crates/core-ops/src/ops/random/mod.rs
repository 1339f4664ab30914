//! Random tensors from a counter-based generator.
//!
//! An element depends only on the seed and on its own counter, so a stream has the same bits on
//! every platform and for every grid.

mod draws;
mod sampler;

pub(crate) use draws::Draws;
pub use sampler::{Distribution, Sampler};

use crate::kernel::Launch;
use crate::ops::copy::cast;
use crate::{Context, DType, Number, Result, Tensor};

/// A position in the stream of one seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generator {
    seed: u64,
    counter: u128,
}

impl Generator {
    /// The start of a seed's stream.
    pub fn new(seed: u64) -> Self {
        Self { seed, counter: 0 }
    }

    /// The position as a kernel takes it: the seed, and the low and the high half of the counter.
    pub fn words(self) -> [Number; 3] {
        [self.seed, self.counter as u64, (self.counter >> 64) as u64]
            .map(|it| Number::integer(it.into(), DType::U64))
    }

    /// The inverse of [`Self::words`].
    pub fn from_words(words: [Number; 3]) -> Self {
        let [seed, low, high] = words.map(Number::bits);
        Self { seed, counter: u128::from(high) << 64 | u128::from(low) }
    }

    /// Sets aside the counters for `len` elements, and returns the position of the first.
    pub fn reserve(&mut self, sampler: &Sampler, len: usize) -> Self {
        let first = *self;
        self.counter = self.counter.wrapping_add(len.div_ceil(sampler.lanes) as u128);
        first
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
    for (name, word) in ["seed", "counter_low", "counter_high"].into_iter().zip(position.words()) {
        launch.number(name, word);
    }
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
