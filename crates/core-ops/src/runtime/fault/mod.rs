//! Bad data that only a kernel can see, such as an index out of range.
//!
//! The kernel skips the access, and notes its launch in a record in device memory. Each tensor
//! knows which such launches it depends on. The host looks at the record when it has to wait for
//! the device anyway.

mod suspicion;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
pub use suspicion::Suspicion;
use suspicion::{Period, Verdict};
pub(crate) use suspicion::{Stain, Suspicions};

use crate::hal::DevicePtr;
use crate::{Context, DType, Device, Error, Result, Tensor, Variation};

/// The launches that the record tells apart. If it fills up, every later one counts as poisoned.
const MOST_FAULTS: usize = 63;

/// The words of `Faults` in `common.hip`: a row for replays, and then one for each fault.
type Record = [[i64; 4]; 1 + MOST_FAULTS];

/// Whose launches these are, and the first fault of theirs that they have not been told of.
#[derive(Default)]
pub struct FaultLog {
    is_awaited: AtomicBool,
    untold: Mutex<Option<Error>>,
}

/// What the host knows of a device's record.
#[derive(Default)]
pub(crate) struct Faults {
    record: Option<Tensor>,
    /// A launch names its operation by a position in this list, and its log by one in the next.
    ops: Vec<&'static str>,
    logs: Vec<Arc<FaultLog>>,
    period: Arc<Period>,
    last_ticket: u32,
}

impl FaultLog {
    /// Fails with the first fault of the work queued so far, and forgets it. The tensors that it
    /// poisoned do not. The caller has just waited for the device, and does not have its context.
    pub fn take(&self, device: &Device) -> Result<()> {
        if self.is_awaited.load(Ordering::Acquire) {
            device.end_period(true)?;
        }
        self.untold.lock().take().map_or(Ok(()), Err)
    }

    /// Waits for the device, if a launch may still have a fault to report here.
    pub fn await_faults(&self, device: &Device) -> Result<()> {
        if self.is_awaited.load(Ordering::Acquire) { device.end_period(false) } else { Ok(()) }
    }

    /// Whether it has no fault, and can get none from the work queued so far.
    pub fn is_settled(&self) -> bool {
        !self.is_awaited.load(Ordering::Acquire) && self.untold.lock().is_none()
    }

    /// Fails if bad data has poisoned `tensor`, and then counts as told of that. It waits for the
    /// device only if the host has not looked since a launch that the tensor depends on. With
    /// `has_waited`, that counts as a part of the read before.
    pub fn check(&self, device: &Device, tensor: &Tensor, has_waited: bool) -> Result<()> {
        let suspicion = Suspicion::of([tensor]);
        if let Verdict::Open = suspicion.verdict() {
            device.end_period(has_waited)?;
        }
        let Verdict::Poisoned(fault) = suspicion.verdict() else { return Ok(()) };
        self.untold.lock().take_if(|untold| untold.to_string() == fault.to_string());
        Err(fault.clone())
    }
}

impl Device {
    /// Reads the record, and clears it. If that fails, the period goes on.
    fn end_period(&self, has_waited: bool) -> Result<()> {
        // No launch may come between the reading and the clearing.
        let mut cx = self.context(Arc::default());
        let faults = &mut cx.caches.faults;
        let Some(tensor) = faults.record.as_ref().filter(|_| faults.last_ticket > 0) else {
            return Ok(());
        };
        let mut record: Record = [[0; 4]; _];
        let fetch = if has_waited { Self::fetch_after_wait } else { Self::fetch };
        fetch(self, tensor, bytemuck::cast_slice_mut(&mut record))?;
        if record[1][0] != 0 {
            self.overwrite(tensor, &[0; size_of::<Record>()])?;
        }
        let mut found = Vec::new();
        for &[head, site, value, limit] in record[1..].iter().take_while(|row| row[0] != 0) {
            let (ticket, op, log) = (head as u32, site as u16, (site >> 16) as u16);
            let fault = describe(head >> 32, value, limit).during(faults.ops[usize::from(op)]);
            let (last, logs) = match found.len() + 1 {
                MOST_FAULTS => (u32::MAX, &faults.logs[..]),
                _ => (ticket, std::slice::from_ref(&faults.logs[usize::from(log)])),
            };
            logs.iter().for_each(|log| _ = log.untold.lock().get_or_insert(fault.clone()));
            found.push((ticket..=last, fault));
        }
        std::mem::take(&mut faults.period).get_or_init(|| found);
        faults.logs.drain(..).for_each(|log| log.is_awaited.store(false, Ordering::Release));
        faults.last_ticket = 0;
        Ok(())
    }
}

fn describe(kind: i64, value: i64, limit: i64) -> Error {
    Error::Invalid(match kind {
        0 => format!("index {value} is out of range for a size of {limit}"),
        1 => "integer division by zero".to_owned(),
        2 => format!("length {value} is out of range: at most {limit} fits"),
        _ => format!("index {value} lies outside its pooling window"),
    })
}

impl Context<'_> {
    /// What the launches since [`Self::begin`], or since this was last asked, may have poisoned.
    pub fn take_suspicion(&mut self) -> Suspicion {
        std::mem::take(&mut self.suspicion)
    }

    /// The address of the record, and the `site` under which the next launch reports.
    pub(crate) fn enroll_launch(&mut self) -> Result<(DevicePtr, u64)> {
        self.note_variation(Variation::Lasting);
        let (address, op) = (self.record()?.address(), self.op);
        let op = position(&mut self.caches.faults.ops, op, |known, op| known == op);
        if let Some(capture) = &self.recording {
            capture.write(|_, graph| graph.can_meet_bad_data = true);
            return self.enroll_replay().map(|()| (address, op));
        }
        Ok((address, self.next_ticket() | op))
    }

    /// A captured launch keeps its arguments, so it takes its ticket and log from the record.
    pub(crate) fn enroll_replay(&mut self) -> Result<()> {
        let first_word = self.record()?.view(|it| it.narrow(0, 0, 1));
        let ticket = self.next_ticket();
        self.device.overwrite(&first_word, &ticket.to_ne_bytes())
    }

    /// A site without its operation.
    fn next_ticket(&mut self) -> u64 {
        let faults = &mut self.caches.faults;
        faults.last_ticket = faults.last_ticket.saturating_add(1);
        let log = position(&mut faults.logs, self.faults.clone(), Arc::ptr_eq);
        self.faults.is_awaited.store(true, Ordering::Release);
        let launch = Suspicion::of_launch(&faults.period, faults.last_ticket);
        self.suspicion = launch.join(&self.suspicion);
        u64::from(faults.last_ticket) << 32 | log << 16
    }

    fn record(&mut self) -> Result<Tensor> {
        if let Some(record) = &self.caches.faults.record {
            return Ok(record.clone());
        }
        let zeros = [0; size_of::<Record>()];
        let record = self.device.upload(&zeros, &[zeros.len() / 8], DType::I64)?;
        Ok(self.caches.faults.record.insert(record).clone())
    }
}

/// Where `item` is in a list that takes it in if need be, within 16 bits.
fn position<T>(list: &mut Vec<T>, item: T, is_same: impl Fn(&T, &T) -> bool) -> u64 {
    let found = list.iter().position(|known| is_same(known, &item)).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    });
    found.min(u16::MAX.into()) as u64
}
