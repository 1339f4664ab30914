//! A user's own kernel, deferred like any other operation.

use burn_backend::{DType, Scalar, Shape};
use burn_miopen_core::Result;
use burn_miopen_core::ops::user::{Parameter, UserKernel, refusal};

use crate::convert::{number, storage};
use crate::exec::Operation;
use crate::ir::External;
use crate::{MiopenDevice, MiopenTensor};

/// What one parameter of a user's kernel gets.
pub enum Argument {
    /// A tensor to read.
    Input(MiopenTensor),
    /// A new tensor, and whether it starts as zeros.
    Output(Shape, DType, bool),
    /// A number of this type.
    Scalar(Scalar, DType),
}

impl MiopenDevice {
    /// Compiles the function `name` of `source` now, and gives the outputs of its deferred launch.
    ///
    /// # Safety
    /// With these arguments and this grid, it reads only its tensors, and writes only its outputs.
    pub unsafe fn launch(
        self,
        [name, source]: [&str; 2],
        arguments: Vec<Argument>,
        grid: [u32; 2],
    ) -> Result<Vec<MiopenTensor>> {
        let refuse = |mistake| Err(refusal(name, mistake));
        let (mut inputs, mut scalars, mut results) = (Vec::new(), Vec::new(), Vec::new());
        let (executor, mut parameters) = (self.executor(), Vec::new());
        for argument in arguments {
            parameters.push(match argument {
                Argument::Input(tensor) if tensor.executor().handle != self => {
                    return refuse("an input is on another device");
                }
                Argument::Input(tensor) => Parameter::Input(inputs.push_mut(tensor).storage()),
                Argument::Output(_, DType::QFloat(_), _) => {
                    return refuse("an output is quantized");
                }
                Argument::Output(shape, dtype, is_zeroed) => {
                    let shape = results.push_mut((shape, dtype)).0.as_slice().into();
                    Parameter::Output { shape, dtype: storage(dtype), is_zeroed }
                }
                // C would convert its value to the integer that holds a half type's bits.
                Argument::Scalar(_, DType::F16 | DType::BF16) => {
                    return refuse("a scalar has a half type: pass an f32, to a `float`");
                }
                Argument::Scalar(scalar, dtype) => {
                    Parameter::Scalar(scalars.push_mut(number(scalar, storage(dtype))).dtype())
                }
            });
        }
        let mut cx = executor.device.context(Default::default());
        cx.be_courteous();
        let kernel = UserKernel::new(&mut cx, [name, source], parameters, grid)?;
        drop(cx);
        executor.note_argument((&kernel, &scalars));
        let operation =
            Operation { name: "kernel", op: External::User(kernel).into(), scalars: &scalars };
        let count = results.len();
        Ok(std::iter::repeat_with(operation.record_parts_on(executor, inputs, results))
            .take(count)
            .collect())
    }
}
