//! Moving tensors between devices.
//!
//! Each allocator reuses memory in the order of its own stream. So a copy runs on the sender's
//! stream, where its source is safe, between two waits: for the receiver's last use of the block that
//! it is given, and by the receiver for the copy. The host waits for none of this.

use std::sync::Arc;

use crate::hal::{Link, Runtime};
use crate::ops::copy;
use crate::{Context, Device, Layout, Result, Tensor};

const STAGED: &str = "the GPUs have no peer access, so the driver copies through host memory";
const OTHER_PLATFORM: &str = "the devices are of different platforms, so the host copies";

impl Context<'_> {
    /// The tensor without gaps, and with its axes nested as they are. Copies only if it has to.
    pub fn pack_to_send(&mut self, tensor: &Tensor) -> Result<Tensor> {
        let order = self.inherited_order(tensor.rank(), [tensor].into_iter());
        copy::arrange(self, tensor, Layout::ordered(tensor.shape(), &order), tensor.dtype())
    }
}

impl Device {
    /// A copy on `receiver` of a tensor from [`Context::pack_to_send`]. The caller must have neither
    /// device's context.
    pub fn send(&self, tensor: &Tensor, receiver: &Self) -> Result<Tensor> {
        let layout = Layout::ordered(tensor.shape(), &tensor.layout().axis_order());
        assert!(tensor.layout().is_dense(), "{tensor:?} is not packed");
        self.runtime.submissions.check([tensor.buffer()])?;
        self.recordings.note_move();
        receiver.recordings.note_move();
        let moved = receiver.allocate(layout, tensor.dtype())?;
        if tensor.is_empty() {
            return Ok(moved);
        }
        moved.inherit_unsigned_zeros(tensor);
        let detour = if self.properties().platform != receiver.properties().platform {
            let flat = |tensor: &Tensor| {
                let start = tensor.layout().offset();
                let whole = Layout::contiguous(&[tensor.buffer_len()]);
                tensor.view(|_| whole.narrow(0, start, tensor.len()))
            };
            let mut bytes = vec![0; tensor.len() * tensor.dtype().size()];
            self.fetch(&flat(tensor), &mut bytes)?;
            receiver.overwrite(&flat(&moved), &bytes)?;
            Some(OTHER_PLATFORM)
        } else {
            (copy_across(&*self.runtime, tensor, &*receiver.runtime, &moved)? == Link::Staged)
                .then_some(STAGED)
        };
        if let Some(reason) = detour {
            self.context(Arc::default()).count_fallback("to_device", reason);
        }
        Ok(moved)
    }
}

fn copy_across(
    sender: &dyn Runtime,
    source: &Tensor,
    receiver: &dyn Runtime,
    target: &Tensor,
) -> Result<Link> {
    sender.follow(receiver)?;
    let bytes = source.len() * source.dtype().size();
    // SAFETY: both tensors span these bytes. The target is new, and the receiver's next use of its
    // memory comes after one of the two waits below.
    let link = unsafe { sender.copy_to(receiver, target.address(), source.address(), bytes) }?;
    if let Err(error) = receiver.follow(sender) {
        // The target's block is about to be reused, and the copy must not land in it then.
        return sender.synchronize().and(Err(error));
    }
    Ok(link)
}
