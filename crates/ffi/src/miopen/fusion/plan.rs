//! A compiled fusion plan.

use super::OpList;
use super::builder::Described;
use super::ops::Arguments;
use crate::hip::{Span, SpanMut};
use crate::miopen::handle::Owned;
use crate::miopen::{Algorithm, outcome};
use crate::{Result, Support};

/// The ops `Ops` as one launch, on the handle that compiled them.
pub struct FusionPlan<Ops> {
    ops: Ops,
    arguments: Arguments,
    described: Described,
    workspace_bytes: usize,
}

impl<Ops: OpList> FusionPlan<Ops> {
    pub(super) fn new(described: Described, ops: Ops) -> Result<Self> {
        let plan = &described.plan;
        let mut workspace_bytes = 0;
        // A release that cannot be given a workspace reports that of the unfused convolution.
        if plan.handle.library().execute_with_workspace.is_some() {
            let Algorithm(algorithm) = described.algorithm.unwrap_or(Algorithm::DIRECT);
            // SAFETY: the plan is live, and the pointer is to a local.
            plan.handle.with(|library, handle| unsafe {
                call!(
                    library,
                    miopenFusionPlanGetWorkSpaceSize(
                        handle,
                        plan.raw,
                        &mut workspace_bytes,
                        algorithm
                    )
                )
            })?;
        }
        // SAFETY: the list is destroyed once, by its owner.
        let arguments = Arguments(unsafe {
            Owned::new(
                &plan.handle,
                |library, raw| call!(library, miopenCreateOperatorArgs(raw)),
                |library, raw| call!(library, miopenDestroyOperatorArgs(raw)),
            )
        }?);
        Ok(Self { ops, arguments, described, workspace_bytes })
    }

    /// Bytes of workspace that [`run`](Self::run) needs.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// Queues the plan.
    pub fn run(
        &mut self,
        input: Span,
        output: SpanMut,
        args: Ops::Args<'_>,
        workspace: Option<SpanMut>,
    ) -> Result<Support<()>> {
        let Described { plan, input: source, output: target, .. } = &self.described;
        let (x, y) = (source.read("the input", input)?, target.write("the output", output)?);
        let (workspace, bytes) =
            SpanMut::workspace(workspace, plan.handle.stream(), self.workspace_bytes)?;
        self.ops.bind(&self.arguments, args)?;
        let (xd, yd, list) = (source.raw(), target.raw(), self.arguments.0.raw);
        // SAFETY: the plan was compiled on this handle, every op has just been given checked
        // operands, and the workspace is large enough.
        plan.handle.with(|library, handle| unsafe {
            outcome(match library.execute_with_workspace {
                Some(execute) => library.check(
                    "miopenExecuteFusionPlan_v2",
                    execute(handle, plan.raw, xd, x, yd, y, list, workspace, bytes),
                ),
                None => {
                    call!(library, miopenExecuteFusionPlan(handle, plan.raw, xd, x, yd, y, list))
                }
            })
        })
    }
}
