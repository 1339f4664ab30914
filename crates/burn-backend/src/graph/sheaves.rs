//! Small chains that run the same program wait for each other, and share one launch.

use std::sync::Arc;

use burn_miopen_core::ops::elementwise::{Job, MOST_JOBS, run_together};
use burn_miopen_core::{Context, Program};

use super::Batch;
use super::chains::Outputs;
use super::execute::report;
use crate::fusion::{Group, Scalars};

/// Keeps the search for a chain's sheaf short, and what the waiting chains hold small.
const MOST_SHEAVES: usize = 8;

/// The chains of a batch that have started, and wait for their launch.
pub(super) struct Sheaves {
    sheaves: Vec<Sheaf>,
    /// For each item of the batch, whether it reads what a waiting chain writes.
    is_reader: Vec<bool>,
    is_open: bool,
}

struct Sheaf {
    program: Program,
    scalars: Scalars,
    jobs: Vec<Job>,
    outputs: Vec<Outputs>,
}

impl Sheaves {
    pub(super) fn new(items: usize, is_open: bool) -> Self {
        Self { sheaves: Vec::new(), is_reader: vec![false; items], is_open }
    }

    pub(super) fn takes(&self, program: &Program, job: &Job) -> bool {
        self.is_open && job.can_share(program)
    }

    pub(super) fn note_readers(&mut self, batch: &Batch, group: &Group) {
        let readers = group.members.iter().flat_map(|&member| &batch.items[member].users);
        readers.for_each(|&reader| self.is_reader[reader] = true);
    }

    pub(super) fn is_awaited_by(&self, group: &Group) -> bool {
        group.all().any(|index| self.is_reader[index])
    }

    pub(super) fn add(
        &mut self,
        cx: &mut Context,
        program: &Program,
        scalars: &Scalars,
        job: Job,
        outputs: Outputs,
    ) {
        // A capture takes the launches of one lane.
        let is_alike = |it: &Sheaf| {
            it.scalars == *scalars
                && it.program == *program
                && Arc::ptr_eq(&it.outputs[0].last.lane, &outputs.last.lane)
        };
        let at = self.sheaves.iter().position(is_alike).unwrap_or_else(|| {
            if self.sheaves.len() == MOST_SHEAVES {
                self.sheaves.remove(0).run(cx);
            }
            let (jobs, outputs) = (Vec::with_capacity(MOST_JOBS), Vec::with_capacity(MOST_JOBS));
            self.sheaves.push(Sheaf {
                program: program.clone(),
                scalars: scalars.clone(),
                jobs,
                outputs,
            });
            self.sheaves.len() - 1
        });
        let sheaf = &mut self.sheaves[at];
        sheaf.jobs.push(job);
        sheaf.outputs.push(outputs);
        if sheaf.jobs.len() == MOST_JOBS {
            self.sheaves.remove(at).run(cx);
        }
    }

    pub(super) fn run(&mut self, cx: &mut Context) {
        self.sheaves.drain(..).for_each(|sheaf| sheaf.run(cx));
        self.is_reader.fill(false);
    }
}

impl Sheaf {
    fn run(self, cx: &mut Context) {
        let first = &self.outputs[0].last;
        cx.begin(first.name, &first.lane.faults);
        let ran = report(first, run_together(cx, &self.program, &self.scalars, &self.jobs));
        for (job, outputs) in self.jobs.into_iter().zip(self.outputs) {
            outputs.finish(cx, ran.clone().map(|()| job.outputs));
        }
    }
}
