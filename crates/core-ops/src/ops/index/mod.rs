//! Reading and updating a tensor at positions that another tensor holds.
//!
//! Every such operation pairs the elements of a *packed* tensor (the result of a gather, the
//! values of a scatter) with elements of an *indexed* one. `Lookup` says how, for all of them.

mod gather;
mod grouped;
mod scatter;

pub use gather::gather;
pub use scatter::{Update, scatter};

use crate::base::layout::coalesce_all;
use crate::runtime::Launch;
use crate::{Dims, Layout, Tensor};

/// On `host`, how many elements of a row share one computation of their offsets.
const HOST_RUN: usize = 256;

/// What the indices point at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Indexing {
    /// Each is one element's position along this axis. They have the packed tensor's shape.
    Elements(usize),
    /// Each is a whole slice's position along this axis. They form a vector.
    Slices(usize),
    /// Their last axis holds the coordinates of a slice in the leading axes.
    Tuples,
}

impl Indexing {
    /// The shape of the packed tensor.
    pub fn packed_shape(self, indexed: &[usize], indices: &[usize]) -> Dims {
        match self {
            Self::Elements(_) => indices.into(),
            Self::Slices(axis) => {
                let mut shape = Dims::from(indexed);
                shape[axis] = indices[0];
                shape
            }
            Self::Tuples => {
                let (&coordinates, batch) = indices.split_last().expect("a tensor has an axis");
                batch.iter().chain(&indexed[coordinates..]).copied().collect()
            }
        }
    }
}

/// Where the partner of each packed element lies. Both layouts have the packed shape.
struct Lookup<'a> {
    indices: &'a Tensor,
    /// Of the partner, if all its indices were zero.
    base: Layout,
    /// Of the first of its indices.
    first_index: Layout,
    /// From each of its indices to the next.
    tuple_step: isize,
    /// The axes that the indices run along.
    indexed_axes: Layout,
}

impl<'a> Lookup<'a> {
    fn new(indexing: Indexing, indexed: &Layout, indices: &'a Tensor) -> Self {
        let shape = indexing.packed_shape(indexed.shape(), indices.shape());
        let all = |axes: std::ops::Range<usize>| axes.collect::<Dims>();
        // Repeats a layout along new axes, after its own, from `first` on.
        let spread = |layout: &Layout, first: usize| {
            let mut padded = Dims::from(layout.shape());
            padded.resize(shape.len() - first, 1);
            layout.reshape(&padded).expect("a unit axis never needs a copy").expand(&shape)
        };
        let along = |axis| (indexed.narrow(axis, 0, 1), indexed.permute(&[axis]), 0);
        let last = indices.rank() - 1;
        let (base, indexed_axes, tuple_step) = match indexing {
            Indexing::Elements(axis) | Indexing::Slices(axis) => along(axis),
            Indexing::Tuples => {
                let coordinates = indices.shape()[last];
                let slice = indexed.permute(&all(coordinates..indexed.shape().len()));
                (slice, indexed.permute(&all(0..coordinates)), indices.layout().strides()[last])
            }
        };
        let first_index = match indexing {
            Indexing::Elements(_) => indices.layout().clone(),
            Indexing::Slices(axis) => spread(indices.layout(), axis),
            Indexing::Tuples => spread(&indices.layout().permute(&all(0..last)), 0),
        };
        Self { indices, base: base.expand(&shape), first_index, tuple_step, indexed_axes }
    }

    /// Declares what `lookup.hip` needs.
    fn bind<'l>(&self, launch: &'l mut Launch) -> &'l mut Launch {
        launch
            .input("indices", self.indices)
            .constant("COORDINATES", self.indexed_axes.shape().len())
            .axes("indexed", &self.indexed_axes)
            .offset("tuple_step", self.tuple_step)
            .reports_faults()
    }
}

/// Cuts layouts of one shape into runs of at most `run` evenly spaced elements, for `runs.hip`, and
/// returns how many there are. `order` lists the axes to visit, the slowest first.
fn bind_runs(launch: &mut Launch, layouts: [&Layout; 3], order: &[usize], run: usize) -> usize {
    let mut layouts = layouts.map(|layout| layout.permute(order));
    coalesce_all(&mut layouts);
    let last = layouts[0].shape().len() - 1;
    let row = layouts[0].shape()[last];
    let names = [("packed", "packed_step"), ("base", "base_step"), ("indices", "indices_step")];
    for (layout, (walk, step)) in layouts.iter().zip(names) {
        launch.walk(walk, &layout.narrow(last, 0, 1)).offset(step, layout.strides()[last]);
    }
    let runs_per_row = row.div_ceil(run);
    let runs = layouts[0].len() / row * runs_per_row;
    launch.size("row", row).size("run", run).size("runs_per_row", runs_per_row).size("runs", runs);
    runs
}
