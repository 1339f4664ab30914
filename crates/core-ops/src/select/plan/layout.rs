//! The layout in which a device convolves each type.
//!
//! Matrix cores want channels last. Without them, or where the vendor has only a naive solver for
//! that order, channels come first. The type alone decides, so a network keeps one layout throughout.

use crate::hal::Geometry;

use crate::hal::{Direction, Format};
use crate::{Context, DType, Device, Result, Settings};

/// No database of the vendor's has this batch, so the answer holds for layers that none has either.
const PROBED_BATCH: usize = 44;

impl Device {
    /// Fails if `wanted` differs from the settings of this device, which is number `index`. A layout
    /// that it uses for every type anyway is no difference, and neither is its own stream.
    pub fn check_same(&self, wanted: &Settings, index: usize) -> Result<()> {
        let mut own = self.settings().clone();
        if wanted.stream.is_some() {
            own.stream = self.runtime().stream();
        }
        if own.format.is_none() && wanted.format.is_some() {
            let cx = &mut self.context(Default::default());
            let [single, f16, bf16] = [DType::F32, DType::F16, DType::BF16].map(|it| cx.format(it));
            let formats = [single?, f16?, bf16?];
            own.format = wanted.format.filter(|&format| formats == [format; 3]);
        }
        own.check_same(wanted, index)
    }
}

impl Context<'_> {
    /// The layout of convolutions of this type.
    pub fn format(&mut self, dtype: DType) -> Result<Format> {
        if let Some(known) = self.device.known_format(dtype) {
            return Ok(known);
        }
        let has_solvers = self.has_channels_last_solvers(dtype)?;
        let format = if has_solvers { Format::ChannelsLast } else { Format::ChannelsFirst };
        let index = self.device.matrix_core_index(dtype).expect("other types are known");
        log::debug!("{dtype} convolutions run in {format:?}");
        self.caches.plans.revision += 1;
        self.note_variation(crate::Variation::Passing);
        Ok(*self.device.formats.0[index].get_or_init(|| format))
    }

    fn has_channels_last_solvers(&mut self, dtype: DType) -> Result<bool> {
        // A named solver is for the user's own problem.
        if self.device.options.solver.is_some() {
            return Ok(false);
        }
        let (input, weight) = ([PROBED_BATCH, 128, 28, 28], [128, 128, 3, 3]);
        let typical = Geometry::new(&input, &weight, [&[1; 2]; 3]).of(dtype, Format::ChannelsLast);
        for direction in [Direction::Forward, Direction::BackwardData, Direction::BackwardWeight] {
            if !self.has_real_solver(typical.clone(), direction)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
