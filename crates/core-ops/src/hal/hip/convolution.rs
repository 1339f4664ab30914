//! Convolutions: MIOpen's solvers for a problem, and the plan of one.

use burn_miopen_ffi::miopen::{
    self, Algorithm, ConvolutionOperands, ConvolutionShape, Solution, Solver,
};

use super::call::{Memory, Planned, Planner, data_type, layout, supported};
use super::errata::faulty_solver;
use super::library::HipLibrary;
use crate::hal::Choice;
use crate::hal::{
    Candidate, Convolution, Direction, PlanOptions, Role, Scratch, Search, Support, Traits,
};
use crate::{Error, Result};

/// Find has timed its solvers already, so only its closest calls are timed again.
const FINALISTS: usize = 4;
/// The GEMM solvers that make one product of a whole batch, all for 1×1 filters.
const BATCHED_GEMM: [u64; 4] = [88, 90, 95, 96];
/// The direct solver that copies a tile, padded with zeros, to shared memory.
const TILED_DIRECT_FORWARD: u64 = 11;
const ASSEMBLY_CHANNELS_LAST_FORWARD: u64 = 107;

type Listed = Result<Support<Vec<Candidate>>>;

pub fn describe(
    handle: &miopen::Handle,
    conv: &Convolution,
    options: &PlanOptions,
) -> Result<miopen::Convolution> {
    let shape = ConvolutionShape {
        dtype: data_type(conv.dtype),
        layout: layout(conv.format),
        input: &conv.input,
        weight: &conv.weight,
        stride: &conv.stride,
        padding: &conv.padding,
        dilation: &conv.dilation,
        groups: conv.groups,
        deterministic: options.deterministic,
        tf32: options.tf32,
    };
    Ok(miopen::Convolution::new(handle, &shape)?)
}

/// One direction of a convolution, described to MIOpen.
pub struct Solvers<'a> {
    library: &'a HipLibrary,
    conv: &'a Convolution,
    direction: Direction,
    options: &'a PlanOptions,
    described: miopen::Convolution,
}

impl<'a> Solvers<'a> {
    pub fn new(
        library: &'a HipLibrary,
        (conv, direction): (&'a Convolution, Direction),
        options: &'a PlanOptions,
    ) -> Result<Self> {
        let described = describe(&library.miopen, conv, options)?;
        Ok(Self { library, conv, direction, options, described })
    }

    /// What immediate mode offers.
    pub fn listed(&self) -> Listed {
        let mut solutions = supported!(self.described.solutions(native(self.direction))?);
        if let Some(id) = self.options.solver {
            let offered: Vec<_> = solutions.iter().map(Solution::id).collect();
            if !offered.contains(&id) {
                return Err(Error::Invalid(format!(
                    "MIOpen does not offer solver {id} for this problem on this GPU, only {offered:?}"
                )));
            }
            solutions.retain(|solution| solution.id() == id);
        }
        Ok(Support::Yes(self.usable(&solutions)))
    }

    /// What Find offers, which includes the solvers that are compiled for one shape.
    pub fn found(&self, planner: &Planner, scratch: &mut dyn Scratch) -> Listed {
        // Find would run the GEMM solvers, and rocBLAS abort.
        if self.library.rocblas.missing_kernels().is_some() {
            return self.listed();
        }
        let direction = native(self.direction);
        // MIOpen's own figure can be that of its first guess alone.
        let listed = supported!(self.described.solutions(direction)?);
        let (own, limit) = (
            supported!(self.described.find_workspace_bytes(direction)?),
            self.options.workspace_limit,
        );
        let wanted = listed.iter().map(Solution::workspace_bytes).filter(|&it| it <= limit);
        let loan = planner.borrow(scratch, wanted.fold(own.min(limit), usize::max))?;
        let (memory, exhaustive) = (loan.memory(), self.options.search == Search::Exhaustive);
        let found =
            self.described.find(operands(&memory, direction), memory.workspace(), exhaustive);
        let mut found = supported!(found?);
        // Where a database has the problem, Find gives only its best, and the list has the others.
        for listed in supported!(self.described.solutions(direction)?) {
            if !found.iter().any(|it| it.id() == listed.id()) {
                found.push(listed);
            }
        }
        let mut candidates = self.usable(&found);
        candidates.retain(|it| it.fits(self.options));
        candidates.truncate(FINALISTS);
        Ok(Support::Yes(candidates))
    }

    pub fn build(&self, planner: Planner, choice: &Choice) -> Planned {
        let (id, direction) = (u64::from(choice.id), native(self.direction));
        let solution = match choice.family.filter(|_| !choice.imported) {
            // SAFETY: `choice_of` made it on this machine, and the store's key and checksum hold.
            Some(family) => unsafe {
                self.described.known_solution(direction, id, family, choice.workspace)
            },
            // MIOpen runs any solver that it is told to, and only its list says that one applies.
            None => {
                let listed = supported!(self.described.solutions(direction)?);
                match listed.into_iter().find(|it| it.id() == id) {
                    Some(listed) => listed,
                    None => {
                        return Ok(Support::No("MIOpen does not list that solver for it".into()));
                    }
                }
            }
        };
        let refusal = self.refusal(&solution);
        if let Some(reason) = refusal.or(over_limit(solution.workspace_bytes(), self.options)) {
            return Ok(Support::No(reason));
        }
        let is_gemm = solution.algorithm() == Algorithm::GEMM;
        // Their workspace holds columns, or the parts of a sum. The kernel that joins those clamps.
        let joins_parts = is_gemm && self.direction == Direction::BackwardData
            || solution.id() == ASSEMBLY_CHANNELS_LAST_FORWARD;
        let traits = Traits {
            is_naive: solution.is_naive(),
            // The GEMM solvers add one product per sample to the weight's gradient.
            rounds_after_each_sample: is_gemm && self.direction == Direction::BackwardWeight,
            clamps_overflow: joins_parts && solution.workspace_bytes() > 0,
            spreads_non_finite: matches!(
                solution.algorithm(),
                Algorithm::WINOGRAD | Algorithm::FFT
            ),
            // Only a direct solver may test each tap. The GEMM solvers scatter a data gradient.
            has_exact_edges: match self.direction {
                Direction::BackwardData => is_gemm,
                _ => solution.algorithm() != Algorithm::DIRECT || id == TILED_DIRECT_FORWARD,
            },
            ..Traits::default()
        };
        let planner = Planner { traits, choice: choice_of(&solution), ..planner };
        let solver: Solver = supported!(solution.compile()?);
        planner.plan(solver.workspace_bytes(), move |memory: &Memory| {
            solver.run(operands(memory, direction), memory.workspace())
        })
    }

    fn usable(&self, solutions: &[Solution]) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for solution in solutions {
            match self.refusal(solution) {
                Some(reason) => log::info!("passing over a solver for {:?}: {reason}", self.conv),
                None => candidates.push(Candidate {
                    choice: choice_of(solution),
                    is_naive: solution.is_naive(),
                    loops_over_samples: solution.algorithm() == Algorithm::GEMM
                        && (self.conv.groups > 1 || !BATCHED_GEMM.contains(&solution.id())),
                    // Immediate mode only looks into MIOpen's databases, which may learn better.
                    is_worth_storing: false,
                }),
            }
        }
        candidates
    }

