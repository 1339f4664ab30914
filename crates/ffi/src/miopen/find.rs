//! Timing a convolution's solvers with Find 2.0, which unlike the older calls names them.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::Direction::{BackwardData, BackwardWeight, Forward};
use super::handle::Owned;
use super::solver::MAX_RESULTS;
use super::{Convolution, ConvolutionOperands, Direction, Solution, outcome, sys};
use crate::hip::SpanMut;
use crate::{Result, Support};

/// Input, weight and output, or their gradients.
const TENSORS: [sys::miopenTensorArgumentId_t; 3] =
    [sys::miopenTensorConvolutionX, sys::miopenTensorConvolutionW, sys::miopenTensorConvolutionY];

impl Convolution {
    /// The workspace with which [`find`](Self::find) can try every solver.
    pub fn find_workspace_bytes(&self, direction: Direction) -> Result<Support<usize>> {
        let (conv, [xd, wd, yd]) = self.raw();
        let mut bytes = 0;
        // SAFETY: the descriptors are live, and the pointer is to a local.
        let asked = self.handle().with(|library, handle| unsafe {
            outcome(match direction {
                Forward => call!(
                    library,
                    miopenConvolutionForwardGetWorkSpaceSize(handle, wd, xd, conv, yd, &mut bytes)
                ),
                BackwardData => call!(
                    library,
                    miopenConvolutionBackwardDataGetWorkSpaceSize(
                        handle, yd, wd, conv, xd, &mut bytes
                    )
                ),
                BackwardWeight => call!(
                    library,
                    miopenConvolutionBackwardWeightsGetWorkSpaceSize(
                        handle, yd, xd, conv, wd, &mut bytes
                    )
                ),
            })
        })?;
        Ok(asked.map(|()| bytes))
    }

    /// Times the solvers that fit the workspace on these operands, overwriting the output, and
    /// gives the best of each algorithm, fastest first. `exhaustive` also tunes them.
    ///
    /// If MIOpen's databases have the problem, it times nothing and gives only their best solver.
    /// [`solutions`](Self::solutions) then lists the others.
    pub fn find(
        &self,
        operands: ConvolutionOperands,
        workspace: Option<SpanMut>,
        exhaustive: bool,
    ) -> Result<Support<Vec<Solution>>> {
        let (direction, pointers) = self.pointers(operands)?;
        let workspace = SpanMut::workspace(workspace, self.handle().stream(), 0)?;
        let problem = self.problem(direction)?;
        let options = self.find_options(pointers, workspace, exhaustive)?;
        let (mut found, mut count) = ([null_mut(); MAX_RESULTS], 0);
        let list = found.as_mut_ptr();
        // SAFETY: the options hold operands that match the problem's descriptors and are borrowed
        // for this call, and the list has room for `MAX_RESULTS`.
        let searched = self.handle().with(|library, handle| unsafe {
            outcome(call!(
                library,
                miopenFindSolutions(
                    handle,
                    problem.raw,
                    options.raw,
                    list,
                    &mut count,
                    MAX_RESULTS
                )
            ))
        })?;
        let own = |&raw: &sys::miopenSolution_t| {
            // SAFETY: MIOpen made it for us, and its owner destroys it once.
            Owned::adopt(self.handle(), raw, |library, raw| unsafe {
                call!(library, miopenDestroySolution(raw))
            })
        };
        let found: Vec<_> = found.iter().take(count).map(own).collect();
        let named = found.iter().map(|found| self.named(direction, found));
        let solutions = named.collect::<Result<_>>()?;
        Ok(searched.map(|()| solutions))
    }

    fn problem(&self, direction: Direction) -> Result<Owned<sys::miopenProblem>> {
        let (conv, descriptors) = self.raw();
        let direction = match direction {
            Forward => sys::miopenProblemDirectionForward,
            BackwardData => sys::miopenProblemDirectionBackward,
            BackwardWeight => sys::miopenProblemDirectionBackwardWeights,
        };
        // SAFETY: the descriptors are live, and the problem is destroyed once, by its owner.
        unsafe {
            let problem = Owned::new(
                self.handle(),
                |library, raw| call!(library, miopenCreateConvProblem(raw, conv, direction)),
                |library, raw| call!(library, miopenDestroyProblem(raw)),
            )?;
            self.handle().with(|library, _| {
                TENSORS.into_iter().zip(descriptors).try_for_each(|(id, descriptor)| {
                    call!(library, miopenSetProblemTensorDescriptor(problem.raw, id, descriptor))
                })
            })?;
            Ok(problem)
        }
    }

    /// Find allocates whatever memory it is not given, so even an empty workspace is named.
    fn find_options(
        &self,
        pointers: [*mut c_void; 3],
        (workspace, bytes): (*mut c_void, usize),
        exhaustive: bool,
    ) -> Result<Owned<sys::miopenFindOptions>> {
        let library = self.handle().library();
        // SAFETY: the pointers are only stored, and the options are destroyed once, by their owner.
        unsafe {
            let options = Owned::new(
                self.handle(),
                |library, raw| call!(library, miopenCreateFindOptions(raw)),
                |library, raw| call!(library, miopenDestroyFindOptions(raw)),
            )?;
            let raw = options.raw;
            call!(library, miopenSetFindOptionTuning(raw, exhaustive.into()))?;
            call!(library, miopenSetFindOptionPreallocatedWorkspace(raw, workspace, bytes))?;
            for (id, pointer) in TENSORS.into_iter().zip(pointers) {
                call!(library, miopenSetFindOptionPreallocatedTensor(raw, id, pointer))?;
            }
            Ok(options)
        }
    }

    fn named(&self, direction: Direction, found: &Owned<sys::miopenSolution>) -> Result<Solution> {
        let library = self.handle().library();
        let (mut id, mut algorithm, mut bytes) = (0, 0, 0);
        // SAFETY: the solution is live, and the pointers are to locals.
        unsafe {
            call!(library, miopenGetSolutionSolverId(found.raw, &mut id))?;
            call!(library, miopenGetSolverIdConvAlgorithm(id, &mut algorithm))?;
            call!(library, miopenGetSolutionWorkspaceSize(found.raw, &mut bytes))?;
        }
        Ok(self.solution(direction, id, algorithm, bytes))
    }
}
