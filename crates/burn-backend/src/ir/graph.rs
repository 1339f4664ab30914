//! A batch of pending operations, inputs before their users.

use std::ops::{Index, IndexMut, Range};

use burn_miopen_core::ops::reduce::Reduction;
use burn_miopen_core::{DType, Dims, Function, Number, broadcast};
use smallvec::SmallVec;

use super::Op;

/// A position in a graph.
pub(crate) type Id = usize;
pub(crate) type Ids = SmallVec<[Id; 4]>;

/// Nothing fuses over more operations than this, and a batch may leave as many pending. So the
/// kernels are the same wherever the batches are cut. The gradients of two recurrent cells, which
/// autodiff interleaves, take about 50.
pub(crate) const WINDOW: u16 = 56;

/// A kernel describes its folds with one bit for each axis, and may split those.
const MOST_FOLDED_RANK: usize = 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    pub(crate) values: Vec<Value>,
    pub(crate) options: Options,
}

/// All that the passes know of the device and of the moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) fuses: bool,
    /// Whether a vendor's plan may add a residual in f32, f16 and bf16.
    pub(crate) fuses_residuals: [bool; 3],
    /// Whether a vendor's product may have an epilogue.
    pub(crate) fuses_products: bool,
    /// Whether several products may become one.
    pub(crate) joins_products: bool,
    /// A captured graph must find in memory whatever its user holds.
    pub(crate) is_capturing: bool,
    /// Whether work may wait for a later batch.
    pub(crate) may_wait: bool,
    /// Whether all of it waits that no wanted value needs.
    pub(crate) runs_only_wanted: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub(crate) op: Op,
    pub(crate) inputs: Ids,
    pub(crate) scalars: SmallVec<[Scalar; 1]>,
    pub(crate) shape: Dims,
    pub(crate) dtype: DType,
    /// Its name in errors and explanations.
    pub(crate) name: &'static str,
    /// Its position in the recorded graph, unless a pass made it up.
    pub(crate) node: Option<Id>,
    pub(crate) usage: Usage,
    /// What a pass did to it, or why a pattern passed it over.
    pub(crate) note: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    /// A position in the batch's list of numbers.
    Parameter(u32, DType),
    Constant(Number),
}

impl Scalar {
    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::Parameter(_, dtype) => dtype,
            Self::Constant(number) => number.dtype(),
        }
    }
}

/// What the world outside a graph does with a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// Whether something may read it beyond the [`WINDOW`].
    pub(crate) is_held: bool,
    /// Whether a read is waiting for it.
    pub(crate) is_wanted: bool,
    /// Whether an operation within the [`WINDOW`] reads it.
    pub(crate) is_read_soon: bool,
    /// How many operations were recorded after it. One that left its queue has its first user's age.
    pub(crate) age: u16,
    /// Whether an earlier batch left it unwritten.
    pub(crate) was_skipped: bool,
    pub(crate) was_parked: bool,
    /// Whether it holds positions that are known to be in range.
    pub(crate) is_checked: bool,
    /// Whether an earlier batch found it to be a recurring weight.
    pub(crate) recurs: bool,
    /// Zero for the queue that runs the batch. Work of two queues shares no launch.
    pub(crate) queue: u32,
    /// Whether it has to reach memory. The passes decide this and the next.
    pub(crate) is_needed: bool,
    /// Whether a later batch may compute it again, and has to get the same bits.
    pub(crate) is_kept: bool,
}

impl Usage {
    /// All of it, for a key.
    pub(crate) fn words(self) -> [u32; 2] {
        let Self {
            is_held,
            is_wanted,
            is_read_soon,
            age,
            was_skipped,
            was_parked,
            is_checked,
            recurs,
            queue,
            is_needed,
            is_kept,
        } = self;
        let flags = [
            is_held,
            is_wanted,
            is_read_soon,
            was_skipped,
            was_parked,
            is_checked,
            recurs,
            is_needed,
            is_kept,
        ];
        [flags.into_iter().fold(age.into(), |bits, flag| bits << 1 | u32::from(flag)), queue]
    }
}

impl Value {
    pub(crate) fn new(
        name: &'static str,
        op: Op,
        inputs: &[Id],
        shape: &[usize],
        dtype: DType,
    ) -> Self {
        let (inputs, shape) = (Ids::from_slice(inputs), Dims::from_slice(shape));
        Self {
            op,
            inputs,
            scalars: SmallVec::new(),
            shape,
            dtype,
            name,
            node: None,
            usage: Usage::default(),
            note: None,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().fold(1, |all, &len| len.saturating_mul(all))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.dtype.bytes_of(&self.shape)
    }

    /// The memory that holding it keeps alive.
    pub(crate) fn kept_bytes(&self) -> usize {
        if let Op::Input(bytes) = self.op { bytes } else { self.bytes() }
    }

    pub(crate) fn is_zeros(&self) -> bool {
        self.op.is_map(Function::Cast)
            && matches!(self.scalars[..], [Scalar::Constant(it)] if it.is_zero())
    }
}

impl Graph {
    pub(crate) fn push(&mut self, value: Value) -> Id {
        self.values.push(value);
        self.values.len() - 1
    }

