//! Sends each problem to cuDNN, cuBLAS or cuBLASLt.

use std::sync::Arc;

use super::cublas::{Cublas, MatmulPlan};
use super::cublaslt::{CublasLt, Product};
use super::cudnn::{self, ActivationPlan, BatchNormPlan, Cudnn, Graph};
use super::status::{Attempt, Failure, narrow, support};
use super::stream::Stream;
use crate::Result;
use crate::hal::Choice;
use crate::hal::{Candidate, Library, Plan, PlanOptions, Problem, Scratch, Support};

pub(super) struct CudaLibrary {
    stream: Stream,
    cudnn: Arc<Cudnn>,
    cublas: Arc<Cublas>,
    cublaslt: Arc<CublasLt>,
}

impl CudaLibrary {
    pub fn new(stream: &Stream) -> Result<Self> {
        let (cudnn, cublas) = (Cudnn::new(stream)?.into(), Cublas::new(stream)?.into());
        Ok(Self { stream: stream.clone(), cudnn, cublas, cublaslt: CublasLt::new(stream)?.into() })
    }

    pub fn versions(&self) -> Result<Vec<String>> {
        Ok(vec![self.cudnn.version(), self.cublas.version()?])
    }

    fn plan(
        &self,
        problem: &Problem,
        options: &PlanOptions,
        choice: Option<&Choice>,
        code: Option<&[u8]>,
    ) -> Attempt<Box<dyn Plan>> {
        check_sizes(problem)?;
        let handle = &self.cudnn;
        Ok(match problem {
            Problem::Convolution(..) | Problem::FusedConvolution(_) => {
                let choice = choice.ok_or_else(|| Failure::Refused("no engine is named".into()))?;
                let plan =
                    cudnn::build_engine(problem, self.graph(problem)?, options, choice, code);
                Box::new(plan.map_err(Failure::into_refusal)?)
            }
            Problem::BatchNorm(norm, mode) => {
                Box::new(BatchNormPlan::new(handle, norm, *mode, options)?)
            }
            Problem::FusedNorm(..) => {
                return Err(Failure::Refused(
                    "cuDNN is not used to fuse a norm with its activation".to_owned(),
                ));
            }
            Problem::Activation(flat) => Box::new(ActivationPlan::forward(handle, flat)?),
            Problem::ActivationBackward(flat) => Box::new(ActivationPlan::backward(handle, flat)?),
            Problem::Matmul(matmul) if choice.is_none() => {
                Box::new(MatmulPlan::new(&self.cublas, matmul, options)?)
            }
            Problem::Matmul(_) | Problem::FusedMatmul(..) => {
                Box::new(Product::new(&self.cublaslt, problem, options)?.choose(choice)?)
            }
        })
    }

    fn products(
        &self,
        problem: &Problem,
        options: &PlanOptions,
    ) -> Result<Support<Vec<Candidate>>> {
        self.stream.bind()?;
        Ok(match support(Product::new(&self.cublaslt, problem, options))? {
            Support::Yes(product) => Candidate::ranked(product.workspaces()),
            Support::No(reason) => Support::No(reason),
        })
    }

    fn graph(&self, problem: &Problem) -> Attempt<Graph> {
        check_sizes(problem)?;
        match problem {
            Problem::Convolution(conv, direction) => {
                Graph::convolution(&self.cudnn, conv, *direction)
            }
            Problem::FusedConvolution(fused) => Graph::fused(&self.cudnn, fused),
            _ => Err(Failure::Refused("it is no graph of cuDNN's".to_owned())),
        }
    }
}

fn check_sizes(problem: &Problem) -> Attempt<()> {
    if problem.product().is_none() {
        for operand in problem.operands() {
            narrow(operand.len, "cuDNN")?;
        }
    }
    Ok(())
}

impl Library for CudaLibrary {
    fn candidates(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
    ) -> Result<Support<Vec<Candidate>>> {
        match problem {
            Problem::Convolution(..) | Problem::FusedConvolution(_) => {
                self.stream.bind()?;
                support(self.graph(problem).and_then(|graph| cudnn::candidates(&graph, options)))
            }
            Problem::FusedMatmul(..) => self.products(problem, options),
            _ => Ok(Candidate::only()),
        }
    }

    fn search(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
        _: &mut dyn Scratch,
    ) -> Result<Support<Vec<Candidate>>> {
        match problem {
            Problem::Matmul(_) => self.products(problem, options).map(Candidate::beside_default),
            _ => self.candidates(problem, options),
        }
    }

    fn build(
        &mut self,
        problem: &Problem,
        options: &PlanOptions,
        choice: Option<&Choice>,
        code: Option<&[u8]>,
    ) -> Result<Support<Box<dyn Plan>>> {
        self.stream.bind()?;
        support(self.plan(problem, options, choice, code))
    }

    fn builder_source(&self) -> Option<&'static str> {
        Some(cudnn::GRAPH_SOURCE)
    }
}
