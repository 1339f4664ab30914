//! Watching a closure's work.

use std::time::Instant;

use burn_miopen_core::Result;
use burn_miopen_core::explain::Explanation;
use burn_miopen_core::profile::Profile;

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

    /// Runs `work`, and times what the device launches meanwhile.
    pub fn profile<T>(self, work: impl FnOnce() -> T) -> Result<(T, Profile)> {
        let executor = self.executor();
        executor.sync()?;
        let (profiling, start) = (executor.device.profile()?, Instant::now());
        let result = work();
        executor.flush()?;
        let host_time = start.elapsed();
        executor.sync()?;
        Ok((result, profiling.finish(host_time)?))
    }
}
