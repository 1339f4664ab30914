//! Matrix products. A choice is a place in hipBLASLt's list, and rocBLAS takes none.

use burn_miopen_ffi::hipblaslt::{self, Algorithm, Product};
use burn_miopen_ffi::rocblas::{Gemm, GemmShape, Handle, Matrix};
use burn_miopen_ffi::{self as ffi, hip};

use super::call::{Memory, Planned, Planner, data_type, supported};
use super::library::HipLibrary;
use super::{Stack, capabilities, search_path};
use crate::Result;
use crate::hal::{
    Candidate, Choice, MOST_PRODUCT_CANDIDATES, Matmul, MatrixLayout, PlanOptions, Problem, Role,
    Support,
};

/// What AMD recommends for gfx942.
const MOST_WORKSPACE: usize = 128 << 20;

/// Without it, rocBLAS takes every product.
pub fn open_hipblaslt(stack: &Stack, stream: &hip::Stream) -> Option<hipblaslt::Handle> {
    let open = || -> ffi::Result<_> {
        if capabilities::tile_registers(stream.device().properties()?.architecture()).is_none() {
            return Ok(Support::No("it does not support this GPU".into()));
        }
        hipblaslt::Handle::new(&hipblaslt::Library::load(&search_path(), &stack.hip)?, stream)
    };
    match open().unwrap_or_else(|error| Support::No(error.to_string())) {
        Support::Yes(handle) => Some(handle),
        Support::No(reason) => {
            log::info!("matrix products go without hipBLASLt: {reason}");
            None
        }
    }
}

pub fn plan(handle: &Handle, planner: Planner, product: &Matmul, options: &PlanOptions) -> Planned {
    let gemm = supported!(Gemm::new(handle, shape(product, options))?);
    planner.plan(0, move |memory: &Memory| {
        gemm.run(memory.read(Role::Input), memory.read(Role::Weight), memory.write(Role::Output))
            .map(Support::Yes)
    })
}

pub fn candidates(
    library: &HipLibrary,
    request: (&Problem, &PlanOptions),
) -> Result<Support<Vec<Candidate>>> {
    let (_, algorithms) = supported!(describe(library, request)?);
    Ok(Candidate::ranked(algorithms.iter().map(Algorithm::workspace_bytes)))
}

pub fn plan_choice(
    library: &HipLibrary,
    mut planner: Planner,
    request: (&Problem, &PlanOptions),
    choice: Option<&Choice>,
) -> Planned {
    let (mut product, algorithms) = supported!(describe(library, request)?);
    let Some((id, &algorithm)) =
        choice.and_then(|it| Some((it.id, algorithms.get(it.id as usize)?)))
    else {
        return Ok(Support::No("hipBLASLt lists no such algorithm".into()));
    };
    let (workspace, (_, epilogue)) =
        (algorithm.workspace_bytes(), request.0.product().expect("it was described"));
    (planner.choice, planner.traits.needs_trial) =
        (Some(Choice { id, workspace, ..Choice::default() }), false);
    planner.plan(workspace, move |memory: &Memory| {
        let operands = hipblaslt::Operands {
            lhs: memory.read(Role::Input),
            rhs: memory.read(Role::Weight),
            bias: epilogue.bias.then(|| memory.read(Role::Bias)),
            residual: epilogue.residual.then(|| memory.read(Role::Residual)),
            output: memory.write(Role::Output),
            bias_gradient: epilogue.bias_gradient.then(|| memory.write(Role::ShiftGrad)),
            workspace: memory.workspace(),
        };
        product.run(&algorithm, operands).map(Support::Yes)
    })
}

fn describe(
    library: &HipLibrary,
    (problem, options): (&Problem, &PlanOptions),
) -> Result<Support<(Product, Vec<Algorithm>)>> {
    let (Some(handle), Some((product, epilogue))) = (&library.hipblaslt, problem.product()) else {
        return Ok(Support::No("there is no hipBLASLt for this GPU".into()));
    };
    let product = supported!(Product::new(handle, shape(product, options), epilogue)?);
    let algorithms =
        product.algorithms(MOST_PRODUCT_CANDIDATES, options.workspace_limit.min(MOST_WORKSPACE))?;
    Ok(Support::Yes((product, algorithms)))
}

fn shape(&Matmul { dtype, batch, m, n, k, lhs, rhs }: &Matmul, options: &PlanOptions) -> GemmShape {
    let [lhs, rhs] = [lhs, rhs].map(|MatrixLayout { column_major, leading, batch_stride }| {
        Matrix { column_major, leading, batch_stride }
    });
    GemmShape {
        dtype: data_type(dtype),
        batch,
        m,
        n,
        k,
        lhs,
        rhs,
        deterministic: options.deterministic,
        tf32: options.tf32,
    }
}
