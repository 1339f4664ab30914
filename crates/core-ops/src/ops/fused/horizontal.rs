//! One program over many small sets of tensors in one launch, as an optimizer's updates need.

use super::Job;
use super::staged::mask;
use crate::codegen::{Source, source};
use crate::ops::elementwise::lanes;
use crate::runtime::{ARGUMENT_BYTES, Launch};
use crate::{Context, Program, Result, Tensor};

const HORIZONTAL: Source = source!("horizontal", "../elementwise/functions.hip");
const TOTALS: Source = source!("totals");

/// The most jobs in a launch.
pub const MOST_JOBS: usize = 32;
/// Larger tensors keep a device busy on their own.
pub const MOST_SHARED_ELEMENTS: usize = 1 << 22;
/// What a launch passes besides its jobs' operands.
const OTHER_ARGUMENT_BYTES: usize = 64;

/// What the jobs of one launch have in common. Each mask has a bit for each input.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kind {
    single: u32,
    unsigned_zeros: u32,
}

impl Kind {
    /// `None` unless the job's tensors are small flat runs in one order, or single elements, and it
    /// has no fold but the sum of everything.
    pub(super) fn of(program: &Program, job: &Job) -> Option<Self> {
        let len: usize = job.space.iter().product();
        let has_folds = program.fold_axes().next().is_some();
        let is_total = has_folds && job.outputs[0].len() == 1 && program.terms_of_sum().is_some();
        let is_single = |input: &Tensor| input.len() == 1 && len > 1;
        let written = job.outputs.iter().filter(|_| !is_total);
        let mut runs = job.inputs.iter().filter(|it| !is_single(it)).chain(written);
        let layout = runs.next()?.layout();
        let fits = (1..=MOST_SHARED_ELEMENTS).contains(&len)
            && has_folds == is_total
            && !program.reports_faults()
            && layout.len() == len
            && layout.is_dense()
            && runs.all(|tensor| tensor.layout().same_steps(layout));
        fits.then(|| Self {
            single: mask(job.inputs.iter().map(is_single)),
            unsigned_zeros: mask(job.inputs.iter().map(Tensor::has_unsigned_zeros)),
        })
    }

    /// Runs jobs of this kind.
    pub(super) fn run(self, cx: &mut Context, program: &Program, jobs: &[&Job]) -> Result<()> {
        let Job { inputs, scalars, outputs, .. } = jobs[0];
        let index = if cx.device.settings().wide_indices { 8 } else { 4 };
        let numbers: usize = scalars.iter().map(|it| it.dtype().compute().size()).sum();
        let job_bytes = 8 * (inputs.len() + outputs.len()) + numbers + 2 * index;
        let room =
            1 << ((ARGUMENT_BYTES - OTHER_ARGUMENT_BYTES) / job_bytes).min(MOST_JOBS).ilog2();
        let terms = program.terms_of_sum();
        jobs.chunks(room)
            .try_for_each(|jobs| self.launch(cx, terms.as_ref().unwrap_or(program), jobs, room))
    }

    fn launch(self, cx: &mut Context, program: &Program, jobs: &[&Job], room: usize) -> Result<()> {
        let Job { inputs, scalars, outputs, .. } = jobs[0];
        let lanes = lanes(cx, inputs.iter().chain(outputs));
        let (mut lens, mut first_tiles, mut tiles) = ([0; MOST_JOBS], [0; MOST_JOBS], 0);
        for index in 0..room {
            lens[index] = jobs.get(index).map_or(0, |job| job.space.iter().product());
            first_tiles[index] = tiles;
            tiles += lens[index].div_ceil(lanes * cx.threads_per_block());
        }
        let partials = program.sum_dtype().map(|dtype| cx.empty(&[tiles], dtype)).transpose()?;

        let mut launch = Launch::new(HORIZONTAL);
        launch.program(program).constant("LANES", lanes).constant("JOBS", room);
        launch.constant("SINGLE_INPUTS", self.single as usize).constant("SUMS", partials.is_some());
        launch
            .size("tiles", tiles)
            .sizes("first_tile", &first_tiles[..room])
            .sizes("len", &lens[..room]);
        for (at, name) in
            Program::OUTPUT_NAMES[..program.output_dtypes().count()].iter().enumerate()
        {
            launch.array(name, jobs.iter().map(|job| &job.outputs[at]), room, true);
        }
        for (at, name) in Program::INPUT_NAMES[..inputs.len()].iter().enumerate() {
            launch.array(name, jobs.iter().map(|job| &job.inputs[at]), room, false);
        }
        for (at, name) in Program::SCALAR_NAMES[..scalars.len()].iter().enumerate() {
            launch.numbers(name, jobs.iter().map(|job| job.scalars[at]), room);
        }
        if jobs.len() > 1 {
            cx.trace_note(|| format!("{} small groups like this share one launch", jobs.len()));
        }
        let Some(partials) = partials else { return launch.run_blocks(cx, tiles) };
        launch.output("partials", &partials).run_blocks(cx, tiles)?;

        let mut launch = Launch::new(TOTALS);
        launch.input("partials", &partials).array(
            "totals",
            jobs.iter().map(|job| &job.outputs[0]),
            room,
            true,
        );
        launch
            .size("jobs", jobs.len())
            .size("tiles", tiles)
            .sizes("first_tile", &first_tiles[..room]);
        launch.run_blocks(cx, jobs.len())
    }
}
