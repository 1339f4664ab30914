//! Burn's traits. Each method only picks the operation in `ops` that does its work.
//!
//! `as rule(operands)` names the method's rule in `ops::autocast`. Without one it computes in f32.

/// A call, through its rule if it has one.
macro_rules! ruled {
    ([] $call:expr) => { $call };
    ([$rule:ident($($operand:ident),*)] $call:expr) => {
        $crate::ops::autocast::$rule([$($operand),*], |[$($operand),*]| $call)
    };
}

/// Methods that map one tensor.
macro_rules! unary_maps {
    ($($method:ident => $function:ident $(as $rule:ident)?,)*) => {$(
        fn $method(tensor: Tensor) -> Tensor {
            ruled!([$($rule(tensor))?] map::unary(Function::$function, tensor))
        }
    )*};
}

/// Methods that map two tensors, each optionally with its twin that takes a scalar.
macro_rules! binary_maps {
    ($($method:ident $(, $with_scalar:ident)? => $function:ident $(as $rule:ident)?,)*) => {$(
        fn $method(lhs: Tensor, rhs: Tensor) -> Tensor {
            ruled!([$($rule(lhs, rhs))?] map::binary(Function::$function, lhs, rhs))
        }

        $(fn $with_scalar(lhs: Tensor, rhs: Scalar) -> Tensor {
            map::with_scalar(Function::$function, lhs, rhs)
        })?
    )*};
}

/// Methods that compare two tensors, each with its twin that takes a scalar.
macro_rules! comparisons {
    ($($method:ident, $with_scalar:ident => $function:ident,)*) => {$(
        fn $method(lhs: Tensor, rhs: Tensor, dtype: BoolDType) -> Tensor {
            map::compare(Function::$function, [lhs, rhs], dtype)
        }

        fn $with_scalar(lhs: Tensor, rhs: Scalar, dtype: BoolDType) -> Tensor {
            map::compare_with_scalar(Function::$function, lhs, rhs, dtype)
        }
    )*};
}

/// Methods whose arguments go as they are to a function, followed by any further ones.
macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? => $function:path $([$($extra:expr),*])?
        $(as $rule:ident $operands:tt)?;)*) => {$(
        fn $method($($argument: $type),*) -> forward!(@result $($result)?) {
            ruled!([$($rule $operands)?] $function($($argument,)* $($($extra),*)?))
        }
    )*};
    (@result) => { Tensor };
    (@result $result:ty) => { $result };
}

mod activation;
mod backend;
mod boolean;
mod float;
mod int;
mod module;
