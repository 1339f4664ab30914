//! Profiling windows, timed by events on the device's stream.

use std::collections::HashMap;
use std::time::Instant;

use burn_backend::{ProfileDuration, ProfileTicks, ProfileToken};
use burn_miopen_core::hal::Event;
use burn_miopen_core::{Error, Result};

use crate::exec::Executor;

/// The open windows of a device.
#[derive(Default)]
pub(crate) struct Windows {
    open: HashMap<u64, (Instant, Box<dyn Event>)>,
    next_id: u64,
}

pub(crate) fn start(executor: &Executor) -> Result<ProfileToken> {
    let event = timestamp(executor)?;
    let mut windows = executor.windows.lock();
    let id = windows.next_id;
    windows.next_id += 1;
    windows.open.insert(id, (Instant::now(), event));
    Ok(ProfileToken { id, opened_on: 0 })
}

pub(crate) fn end(executor: &Executor, token: ProfileToken) -> Result<ProfileDuration> {
    let window = executor.windows.lock().open.remove(&token.id);
    let (opened, first) =
        window.ok_or_else(|| Error::Invalid("that profiling window is not open".to_owned()))?;
    let last = timestamp(executor)?;
    Ok(ProfileDuration::new_device_time_maybe(async move {
        let elapsed = last
            .elapsed_since(&*first)
            .inspect_err(|error| log::warn!("profiling failed: {error}"));
        Some(ProfileTicks::from_start_end(opened, opened + elapsed.ok()?))
    }))
}

/// Always after a flush: a short window would otherwise hold none of its own work.
fn timestamp(executor: &Executor) -> Result<Box<dyn Event>> {
    executor.flush()?;
    executor.device.runtime().record_event()
}
