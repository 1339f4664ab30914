//! A stream of random numbers.

use crate::{DType, Number};

/// A position in the stream of one seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generator {
    pub(crate) seed: u64,
    pub(crate) counter: u128,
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
}
