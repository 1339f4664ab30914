//! Streams and events.

use std::ffi::c_uint;

use super::{Out, Status, call, produce};
use crate::device::{self, Device, Event, Handle, Ordinal, Work};
use crate::error::{Error, Result};

const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreate(stream: Out<Handle>) -> Status {
    hipStreamCreateWithFlags(stream, 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreateWithFlags(stream: Out<Handle>, flags: c_uint) -> Status {
    produce(stream, || match flags {
        0 | STREAM_NON_BLOCKING => Ok(device::current().streams.create(flags == 0)),
        _ => Err(Error::InvalidValue),
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamDestroy(stream: Handle) -> Status {
    call(|| device::current().streams.destroy(stream))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamSynchronize(stream: Handle) -> Status {
    super::rccl::finish(stream);
    call(|| device::current().streams.synchronize(stream))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamQuery(stream: Handle) -> Status {
    call(|| device::current().streams.poll(stream))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> Status {
    call(|| {
        let mut device = device::current();
        match device.events.get(event)?.last_record.clone() {
            _ if flags != 0 => Err(Error::InvalidValue),
            Some(marker) => {
                device.streams.captures.forbid_following(marker.stream)?;
                device.streams.submit(stream, Work::Wait(marker))
            }
            None => Ok(()),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventCreate(event: Out<Handle>) -> Status {
    hipEventCreateWithFlags(event, 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipEventCreateWithFlags(event: Out<Handle>, flags: c_uint) -> Status {
    let is_timed = flags & EVENT_DISABLE_TIMING == 0;
    let created = Event { owner: Ordinal::current(), is_timed, last_record: None };
    produce(event, || Ok(device::current().events.insert(created)))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventDestroy(event: Handle) -> Status {
    call(|| device::current().events.remove(event).map(drop))
}

pub fn record(device: &mut Device, event: Handle, stream: Handle) -> Result {
    let event = device.events.get(event)?;
    event.owner.require(device.streams.owner(stream)?, "an event", Error::InvalidHandle)?;
    event.last_record = Some(device.streams.record(stream)?);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn hipEventRecord(event: Handle, stream: Handle) -> Status {
    call(|| record(&mut device::current(), event, stream))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventSynchronize(event: Handle) -> Status {
    call(|| {
        let device = &mut *device::current();
        let marker = device.events.get(event)?.last_record.as_ref();
        marker.map_or(Ok(()), |marker| device.streams.wait_for(marker))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventQuery(event: Handle) -> Status {
    call(|| {
        let device = &mut *device::current();
        let marker = device.events.get(event)?.last_record.as_ref();
        marker.map_or(Ok(()), |marker| device.streams.poll_marker(marker))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventElapsedTime(milliseconds: Out<f32>, start: Handle, stop: Handle) -> Status {
    produce(milliseconds, || {
        let mut device = device::current();
        let owner = device.events.get(start)?.owner;
        owner.require(device.events.get(stop)?.owner, "an event", Error::InvalidHandle)?;
        let mut time = |event| match device.events.get(event)? {
            Event { is_timed: true, last_record: Some(marker), .. } => {
                marker.reached().ok_or(Error::NotReady)
            }
            _ => Err(Error::InvalidHandle),
        };
        let (start, stop) = (time(start)?, time(stop)?);
        // Either difference saturates at zero.
        Ok(((stop - start).as_secs_f32() - (start - stop).as_secs_f32()) * 1e3)
    })
}
