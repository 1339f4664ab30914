//! Collectives between the processes of a job, on RCCL or NCCL.
//!
//! A collective runs on a thread and a stream of its own, once the device has computed its operand.
//! Its result is handed over only when it is complete. So the model's stream never waits for another
//! rank, and no tensor can hold the leftovers of a collective that failed.

mod channel;
mod membership;
mod watchdog;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;

pub use burn_miopen_ffi::rccl::Reduction;
use burn_miopen_ffi::rccl::{Call, Number};
use channel::Channel;
pub use membership::Membership;
use watchdog::{Connection, TICK};

use super::copy;
use crate::hal::{self, Event, Runtime};
use crate::{DType, Device, Dims, Error, FaultLog, Result, Tensor};

/// What the ranks do with their tensors, which have one shape and type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collective {
    /// Each gets the combination of all.
    AllReduce(Reduction),
    /// Each gets its share of that, along the first axis.
    ReduceScatter(Reduction),
    /// Each gets all of them, joined along the first axis.
    AllGather,
    /// Each gets that of this rank.
    Broadcast(usize),
}

impl Collective {
    /// The shape of its result in a world of `size`, and the library's call.
    pub fn plan(self, shape: &[usize], dtype: DType, size: usize) -> Result<(Dims, Call)> {
        let refuse = |why| Err(Error::Invalid(format!("{self:?} of {dtype}{shape:?}: {why}")));
        let (mut result, len) = (Dims::from_slice(shape), shape.iter().product::<usize>());
        let call = match (self, number(dtype)) {
            (Self::Broadcast(root), _) if root >= size => {
                return refuse(format!("the last rank is {}", size - 1));
            }
            (Self::Broadcast(root), _) => Call::Broadcast { root, bytes: len * dtype.size() },
            (Self::AllGather, _) => {
                result[0] *= size;
                Call::AllGather(len * dtype.size())
            }
            (_, None) => return refuse("cast it to a float, i32 or i64".into()),
            (Self::AllReduce(op), Some(number)) => Call::AllReduce(op, number, len),
            (Self::ReduceScatter(_), _) if !shape[0].is_multiple_of(size) => {
                return refuse(format!("{size} ranks cannot share its first axis evenly"));
            }
            (Self::ReduceScatter(op), Some(number)) => {
                result[0] /= size;
                Call::ReduceScatter(op, number, len / size)
            }
        };
        Ok((result, call))
    }
}

fn number(dtype: DType) -> Option<Number> {
    Some(match dtype {
        DType::F16 => Number::F16,
        DType::BF16 => Number::BF16,
        DType::F32 => Number::F32,
        DType::F64 => Number::F64,
        DType::I32 => Number::I32,
        DType::I64 => Number::I64,
        _ => return None,
    })
}

/// Collectives that stand or fall together. After one has failed, every rank skips the rest.
#[derive(Clone, Default)]
pub struct Series(Arc<OnceLock<Error>>);

type Job = Box<dyn FnOnce(&Channel) + Send>;

/// This process's end of a world of several.
pub struct Group {
    device: &'static Device,
    size: usize,
    jobs: Sender<Job>,
    connection: Arc<Connection>,
}

/// The answer of the collectives' thread.
pub struct Pending<T = Tensor>(Receiver<Result<T>>, Arc<Connection>);

impl<T> Pending<T> {
    /// That thread may be stuck in the library, so this does not count on it.
    pub fn wait(self) -> Result<T> {
        loop {
            match self.0.recv_timeout(TICK) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => self.1.check()?,
                Err(_) => return Err(Error::Collective("the collectives' thread panicked".into())),
            }
        }
    }
}

/// A collective whose memory is ready once `ready` has passed.
struct Transfer {
    call: Call,
    /// It knows of bad data, which the packed `source` does not.
    operand: Tensor,
    source: Tensor,
    target: Tensor,
    ready: Box<dyn Event>,
}

impl Group {
    /// Waits for the other ranks.
    pub fn join(device: &'static Device, membership: Membership) -> Result<Self> {
        let (library, size) = (hal::collectives(device.properties().platform)?, membership.size);
        let (connection, limit) =
            (Arc::<Connection>::default(), device.settings().collective_timeout);
        let ((jobs, queue), (answer, joined)) = (mpsc::channel::<Job>(), mpsc::channel());
        let (watched, own) = (Arc::downgrade(&connection), connection.clone());
        spawn("burn-miopen watchdog", move || watchdog::watch(&watched, limit))?;
        spawn("burn-miopen collectives", move || {
            let channel = Channel::open(device, &library, &membership, own);
            _ = answer.send(channel.as_ref().map(drop).map_err(Error::clone));
            channel.into_iter().for_each(|channel| queue.iter().for_each(|job| job(&channel)));
        })?;
        Pending(joined, connection.clone()).wait()?;
        Ok(Self { device, size, jobs, connection })
    }

    /// Starts a collective. The ranks' descriptions must be equal, and say all that has to match.
    /// An operand that is an error here is one on every rank. The caller must not have the context.
    pub fn start(
        &self,
        series: &Series,
        description: String,
        (collective, operand): (Collective, Result<Tensor>),
        faults: Arc<FaultLog>,
    ) -> Pending {
        let reason = "the captured work calls a collective, which no replay would";
        self.device.invalidate_capture(&faults, reason);
        let transfer = operand.and_then(|it| self.prepare(collective, &it, &faults));
        let (device, series, (answer, result)) = (self.device, series.clone(), mpsc::channel());
        let run = move |channel: &Channel| {
            let transfer = transfer.and_then(|it| {
                it.ready.elapsed_since(&*it.ready)?;
                faults.check(device, &it.operand, false).map(|()| it)
            });
            channel.agree(&description, transfer.as_ref().err())?;
            let Transfer { call, source, target, .. } = transfer?;
            if !target.is_empty() {
                // SAFETY: both were sized for the call, and the device is done with their memory.
                unsafe { channel.run(&description, call, [source.address(), target.address()]) }?;
            }
            Ok(target)
        };
        _ = self.jobs.send(Box::new(move |channel| {
            let result = series.0.get().cloned().map_or_else(|| run(channel), Err);
            _ = answer.send(result.inspect_err(|error: &Error| _ = series.0.set(error.clone())));
        }));
        Pending(result, self.connection.clone())
    }

    fn prepare(
        &self,
        collective: Collective,
        operand: &Tensor,
        faults: &Arc<FaultLog>,
    ) -> Result<Transfer> {
        let (shape, call) = collective.plan(operand.shape(), operand.dtype(), self.size)?;
        let cx = &mut self.device.context(faults.clone());
        let signed = copy::with_true_zeros(cx, operand)?;
        let source = copy::contiguous(cx, &signed)?;
        // Queued work may still use the target's block, so the event comes after it.
        let (target, runtime) = (cx.empty(&shape, operand.dtype())?, &self.device.runtime);
        runtime.submissions.check([source.buffer()])?;
        Ok(Transfer {
            call,
            operand: operand.clone(),
            source,
            target,
            ready: runtime.record_event()?,
        })
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let started = thread::Builder::new().name(name.into()).spawn(work);
    started.map(drop).map_err(|error| Error::Call(format!("cannot start a thread: {error}")))
}
