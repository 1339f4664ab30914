//! MIOpen, rocBLAS and hipBLASLt on one stream.

use burn_miopen_ffi::{hip, hipblaslt, miopen, rocblas};

use super::call::{Planned, Planner};
use super::convolution::Solvers;
use super::errata::Installation;
use super::shape_budget::ShapeBudget;
use super::{Stack, fused, matmul, norm, pointwise, workarounds};
use crate::hal::Choice;
use crate::hal::{Candidate, Library, PlanOptions, Problem, Scratch, Support};
use crate::{Error, Result};

pub struct HipLibrary {
    pub miopen: miopen::Handle,
    pub rocblas: rocblas::Handle,
    pub hipblaslt: Option<hipblaslt::Handle>,
    pub installation: Installation,
    shapes: ShapeBudget,
}

impl HipLibrary {
    pub fn new(stack: &Stack, stream: &hip::Stream) -> Result<Self> {
        let architecture = stream.device().properties()?.architecture().into();
        let miopen = miopen::Handle::new(&stack.miopen, stream)?;
        workarounds::open_fusion_database(&miopen)?;
        Ok(Self {
            miopen,
            rocblas: rocblas::Handle::new(&stack.rocblas, stream)?,
            hipblaslt: matmul::open_hipblaslt(stack, stream),
            installation: Installation {
                miopen: stack.miopen.version()?,
                rocm: stack.hip.release()?,
                architecture,
            },
            shapes: ShapeBudget::default(),
        })
    }

    fn refusal(&self, problem: &Problem) -> Option<String> {
        workarounds::refusal(problem, self.installation.miopen)
    }

    fn plan(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
        choice: Option<&Choice>,
    ) -> Planned {
        if let Some(reason) = self.refusal(problem).or_else(|| self.shapes.refusal(problem)) {
            return Ok(Support::No(reason));
        }
        let (miopen, planner) = (&self.miopen, Planner::new(self.miopen.stream(), problem));
        match (problem, choice) {
            (Problem::Convolution(conv, direction), Some(choice)) => {
                Solvers::new(self, (conv, *direction), options)?.build(planner, choice)
            }
            (Problem::Convolution(..), None) => Ok(Support::No("no solver is named".into())),
            (Problem::Matmul(product), None) => {
                matmul::plan(&self.rocblas, planner, product, options)
            }
            (Problem::Matmul(_) | Problem::FusedMatmul(..), _) => {
                matmul::plan_choice(self, planner, (problem, options), choice)
            }
            (_, Some(_)) => Ok(Support::No("MIOpen takes no choice for it".into())),
            (Problem::BatchNorm(norm, mode), _) => norm::plan(miopen, planner, norm, *mode),
            (Problem::Activation(flat), _) => pointwise::forward(miopen, planner, flat),
            (Problem::ActivationBackward(flat), _) => pointwise::backward(miopen, planner, flat),
            (Problem::FusedConvolution(fused), _) => fused::plan(miopen, planner, fused, options),
            (Problem::FusedNorm(norm, mode, activation), _) => {
                fused::norm(miopen, planner, norm, *mode, *activation, options)
            }
        }
    }
}

/// A fallback would pass for the solver that was asked for.
fn insist<T>(problem: &Problem, options: &PlanOptions, answer: Support<T>) -> Result<Support<T>> {
    match (answer, problem, options.solver) {
        (Support::No(reason), Problem::Convolution(..), Some(id)) => {
            Err(Error::Invalid(format!("solver {id} cannot run this problem: {reason}")))
        }
        (answer, ..) => Ok(answer),
    }
}

impl Library for HipLibrary {
    fn candidates(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
    ) -> Result<Support<Vec<Candidate>>> {
        let answer = match (self.refusal(problem), problem) {
            (Some(reason), _) => Support::No(reason),
            (None, Problem::Convolution(conv, direction)) => {
                Solvers::new(self, (conv, *direction), options)?.listed()?
            }
            (None, Problem::FusedMatmul(..)) => matmul::candidates(self, (problem, options))?,
            (None, _) => Candidate::only(),
        };
        insist(problem, options, answer)
    }

    fn search(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
        scratch: &mut dyn Scratch,
    ) -> Result<Support<Vec<Candidate>>> {
        match (self.refusal(problem), problem) {
            (None, Problem::Convolution(conv, direction)) => {
                let planner = Planner::new(self.miopen.stream(), problem);
                Solvers::new(self, (conv, *direction), options)?.found(&planner, scratch)
            }
            (None, Problem::Matmul(_)) => {
                Ok(Candidate::beside_default(matmul::candidates(self, (problem, options))?))
            }
            _ => self.candidates(problem, options),
        }
    }

    fn build(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
        choice: Option<&Choice>,
        _code: Option<&[u8]>,
    ) -> Planned {
        insist(problem, options, self.plan(problem, options, choice)?)
    }
}
