use burn_backend::ops::{FloatTensorOps, GridSampleOptions};
use burn_backend::{
    BoolDType, Distribution, ExecutionError, FloatDType, IntDType, Scalar, Shape, Slice, TensorData,
};
use burn_miopen_core::Function;
use burn_std::IndexingUpdateOp as Update;

use crate::ops::reduce::{Extreme, Reduction};
use crate::ops::scan::Scan;
use crate::ops::{
    autocast, compact, data, index, interpolate, map, matmul, random, reduce, scan, sort, view,
};
use crate::{Miopen, MiopenDevice, MiopenTensor as Tensor};

impl FloatTensorOps<Self> for Miopen {
    fn float_from_data(data: TensorData, device: &MiopenDevice) -> Tensor {
        data::from_data(&data, *device)
    }

    fn float_into_data(tensor: Tensor) -> impl Future<Output = Result<TensorData, ExecutionError>> {
        data::read_now(&tensor)
    }

    fn float_to_device(tensor: Tensor, device: &MiopenDevice) -> Tensor {
        data::to_device(tensor, *device)
    }

    fn float_empty(shape: Shape, device: &MiopenDevice, dtype: FloatDType) -> Tensor {
        data::empty(shape, *device, dtype)
    }

    fn float_zeros(shape: Shape, device: &MiopenDevice, dtype: FloatDType) -> Tensor {
        autocast::zeros(shape, *device, dtype.into())
    }

    fn float_ones(shape: Shape, device: &MiopenDevice, dtype: FloatDType) -> Tensor {
        map::full(shape, 1.into(), *device, dtype)
    }

