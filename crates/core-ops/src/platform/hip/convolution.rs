//! Convolutions: choosing a solver that fits, builds and runs.

use burn_miopen_ffi::miopen::{
    self, Algorithm, ConvolutionOperands, ConvolutionShape, Solution, Solver,
};

use super::call::{Memory, Planned, Planner, data_type, layout, supported};
use super::library::HipLibrary;
use crate::Result;
use crate::platform::{Convolution, Direction, PlanOptions, Role, Search, Support};
use crate::store::Choice;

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

pub fn plan(
    library: &HipLibrary,
    planner: &mut Planner,
    conv: &Convolution,
    direction: Direction,
    options: &PlanOptions,
) -> Planned {
    let described = describe(&library.miopen, conv, options)?;
    let direction = native(direction);
    let no_gemm = library.rocblas.missing_kernels();

    // Find would run the GEMM solvers, and rocBLAS abort. It also picks by the clock, or from a
    // record that does not say whether its solvers are deterministic.
    if options.search != Search::Immediate && no_gemm.is_none() && !options.deterministic {
        match find(planner, &described, direction, options)? {
            Support::No(reason) => log::warn!("using immediate mode for {conv:?}: {reason}"),
            found => return Ok(found),
        }
    }

    // Immediate mode only looks into MIOpen's databases, which may learn better. Nothing is stored.
    planner.choice = None;
    let mut passed_over = Vec::new();
    let mut solutions = supported!(described.solutions(direction)?);
    if let Some(id) = options.solver {
        let offered: Vec<_> = solutions.iter().map(Solution::id).collect();
        if !offered.contains(&id) {
            return Err(crate::Error::Invalid(format!(
                "MIOpen does not offer solver {id} for this problem on this GPU, only {offered:?}"
            )));
        }
        solutions.retain(|solution| solution.id() == id);
    }
    for solution in solutions {
        let reason = match try_solution(library, planner, solution, direction, options)? {
            Support::No(reason) => reason,
            plan => return Ok(plan),
        };
        log::info!("passing over a solver for {direction:?} of {conv:?}: {reason}");
        passed_over.push(reason);
    }
    Ok(Support::No(format!("MIOpen has no usable solver; passed over: {passed_over:?}")))
}

/// The plan of a solver that Find chose in an earlier process.
pub fn restore(
    library: &HipLibrary,
    planner: &mut Planner,
    (conv, direction): (&Convolution, Direction),
    options: &PlanOptions,
    choice: &Choice,
) -> Planned {
    let (described, direction) = (describe(&library.miopen, conv, options)?, native(direction));
    let id = u64::from(choice.id);
    let solution = match choice.family.filter(|_| !choice.imported) {
        // SAFETY: `choice_of` made it on this machine, and the store's key and checksum hold.
        Some(family) => unsafe {
            described.known_solution(direction, id, family, choice.workspace)
        },
        // MIOpen runs any solver that it is told to, and its list is the only word that one applies.
        None => match supported!(described.solutions(direction)?)
            .into_iter()
            .find(|it| it.id() == id)
        {
            Some(listed) => listed,
            None => return Ok(Support::No("MIOpen does not list that solver for it".to_owned())),
        },
    };
    planner.choice = choice_of(&solution);
    try_solution(library, planner, solution, direction, options)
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

fn try_solution(
    library: &HipLibrary,
    planner: &mut Planner,
    solution: Solution,
    direction: miopen::Direction,
    options: &PlanOptions,
) -> Planned {
    match (library.rocblas.missing_kernels(), over_limit(solution.workspace_bytes(), options)) {
        (Some(reason), _) if solution.algorithm() == Algorithm::GEMM => {
            Ok(Support::No(reason.into()))
        }
        (_, Some(reason)) => Ok(Support::No(reason)),
        _ => try_solver(planner, supported!(solution.compile()?), direction),
    }
}

/// The reason to refuse a workspace, if it is too large.
pub fn over_limit(bytes: usize, options: &PlanOptions) -> Option<String> {
    let limit = options.workspace_limit;
    (bytes > limit).then(|| format!("a workspace of {bytes} bytes is over the limit of {limit}"))
}

fn find(
    planner: &mut Planner,
    described: &miopen::Convolution,
    direction: miopen::Direction,
    options: &PlanOptions,
) -> Planned {
    let wanted = supported!(described.find_workspace_bytes(direction)?);
    let memory = planner.scratch(wanted.min(options.workspace_limit))?;
    let exhaustive = options.search == Search::Exhaustive;
    let solvers =
        supported!(described.find(operands(&memory, direction), memory.workspace(), exhaustive)?);
    for solution in solvers {
        planner.choice = choice_of(&solution);
        if solution.workspace_bytes() <= options.workspace_limit
            && let burn_miopen_ffi::Outcome::Supported(solver) = solution.compile()?
            && let plan @ Support::Yes(_) = try_solver(planner, solver, direction)?
        {
            return Ok(plan);
        }
    }
    Ok(Support::No("Find gave no solver that runs within the workspace limit".into()))
}

fn try_solver(planner: &mut Planner, solver: Solver, direction: miopen::Direction) -> Planned {
    // The GEMM solvers add one product per sample to the weight's gradient.
    planner.rounds_after_each_sample =
        direction == miopen::Direction::BackwardWeight && solver.algorithm() == Algorithm::GEMM;
    // Their workspace holds columns, and the kernel that folds those clamps its sums from above.
    planner.clamps_overflow = direction == miopen::Direction::BackwardData
        && solver.algorithm() == Algorithm::GEMM
        && solver.workspace_bytes() > 0;
    planner.tried(solver.workspace_bytes(), move |memory: &Memory| {
        solver.run(operands(memory, direction), memory.workspace())
    })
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
