//! What it takes to compute a value on the spot.

use smallvec::SmallVec;

use crate::ir::{Graph, Id, Op};

type Set = SmallVec<[Id; 8]>;

/// A value that several others read is computed again for each, up to this many functions.
pub(super) const MOST_RECOMPUTED_FUNCTIONS: usize = 12;

/// These leave a kernel room for what merges with it.
const MOST_INNER: usize = 56;
const MOST_LEAVES: usize = 16;
const MOST_SCALARS: usize = 20;

#[derive(Clone, Default)]
pub(super) struct Cone {
    /// The maps and views on the way, with the value itself.
    pub(super) inner: Set,
    /// What those read from memory.
    pub(super) leaves: Set,
}

impl Cone {
    /// `cones` has one for each earlier value that is not in memory.
    pub(super) fn of(graph: &Graph, id: Id, cones: &[Option<Self>]) -> Self {
        let mut cone = Self { inner: Set::from_slice(&[id]), leaves: Set::new() };
        for &input in &graph[id].inputs {
            match &cones[input] {
                Some(other) => {
                    cone.inner.extend_from_slice(&other.inner);
                    cone.leaves.extend_from_slice(&other.leaves);
                }
                None => cone.leaves.push(input),
            }
        }
        for set in [&mut cone.inner, &mut cone.leaves] {
            set.sort_unstable();
            set.dedup();
        }
        cone
    }

    pub(super) fn functions(&self, graph: &Graph) -> usize {
        self.inner.iter().filter(|&&id| matches!(graph[id].op, Op::Map(_))).count()
    }

    pub(super) fn fits_a_kernel(&self, graph: &Graph) -> bool {
        let scalars: usize = self.inner.iter().map(|&id| graph[id].scalars.len()).sum();
        self.inner.len() <= MOST_INNER
            && self.leaves.len() <= MOST_LEAVES
            && scalars <= MOST_SCALARS
    }

    /// Whether computing the value once more costs clearly more than reading it.
    pub(super) fn is_heavy(&self, graph: &Graph, id: Id) -> bool {
        let touched =
            |&leaf: &Id| graph[leaf].len().min(graph[id].len()) * graph[leaf].dtype.size();
        self.leaves.iter().map(touched).sum::<usize>() > graph[id].bytes() / 2 * 3
            || self.functions(graph) > MOST_RECOMPUTED_FUNCTIONS
    }
}
