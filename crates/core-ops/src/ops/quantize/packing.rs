//! Integers of 2 or 4 bits share bytes with their neighbours along one axis, the first in the lowest bits.

use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, DType, Dims, Layout, Result, Tensor};

const PACK: Source = source!("pack");
const UNPACK: Source = source!("unpack");

/// How small integers lie in a tensor of `i8`. Each line along the axis is padded to whole bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    /// 2, 4 or 8.
    pub bits: usize,
    /// The axis along which they share bytes.
    pub axis: usize,
}

impl Packing {
    /// How many share a byte.
    pub fn per_byte(self) -> usize {
        8 / self.bits
    }

    /// The shape of the bytes that hold a tensor of this shape.
    pub fn of_bytes(self, shape: &[usize]) -> Dims {
        let mut shape = Dims::from(shape);
        shape[self.axis] = shape[self.axis].div_ceil(self.per_byte());
        shape
    }

    /// The bytes that hold these `i8` values.
    pub fn pack(self, cx: &mut Context, values: &Tensor) -> Result<Tensor> {
        let bytes = self.allocate(cx, &self.of_bytes(values.shape()))?;
        let mut launch = Launch::new(PACK);
        launch.walked_input("values", &self.by_lines(values)).output("bytes", &bytes);
        self.run(cx, launch, [values, &bytes]).map(|()| bytes)
    }

    /// The `i8` values of this shape that the bytes hold.
    pub fn unpack(self, cx: &mut Context, bytes: &Tensor, shape: &[usize]) -> Result<Tensor> {
        if self.bits == 8 {
            return Ok(bytes.clone());
        }
        let values = self.allocate(cx, shape)?;
        let mut launch = Launch::new(UNPACK);
        launch.walked_input("bytes", &self.by_lines(bytes)).output("values", &values);
        self.run(cx, launch, [&values, bytes]).map(|()| values)
    }

    fn order(self, rank: usize) -> Dims {
        (0..rank).filter(|&it| it != self.axis).chain([self.axis]).collect()
    }

    fn by_lines(self, tensor: &Tensor) -> Tensor {
        tensor.view(|it| it.permute(&self.order(tensor.rank())))
    }

    fn allocate(self, cx: &Context, shape: &[usize]) -> Result<Tensor> {
        cx.device.allocate(Layout::ordered(shape, &self.order(shape.len())), DType::I8)
    }

    fn run(
        self,
        cx: &mut Context,
        mut launch: Launch,
        [values, bytes]: [&Tensor; 2],
    ) -> Result<()> {
        launch.constant("BITS", self.bits).size("line_values", values.shape()[self.axis]);
        launch.size("line_bytes", bytes.shape()[self.axis]).size("count", bytes.len());
        launch.run_each(cx, bytes.len())
    }
}
