//! Tracing one thread's work.

use burn_miopen_core::Result;
use burn_miopen_core::explain::Explanation;

use crate::MiopenDevice;

impl MiopenDevice {
    /// Runs `work`, and says what the calling thread launched for it.
    pub fn explain<T>(self, work: impl FnOnce() -> T) -> Result<(T, Explanation)> {
        let engine = self.engine();
        engine.flush()?;
        let tracing = engine.device.trace(&engine.queue().faults);
        let result = work();
        engine.flush()?;
        Ok((result, tracing.finish()?))
    }
}
