//! MIOpen and rocBLAS on one stream.

use burn_miopen_ffi::{hip, miopen, rocblas};

use super::call::{Planned, Planner};
use super::shape_budget::ShapeBudget;
use super::{Stack, convolution, fused, matmul, norm, pointwise, workarounds};
use crate::Result;
use crate::platform::{Library, PlanOptions, Problem, Scratch, Support};
use crate::store::Choice;

pub struct HipLibrary {
    pub miopen: miopen::Handle,
    pub rocblas: rocblas::Handle,
    miopen_version: [usize; 3],
    shapes: ShapeBudget,
}

impl HipLibrary {
    pub fn new(stack: &Stack, stream: &hip::Stream) -> Result<Self> {
        let miopen = miopen::Handle::new(&stack.miopen, stream)?;
        workarounds::open_fusion_database(&miopen, stack.miopen.version()?)?;
        Ok(Self {
            miopen,
            rocblas: rocblas::Handle::new(&stack.rocblas, stream)?,
            miopen_version: stack.miopen.version()?,
            shapes: ShapeBudget::default(),
        })
    }

    fn plan_or_refuse(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
        scratch: &mut dyn Scratch,
    ) -> Planned {
        let refusal = workarounds::refusal(problem, self.miopen_version)
            .or_else(|| self.shapes.refusal(problem));
        if let Some(reason) = refusal {
            return Ok(Support::No(reason));
        }
        let (miopen, planner) =
            (&self.miopen, &mut Planner::new(self.miopen.stream(), problem, scratch));
        match problem {
            Problem::Convolution(conv, direction) => {
                convolution::plan(self, planner, conv, *direction, options)
            }
            Problem::BatchNorm(norm, mode) => norm::plan(miopen, planner, norm, *mode),
            Problem::Activation(flat) => pointwise::forward(miopen, planner, flat),
            Problem::ActivationBackward(flat) => pointwise::backward(miopen, planner, flat),
            Problem::FusedConvolution(fused) => fused::plan(miopen, planner, fused, options),
            Problem::FusedNorm(norm, mode, activation) => {
                fused::norm(miopen, planner, norm, *mode, *activation, options)
            }
            Problem::Matmul(product) => matmul::plan(&self.rocblas, planner, product, options),
        }
    }
}

impl Library for HipLibrary {
    fn plan(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
        scratch: &mut dyn Scratch,
    ) -> Planned {
        match (self.plan_or_refuse(problem, options, scratch)?, problem, options.solver) {
            // A fallback would pass for the solver that was asked for.
            (Support::No(reason), Problem::Convolution(..), Some(id)) => {
                Err(crate::Error::Invalid(format!("solver {id} cannot run this problem: {reason}")))
            }
            (planned, ..) => Ok(planned),
        }
    }

    fn restore(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
        choice: &Choice,
        _code: Option<&[u8]>,
        scratch: &mut dyn Scratch,
    ) -> Planned {
        match (problem, workarounds::refusal(problem, self.miopen_version)) {
            (Problem::Convolution(conv, direction), None) => {
                let planner = &mut Planner::new(self.miopen.stream(), problem, scratch);
                convolution::restore(self, planner, (conv, *direction), options, choice)
            }
            (_, reason) => {
                Ok(Support::No(reason.unwrap_or("MIOpen takes no choice for it".into())))
            }
        }
    }
}
