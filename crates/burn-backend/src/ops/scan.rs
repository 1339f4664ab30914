//! Running sums, products and extremes.

use burn_backend::TensorMetadata;
pub(crate) use burn_miopen_core::ops::scan::Scan;

use super::reduce::check_axis;
use crate::MiopenTensor;
use crate::exec::defer;
use crate::ir::External;

pub(crate) fn scan(x: MiopenTensor, axis: usize, scan: Scan) -> MiopenTensor {
    let name = match scan {
        Scan::Sum => "cumsum",
        Scan::Product => "cumprod",
        Scan::Max => "cummax",
        Scan::Min => "cummin",
    };
    check_axis(name, &x, axis);
    let (shape, dtype) = (x.shape(), x.dtype());
    defer(name, External::Scan(scan, axis), [x], shape, dtype)
}
