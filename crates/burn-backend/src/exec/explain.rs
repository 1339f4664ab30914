//! Tracing one thread's work.

use burn_miopen_core::Result;
use burn_miopen_core::explain::Explanation;

use crate::MiopenDevice;

impl MiopenDevice {
    /// Runs `work`, and says what the calling thread launched for it.
    pub fn explain<T>(self, work: impl FnOnce() -> T) -> Result<(T, Explanation)> {
        let executor = self.executor();
        executor.flush()?;
        let tracing = executor.device.trace(&executor.queue().faults);
        let result = work();
        executor.flush()?;
        Ok((result, tracing.finish()?))
    }
}
