//! Profiling windows, timed by events on the device's stream.

use std::collections::HashMap;
use std::time::Instant;

use burn_backend::{ProfileDuration, ProfileTicks, ProfileToken};
use burn_miopen_core::platform::Event;
use burn_miopen_core::{Error, Result};

use crate::exec::Engine;

/// The open windows of a device.
#[derive(Default)]
pub(crate) struct Windows {
    open: HashMap<u64, (Instant, Box<dyn Event>)>,
    next_id: u64,
}

pub(crate) fn start(engine: &Engine) -> Result<ProfileToken> {
    let event = timestamp(engine)?;
    let mut windows = engine.windows.lock();
    let id = windows.next_id;
    windows.next_id += 1;
    windows.open.insert(id, (Instant::now(), event));
    Ok(ProfileToken { id, opened_on: 0 })
}

pub(crate) fn end(engine: &Engine, token: ProfileToken) -> Result<ProfileDuration> {
    let window = engine.windows.lock().open.remove(&token.id);
    let (opened, first) =
        window.ok_or_else(|| Error::Invalid("that profiling window is not open".to_owned()))?;
    let last = timestamp(engine)?;
    Ok(ProfileDuration::new_device_time_maybe(async move {
        let elapsed = last
            .elapsed_since(&*first)
            .inspect_err(|error| log::warn!("profiling failed: {error}"));
        Some(ProfileTicks::from_start_end(opened, opened + elapsed.ok()?))
    }))
}

/// Always after a flush: a short window would otherwise hold none of its own work.
fn timestamp(engine: &Engine) -> Result<Box<dyn Event>> {
    engine.flush()?;
    engine.device.runtime().record_event()
}
