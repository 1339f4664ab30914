//! Burn's traits. Each method only picks the operation in `ops` that does its work.

/// Methods that map one tensor.
macro_rules! unary_maps {
    ($($method:ident => $function:ident,)*) => {$(
        fn $method(tensor: Tensor) -> Tensor {
            map::unary(Function::$function, tensor)
        }
    )*};
}

/// Methods that map two tensors, each optionally with its twin that takes a scalar.
macro_rules! binary_maps {
    ($($method:ident $(, $with_scalar:ident)? => $function:ident,)*) => {$(
        fn $method(lhs: Tensor, rhs: Tensor) -> Tensor {
            map::binary(Function::$function, lhs, rhs)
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
    ($($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? => $function:path $([$($extra:expr),*])?;)*) => {$(
        fn $method($($argument: $type),*) -> forward!(@result $($result)?) {
            $function($($argument,)* $($($extra),*)?)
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
