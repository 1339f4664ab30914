//! A user's own kernel.

mod render;

use std::sync::Arc;

use render::{write_entry, write_source};

use super::copy;
use crate::codegen::Source;
use crate::hal::Grid;
use crate::runtime::{Code, Launch};
use crate::{Context, DType, Dims, Error, Number, Result, Tensor, Tensors};

const MOST_ARGUMENTS: usize = 64;
const MOST_THREADS: u32 = 1024;
const MOST_SOURCE_BYTES: usize = 1 << 20;

/// One parameter of the kernel's function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    /// A pointer to the next input, in row-major order.
    Input(DType),
    /// A pointer to a new row-major tensor.
    Output {
        /// Its shape.
        shape: Dims,
        /// Its type.
        dtype: DType,
        /// Whether it starts as zeros.
        is_zeroed: bool,
    },
    /// The next scalar.
    Scalar(DType),
}

/// A compiled kernel with its grid.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UserKernel {
    name: String,
    code: Arc<Code>,
    parameters: Vec<Parameter>,
    blocks: u32,
    threads: u32,
}

/// The error for a launch of the kernel `name` that is wrong before it compiles.
pub fn refusal(name: &str, mistake: &str) -> Error {
    Error::Invalid(format!("the kernel {name:?} cannot run: {mistake}"))
}

impl UserKernel {
    /// Compiles the function `name` of `source`, or finds it in the caches.
    pub fn new(
        cx: &mut Context,
        [name, source]: [&str; 2],
        parameters: Vec<Parameter>,
        [blocks, threads]: [u32; 2],
    ) -> Result<Self> {
        let is_identifier = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
            && name.starts_with(|it: char| !it.is_ascii_digit());
        let has_output = parameters.iter().any(|it| matches!(it, Parameter::Output { .. }));
        let mistake = match () {
            () if !is_identifier => "its name must be that of a function in the source".to_owned(),
            () if source.len() > MOST_SOURCE_BYTES => {
                "its source is over the limit of 1 MiB".to_owned()
            }
            () if !has_output => "it has no output".to_owned(),
            () if parameters.len() > MOST_ARGUMENTS => {
                format!("it has {} arguments, and the limit is {MOST_ARGUMENTS}", parameters.len())
            }
            () if !(1..=MOST_THREADS).contains(&threads) => {
                format!("a block has 1 to {MOST_THREADS} threads, not {threads}")
            }
            () if blocks.checked_mul(threads).is_none() || blocks > i32::MAX as u32 => {
                format!(
                    "{blocks} blocks of {threads} threads are more than a grid holds: let each thread loop"
                )
            }
            () => {
                let (entry, mut text) = (format!("{name}_entry"), String::new());
                let platform = cx.device.properties().platform;
                write_source(&mut text, [name, source], platform)
                    .and_then(|()| {
                        write_entry(&mut text, [name, &entry], &parameters, threads, platform)
                    })
                    .expect("a string takes any text");
                let (code, _) = cx.foreign_kernel([entry, text].into())?;
                return Ok(Self { name: name.to_owned(), code, parameters, blocks, threads });
            }
        };
        Err(refusal(name, &mistake))
    }

    /// Its outputs. With no block, nothing runs.
    pub fn run(&self, cx: &mut Context, inputs: &[Tensor], scalars: &[Number]) -> Result<Tensors> {
        let (mut inputs, mut scalars, mut outputs) =
            (inputs.iter(), scalars.iter(), Tensors::new());
        let mut launch = Launch::new(Source { name: "user_kernel", parts: &[] });
        for parameter in &self.parameters {
            match *parameter {
                Parameter::Input(_) => {
                    let input = copy::with_true_zeros(cx, inputs.next().expect("each was given"))?;
                    launch.input("", &copy::contiguous(cx, &input)?)
                }
                Parameter::Output { ref shape, dtype, is_zeroed } => {
                    let output = if is_zeroed {
                        copy::zeros(cx, shape, dtype)
                    } else {
                        cx.empty(shape, dtype)
                    };
                    outputs.push(output?);
                    launch.output("", &outputs[outputs.len() - 1])
                }
                Parameter::Scalar(_) => launch.number("", *scalars.next().expect("each was given")),
            };
        }
        if self.blocks > 0 {
            let (_, kernel) = cx.foreign_kernel(self.code.clone())?;
            let grid = Grid { blocks: self.blocks, threads: self.threads };
            launch.queue(cx, kernel, grid, &self.name)?;
        }
        Ok(outputs)
    }
}
