//! The kernels that the fusion passes form: a [`Program`] over an iteration *space*.
//!
//! Every operand has the axes of the space, with an extent of 1 where it does not vary.

mod horizontal;
mod outputs;
mod staged;

pub use horizontal::{MOST_JOBS, MOST_SHARED_ELEMENTS};
pub use outputs::{Output, Preference};
use smallvec::{SmallVec, smallvec};
pub use staged::LONGEST_HELD_LINE;
pub(super) use staged::Tiling;

use super::elementwise;
use crate::{Context, Dims, Number, Program, Result, Tensors};

/// One set of a program's operands.
pub struct Job {
    /// What it iterates over.
    pub space: Dims,
    /// What it reads.
    pub inputs: Tensors,
    /// The program's scalars.
    pub scalars: SmallVec<[Number; 8]>,
    /// What it writes: at least one.
    pub outputs: Tensors,
}

/// Runs jobs of which none reads what another writes. Small ones share launches.
pub fn run(cx: &mut Context, program: &Program, jobs: &[Job]) -> Result<()> {
    let has_folds = program.fold_axes().next().is_some();
    let mut kinds: SmallVec<[(_, SmallVec<[&Job; 1]>); 1]> = SmallVec::new();
    for job in jobs {
        let kind = horizontal::Kind::of(program, job);
        match kinds.iter_mut().find(|(known, _)| kind.is_some() && *known == kind) {
            Some((_, alike)) => alike.push(job),
            None => kinds.push((kind, smallvec![job])),
        }
    }
    kinds.iter().try_for_each(|(kind, alike)| match kind {
        // Also for one job, so that a step compiles nothing new when its batches are cut elsewhere.
        Some(kind) if alike.len() > 1 || !has_folds => kind.run(cx, program, alike),
        _ => run_alone(cx, program, alike[0]),
    })
}

fn run_alone(cx: &mut Context, program: &Program, job: &Job) -> Result<()> {
    match program.fold_axes().next() {
        Some(_) => staged::run(cx, program, job),
        None => elementwise::run_into(cx, program, &job.inputs, &job.scalars, &job.outputs),
    }
}
