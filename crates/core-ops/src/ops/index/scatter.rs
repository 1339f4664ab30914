//! Updating at indices, with the same result in every run.
//!
//! The values form *lines* along one axis. Only *entries* of one line can meet in an element of
//! the target, and they apply in their order, so the last assignment wins. Nothing is atomic.

use super::{HOST_RUN, Indexing, Lookup, bind_runs};
use crate::codegen::{Source, source};
use crate::ops::copy::{reshape, writable};
use crate::runtime::Launch;
use crate::{Context, Dims, Result, Tensor};

const IN_ORDER: Source = source!("scatter_in_order", "lookup.hip", "runs.hip", "update.hip");

/// A GPU thread waits for memory at each entry, so beyond this many, sorting them is worth it.
const MOST_ENTRIES_IN_ORDER: usize = 64;

/// How an element is combined with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Update {
    /// The value replaces it.
    Assign,
    /// Their sum replaces it.
    Add,
    /// Their product replaces it.
    Mul,
    /// A lower value replaces it.
    Min,
    /// A greater value replaces it. For booleans, this is "or".
    Max,
}

impl Update {
    /// Its name in `update.hip`.
    fn function(self) -> &'static str {
        match self {
            Self::Assign => "update_assign",
            Self::Add => "update_add",
            Self::Mul => "update_mul",
            Self::Min => "update_min",
            Self::Max => "update_max",
        }
    }

    /// The tensor as plain bits if its type makes no difference, so that types share a kernel.
    fn operand(self, tensor: &Tensor) -> Tensor {
        match self {
            Self::Assign => tensor.as_bits(),
            Self::Add | Self::Mul if !tensor.dtype().is_float() => tensor.as_bits(),
            _ => tensor.clone(),
        }
    }
}

/// One scatter, whose entries run along `axis` of the values.
pub(super) struct Scatter<'a> {
    pub(super) update: Update,
    pub(super) target: Tensor,
    pub(super) values: Tensor,
    pub(super) lookup: Lookup<'a>,
    pub(super) axis: usize,
}

/// `target`, updated by `values` where `indices` point. In place, if nothing else sees it.
pub fn scatter(
    cx: &mut Context,
    (indexing, update): (Indexing, Update),
    target: Tensor,
    indices: &Tensor,
    values: &Tensor,
) -> Result<Tensor> {
    if values.is_empty() {
        return Ok(target);
    }
    let target = writable(cx, target)?;
    let (axis, indices, values) = match indexing {
        Indexing::Elements(axis) | Indexing::Slices(axis) => {
            (axis, indices.clone(), values.clone())
        }
        Indexing::Tuples => {
            let coordinates = indices.shape()[indices.rank() - 1];
            let list = [indices.len() / coordinates, coordinates];
            let packed = indexing.packed_shape(target.shape(), &list);
            (0, reshape(cx, indices, &list)?, reshape(cx, values, &packed)?)
        }
    };
    let scatter = Scatter {
        update,
        target: update.operand(&target),
        values: update.operand(&values),
        lookup: Lookup::new(indexing, target.layout(), &indices),
        axis,
    };
    if scatter.needs_grouping(cx) {
        scatter.grouped(cx)?;
    } else {
        scatter.in_order(cx)?;
    }
    Ok(target)
}

impl Scatter<'_> {
    pub(super) fn entries(&self) -> usize {
        self.values.shape()[self.axis]
    }

    /// The axes that tell lines apart, from the outermost in the target's memory to the innermost.
    pub(super) fn line_axes(&self) -> Dims {
        self.lookup.base.axis_order().into_iter().filter(|&axis| axis != self.axis).collect()
    }

    /// Whether an entry's neighbours in memory belong to its own line.
    pub(super) fn lines_are_rows(&self) -> bool {
        let base = &self.lookup.base;
        base.shape().iter().zip(base.strides()).all(|(&len, &stride)| len == 1 || stride != 1)
    }

    pub(super) fn launch(&self, source: Source) -> Launch {
        let mut launch = Launch::new(source);
        launch.output("target", &self.target).input("values", &self.values);
        launch.define("UPDATE", self.update.function()).size("entries", self.entries());
        launch.offset("packed_entry_step", self.values.layout().strides()[self.axis]);
        launch
    }

    fn needs_grouping(&self, cx: &Context) -> bool {
        let (entries, dtype) = (self.entries(), self.target.dtype());
        let rounds = dtype != dtype.compute() && matches!(self.update, Update::Add | Update::Mul);
        let threads = cx.device.properties().processors * cx.threads_per_block();
        let idles_a_gpu = cx.threads_per_block() > 1 && self.values.len() / entries < threads;
        (rounds && entries > 1) || (idles_a_gpu && entries > MOST_ENTRIES_IN_ORDER)
    }

    fn in_order(&self, cx: &mut Context) -> Result<()> {
        let Lookup { base, first_index, .. } = &self.lookup;
        let run = if cx.threads_per_block() == 1 && !self.lines_are_rows() { HOST_RUN } else { 1 };
        let mut launch = self.launch(IN_ORDER);
        self.lookup
            .bind(&mut launch)
            .offset("indices_entry_step", first_index.strides()[self.axis]);
        let layouts = [self.values.layout(), base, first_index];
        let runs = bind_runs(&mut launch, layouts, &self.line_axes(), run);
        launch.run_each(cx, runs)
    }
}
