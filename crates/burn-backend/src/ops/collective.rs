//! Collectives on tensors, and gradients in buckets.

use std::cell::RefCell;
use std::hash::Hasher;
use std::sync::Arc;

use burn_backend::{DType, TensorMetadata};
use burn_miopen_core::hal::PlatformKind;
use burn_miopen_core::ops::collective::{
    Collective, Group, Membership, Pending, Reduction, Series,
};
use burn_miopen_core::{Error, Result, Settings, hal};

use super::{data, view};
use crate::{MiopenDevice, MiopenTensor};

/// A bucket is sent when it has this much, as in PyTorch.
const BUCKET_BYTES: usize = 25 << 20;

/// The processes of a job, as one of them sees them.
pub struct Ranks {
    /// This one's place.
    pub membership: Membership,
    /// Its device.
    pub device: MiopenDevice,
    /// `None` if it is alone.
    group: Option<Group>,
}

impl Ranks {
    /// Opens this process's device, and waits for the others.
    pub fn join(membership: Membership) -> Result<Self> {
        let selected = hal::select(Settings::from_env()?.platform)?;
        if membership.size > 1 && selected.kind == PlatformKind::Host {
            return Err(Error::NoDevice(format!(
                "a world of {} ranks needs GPUs, and this process is on the host platform",
                membership.size
            )));
        }
        let device = MiopenDevice::open(membership.device_index(selected.devices)?)?;
        let group = (membership.size > 1).then(|| Group::join(device.core(), membership.clone()));
        Ok(Self { group: group.transpose()?, membership, device })
    }

    /// Runs a collective to its end. `purpose` has to be the same on all ranks.
    pub fn run(
        &self,
        purpose: &str,
        collective: Collective,
        operand: MiopenTensor,
    ) -> Result<MiopenTensor> {
        let Some(group) = &self.group else {
            self.check_device(&operand)?;
            return collective.plan(operand.dims(), operand.storage(), 1).map(|_| operand);
        };
        let started = self.start(group, &Series::default(), purpose, collective, operand.clone());
        self.finish(started, operand.dtype())
    }

    fn check_device(&self, operand: &MiopenTensor) -> Result<()> {
        let (here, there) = (self.device, operand.device());
        let refusal =
            || Error::Invalid(format!("the tensor is on {there:?}, and the world on {here:?}"));
        (here == there).then_some(()).ok_or_else(refusal)
    }

    fn start(
        &self,
        group: &Group,
        series: &Series,
        purpose: &str,
        collective: Collective,
        operand: MiopenTensor,
    ) -> Pending {
        let (executor, node) = (self.device.executor(), operand.clone().computable().node);
        let description =
            format!("{collective:?} of {}{:?}{purpose}", operand.storage(), operand.dims());
        let value = self.check_device(&operand).and_then(|()| executor.compute_now(&node));
        group.start(series, description, (collective, value), executor.fault_log())
    }

    fn finish(&self, started: Pending, dtype: DType) -> Result<MiopenTensor> {
        let value = started.wait()?;
        let shape = value.shape().into();
        Ok(MiopenTensor::settled("collective", self.device.executor(), shape, dtype, Ok(value)))
    }

    /// Counts gradients that had to be sent again, after the backward pass.
    pub fn count_resending(&self) {
        let reason =
            "the ranks' backward passes differ, so their gradients are averaged afterwards";
        self.device.core().context(Arc::default()).count_fallback("gradient overlap", reason);
    }
}

/// Gradients on their way to being averaged. Each is known by its parameter's place in the model.
pub struct Buckets {
    ranks: &'static Ranks,
    series: Series,
    filling: Vec<(usize, MiopenTensor)>,
    filled_bytes: usize,
    sent: Vec<(Vec<(usize, MiopenTensor)>, Pending)>,
    /// By place, the gradient that was last put in.
    added: Vec<Option<MiopenTensor>>,
}

thread_local! {
    /// Those of the backward pass that this thread is in.
    static FILLING: RefCell<Option<Buckets>> = const { RefCell::new(None) };
}

/// Autodiff has the whole gradient of a parameter that was marked with its place.
pub(crate) fn gradient_is_ready(place: usize, gradient: MiopenTensor) {
    FILLING.with_borrow_mut(|buckets| {
        buckets.iter_mut().for_each(|it| it.add(place, gradient.clone()))
    });
}

impl Buckets {
    /// Empty ones, for a model with this many trainable parameters, in a world of several.
    pub fn new(ranks: &'static Ranks, parameters: usize) -> Self {
        let (series, filling, sent) = Default::default();
        Self { ranks, series, filling, filled_bytes: 0, sent, added: vec![None; parameters] }
    }

    /// Takes in the gradients that `backward` makes, as it makes them.
    pub fn fill_during<T>(self, backward: impl FnOnce() -> T) -> (Self, T) {
        struct Reset;
        impl Drop for Reset {
            fn drop(&mut self) {
                FILLING.take();
            }
        }
        FILLING.set(Some(self));
        let (_reset, result) = (Reset, backward());
        (FILLING.take().expect("a backward pass runs no other"), result)
    }

    /// Adds a gradient, unless that very tensor has been added.
    pub fn add(&mut self, place: usize, gradient: MiopenTensor) {
        let Some(known) = self.added.get_mut(place) else { return };
        if known.replace(gradient.clone()).is_some_and(|it| Arc::ptr_eq(&it.node, &gradient.node)) {
            return;
        }
        if self.filling.first().is_some_and(|it| it.1.dtype() != gradient.dtype()) {
            self.send("");
        }
        self.filled_bytes += gradient.shape().num_elements() * gradient.dtype().size();
        self.filling.push((place, gradient));
        if self.filled_bytes >= BUCKET_BYTES {
            self.send("");
        }
    }

    fn send(&mut self, remark: &str) {
        let (parts, mut contents) =
            (std::mem::take(&mut self.filling), twox_hash::XxHash64::with_seed(0));
        for (place, part) in &parts {
            contents.write(format!("{place}{:?}", part.dims()).as_bytes());
        }
        let first = parts
            .first()
            .map(|(place, part)| format!(" from parameter {place} {:?} on", part.dims()));
        let purpose = format!(
            " for {} gradients{}, whose places and shapes hash to {:x}{remark}",
            parts.len(),
            first.unwrap_or_default(),
            contents.finish()
        );
        let flat = |(_, part): &(usize, MiopenTensor)| {
            view::reshape(part.clone().computable(), [part.shape().num_elements()])
        };
        let bucket = match parts.is_empty() {
            true => data::empty([0].into(), self.ranks.device, DType::F32),
            false => view::cat(parts.iter().map(flat).collect(), 0),
        };
        let group = self.ranks.group.as_ref().expect("a world of one averages nothing");
        let mean = Collective::AllReduce(Reduction::Mean);
        self.sent.push((parts, self.ranks.start(group, &self.series, &purpose, mean, bucket)));
        self.filled_bytes = 0;
    }

    /// The means, by place.
    pub fn finish(mut self) -> Result<Vec<Option<MiopenTensor>>> {
        // Even an empty one, or a rank with further buckets would wait for them.
        self.send(", the last");
        for (parts, started) in self.sent {
            let dtype = parts.first().map_or(DType::F32, |it| it.1.dtype());
            let (means, mut start) = (self.ranks.finish(started, dtype)?, 0);
            for (place, part) in parts {
                let len = part.shape().num_elements();
                self.added[place] =
                    Some(view::reshape(view::narrow(means.clone(), 0, start, len), part.shape()));
                start += len;
            }
        }
        Ok(self.added)
    }
}
