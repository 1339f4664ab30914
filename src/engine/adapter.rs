//! A user's engine in the core's terms, which may change between releases.

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn_miopen_backend::core::hal::{self, DevicePtr, Format, Operands, Plan, Role, Support};
use burn_miopen_backend::core::{self, Context, Error, Result};
use burn_tensor::DType;

use super::{Buffers, Convolution, Direction, Engine, Failure, Planner, Run};
use crate::Layout;

pub(crate) struct Adapter<E>(pub(crate) E);

impl<E: Engine> core::Engine for Adapter<E> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn plan(
        &self,
        cx: &mut Context,
        conv: &hal::Convolution,
        direction: hal::Direction,
    ) -> Result<Support<Box<dyn Plan>>> {
        use Role::{Input, InputGrad, Output, OutputGrad, Weight, WeightGrad};
        let (direction, roles) = match direction {
            hal::Direction::Forward => (Direction::Forward, [Input, Weight, Output]),
            hal::Direction::BackwardData => {
                (Direction::BackwardData, [InputGrad, Weight, OutputGrad])
            }
            hal::Direction::BackwardWeight => {
                (Direction::BackwardWeight, [Input, WeightGrad, OutputGrad])
            }
        };
        let dtype = match conv.dtype {
            core::DType::F16 => DType::F16,
            core::DType::BF16 => DType::BF16,
            core::DType::F32 => DType::F32,
            core::DType::F64 => DType::F64,
            other => return Ok(Support::No(format!("engines are not offered {other}"))),
        };
        let layout = match conv.format {
            Format::ChannelsFirst => Layout::ChannelsFirst,
            Format::ChannelsLast => Layout::ChannelsLast,
        };
        let convolution = Convolution {
            direction,
            dtype,
            layout,
            input: conv.input.to_vec(),
            weight: conv.weight.to_vec(),
            output: conv.output.to_vec(),
            stride: conv.stride.to_vec(),
            padding: conv.padding.to_vec(),
            dilation: conv.dilation.to_vec(),
            groups: conv.groups,
        };
        let answer = contained(|| self.0.plan(&convolution, &mut Planner(cx)));
        Ok(match answer.map_err(|failure| Error::Call(failure.to_string()))?.0 {
            Support::Yes((workspace_bytes, run)) => {
                let engine = self.0.name().to_owned();
                Support::Yes(Box::new(Accepted { engine, roles, workspace_bytes, run }))
            }
            Support::No(reason) => Support::No(reason),
        })
    }
}

struct Accepted {
    engine: String,
    roles: [Role; 3],
    workspace_bytes: usize,
    run: Run,
}

impl Plan for Accepted {
    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    unsafe fn run(&mut self, operands: &Operands, workspace: DevicePtr) -> Result<()> {
        let [input, weight, output] = self.roles.map(|role| operands[role]);
        contained(|| (self.run)(&Buffers { input, weight, output, workspace })).map_err(|failure| {
            Error::Call(format!("the engine {:?} failed: {failure}", self.engine))
        })
    }
}

/// Makes a failure of a panic, which would otherwise leave a batch half run, or a stream capturing.
fn contained<T>(call: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref().copied()).unwrap_or("no message");
        Err(format!("it panicked: {message}").into())
    })
}
