//! What every plan has in common: typed spans over the HAL's addresses.

use burn_miopen_ffi::hip::{Span, SpanMut, Stream};
use burn_miopen_ffi::miopen::Layout;
use burn_miopen_ffi::{self as ffi, DataType};
use smallvec::SmallVec;

use crate::hal::Choice;
use crate::hal::{
    DevicePtr, Format, Operand, Operands, Plan, Problem, Role, Scratch, Support, Traits,
};
use crate::{DType, Error, Result};

/// A plan, or the reason why there is none.
pub type Planned = Result<Support<Box<dyn Plan>>>;

/// The accepted value of a [`Support`]. A refusal returns from the planning function.
macro_rules! supported {
    ($outcome:expr) => {
        match $outcome {
            $crate::hal::Support::Yes(value) => value,
            $crate::hal::Support::No(reason) => {
                return Ok($crate::hal::Support::No(reason));
            }
        }
    };
}
pub(super) use supported;

/// The libraries' name for a type. Any but a float is plain bytes to them, which they refuse.
pub fn data_type(dtype: DType) -> DataType {
    match dtype {
        DType::F16 => DataType::F16,
        DType::BF16 => DataType::BF16,
        DType::F32 => DataType::F32,
        DType::F64 => DataType::F64,
        _ => DataType::U8,
    }
}

pub fn layout(format: Format) -> Layout {
    match format {
        Format::ChannelsFirst => Layout::ChannelsFirst,
        Format::ChannelsLast => Layout::ChannelsLast,
    }
}

/// The operands that a problem has, on its stream.
pub(super) struct Signature {
    stream: Stream,
    operands: SmallVec<[Operand; 8]>,
}

/// The memory of one call. Whoever builds it vouches for it as for [`Plan::run`].
pub struct Memory<'a> {
    signature: &'a Signature,
    addresses: &'a Operands,
    workspace: (DevicePtr, usize),
}

impl<'a> Memory<'a> {
    pub fn read(&self, role: Role) -> Span<'a> {
        let (dtype, len) = self.extent(role);
        // SAFETY: the operand is live with this extent.
        unsafe { Span::from_raw(&self.signature.stream, self.addresses[role], dtype, len) }
    }

    pub fn write(&self, role: Role) -> SpanMut<'a> {
        let (dtype, len) = self.extent(role);
        // SAFETY: the operand is live with this extent, and overlaps no other.
        unsafe { SpanMut::from_raw(&self.signature.stream, self.addresses[role], dtype, len) }
    }

    pub fn workspace(&self) -> Option<SpanMut<'a>> {
        let (address, bytes) = self.workspace;
        // SAFETY: the workspace is live with this size, and overlaps no operand.
        (bytes > 0).then(|| unsafe {
            SpanMut::from_raw(&self.signature.stream, address, DataType::U8, bytes)
        })
    }

    /// A role that the problem lacks is empty, which every call rejects.
    fn extent(&self, role: Role) -> (DataType, usize) {
        let operand = self.signature.operands.iter().find(|operand| operand.role == role);
        operand.map_or((DataType::U8, 0), |operand| (data_type(operand.dtype), operand.len))
    }
}

/// Queues one library call.
pub trait Call: FnMut(&Memory) -> ffi::Result<Support<()>> + Send + 'static {}

impl<F: FnMut(&Memory) -> ffi::Result<Support<()>> + Send + 'static> Call for F {}

/// Makes a plan for one problem.
pub struct Planner {
    pub(super) signature: Signature,
    pub traits: Traits,
    pub choice: Option<Choice>,
}

/// Scratch memory for every operand and a workspace.
pub struct Loan<'a> {
    signature: &'a Signature,
    addresses: Operands,
    workspace: (DevicePtr, usize),
}

impl Loan<'_> {
    pub fn memory(&self) -> Memory<'_> {
        Memory { signature: self.signature, addresses: &self.addresses, workspace: self.workspace }
    }
}

impl Planner {
    pub fn new(stream: &Stream, problem: &Problem) -> Self {
        let signature = Signature { stream: stream.clone(), operands: problem.operands() };
        // MIOpen compiles a norm for its very shape on the first run, and only then refuses.
        let needs_trial = problem.is_fused() || matches!(problem, Problem::BatchNorm(..));
        let traits = Traits { needs_trial, ignores_variance_sign: true, ..Traits::default() };
        Self { signature, traits, choice: None }
    }

    pub fn borrow(&self, scratch: &mut dyn Scratch, workspace_bytes: usize) -> Result<Loan<'_>> {
        let mut addresses = Operands::default();
        for operand in &self.signature.operands {
            addresses[operand.role] = scratch.borrow(operand.bytes())?;
        }
        let workspace = (scratch.borrow(workspace_bytes)?, workspace_bytes);
        Ok(Loan { signature: &self.signature, addresses, workspace })
    }

    pub fn plan(self, workspace_bytes: usize, call: impl Call) -> Planned {
        Ok(Support::Yes(Box::new(CallPlan { planner: self, workspace_bytes, call })))
    }
}

struct CallPlan<F> {
    planner: Planner,
    workspace_bytes: usize,
    call: F,
}

impl<F: Call> Plan for CallPlan<F> {
    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    fn choice(&self) -> Option<Choice> {
        self.planner.choice.clone()
    }

    fn traits(&self) -> Traits {
        self.planner.traits
    }

    unsafe fn run(&mut self, addresses: &Operands, workspace: DevicePtr) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        match unsafe { self.try_run(addresses, workspace) }? {
            Support::Yes(()) => Ok(()),
            Support::No(reason) => {
                Err(Error::Call(format!("{reason}, for a problem like one that it had run before")))
            }
        }
    }

    unsafe fn try_run(
        &mut self,
        addresses: &Operands,
        workspace: DevicePtr,
    ) -> Result<Support<()>> {
        let (signature, workspace) = (&self.planner.signature, (workspace, self.workspace_bytes));
        supported!((self.call)(&Memory { signature, addresses, workspace })?);
        Ok(Support::Yes(()))
    }
}
