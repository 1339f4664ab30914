//! Matrix products.

use crate::hal::Support;
use burn_miopen_ffi::rocblas::{Gemm, GemmShape, Handle, Matrix};

use super::call::{Memory, Planned, Planner, data_type, supported};
use crate::hal::{Matmul, MatrixLayout, PlanOptions, Role};

pub fn plan(handle: &Handle, planner: Planner, product: &Matmul, options: &PlanOptions) -> Planned {
    let Matmul { dtype, batch, m, n, k, lhs, rhs } = *product;
    let [lhs, rhs] = [lhs, rhs].map(|MatrixLayout { column_major, leading, batch_stride }| {
        Matrix { column_major, leading, batch_stride }
    });
    let (dtype, deterministic, tf32) = (data_type(dtype), options.deterministic, options.tf32);
    let gemm = supported!(Gemm::new(
        handle,
        GemmShape { dtype, batch, m, n, k, lhs, rhs, deterministic, tf32 }
    )?);
    planner.plan(0, move |memory: &Memory| {
        gemm.run(memory.read(Role::Input), memory.read(Role::Weight), memory.write(Role::Output))
            .map(Support::Yes)
    })
}
