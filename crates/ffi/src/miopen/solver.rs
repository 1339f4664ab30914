//! A convolution's solvers: listing, compiling and running them.

use super::Direction::{BackwardData, BackwardWeight, Forward};
use super::{Algorithm, Convolution, ConvolutionOperands, Direction, outcome, sys};
use crate::hip::SpanMut;
use crate::{Error, Result, Support};

/// More than MIOpen has applicable solvers for one problem.
pub(super) const MAX_RESULTS: usize = 64;

/// `ConvDirectNaiveConvFwd`, `Bwd` and `Wrw`. MIOpen never renumbers a solver.
const NAIVE: [u64; 3] = [85, 86, 87];

/// A candidate of immediate mode or of Find, not yet compiled.
pub struct Solution(Solver);

/// A compiled way to compute one direction of one convolution.
pub struct Solver {
    convolution: Convolution,
    direction: Direction,
    algorithm: Algorithm,
    id: u64,
    workspace_bytes: usize,
}

impl Convolution {
    /// Immediate mode's candidates, best first, from MIOpen's databases or heuristics.
    pub fn solutions(&self, direction: Direction) -> Result<Support<Vec<Solution>>> {
        let (conv, [xd, wd, yd]) = self.raw();
        let mut found = [sys::miopenConvSolution_t::default(); MAX_RESULTS];
        let (mut count, list) = (0, found.as_mut_ptr());
        // SAFETY: the descriptors are live, and the list has room for `MAX_RESULTS`.
        let listed = self.handle().with(|library, handle| unsafe {
            outcome(match direction {
                Forward => call!(
                    library,
                    miopenConvolutionForwardGetSolution(
                        handle,
                        wd,
                        xd,
                        conv,
                        yd,
                        MAX_RESULTS,
                        &mut count,
                        list
                    )
                ),
                BackwardData => call!(
                    library,
                    miopenConvolutionBackwardDataGetSolution(
                        handle,
                        yd,
                        wd,
                        conv,
                        xd,
                        MAX_RESULTS,
                        &mut count,
                        list
                    )
                ),
                BackwardWeight => call!(
                    library,
                    miopenConvolutionBackwardWeightsGetSolution(
                        handle,
                        yd,
                        xd,
                        conv,
                        wd,
                        MAX_RESULTS,
                        &mut count,
                        list
                    )
                ),
            })
        })?;
        let solution = |raw: &sys::miopenConvSolution_t| {
            self.solution(direction, raw.solution_id, raw.algorithm, raw.workspace_size)
        };
        Ok(listed.map(|()| found.iter().take(count).map(solution).collect()))
    }

    /// A solution that another handle or an earlier process was given, with its [`Algorithm::number`].
    ///
    /// # Safety
    /// This version of MIOpen listed these numbers for this convolution, direction and GPU. It does
    /// not check that a solver applies, and one that does not may write anywhere.
    pub unsafe fn known_solution(
        &self,
        direction: Direction,
        id: u64,
        algorithm: u32,
        workspace_bytes: usize,
    ) -> Solution {
        self.solution(direction, id, algorithm, workspace_bytes)
    }

    pub(super) fn solution(
        &self,
        direction: Direction,
        id: u64,
        algorithm: u32,
        workspace_bytes: usize,
    ) -> Solution {
        let (convolution, algorithm) = (self.clone(), Algorithm(algorithm));
        Solution(Solver { convolution, direction, algorithm, id, workspace_bytes })
    }
}

impl Solution {
    /// MIOpen's number for the solver.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Whether it is MIOpen's reference kernel, which takes any problem and is very slow.
    pub fn is_naive(&self) -> bool {
        NAIVE.contains(&self.id())
    }

    /// Its family.
    pub fn algorithm(&self) -> Algorithm {
        self.0.algorithm
    }

    /// Bytes of workspace that it will need.
    pub fn workspace_bytes(&self) -> usize {
        self.0.workspace_bytes
    }

    /// Builds its kernels. A GEMM solver builds its helpers only on its first run.
    pub fn compile(self) -> Result<Support<Solver>> {
        let Self(solver) = self;
        let ((conv, [xd, wd, yd]), id) = (solver.convolution.raw(), solver.id);
        // SAFETY: the descriptors are live.
        let compiled = solver.convolution.handle().with(|library, handle| unsafe {
            outcome(match solver.direction {
                Forward => call!(
                    library,
                    miopenConvolutionForwardCompileSolution(handle, wd, xd, conv, yd, id)
                ),
                BackwardData => call!(
                    library,
                    miopenConvolutionBackwardDataCompileSolution(handle, yd, wd, conv, xd, id)
                ),
                BackwardWeight => call!(
                    library,
                    miopenConvolutionBackwardWeightsCompileSolution(handle, yd, xd, conv, wd, id)
                ),
            })
        })?;
        Ok(compiled.map(|()| solver))
    }
}

impl Solver {
    /// Its family.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Bytes of workspace that [`run`](Self::run) needs.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// Queues the convolution.
    pub fn run(
        &self,
        operands: ConvolutionOperands,
        workspace: Option<SpanMut>,
    ) -> Result<Support<()>> {
        let (handle, (conv, [xd, wd, yd])) = (self.convolution.handle(), self.convolution.raw());
        let (direction, [x, w, y]) = self.convolution.pointers(operands)?;
        if direction != self.direction {
            return Err(Error::Invalid(format!(
                "a {:?} solver got {direction:?} operands",
                self.direction
            )));
        }
        let (workspace, bytes) =
            SpanMut::workspace(workspace, handle.stream(), self.workspace_bytes)?;
        let id = self.id;
        // SAFETY: the operands match their descriptors, the workspace is large enough, and the
        // solver was chosen for these descriptors.
        handle.with(|library, handle| unsafe {
            outcome(match direction {
                Forward => call!(
                    library,
                    miopenConvolutionForwardImmediate(
                        handle, wd, w, xd, x, conv, yd, y, workspace, bytes, id,
                    )
                ),
                BackwardData => call!(
                    library,
                    miopenConvolutionBackwardDataImmediate(
                        handle, yd, y, wd, w, conv, xd, x, workspace, bytes, id,
                    )
                ),
                BackwardWeight => call!(
                    library,
                    miopenConvolutionBackwardWeightsImmediate(
                        handle, yd, y, xd, x, conv, wd, w, workspace, bytes, id,
                    )
                ),
            })
        })
    }
}
