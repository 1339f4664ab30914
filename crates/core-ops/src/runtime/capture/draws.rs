//! The random numbers of a captured graph.
//!
//! Its kernels have the positions of the captured run as arguments, and add a shift that lies in
//! device memory. Rewriting that shift moves a replay to fresh counters, or to another seed.

use crate::runtime::Generator;
use crate::{DType, Device, Result, Tensor};

/// The stretch of a stream that a graph draws from.
pub(crate) struct Draws {
    first: Generator,
    count: u128,
    /// What to add to the seed, and to the counter's low and high word.
    pub(crate) shift: Tensor,
}

impl Draws {
    pub(crate) fn new(device: &Device, first: Generator) -> Result<Self> {
        let shift = device.upload(bytemuck::bytes_of(&[0_u64; 3]), &[3], DType::U64)?;
        Ok(Self { first, count: 0, shift })
    }

    /// Takes in a later draw. Says whether it continues the same stream.
    pub(crate) fn include(&mut self, position: Generator, count: usize) -> bool {
        let start = position.counter.checked_sub(self.first.counter);
        let start = start.filter(|&start| start >= self.count && position.seed == self.first.seed);
        start.inspect(|start| self.count = start + count as u128).is_some()
    }

    /// Sets aside the next counters of `generator`, and shifts the draws there.
    pub(crate) fn move_to(&self, device: &Device, generator: &mut Generator) -> Result<()> {
        let steps = generator.counter.wrapping_sub(self.first.counter);
        let shift =
            [generator.seed.wrapping_sub(self.first.seed), steps as u64, (steps >> 64) as u64];
        generator.counter = generator.counter.wrapping_add(self.count);
        device.overwrite(&self.shift, bytemuck::bytes_of(&shift))
    }
}