    pub(crate) fn ids(&self) -> Range<Id> {
        0..self.values.len()
    }

    /// A value's first input.
    pub(crate) fn operand(&self, id: Id) -> &Value {
        &self[self[id].inputs[0]]
    }

    /// The values that read each value, once each.
    pub(crate) fn users(&self) -> Vec<Ids> {
        let mut users = vec![Ids::new(); self.values.len()];
        for id in self.ids() {
            for &input in &self[id].inputs {
                if users[input].last() != Some(&id) {
                    users[input].push(id);
                }
            }
        }
        users
    }

    /// Whether it is a reduction that a generated kernel can take in.
    pub(crate) fn is_fold(&self, id: Id) -> bool {
        use Reduction::{Max, Mean, Min, Sum};
        matches!(self[id].op, Op::Reduce(Sum | Mean | Max | Min, _)) && {
            let operand = self.operand(id);
            operand.dtype.is_float()
                && operand.len() > self[id].len()
                && operand.shape.len() <= MOST_FOLDED_RANK
        }
    }

    /// Whether they were recorded closely enough to fuse.
    pub(crate) fn is_near(&self, one: Id, other: Id) -> bool {
        self[one].usage.age.abs_diff(self[other].usage.age) <= WINDOW
    }

    pub(crate) fn has_joins(&self) -> bool {
        self.values.iter().any(|it| matches!(it.op, Op::Join { .. }))
    }

    /// Whether it can read an input that is not in memory.
    pub(crate) fn reads_inline(&self, id: Id) -> bool {
        self[id].op.is_inlinable() || self.is_fold(id)
    }

    /// Drops what no needed value depends on.
    pub(crate) fn prune(&mut self) {
        let mut is_live: Vec<_> = self.values.iter().map(|it| it.usage.is_needed).collect();
        for id in self.ids().rev() {
            if is_live[id] {
                self[id].inputs.iter().for_each(|&input| is_live[input] = true);
            }
        }
        let mut places = vec![0; is_live.len()];
        for (id, mut value) in
            std::mem::take(&mut self.values).into_iter().enumerate().filter(|&(id, _)| is_live[id])
        {
            value.inputs.iter_mut().for_each(|input| *input = places[*input]);
            places[id] = self.push(value);
        }
    }

    /// Moves values ahead of their users, after a pass has given those later inputs.
    pub(crate) fn restore_order(&mut self) {
        let old = std::mem::take(&mut self.values);
        let (mut places, mut open) = (vec![None; old.len()], Vec::from_iter((0..old.len()).rev()));
        while let Some(&id) = open.last() {
            if let Some(&missing) = old[id].inputs.iter().find(|&&it| places[it].is_none()) {
                open.push(missing);
                continue;
            }
            open.pop();
            if places[id].is_none() {
                let inputs = old[id].inputs.iter().filter_map(|&it| places[it]).collect();
                places[id] = Some(self.push(Value { inputs, ..old[id].clone() }));
            }
        }
    }

    /// Says what is wrong with the first value whose inputs do not suit it.
    pub(crate) fn verify(&self) -> Result<(), String> {
        for (id, value) in self.values.iter().enumerate() {
            let inputs = || value.inputs.iter().map(|&input| &self[input]);
            let is_sound = value.inputs.iter().all(|&input| input < id)
                && inputs().all(|it| it.op.has_parts() == matches!(value.op, Op::Part(_)))
                && match &value.op {
                    Op::Input(_) => value.inputs.is_empty() && value.node.is_some(),
                    Op::Map(_) => inputs().all(|it| {
                        broadcast(&it.shape, &value.shape).as_ref() == Some(&value.shape)
                    }),
                    Op::View(index) | Op::Copy(index) => {
                        let base = self.operand(id);
                        *index.shape() == value.shape[..]
                            && index.fits(base.len())
                            && base.dtype == value.dtype
                    }
                    Op::Reduce(_, axes) => {
                        let kept = self
                            .operand(id)
                            .shape
                            .iter()
                            .enumerate()
                            .filter(|(axis, _)| !axes.contains(axis));
                        kept.map(|(_, len)| len).product::<usize>() == value.len()
                    }
                    Op::Join { .. } => {
                        let first = self.operand(id);
                        first.len() * value.inputs.len() == value.len()
                            && inputs().all(|it| it.shape == first.shape && it.dtype == value.dtype)
                    }
                    Op::Assign(_) | Op::Accumulate(_) | Op::Scatter(..) => {
                        self.operand(id).shape == value.shape
                    }
                    _ => true,
                };
            if !is_sound {
                return Err(format!("value {id} does not suit its inputs: {value:?}"));
            }
        }
        Ok(())
    }
}

impl Index<Id> for Graph {
    type Output = Value;

    fn index(&self, id: Id) -> &Value {
        &self.values[id]
    }
}

impl IndexMut<Id> for Graph {
    fn index_mut(&mut self, id: Id) -> &mut Value {
        &mut self.values[id]
    }
}