    fn float_mask_select(
        tensor: Tensor,
        mask: Tensor,
    ) -> impl Future<Output = Tensor> + 'static + Send {
        std::future::ready(compact::mask_select(tensor, mask))
    }

    forward! {
        float_reshape(tensor: Tensor, shape: Shape) => view::reshape as moving(tensor);
        float_swap_dims(tensor: Tensor, first: usize, second: usize) => autocast::swap_dims;
        float_permute(tensor: Tensor, axes: &[usize]) => view::permute as moving(tensor);
        float_flip(tensor: Tensor, axes: &[usize]) => view::flip as moving(tensor);
        float_expand(tensor: Tensor, shape: Shape) => view::expand as moving(tensor);
        float_unfold(tensor: Tensor, dim: usize, size: usize, step: usize) => view::unfold as moving(tensor);
        float_slice(tensor: Tensor, slices: &[Slice]) => view::slice as moving(tensor);
        float_slice_assign(tensor: Tensor, slices: &[Slice], value: Tensor) => autocast::slice_assign;
        float_cat(tensors: Vec<Tensor>, dim: usize) => autocast::cat;
        float_repeat_dim(tensor: Tensor, dim: usize, times: usize) => view::repeat_dim as moving(tensor);
        float_mask_where(tensor: Tensor, mask: Tensor, value: Tensor) => map::mask_where as moving(tensor, value);
        float_mask_fill(tensor: Tensor, mask: Tensor, value: Scalar) => map::mask_fill;
    }

    fn float_full(shape: Shape, value: Scalar, device: &MiopenDevice, dtype: FloatDType) -> Tensor {
        map::full(shape, value, *device, dtype)
    }

    fn float_add_scalar(lhs: Tensor, rhs: Scalar) -> Tensor {
        map::with_scalar(Function::Add, lhs, rhs)
    }

    fn float_clamp_min(tensor: Tensor, min: Scalar) -> Tensor {
        map::with_scalar(Function::AtLeast, tensor, min)
    }

    fn float_clamp_max(tensor: Tensor, max: Scalar) -> Tensor {
        map::with_scalar(Function::AtMost, tensor, max)
    }

    comparisons! {
        float_equal, float_equal_elem => Equal,
        float_not_equal, float_not_equal_elem => NotEqual,
        float_greater, float_greater_elem => Greater,
        float_greater_equal, float_greater_equal_elem => GreaterEqual,
        float_lower, float_lower_elem => Lower,
        float_lower_equal, float_lower_equal_elem => LowerEqual,
    }

    forward! {
        float_cast(tensor: Tensor, dtype: FloatDType) => map::cast;
        float_matmul(lhs: Tensor, rhs: Tensor) => autocast::matmul;
        float_add(lhs: Tensor, rhs: Tensor) => autocast::add;
    }

    forward! {
        float_random(shape: Shape, distribution: Distribution, device: &MiopenDevice, dtype: FloatDType) => random::random;
        float_gather(dim: usize, tensor: Tensor, indices: Tensor) => index::gather as moving(tensor);
        float_scatter(dim: usize, tensor: Tensor, indices: Tensor, value: Tensor, update: Update) => index::scatter;
        float_select(tensor: Tensor, dim: usize, indices: Tensor) => index::select as moving(tensor);
        float_select_assign(tensor: Tensor, dim: usize, indices: Tensor, value: Tensor, update: Update) => index::select_assign;
        float_gather_nd(tensor: Tensor, indices: Tensor) => index::gather_nd as moving(tensor);
        float_scatter_nd(tensor: Tensor, indices: Tensor, values: Tensor, update: Update) => index::scatter_nd;
    }

    forward! {
        float_sum(tensor: Tensor) => reduce::whole [Reduction::Sum];
        float_sum_dim(tensor: Tensor, dim: usize) => reduce::along [Reduction::Sum];
        float_mean(tensor: Tensor) => reduce::whole [Reduction::Mean];
        float_mean_dim(tensor: Tensor, dim: usize) => reduce::along [Reduction::Mean];
        float_prod(tensor: Tensor) => reduce::whole [Reduction::Product];
        float_prod_dim(tensor: Tensor, dim: usize) => reduce::along [Reduction::Product];
        float_max(tensor: Tensor) => reduce::whole [Reduction::Max];
        float_max_dim(tensor: Tensor, dim: usize) => reduce::along [Reduction::Max];
        float_min(tensor: Tensor) => reduce::whole [Reduction::Min];
        float_min_dim(tensor: Tensor, dim: usize) => reduce::along [Reduction::Min];
        float_max_abs(tensor: Tensor) => reduce::whole [Reduction::MaxAbs];
        float_max_abs_dim(tensor: Tensor, dim: usize) => reduce::along [Reduction::MaxAbs];
        float_sum_dims(tensor: Tensor, dims: &[usize]) => reduce::over [Reduction::Sum];
        float_any(tensor: Tensor, dtype: BoolDType) => reduce::test_whole [Reduction::Any];
        float_any_dim(tensor: Tensor, dim: usize, dtype: BoolDType) => reduce::test_along [Reduction::Any];
        float_all(tensor: Tensor, dtype: BoolDType) => reduce::test_whole [Reduction::All];
        float_all_dim(tensor: Tensor, dim: usize, dtype: BoolDType) => reduce::test_along [Reduction::All];
        float_argmax(tensor: Tensor, dim: usize, dtype: IntDType) => reduce::position [Extreme::Max];
        float_max_dim_with_indices(tensor: Tensor, dim: usize, dtype: IntDType) -> (Tensor, Tensor) => reduce::with_position [Extreme::Max];
        float_argmin(tensor: Tensor, dim: usize, dtype: IntDType) => reduce::position [Extreme::Min];
        float_min_dim_with_indices(tensor: Tensor, dim: usize, dtype: IntDType) -> (Tensor, Tensor) => reduce::with_position [Extreme::Min];
        float_cumsum(tensor: Tensor, dim: usize) => scan::scan [Scan::Sum];
        float_cumprod(tensor: Tensor, dim: usize) => scan::scan [Scan::Product];
        float_cummin(tensor: Tensor, dim: usize) => scan::scan [Scan::Min];
        float_cummax(tensor: Tensor, dim: usize) => scan::scan [Scan::Max];
        float_sort(tensor: Tensor, dim: usize, descending: bool) => sort::sort;
        float_argsort(tensor: Tensor, dim: usize, descending: bool, dtype: IntDType) => sort::argsort;
        float_sort_with_indices(tensor: Tensor, dim: usize, descending: bool, dtype: IntDType) -> (Tensor, Tensor) => sort::sort_with_indices;
        float_topk(tensor: Tensor, dim: usize, k: usize) => sort::topk;
        float_argtopk(tensor: Tensor, dim: usize, k: usize, dtype: IntDType) => sort::argtopk;
        float_topk_with_indices(tensor: Tensor, dim: usize, k: usize, dtype: IntDType) -> (Tensor, Tensor)
            => sort::topk_with_indices;
    }

    binary_maps! {
        float_sub, float_sub_scalar => Sub,
        float_mul, float_mul_scalar => Mul,
        float_div, float_div_scalar => Div,
        float_remainder, float_remainder_scalar => Remainder,
        float_powf, float_powf_scalar_impl => Pow,
        float_powi => Pow,
        float_atan2 => Atan2,
        float_hypot => Hypot,
    }

    unary_maps! {
        float_neg => Neg,
        float_abs => Abs,
        float_sign => Sign,
        float_recip => Recip,
        float_exp => Exp,
        float_log => Log,
        float_log1p => Log1p,
        float_sqrt => Sqrt,
        float_erf => Erf,
        float_sin => Sin,
        float_cos => Cos,
        float_tan => Tan,
        float_sinh => Sinh,
        float_cosh => Cosh,
        float_tanh => Tanh as following,
        float_asin => Asin,
        float_acos => Acos,
        float_atan => Atan,
        float_asinh => Asinh,
        float_acosh => Acosh,
        float_atanh => Atanh,
        float_round => Round,
        float_floor => Floor,
        float_ceil => Ceil,
        float_trunc => Trunc,
    }

    fn float_is_nan(tensor: Tensor, dtype: BoolDType) -> Tensor {
        map::map(Function::IsNan, [tensor], &[], dtype)
    }

    fn float_is_inf(tensor: Tensor, dtype: BoolDType) -> Tensor {
        map::map(Function::IsInf, [tensor], &[], dtype)
    }

    forward! {
        float_into_int(tensor: Tensor, dtype: IntDType) => map::cast;
        float_cross(lhs: Tensor, rhs: Tensor, dim: usize) => matmul::cross;
        float_grid_sample_2d(tensor: Tensor, grid: Tensor, options: GridSampleOptions) => interpolate::grid_sample_2d;
    }
}