    fn refusal(&self, solution: &Solution) -> Option<String> {
        let no_gemm = self.library.rocblas.missing_kernels();
        let no_gemm = no_gemm.filter(|_| solution.algorithm() == Algorithm::GEMM);
        let fault =
            || faulty_solver(&self.library.installation, solution.id(), self.conv, self.direction);
        no_gemm.or_else(fault).map(String::from)
    }
}

fn choice_of(solution: &Solution) -> Option<Choice> {
    let (id, family) = (solution.id().try_into().ok()?, Some(solution.algorithm().number()));
    Some(Choice { id, family, workspace: solution.workspace_bytes(), ..Choice::default() })
}

fn native(direction: Direction) -> miopen::Direction {
    match direction {
        Direction::Forward => miopen::Direction::Forward,
        Direction::BackwardData => miopen::Direction::BackwardData,
        Direction::BackwardWeight => miopen::Direction::BackwardWeight,
    }
}

/// The reason to refuse a workspace, if it is too large.
pub fn over_limit(bytes: usize, options: &PlanOptions) -> Option<String> {
    let limit = options.workspace_limit;
    (bytes > limit).then(|| format!("a workspace of {bytes} bytes is over the limit of {limit}"))
}

fn operands<'a>(memory: &Memory<'a>, direction: miopen::Direction) -> ConvolutionOperands<'a> {
    match direction {
        miopen::Direction::Forward => ConvolutionOperands::Forward {
            input: memory.read(Role::Input),
            weight: memory.read(Role::Weight),
            output: memory.write(Role::Output),
        },
        miopen::Direction::BackwardData => ConvolutionOperands::BackwardData {
            input_grad: memory.write(Role::InputGrad),
            weight: memory.read(Role::Weight),
            output_grad: memory.read(Role::OutputGrad),
        },
        miopen::Direction::BackwardWeight => ConvolutionOperands::BackwardWeight {
            input: memory.read(Role::Input),
            weight_grad: memory.write(Role::WeightGrad),
            output_grad: memory.read(Role::OutputGrad),
        },
    }
}
